// The tab of curves.

import { change, view } from "./address.js";
import { card, heading } from "./card.js";
import { checkbox, menu, searched, section, slider, textBox } from "./controls.js";
import { fill, make, note, refill } from "./dom.js";
import { drawChart } from "./plots.js";
import { classTable } from "./tables.js";

const HELP =
  "Drag across a chart to zoom, and double-click to go back. With the focus on a chart: + and - " +
  "zoom, the arrow keys pan, and 0 goes back. Marks: ✕ not finite, ▲ off the chart, ▶ resume, ◆ fork, ★ alert.";
/** @type {Record<string, Span>} the new ends, as shares of the old width */
const KEYS = {
  "+": [0.25, 0.75],
  "=": [0.25, 0.75],
  "-": [-0.5, 1.5],
  ArrowLeft: [-0.25, 0.75],
  ArrowRight: [0.25, 1.25],
};

/** @returns {Part & { bar: HTMLElement[] }} */
export function curvesPart() {
  /** @type {Overview} */
  let latest;
  const sections = make("div");
  const unzoom = make("button", { onclick: () => change({ zoom: [] }) }, "Reset zoom");
  /** @type {(names: string[]) => HTMLElement} */
  const grid = (names) => {
    const element = make("div", { className: "grid" });
    for (const name of names) element.append(chartCard(name, () => latest));
    return element;
  };

  function content() {
    if (!latest.legend.groups.length)
      return [note("Choose runs in the table to see their curves.")];
    if (!latest.sections.length) return [note("These runs have no scalars yet.")];
    if (view.search.trim()) {
      const found = latest.sections.flatMap((each) => each.names).filter(searched());
      return [found.length ? grid(found) : note(`No metric has “${view.search}” in its name.`)];
    }
    return latest.sections.map(({ title, names, isOfClasses }, place) =>
      section(title, names.length, !place, () =>
        isOfClasses ? classCard(names, () => latest) : grid(names),
      ),
    );
  }

  return {
    bar: [
      textBox("search", "Search metrics", "Search metrics"),
      slider("smooth", "Smoothing", 0.99),
      menu(
        "x",
        "x",
        [
          ["axis", "own axis"],
          ["step", "step"],
          ["time", "time"],
        ],
        { zoom: [] },
      ),
      checkbox("logx", "log x"),
      menu("y", "y", [
        ["auto", "auto"],
        ["linear", "linear"],
        ["log", "log"],
      ]),
      checkbox(
        "outliers",
        "Fit outliers",
        "Widen y to every value, even if that flattens the rest",
      ),
      checkbox("superseded", "Superseded", "Also the stretches that a resume replaced"),
      unzoom,
    ],
    element: make("div", {}, sections, note(HELP)),
    show(overview) {
      latest = overview;
      unzoom.hidden = !view.zoom.length;
      refill(sections, [overview.sections, view.search, !overview.legend.groups.length], content);
    },
  };
}

/**
 * @param {string} name
 * @param {() => Overview} overview
 */
function chartCard(name, overview) {
  const body = make("div", {
    className: "plot",
    tabIndex: 0,
    role: "img",
    "aria-label": `Chart of ${name}`,
  });
  const widen = make("button", { title: "Enlarge", "aria-label": `Enlarge ${name}` }, "⤢");
  const empty = make("p", { className: "state" });
  /** @type {Chart} */
  let drawn;
  let isListening = false;
  /** @param {number[]} ends on the axis, so logarithms if it is logarithmic */
  const zoom = (ends) => {
    const values = ends.map((end) => (drawn.logX ? 10 ** end : end));
    change({
      zoom: [drawn.xLabel, ...values.map((value) => String(Number(value.toPrecision(12))))],
    });
  };
  widen.onclick = () => change({ wide: view.wide === name ? "" : name });
  body.onkeydown = (event) => {
    const [low, high] = /** @type {any} */ (body).layout?.xaxis.range ?? [];
    if (event.ctrlKey || event.metaKey || event.altKey || low === undefined) return;
    if (event.key === "0") change({ zoom: [] });
    if (!KEYS[event.key]) return;
    event.preventDefault();
    zoom(KEYS[event.key].map((share) => low + share * (high - low)));
  };
  const element = card({
    head: [heading(name), widen],
    body: make("div", {}, empty, body),
    asks: "chart",
    question() {
      element.classList.toggle("wide", view.wide === name);
      const { x, y, smooth, logx, outliers, superseded, zoom } = view;
      const options = { x, y, smooth, logx, outliers, superseded, zoom, width: body.clientWidth };
      return { name, ...options, ...chosen(overview()) };
    },
    async draw(/** @type {Chart} */ chart, /** @type {{ legend: Group[] }} */ { legend }) {
      drawn = chart;
      const hasValues = chart.traces.some((trace) => trace.xs.length || trace.broken.length);
      fill(
        empty,
        !hasValues && (view.x === "time" ? "This log has no wall times." : "No value here."),
      );
      await drawChart(body, chart, legend);
      if (isListening) return;
      isListening = true;
      /** @type {any} */ (body).on(
        "plotly_relayout",
        (/** @type {Record<string, number>} */ moved) => {
          const ends = [moved["xaxis.range[0]"], moved["xaxis.range[1]"]];
          if (moved["xaxis.autorange"]) change({ zoom: [] });
          else if (ends.some(Number.isFinite)) zoom(/** @type {any} */ (body).layout.xaxis.range);
        },
      );
    },
    clear() {
      isListening = false;
      Plotly.purge(body);
    },
  });
  return element;
}

/**
 * @param {string[]} names
 * @param {() => Overview} overview
 */
function classCard(names, overview) {
  const body = make("div");
  const order = { column: -1, sign: 1 };
  return card({
    head: [heading("Each class's last value. Search for a class to see its curves.")],
    body,
    asks: "classes",
    question: () => ({ names, ...chosen(overview()) }),
    draw: (classes, { legend }) =>
      refill(body, [classes, legend], () => [classTable(classes, legend, order)]),
  });
}

/** @param {Overview} overview */
function chosen({ legend, stamp }) {
  return { legend: legend.groups, stamp };
}
