// The view, which lives in the address after its #.

const DEFAULTS = {
  tab: "curves",
  theme: "auto",
  where: "",
  only: /** @type {string[]} */ ([]), // the runs that are selected under Sweep
  group: /** @type {string[]} */ ([]),
  ends: /** @type {string[]} */ ([]), // "min name" or "max name": which way is better
  metrics: "",
  sort: "",
  reverse: false,
  earlier: false,
  picked: false, // or else the server chooses the runs
  run: /** @type {string[]} */ ([]),
  dropped: /** @type {string[]} */ ([]), // from the server's choice
  search: "",
  find: "", // among the media
  toggled: /** @type {string[]} */ ([]), // sections that aren't open or shut as at first
  x: "axis",
  y: "auto",
  smooth: 0,
  logx: false,
  outliers: false,
  superseded: false,
  zoom: /** @type {string[]} */ ([]), // the axis' label, and its two ends
  limits: /** @type {string[]} */ ([]), // "low,high name" for each chart whose y is zoomed
  wide: "",
  explain: /** @type {string[]} */ ([]), // a click: the name, the kind of x, two ends, and any runs
  step: "", // of all media; or else the last
  sorted: /** @type {string[]} */ ([]), // "+column name" or "-column name" for each logged table
  paged: /** @type {string[]} */ ([]), // "number name"
  raw: false,
  large: /** @type {string[]} */ ([]), // an image: its kind, name, run, step and row, and its table's turn at that step
  cell: /** @type {string[]} */ ([]), // of a confusion matrix, whose images those are
  against: /** @type {string[]} */ ([]), // a run and a step
  by: "", // "+column" or "-column": the difference that orders the pairs
  nth: "",
  bare: false, // boxes have no labels
  across: "", // the axes of the scatter plot
  up: "",
  hidden: /** @type {string[]} */ ([]), // layers
  overlay: false,
  threshold: 0,
  one: "",
  other: "",
  same: false,
};

const GLIDING = /^(where|metrics|search|find|smooth|threshold|step|zoom|limits|nth)$/;
const ONE_CHANGE_MS = 1500;

/** @typedef {typeof DEFAULTS} View */

export const view = read();

/** @type {(() => void)[]} */
const listeners = [];
let pendingWrite = 0;
let last = { fields: "", time: 0 };

/** @param {() => void} listener */
export function onChange(listener) {
  listeners.push(listener);
}

/**
 * The browser's Back undoes each change. Those of one field in quick succession count as one.
 * @param {Partial<View>} part
 */
export function change(part) {
  const [fields, now] = [String(Object.keys(part)), performance.now()];
  if (JSON.stringify({ ...view, ...part }) !== JSON.stringify(view)) {
    if (fields !== last.fields || now > last.time + ONE_CHANGE_MS || !GLIDING.test(fields)) {
      write();
      history.pushState(null, "");
      Object.assign(view, part);
      write(); // or else a quick Back would find the same address, and undo nothing
    }
    last = { fields, time: now };
  }
  apply(part);
}

/** @param {Partial<View>} part */
function apply(part) {
  Object.assign(view, part);
  clearTimeout(pendingWrite);
  pendingWrite = setTimeout(write, 50); // browsers refuse a change for each move of a slider
  for (const listener of listeners) listener();
}

/**
 * The list with or without an entry.
 * @param {string[]} list
 * @param {string} entry
 * @param {boolean} isIn
 */
export function setting(list, entry, isIn) {
  return [...list.filter((each) => each !== entry), ...(isIn ? [entry] : [])];
}

/**
 * Of a list of "value key" entries: the key's value, and the other entries.
 * @param {string[]} list
 * @param {string} key
 */
export function lookUp(list, key) {
  const isOwn = (/** @type {string} */ entry) => entry.slice(entry.indexOf(" ") + 1) === key;
  return { value: list.find(isOwn)?.split(" ")[0], others: list.filter((each) => !isOwn(each)) };
}

/**
 * Such a list, with the key's value set, or else taken out.
 * @param {string[]} list
 * @param {string} key
 * @param {string | number} value
 */
export function storing(list, key, value) {
  return [...lookUp(list, key).others, ...(value ? [`${value} ${key}`] : [])];
}

function read() {
  const given = new URLSearchParams(location.hash.slice(1));
  const entries = Object.entries(DEFAULTS).map(([key, usual]) => {
    if (Array.isArray(usual)) return [key, given.getAll(key)];
    if (typeof usual === "boolean") return [key, given.has(key)];
    return [
      key,
      typeof usual === "number" ? Number(given.get(key)) || 0 : (given.get(key) ?? usual),
    ];
  });
  return /** @type {View} */ (Object.fromEntries(entries));
}

function write() {
  const pairs = Object.entries(view)
    .filter(([key, value]) => value !== DEFAULTS[/** @type {keyof View} */ (key)])
    .flatMap(([key, value]) => [value].flat().map((each) => [key, String(each)]));
  const hash = String(new URLSearchParams(pairs));
  // Writing the address cancels a Back that is under way.
  if (hash !== location.hash.slice(1)) history.replaceState(null, "", `#${hash}`);
}

addEventListener("popstate", () => {
  last.fields = "";
  apply(read());
});
