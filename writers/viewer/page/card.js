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
 * @param {() => object} parts.question
 * @param {(answer: any, question: any) => unknown} parts.draw
 * @param {() => void} [parts.clear] frees what `draw` has made, once it is out of sight
 */
export function card({ head, body, asks, question, draw, clear }) {
  const state = make("p", { className: "state", role: "status" }, "Loading…");
  const element = make("section", { className: "card" }, make("header", {}, ...head), state, body);
  let shown = "";
  let isBusy = false;
  let isInSight = false;

  async function update() {
    const asked = question();
    const key = JSON.stringify(asked);
    if (isBusy || !isInSight || key === shown) return;
    isBusy = true;
    try {
      const answer = await ask(asks, asked);
      if (!isInSight || document.querySelector(".dragcover")) return;
      state.textContent = "";
      await draw(answer, asked);
      shown = key;
    } catch (error) {
      state.textContent = /** @type {Error} */ (error).message;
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
      if (clear) shown = "";
      clear?.();
    },
  });
  return element;
}

/** @param {string} text */
export function heading(text) {
  return make("h3", { title: text }, text);
}
