// Making elements. Strings only ever become text nodes, so users' text stays text.

/** @typedef {Node | string | false | null | undefined} Child */

/**
 * `properties` are set on the element, except names with a dash, which are attributes.
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag
 * @param {Record<string, unknown>} properties
 * @param {Child[]} children
 */
export function make(tag, properties = {}, ...children) {
  const element = document.createElement(tag);
  for (const [name, value] of Object.entries(properties)) {
    if (name.includes("-")) element.setAttribute(name, String(value));
    else Object.assign(element, { [name]: value });
  }
  element.append(...present(children));
  return element;
}

/**
 * Replace the children. The keyboard's focus stays with the element of the same `data-key`, and
 * what was scrolled stays so.
 * @param {HTMLElement} parent
 * @param {Child[]} children
 */
export function fill(parent, ...children) {
  replace(parent, () => children);
}

/**
 * @param {HTMLElement} parent
 * @param {() => Child[]} children which may move some of the present ones
 */
function replace(parent, children) {
  const focused = parent.contains(document.activeElement) ? document.activeElement : null;
  const key = focused?.getAttribute("data-key");
  const scrolling = () => [...parent.querySelectorAll(".scrolls, .printed, pre")];
  const before = scrolling();
  const places = before.map(({ scrollLeft, scrollTop }) => ({ scrollLeft, scrollTop }));
  const [wanted, own] = [present(children()), parent.childNodes];
  if (wanted.length === own.length && wanted.every((child, at) => child === own[at])) return;
  parent.replaceChildren(...wanted);
  for (const [at, element] of places.length ? scrolling().entries() : [])
    if (before.includes(element)) Object.assign(element, places[before.indexOf(element)]);
    else if (!before[at]?.isConnected) Object.assign(element, places[at]);
  const heir = key ? parent.querySelector(`[data-key="${CSS.escape(key)}"]`) : null;
  const next = focused?.isConnected ? focused : heir;
  if (next instanceof HTMLElement) next.focus({ preventScroll: true });
}

/** @type {WeakMap<HTMLElement, string>} */
const filledFrom = new WeakMap();

/**
 * The same, unless `source` is as it was the last time.
 * @param {HTMLElement} parent
 * @param {unknown} source
 * @param {() => Child[]} children
 */
export function refill(parent, source, children) {
  const text = JSON.stringify(source);
  if (filledFrom.get(parent) === text) return;
  filledFrom.set(parent, text);
  replace(parent, children);
}

/** @param {string} text */
export function note(text) {
  return make("p", { className: "note" }, text);
}

/**
 * If there is too little room, its middle is left out.
 * @param {string} text
 */
export function heading(text) {
  const cut = Math.max(text.length - 26, 0);
  const parts = cut > 8 ? [text.slice(0, cut), text.slice(cut)] : [text];
  const spans = parts.map((part) => make("span", {}, part));
  return make("h3", { title: text, ariaLabel: parts[1] ? text : null }, ...spans);
}

/** @param {string | undefined} colour */
export function swatch(colour) {
  return make("span", { className: "swatch", style: `background: ${colour ?? "none"}` });
}

/**
 * Whose media these are, and of when.
 * @param {string} run
 * @param {string | undefined} colour
 * @param {string} when
 */
export function byline(run, colour, when) {
  const aside = make("span", { className: "note" }, when);
  return make("div", { className: "who" }, swatch(colour), run, aside);
}

/**
 * Texts of at most about `most` letters, which keep the part in which they differ.
 * @param {string[]} texts
 * @param {number} most
 */
export function telling(texts, most) {
  const long = [...new Set(texts.filter((text) => text.length > most))];
  return texts.map((text) => {
    if (text.length <= most) return text;
    let shared = 0; // with the text that is most like it
    for (const other of long.filter((each) => each !== text))
      if (other.startsWith(text.slice(0, shared)))
        while (shared < text.length && other[shared] === text[shared]) shared += 1;
    const [head, room] = [text.slice(0, most >> 2), most - (most >> 2)];
    const isEarly = shared > 0 && shared < text.length - room;
    if (isEarly && shared < most - 8) return `${text.slice(0, most)}…`;
    const start = isEarly ? shared - 6 : text.length - room;
    return `${head}…${text.slice(start, start + room)}${isEarly ? "…" : ""}`;
  });
}

/**
 * Buttons for the page before and the page after, if there are several.
 * @param {{ first: number, count: number, pages: number }} part
 * @param {number} shown
 * @param {number} page
 * @param {(page: number) => void} turn
 */
export function pager({ first, count, pages }, shown, page, turn) {
  const at = Math.min(page, pages - 1);
  /** @type {(label: string, to: number) => Node} */
  const button = (label, to) => {
    const disabled = to < 0 || to >= pages || to === at;
    return make("button", { disabled, onclick: () => turn(to), "data-key": label }, label);
  };
  const text = make("span", { className: "note" }, `${first + 1} to ${first + shown} of ${count}`);
  const buttons = [button("Previous", at - 1), button("Next", at + 1), button("Last", pages - 1)];
  return pages > 1 && make("div", { className: "bar pager" }, ...buttons, text);
}

/** @param {number} value */
export function rounded(value) {
  if (Number.isSafeInteger(value)) return String(value);
  if (Math.abs(value) >= 1e14) return value.toExponential(4);
  return Math.abs(value) >= 1e4 ? value.toFixed(1) : String(Number(value.toPrecision(5)));
}

/** @param {Child[]} children */
function present(children) {
  return /** @type {(Node | string)[]} */ (children.filter(Boolean));
}
