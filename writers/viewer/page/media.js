// The tab of media: a card for each name, with the chosen runs side by side.

import { change, lookUp, setting, view } from "./address.js";
import { card, heading } from "./card.js";
import { checkbox, searched, section, slider, textBox } from "./controls.js";
import { byline, fill, make, note, refill } from "./dom.js";
import { picture } from "./picture.js";
import { drawHeat, drawPrecision } from "./plots.js";
import { fileAddress } from "./server.js";
import { revisit } from "./sight.js";
import { sortableTable } from "./tables.js";

const MAX_RUNS = 12;
/** @type {Record<string, string>} */
const TITLES = {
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

  /** @param {Record<string, string[]>} kinds */
  function content(kinds) {
    const found = Object.entries(kinds).map(([kind, names]) => ({
      kind,
      names: names.filter(searched(view.find)),
    }));
    const sections = found
      .filter(({ names }) => names.length)
      .map(({ kind, names }) =>
        section(TITLES[kind], names.length, names.length <= 12 || kind === "image", () => {
          const cards = make("div", { className: "stack" });
          for (const name of names)
            cards.append(
              kind === "histogram" ? heatCard(name, chosen) : frameCard(name, kind, chosen),
            );
          return cards;
        }),
      );
    const why = view.find.trim()
      ? `No media have “${view.find}” in their name.`
      : "The chosen runs have no media.";
    return sections.length ? sections : [note(why)];
  }

  const element = card({
    head: [limit],
    body,
    asks: "media",
    question: () => ({ runs: chosen().runs, stamp: latest.stamp }),
    look: () => view.find,
    draw(/** @type {Listing} */ listing) {
      stamp = listing.stamp;
      refill(body, [listing.kinds, view.find], () => content(listing.kinds));
      revisit();
    },
  });
  element.className = "bare";
  return {
    bar: [
      textBox("find", "Search media", "Search media"),
      slider("threshold", "Least score", 1),
      checkbox("overlay", "Layers on one image", "Boxes without scores are then dashed"),
    ],
    element,
    show(overview) {
      latest = overview;
      limit.textContent =
        all().length > MAX_RUNS
          ? `Of the chosen runs, the first ${MAX_RUNS} in the table are shown.`
          : "";
    },
  };
}

/**
 * @param {string} run
 * @param {string} colour
 * @param {string} more
 * @param {Node[]} content
 */
function cell(run, colour, more, content) {
  const title = byline(run, colour, more);
  return make("div", { className: "cell" }, title, make("div", { className: "items" }, ...content));
}

/**
 * @param {string} name
 * @param {string} kind
 * @param {Chosen} chosen
 */
function frameCard(name, kind, chosen) {
  const key = `${kind} ${name}`;
  const range = make("input", { type: "range", min: 0, "aria-label": `Step of ${name}` });
  const [stepText, switches] = [
    make("span", { className: "value" }),
    make("span", { className: "bar" }),
  ];
  const body = make("div", { className: "cells" });
  const plot = kind === "pr_curve" ? make("div", { className: "plot narrow" }) : undefined;
  const order = { column: -1, sign: 1 };
  /** @type {number[]} */
  let steps = [];
  range.oninput = () => {
    const isLast = range.valueAsNumber === steps.length - 1; // which follows a live run
    const { others } = lookUp(view.at, key);
    change({ at: isLast ? others : [...others, `${steps[range.valueAsNumber]} ${key}`] });
  };
  const wanted = () => {
    const { value } = lookUp(view.at, key);
    return value ? Number.parseInt(value, 10) || 0 : null;
  };

  /** @type {(run: string, item: Item) => Node} */
  const shown = (run, item) => {
    const address = fileAddress(run, name, kind, item);
    if (item.problem) return make("p", { className: "mistake" }, item.problem);
    if (plot) return make("span");
    if (kind === "audio") return make("audio", { controls: true, src: address });
    if (kind === "text" && item.html === undefined) return make("pre", {}, item.text);
    if (kind === "text")
      return make("iframe", { sandbox: "", srcdoc: FRAME_STYLE + item.html, title: name });
    if (kind !== "table") return picture(item, address);
    const rest =
      item.count > item.rows.length && note(`The first ${item.rows.length} of ${item.count} rows`);
    return make("div", {}, sortableTable(item.columns, item.rows, order), rest);
  };

  /** @type {(frame: Frame, question: ReturnType<Chosen> & { step: number | null }) => unknown} */
  const draw = (frame, { colours, step }) => {
    steps = frame.steps;
    Object.assign(range, { max: steps.length - 1, hidden: steps.length < 2 });
    if (step === wanted()) range.value = String(steps.findLastIndex((each) => each <= frame.step));
    range.ariaValueText = stepText.textContent = `step ${frame.step}`;
    const items = frame.cells.flatMap(({ run, items }) =>
      items.map((item) => ({ run, colour: colours[run], item })),
    );
    const layers = [
      ...new Set(items.flatMap(({ item }) => item.layers ?? []).map((layer) => layer.name)),
    ];
    refill(switches, [layers, view.hidden], () => layers.map(layerSwitch));
    refill(body, [frame.cells, colours, look()], () =>
      frame.cells.map(({ run, step, items, count }) => {
        const more =
          step === null
            ? "nothing yet"
            : `step ${step}${count > items.length ? `, ${items.length} of ${count}` : ""}`;
        return cell(
          run,
          colours[run],
          more,
          items.map((item) => shown(run, item)),
        );
      }),
    );
    return (
      plot &&
      drawPrecision(
        plot,
        items.filter(({ item }) => !item.problem),
      )
    );
  };
  const look = () => (kind === "image" ? [view.hidden, view.threshold, view.overlay] : []);
  const question = () => ({ name, kind, ...chosen(), step: wanted() });
  return card({
    head: [heading(name), switches, range, stepText],
    body: make("div", {}, plot, body),
    asks: "frame",
    question,
    look,
    draw,
    clear: plot && (() => Plotly.purge(plot)),
  });
}

/** @param {string} layer */
function layerSwitch(layer) {
  const checked = !view.hidden.includes(layer);
  const onchange = () => change({ hidden: setting(view.hidden, layer, checked) });
  return make(
    "label",
    {},
    make("input", { type: "checkbox", checked, onchange, "data-key": layer }),
    layer,
  );
}

/**
 * @param {string} name
 * @param {Chosen} chosen
 */
function heatCard(name, chosen) {
  const body = make("div", { className: "cells heat" });
  const clear = () => {
    for (const plot of body.querySelectorAll("div.plot"))
      Plotly.purge(/** @type {HTMLElement} */ (plot));
  };
  /** @type {(answer: { cells: Heat[] }, question: ReturnType<Chosen>) => unknown} */
  const draw = ({ cells }, { colours }) => {
    const plots = cells.map(({ problem }) => make("div", { className: "plot narrow" }, problem));
    clear();
    fill(body, ...cells.map(({ run }, at) => cell(run, colours[run], "", [plots[at]])));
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
