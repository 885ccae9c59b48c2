// Tags, a note and hiding: all that the page can change in a run's folder.

import { make } from "./dom.js";
import { ask } from "./server.js";

/**
 * @param {() => string[]} runs
 * @param {boolean} hasNote
 */
export function labelForm(runs, hasNote) {
  const state = make("span", { role: "status" });
  /** @param {object} changes */
  async function send(changes) {
    try {
      const wanted = runs();
      await ask("label", { runs: wanted, ...changes });
      Object.assign(state, { className: "note", textContent: `Saved for ${wanted.length}.` });
    } catch (error) {
      Object.assign(state, {
        className: "mistake",
        textContent: /** @type {Error} */ (error).message,
      });
    }
    dispatchEvent(new Event("labelled"));
  }
  /** @type {(text: string, changes: () => object) => HTMLElement} */
  const button = (text, changes) => make("button", { onclick: () => send(changes()) }, text);
  const tag = make("input", { type: "text", placeholder: "Tags", "aria-label": "Tags" });
  const text = make("textarea", { placeholder: "Note", "aria-label": "Note", cols: 40, rows: 1 });
  const tags = () =>
    tag.value
      .split(",")
      .map((each) => each.trim())
      .filter(Boolean);
  const [add, save] = [
    button("Tag", () => ({ tag: tags() })),
    button("Save note", () => ({ notes: text.value })),
  ];
  tag.onkeydown = (event) => event.key !== "Enter" || add.click();
  const hide = button("Hide", () => ({ hidden: true }));
  const element = make(
    "div",
    { className: "bar labels" },
    tag,
    add,
    button("Untag", () => ({ untag: tags() })),
    hasNote && text,
    hasNote && save,
    hide,
    button("Unhide", () => ({ hidden: false })),
    state,
  );
  return Object.assign(element, { note: text, save, hide });
}
