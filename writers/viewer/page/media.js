// The tab of media: a card for each name, with the chosen runs side by side.

import { change, lookUp, storing, view } from "./address.js";
import { card } from "./card.js";
import { checkbox, searched, section, textBox } from "./controls.js";
import { byline, fill, heading, make, note, pager, refill } from "./dom.js";
import { largePart, layerControls } from "./large.js";
import { layerSwitches, looks, picture } from "./picture.js";
import { drawHeat, drawPrecision } from "./plots.js";
import { fileAddress } from "./server.js";
import { sheet } from "./sheets.js";
import { revisit } from "./sight.js";

const MAX_RUNS = 12;
/** @type {Record<string, string>} */
const TITLES = {
  errors: "Errors",
  image: "Images",
  video: "Video",
  table: "Tables",
  histogram: "Histograms",
  pr_curve: "PR curves",
  text: "Text",
  audio: "Audio",
};
const FRAME_STYLE =
  "<style>body { font: 13px system-ui; margin: 8px } td, th { padding: 2px 8px }</style>";

/** @typedef {() => { runs: string[], colours: Record<string, string>, stamp: number }} Chosen */

/** @returns {Part & { bar: HTMLElement[] }} */
export function mediaPart() {
  /** @type {Overview} */
  let latest;
  let stamp = 0;
  const body = make("div");
  const limit = note("");
  const all = () =>
    latest.legend.groups.flatMap(({ runs, colour }) => runs.map((run) => [run, colour]));
  /** @type {Chosen} */
  const chosen = () => {
    const first = latest.table.rows.flatMap((row) => row.runs);
    const colours = Object.fromEntries(all());
    const runs = first.filter((run) => Object.hasOwn(colours, run)).slice(0, MAX_RUNS);
    return { runs, colours, stamp };
  };

  const large = largePart(chosen);
  const cardOf = remembering();

  /** @param {Listing} listing */
  function content({ kinds, notes }) {
    const found = Object.entries(kinds).map(([kind, names]) => ({
      kind,
      names: names.filter(searched(view.find)),
    }));
    const sections = found
      .filter(({ names }) => names.length)
      .map(({ kind, names }) =>
        section(TITLES[kind], names.length, names.length <= 12 || kind === "image", () => {
          const cards = make("div", { className: "stack media" });
          const own = kind === "errors" ? "table" : kind;
          for (const name of names) {
            const made = () =>
              own === "histogram" ? heatCard(name, chosen) : frameCard(name, own, chosen);
            cards.append(cardOf(`${own} ${name}`, made));
          }
          return cards;
        }),
      );
    const why = view.find.trim()
      ? `No media have “${view.find}” in their name.`
      : "The chosen runs have no media.";
    return [...sections, ...(sections.length || notes.length ? notes : [why]).map(note)];
  }

  const element = card({
    head: [limit],
    body,
    asks: "media",
    question: () => ({ runs: chosen().runs, stamp: latest.stamp }),
    look: () => view.find,
    draw(/** @type {Listing} */ listing) {
      stamp = listing.stamp;
      refill(body, [listing.kinds, listing.notes, view.find], () => content(listing));
      revisit();
    },
  });
  element.className = "bare";
  return {
    bar: [
      textBox("find", "Search media", "Search media"),
      textBox("step", "Step", "Step: the last", "number"),
      ...layerControls(),
      checkbox("raw", "Text as logged"),
    ],
    element: make("div", {}, element, large.element),
    show(overview) {
      latest = overview;
      large.show();
      body.classList.toggle("several", chosen().runs.length > 1);
      limit.textContent =
        all().length > MAX_RUNS
          ? `Of the chosen runs, the first ${MAX_RUNS} in the table are shown.`
          : "";
    },
  };
}

/** Gives the same element for the same key, so that a live run resets nothing in it. */
function remembering() {
  /** @type {Map<string, HTMLElement>} */
  const known = new Map();
  /** @type {(key: string, made: () => HTMLElement) => HTMLElement} */
  return (key, made) =>
    /** @type {HTMLElement} */ (known.get(key) ?? known.set(key, made()).get(key));
}

/**
 * A box for each run, which lasts.
 * @param {HTMLElement} parent
 * @returns {(cells: { run: string, colour: string, more: string, content: (Node | false)[] }[]) => void}
 */
function runCells(parent) {
  const boxOf = remembering();
  const empty = () =>
    make("div", { className: "cell" }, make("div"), make("div", { className: "items" }));
  return (cells) => {
    const boxes = cells.map(({ run, colour, more, content }) => {
      const box = boxOf(run, empty);
      const [title, items] = /** @type {HTMLElement[]} */ ([...box.children]);
      fill(title, byline(run, colour, more));
      fill(items, ...content);
      return box;
    });
    fill(parent, ...boxes);
  };
}

/**
 * @param {string} name
 * @param {string} kind
 * @param {Chosen} chosen
 */
function frameCard(name, kind, chosen) {
  const key = `${kind} ${name}`;
  const range = make("input", { type: "range", min: 0, "aria-label": `Step of ${name}` });
  const stepText = make("span", { className: "value step" });
  const switches = make("span", { className: "bar" });
  const body = make("div", { className: "cells" });
  const plot = kind === "pr_curve" ? make("div", { className: "plot narrow" }) : undefined;
  const [showCells, slotOf] = [runCells(body), remembering()];
  /** @type {Map<string, { source: Source, step: number }>} what each slot shows */
  const logged = new Map();
  /** @type {number[]} */
  let steps = [];
  range.oninput = () => {
    const isLast = range.valueAsNumber === steps.length - 1; // which follows a live run
    change({ step: isLast ? "" : String(steps[range.valueAsNumber]) });
  };
  const wanted = () => (view.step ? Math.floor(Number(view.step)) || 0 : null);

  /** @type {(source: Source, item: Item, open: () => void) => Node} */
  const shown = (source, item, open) => {
    const address = fileAddress(source, kind, item);
    if (item.problem) return make("p", { className: "mistake" }, item.problem);
    if (plot) return make("span");
    if (kind === "audio") return make("audio", { controls: true, src: address });
    if (kind !== "text") return picture(item, address, open);
    if (view.raw || item.html === undefined) return make("pre", {}, item.text);
    return make("iframe", { sandbox: "", srcdoc: FRAME_STYLE + item.html, title: name });
  };

  /** @type {(cell: Frame["cells"][0], item: Item, at: number) => HTMLElement} */
  const slot = ({ run, step, first }, item, at) => {
    const own = `${at} ${run}`;
    const source = { run, name, place: item.place, version: item.version };
    logged.set(own, { source, step: Number(step) });
    if (kind === "table")
      return slotOf(own, () => sheet(() => /** @type {any} */ (logged.get(own)), at));
    const element = slotOf(own, () => make("div"));
    const open = () => change({ large: [kind, name, run, String(step), String(first + at)] });
    refill(element, [item, look()], () => [shown(source, item, open)]);
    return element;
  };

  /** @type {(frame: Frame, question: ReturnType<Chosen> & { step: number | null, page: number }) => unknown} */
  const draw = (frame, { colours, step, page }) => {
    steps = frame.steps;
    Object.assign(range, { max: steps.length - 1, hidden: steps.length < 2 });
    const at = steps.findLastIndex((each) => each <= frame.step);
    if (step === wanted()) range.value = String(at);
    range.ariaValueText = stepText.textContent = `step ${steps[at] ?? frame.step}`;
    const items = frame.cells.flatMap(({ run, items }) =>
      items.map((item) => ({ run, colour: colours[run], item })),
    );
    const all = items.map(({ item }) => item);
    const layers = all.map((item) => item.layers?.map((layer) => layer.name));
    refill(switches, [layers, view.hidden], () => layerSwitches(all));
    const turn = (/** @type {number} */ to) => change({ paged: storing(view.paged, key, to) });
    if (step !== null) body.style.minHeight = `${body.offsetHeight}px`; // or a slider would move
    showCells(
      frame.cells.map((cell) => ({
        ...{ run: cell.run, colour: colours[cell.run] },
        more: cell.step === null ? "nothing yet" : `step ${cell.step}`,
        content: [
          ...cell.items.map((item, at) => slot(cell, item, at)),
          pager(cell, cell.items.length, page, turn),
        ],
      })),
    );
    if (step === null) body.style.minHeight = "";
    if (kind === "table") revisit();
    return (
      plot &&
      drawPrecision(
        plot,
        items.filter(({ item }) => !item.problem),
      )
    );
  };
  const look = () => (kind === "text" ? [view.raw] : kind === "image" ? looks() : []);
  const element = card({
    head: [heading(name), switches, range, stepText],
    body: make("div", {}, plot, body),
    asks: "frame",
    question() {
      const page = Number(lookUp(view.paged, key).value) || 0;
      return { name, kind, ...chosen(), step: wanted(), page };
    },
    look,
    draw,
    clear: plot && (() => Plotly.purge(plot)),
  });
  element.classList.toggle("wide", /^errors.*\/(classes|worst_images)$/.test(name));
  return element;
}

/**
 * @param {string} name
 * @param {Chosen} chosen
 */
function heatCard(name, chosen) {
  const body = make("div", { className: "cells heat" });
  const [showCells, plotOf] = [runCells(body), remembering()];
  const clear = () => {
    for (const plot of body.querySelectorAll("div.plot"))
      Plotly.purge(/** @type {HTMLElement} */ (plot));
  };
  /** @type {(answer: { cells: Heat[] }, question: ReturnType<Chosen>) => unknown} */
  const draw = ({ cells }, { colours }) => {
    const plots = cells.map(({ run, problem }) =>
      problem ? note(problem) : plotOf(run, () => make("div", { className: "plot narrow" })),
    );
    showCells(
      cells.map(({ run }, at) => ({ run, colour: colours[run], more: "", content: [plots[at]] })),
    );
    return Promise.all(
      cells.map((heat, at) => heat.problem || drawHeat(plots[at], heat, colours[heat.run])),
    );
  };
  return card({
    head: [heading(name)],
    body,
    asks: "heat",
    question: () => ({ name, ...chosen() }),
    draw,
    clear,
  });
}
