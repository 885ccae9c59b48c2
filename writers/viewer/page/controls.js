// Inputs that each stand for one field of the view.

import { change, onChange, setting, view } from "./address.js";
import { fill, make, refill } from "./dom.js";

/** @typedef {keyof import("./address.js").View} Field */

const TYPING_MS = 250;

/**
 * @param {Field} field
 * @param {string} label
 */
export function checkbox(field, label, title = "", alsoChanges = {}) {
  const input = make("input", { type: "checkbox" });
  input.onchange = () => change({ [field]: input.checked, ...alsoChanges });
  follow(() => Object.assign(input, { checked: view[field] }));
  return make("label", { title }, input, label);
}

/**
 * @param {Field} field
 * @param {string} label
 * @param {number} max
 */
export function slider(field, label, max) {
  const input = make("input", { type: "range", min: 0, max, step: 0.01, "aria-label": label });
  const shown = make("span", { className: "value" });
  input.oninput = () => change({ [field]: input.valueAsNumber });
  follow(() => {
    input.value = String(view[field]);
    shown.textContent = Number(view[field]).toFixed(2);
  });
  return make("label", {}, label, input, shown);
}

/**
 * @param {Field} field
 * @param {string} label
 * @param {string} placeholder
 */
export function textBox(field, label, placeholder) {
  const input = make("input", { type: "search", placeholder, "aria-label": label });
  let pending = 0;
  input.spellcheck = false;
  input.oninput = () => {
    clearTimeout(pending);
    pending = setTimeout(() => {
      pending = 0;
      change({ [field]: input.value });
    }, TYPING_MS);
  };
  follow(() => pending || Object.assign(input, { value: view[field] }));
  return input;
}

/**
 * `offer` sets its choices, each a value and its text, and the one to show.
 * @param {Field} field
 * @param {string} label
 * @param {[string, string][]} choices
 */
export function menu(field, label, choices = [], alsoChanges = {}) {
  const select = make("select", { "aria-label": label });
  select.onchange = () => change({ [field]: select.value, ...alsoChanges });
  /** @param {[string, string][]} offered */
  function offer(offered, chosen = String(view[field])) {
    const all = offered.some(([value]) => value === chosen)
      ? offered
      : [...offered, [chosen, chosen]];
    refill(select, all, () => all.map(([value, text]) => make("option", { value }, text)));
    select.value = chosen;
  }
  if (choices.length) follow(() => offer(choices));
  return Object.assign(make("label", {}, label, select), { offer });
}

/**
 * A section whose content is made only while it is open.
 * @param {string} title
 * @param {number} count
 * @param {boolean} startsOpen
 * @param {() => Node} content
 */
export function section(title, count, startsOpen, content) {
  const size = make("span", { className: "count" }, String(count));
  const body = make("div");
  const element = make("details", {}, make("summary", { "data-key": title }, title, size), body);
  const isWanted = () => startsOpen !== view.toggled.includes(title);
  element.open = isWanted();
  if (element.open) fill(body, content());
  element.ontoggle = () => {
    if (element.open === isWanted()) return;
    fill(body, element.open && content());
    change({ toggled: setting(view.toggled, title, element.open !== startsOpen) });
  };
  return element;
}

/**
 * Whether a name has each word of a search, in which * stands for anything.
 * @param {string} search
 */
export function searched(search) {
  const words = search.toLowerCase().split(/[\s*]+/);
  return (/** @type {string} */ name) => words.every((word) => name.toLowerCase().includes(word));
}

/** @param {() => unknown} show */
function follow(show) {
  onChange(show);
  show();
}
