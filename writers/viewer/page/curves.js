// The tab of curves.

import { change, lookUp, view } from "./address.js";
import { card } from "./card.js";
import { checkbox, menu, section, slider, textBox } from "./controls.js";
import { fill, heading, make, note, refill } from "./dom.js";
import { chosenRuns, explainAt, explanations, familyCards } from "./layers.js";
import { drawChart, MARKS } from "./plots.js";
import { ask } from "./server.js";
import { whenInSight } from "./sight.js";
import { classTable } from "./tables.js";

const HELP =
  "Click a spike to see what went wrong first. Drag across, up or down a chart to zoom, and double-click to go back. With the focus on a chart: + and - " +
  "zoom, ← and → pan, Shift with ↓ or ↑ zooms y, 0 goes back, and e explains its furthest value.";
/** @type {Record<string, Span>} the new ends, as shares of the old width */
const KEYS = {
  "+": [0.25, 0.75],
  "=": [0.25, 0.75],
  "-": [-0.5, 1.5],
  ArrowLeft: [-0.25, 0.75],
  ArrowRight: [0.25, 1.25],
};
/** @type {Record<string, Span>} with Shift */
const Y_KEYS = { ArrowDown: [0, 0.5], ArrowUp: [0, 2] };

const CLICK_PX = 8; // on each side

const unzoom = () => change({ zoom: [], limits: [] });

/** @returns {Part & { bar: HTMLElement[] }} */
export function curvesPart() {
  /** @type {Overview} */
  let latest;
  const sections = make("div");
  const explained = explanations();
  const reset = make("button", { onclick: unzoom }, "Reset zoom");
  /** @type {(names: string[]) => HTMLElement} */
  const grid = (names) => {
    const element = make("div", { className: "grid" });
    for (const name of names) element.append(slot(name, () => latest));
    return element;
  };

  function content() {
    if (!latest.legend.groups.length)
      return [note("Choose runs in the table to see their curves.")];
    if (!latest.sections.length) return [note("These runs have no scalars yet.")];
    if (latest.found) {
      const { names, count } = latest.found;
      if (!count) return [note(`No metric has “${view.search}” in its name.`)];
      return [count > names.length && note(`The first ${names.length} of ${count}.`), grid(names)];
    }
    return latest.sections.map(({ title, kind, names, count }, place) =>
      section(title, count, !place, () => {
        if (kind === "family") return familyCards(title, () => latest);
        return kind === "classes" ? classCard(names, () => latest) : grid(names);
      }),
    );
  }

  return {
    bar: [
      textBox("search", "Search metrics", "Search: loss or AP"),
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
        { limits: [] },
      ),
      checkbox("superseded", "Superseded", "Also the stretches that a resume replaced"),
      reset,
    ],
    element: make("div", {}, explained.first, sections, note(`${HELP} ${MARKS}`), explained.asked),
    show(overview) {
      latest = overview;
      reset.disabled = !view.zoom.length && !view.limits.length;
      const hasMaps = !overview.found && overview.sections.some(({ kind }) => kind === "family");
      const runs = chosenRuns(overview);
      const mapped = hasMaps ? runs.slice(0, 5) : !runs.length;
      refill(sections, [overview.found ?? overview.sections, mapped], content);
      explained.show(overview);
    },
  };
}

/**
 * An empty box that becomes a card once it is in sight. Thousands of cards take seconds to lay out.
 * @param {string} name
 * @param {() => Overview} overview
 */
function slot(name, overview) {
  const box = make("div", { className: "slot", "data-name": name });
  whenInSight(box, { enter: () => box.replaceWith(chartCard(name, overview)), leave() {} });
  return box;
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
  let resets = 0; // at each, Plotly fits y to the outliers, and a redraw undoes that
  /** @param {number[]} ends */
  const zoom = (ends) => change({ zoom: [drawn.xLabel, ...asValues(ends, drawn.logX)] });
  /** @param {number[]} ends */
  const zoomY = (ends) => {
    const own = `${asValues(ends, drawn.logY)} ${name}`;
    change({ limits: [...lookUp(view.limits, name).others, own] });
  };
  /** @param {Record<string, unknown>} moved */
  const follow = (moved) => {
    const { xaxis, yaxis } = /** @type {any} */ (body).layout;
    const has = (/** @type {string} */ key) => Object.keys(moved).some((k) => k.startsWith(key));
    if (has("xaxis.autorange") || has("yaxis.autorange")) {
      resets += 1;
      return change({ zoom: [], limits: [], explain: [] }); // its first click has asked for one
    }
    if (has("xaxis.range[")) zoom(xaxis.range);
    if (has("yaxis.range[")) zoomY(yaxis.range);
  };
  /** @param {{ event: MouseEvent }} click */
  const explain = ({ event }) => {
    const area = /** @type {Element} */ (body.querySelector(".nsewdrag")).getBoundingClientRect();
    const [low, high] = /** @type {any} */ (body).layout.xaxis.range;
    const ends = [-CLICK_PX, CLICK_PX].map(
      (aside) => low + ((event.clientX + aside - area.left) / area.width) * (high - low),
    );
    explainAt(name, view.x, asValues(ends, drawn.logX).map(Number));
  };
  /**
   * As Plotly has it. The view may be ahead of what is drawn.
   * @param {boolean} isOfY
   * @returns {number[]}
   */
  const wantedRange = (isOfY) => {
    const [label, ...span] = view.zoom;
    const ends = isOfY
      ? lookUp(view.limits, name).value?.split(",")
      : label === drawn.xLabel && span;
    const isLog = isOfY ? drawn.logY : drawn.logX;
    const own = (ends || []).map((end) => (isLog ? Math.log10(Number(end)) : Number(end)));
    if (own.length && own.every(Number.isFinite)) return own;
    return /** @type {any} */ (body).layout?.[isOfY ? "yaxis" : "xaxis"].range ?? [];
  };
  const question = () => {
    const { x, y, smooth, logx, outliers, superseded, zoom } = view;
    const options = { x, y, smooth, logx, outliers, superseded, zoom };
    const limits = lookUp(view.limits, name).value?.split(",").map(Number) ?? null;
    return { name, limits, ...options, ...chosen(overview()) };
  };
  const twin = make("span", { className: "note twin" });
  widen.onclick = () => change({ wide: view.wide === name ? "" : name });
  body.onkeydown = (event) => {
    const isOfY = event.shiftKey && event.key in Y_KEYS;
    const shares = (isOfY ? Y_KEYS : KEYS)[event.key];
    const [low, high] = drawn ? wantedRange(isOfY) : [];
    if (event.ctrlKey || event.metaKey || event.altKey || low === undefined) return;
    if (event.key === "0") unzoom();
    if (event.key === "e") explainAt(name, view.x, asValues([low, high], drawn.logX).map(Number));
    if (!shares) return;
    event.preventDefault();
    (isOfY ? zoomY : zoom)(shares.map((share) => low + share * (high - low)));
  };
  const element = card({
    head: [heading(name), twin, saver(name, question, empty), widen],
    body: make("div", {}, empty, body),
    asks: "chart",
    question() {
      element.classList.toggle("wide", view.wide === name);
      return question();
    },
    look: () => [body.clientWidth, resets],
    async draw(/** @type {Chart} */ chart, /** @type {{ legend: Group[] }} */ { legend }) {
      drawn = chart;
      fill(empty, missing(chart, legend));
      const other = chart.traces.find(({ kind }) => kind === "validation")?.name;
      twin.title = twin.textContent = other ? `dashed: ${other}` : "";
      await drawChart(body, chart, legend);
      if (isListening) return;
      isListening = true;
      /** @type {any} */ (body).on("plotly_relayout", follow);
      /** @type {any} */ (body).on("plotly_click", explain);
    },
    clear() {
      isListening = false;
      Plotly.purge(body);
    },
  });
  return element;
}

/**
 * A menu that saves a chart as a file.
 * @param {string} name
 * @param {() => object} question
 * @param {HTMLElement} state
 */
function saver(name, question, state) {
  const options = ["Save", "SVG", "PNG", "CSV"].map((text, at) =>
    make("option", { hidden: !at }, text),
  );
  const select = make("select", { "aria-label": `Save ${name}` }, ...options);
  select.onchange = async () => {
    const format = select.value.toLowerCase();
    select.selectedIndex = 0;
    try {
      const { data } = await ask("saved", { ...question(), format });
      const href = URL.createObjectURL(
        new Blob([Uint8Array.from(atob(data), (c) => c.charCodeAt(0))]),
      );
      make("a", { href, download: `${name.replace(/[^\p{L}\p{N}-]+/gu, "_")}.${format}` }).click();
      setTimeout(() => URL.revokeObjectURL(href), 60_000);
    } catch (error) {
      fill(state, /** @type {Error} */ (error).message);
    }
  };
  return select;
}

/**
 * Which curves the axes leave out, and why.
 * @param {Chart} chart
 * @param {Group[]} groups
 */
function missing({ traces, logY, span }, groups) {
  /** @type {(why: string, isMissing: (trace: Trace) => boolean) => string} */
  const named = (why, isMissing) => {
    const found = traces.filter((trace) => trace.kind === "curve" && isMissing(trace));
    const first = found.slice(0, 3).map(({ group }) => groups[group].brief);
    return found.length ? `${why}: ${first.join(", ")}${found.length > 3 ? ", …" : ""}. ` : "";
  };
  const why = span
    ? "No value in this zoom"
    : view.x === "time"
      ? "No wall times"
      : "No value here";
  if (!traces.length) return "No value here.";
  return (
    named(why, ({ xs, broken }) => !xs.length && !broken.length) +
    named("Not above 0", ({ ys }) => logY && ys.length > 0 && ys.every((y) => y <= 0)) +
    named(
      "Values that aren't above 0 are left out",
      ({ ys, low, lowXs }) =>
        logY && ys.some((y) => y > 0) && ((lowXs && low) || ys).some((y) => y <= 0),
    )
  );
}

/**
 * The ends of a logarithmic axis are logarithms.
 * @param {number[]} ends
 * @param {boolean} isLog
 */
function asValues(ends, isLog) {
  return ends.map((end) => String(Number((isLog ? 10 ** end : end).toPrecision(12))));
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
