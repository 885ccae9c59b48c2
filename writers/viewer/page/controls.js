// Inputs that each stand for one field of the view.

import { change, onChange, setting, view } from "./address.js";
import { make, refill, telling } from "./dom.js";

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
export function textBox(field, label, placeholder, type = "search") {
  const input = make("input", { type, placeholder, "aria-label": label });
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
 * A menu that stands for no one field. `offer` sets its choices, each a value and its text.
 * @param {string} label
 * @param {(value: string) => void} choose
 */
export function freeMenu(label, choose) {
  const select = make("select", { "aria-label": label });
  select.onchange = () => choose(select.value);
  /** @type {(offered: [string, string][], chosen: string) => void} */
  const offer = (offered, chosen) => {
    const all = offered.some(([value]) => value === chosen)
      ? offered
      : [...offered, [chosen, chosen]];
    refill(select, all, () => {
      const texts = telling(
        all.map(([, text]) => text),
        44,
      );
      return all.map(([value], at) => make("option", { value }, texts[at]));
    });
    select.value = chosen;
  };
  return Object.assign(make("label", {}, label, select), { offer });
}

/**
 * @param {Field} field
 * @param {string} label
 * @param {[string, string][]} choices
 */
export function menu(field, label, choices = [], alsoChanges = {}) {
  const element = freeMenu(label, (value) => change({ [field]: value, ...alsoChanges }));
  if (choices.length) follow(() => element.offer(choices, String(view[field])));
  return element;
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
  const show = () => refill(body, element.open, () => [element.open && content()]);
  show();
  element.ontoggle = () => {
    show();
    if (element.open !== isWanted())
      change({ toggled: setting(view.toggled, title, element.open !== startsOpen) });
  };
  return Object.assign(element, { isWanted });
}

onChange(() => {
  for (const each of /** @type {any} */ (document.querySelectorAll("details")))
    if (each.isWanted) each.open = each.isWanted(); // after Back
});

/**
 * Whether a name has each word, of any part of a search between | or "or". * stands for anything.
 * @param {string} search
 */
export function searched(search) {
  const typed = search.toLowerCase().split(/\||\sor\s/);
  const parts = typed.filter((part) => part.trim()).map((part) => part.split(/[\s*]+/));
  return (/** @type {string} */ name) =>
    !parts.length || parts.some((words) => words.every((w) => name.toLowerCase().includes(w)));
}

/** @param {() => unknown} show */
function follow(show) {
  onChange(show);
  show();
}
