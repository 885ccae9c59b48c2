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
 * Replace the children. The keyboard's focus stays with the element of the same `data-key`.
 * @param {HTMLElement} parent
 * @param {Child[]} children
 */
export function fill(parent, ...children) {
  const focused = parent.contains(document.activeElement) ? document.activeElement : null;
  const key = focused?.getAttribute("data-key");
  parent.replaceChildren(...present(children));
  const heir = key ? parent.querySelector(`[data-key="${CSS.escape(key)}"]`) : null;
  if (heir instanceof HTMLElement) heir.focus({ preventScroll: true });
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
  fill(parent, ...children());
}

/** @param {string} text */
export function note(text) {
  return make("p", { className: "note" }, text);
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
