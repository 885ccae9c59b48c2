// A box that shows the answer to one question, and asks again when the question changes.

import { make } from "./dom.js";
import { ask } from "./server.js";
import { whenInSight } from "./sight.js";

/**
 * One question is under way at a time. A redraw waits for the end of a drag.
 * @param {object} parts
 * @param {(Node | string)[]} parts.head
 * @param {HTMLElement} parts.body
 * @param {string} parts.asks
 * @param {() => object | null} parts.question null while there is nothing to show
 * @param {() => unknown} [parts.look] what else `draw` depends on, which needs no new answer
 * @param {(answer: any, question: any) => unknown} parts.draw
 * @param {() => void} [parts.clear] frees what `draw` has made, once it is out of sight
 */
export function card({ head, body, asks, question, look, draw, clear }) {
  const state = make("p", { className: "state", role: "status" }, "Loading…");
  const element = make("section", { className: "card" }, make("header", {}, ...head), state, body);
  /** @type {{ key: string, answer: unknown } | undefined} */
  let known;
  let shown = "";
  let isBusy = false;
  let isInSight = false;

  async function update() {
    const asked = question();
    const key = JSON.stringify(asked);
    const wanted = key + JSON.stringify(look?.());
    if (!asked) shown = "";
    if (!asked || isBusy || !isInSight || wanted === shown) return;
    isBusy = true;
    try {
      if (known?.key !== key) known = { key, answer: await ask(asks, asked) };
      if (!isInSight || document.querySelector(".dragcover")) return;
      state.textContent = "";
      body.classList.remove("stale");
      await draw(known.answer, asked);
      shown = wanted;
    } catch (error) {
      state.textContent = /** @type {Error} */ (error).message;
      body.classList.add("stale");
      shown = "";
      return;
    } finally {
      isBusy = false;
    }
    update();
  }

  whenInSight(element, {
    enter() {
      isInSight = true;
      update();
    },
    leave() {
      isInSight = false;
      known = undefined;
      if (clear) shown = "";
      clear?.();
    },
  });
  return element;
}
