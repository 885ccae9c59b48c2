// The tab of a sweep: config against result, as a scatter plot and as parallel coordinates.

import { change, view } from "./address.js";
import { card } from "./card.js";
import { menu } from "./controls.js";
import { heading, make, note, rounded, telling } from "./dom.js";
import { labelForm } from "./labels.js";
import { plain, plot } from "./plots.js";
import { choice } from "./runs.js";

const HELP =
  "Drag over points to keep only those runs in the table, and again to narrow that. A double " +
  "click brings all back. Blue is best, and red has no result. ◆ is further out than it is drawn.";
const LOG_RATIO = 50; // numbers that span this much get a log scale
const MAX_TICKS = 8;

/** @returns {Part & { bar: HTMLElement[] }} */
export function sweepPart() {
  /** @type {Overview} */
  let latest;
  /** @type {Axes} */
  let drawn;
  let selections = 0; // after each, a redraw takes Plotly's own outline away
  const [across, up] = [menu("across", "Across"), menu("up", "Up")];
  const [points, lines] = ["Scatter plot", "Parallel coordinates"].map((label) =>
    make("div", { className: "plot tall", role: "img", "aria-label": label }),
  );
  const none = note("No config key differs among these runs, or they have no metric.");
  const boxes = [points, lines].map((each) =>
    make(
      "section",
      { className: "card" },
      make("header", {}, heading(String(each.ariaLabel))),
      each,
    ),
  );
  const plots = make("div", { className: "sweep" }, ...boxes);
  const listed = () => latest.table.rows.flatMap((row) => row.runs);
  const whom = make("span");
  const form = labelForm(listed, false);
  form.prepend(whom);

  /** @param {{ points?: { customdata: number }[] } | undefined} selected */
  function select(selected) {
    if (!selected?.points) return;
    const found = [...new Set(selected.points.map(({ customdata }) => drawn.runs[customdata]))];
    const both = found.filter((run) => view.only.includes(run));
    selections += 1;
    change({ only: both.length ? both : found.length ? found : view.only });
  }

  /** @param {Axes} found */
  async function draw(found) {
    drawn = found;
    const { runs, axes, keys } = found;
    [none.hidden, plots.hidden] = [axes.length > 1, axes.length < 2];
    if (axes.length < 2) return;
    const result = axes[axes.length - 1];
    const x = axes.find(({ id }) => id === view.across) ?? axes[0];
    const y = axes.find(({ id }) => id === view.up) ?? result;
    /** @type {[string, string][]} */
    const choices = axes.map(({ id, label }) => [id, label]);
    across.offer(choices, x.id);
    up.offer(choices, y.id);
    const colours = shades(result, runs);
    const isNew = !(/** @type {any} */ (points).layout);
    const shown = axes.filter((axis, at) => at < keys || [x, y, result].includes(axis));
    await Promise.all([
      scatter(points, runs, x, y, colours),
      parallel(lines, runs, shown, colours),
    ]);
    for (const each of isNew ? /** @type {any[]} */ ([points, lines]) : []) {
      each.on("plotly_selected", select);
      for (const event of ["plotly_doubleclick", "plotly_deselect"])
        each.on(event, () => change({ only: [] }));
    }
  }

  const element = card({
    head: [],
    body: make("div", {}, none, plots, note(HELP), form),
    asks: "axes",
    question: () => ({ ...choice(), only: [], stamp: latest.stampOfAll }),
    look: () => [view.across, view.up, view.only, innerWidth, selections],
    draw,
  });
  element.className = "bare";
  return {
    bar: [across, up],
    element,
    show(overview) {
      latest = overview;
      Object.assign(form.hide, { disabled: listed().length === overview.total });
      whom.textContent = `The ${listed().length} runs in the table:`;
    },
  };
}

/** @param {Axis} axis */
function isLog({ values, texts }) {
  const given = values.filter((value) => value !== null);
  const least = Math.min(...given);
  return !texts && least > 0 && Math.max(...given) >= LOG_RATIO * least;
}

/**
 * Where a value stands on an axis, from 0 to 1.
 * @param {Axis} axis
 */
function placing(axis) {
  const scaled = isLog(axis) ? Math.log : Number;
  const given = axis.values.filter((value) => value !== null).map(scaled);
  const [low, high] = [Math.min(...given), Math.max(...given)];
  return (/** @type {number} */ value) => (high > low ? (scaled(value) - low) / (high - low) : 0.5);
}

/** @type {(axis: Axis, row: number) => string} */
function textOf({ values, texts, exact }, row) {
  const value = (exact ?? values)[row];
  return value === null ? "none" : (texts?.[value] ?? rounded(value));
}

/** @type {(axis: Axis, row: number) => boolean} */
const isPinned = ({ values, exact }, row) => (exact ?? values)[row] !== values[row];

/**
 * By rank, so that one run that diverged doesn't make the others alike. Those left out are faint.
 * @param {Axis} result
 * @param {string[]} runs
 */
function shades({ exact: values = [], end }, runs) {
  const sorted = [...new Set(values.filter((value) => value !== null))].sort((a, b) => a - b);
  return values.map((value, at) => {
    if (view.only.length && !view.only.includes(runs[at])) return "rgba(128,128,128,0.18)";
    if (value === null) return "#d62728";
    const share = sorted.indexOf(value) / (sorted.length - 1 || 1);
    const good = end === "min" ? 1 - share : share;
    return `hsl(${50 + 170 * good}, 75%, ${42 + 12 * good}%)`;
  });
}

const SELECTING = { dragmode: "select", selections: [], hovermode: "closest" };

/**
 * @param {HTMLElement} element
 * @param {string[]} runs
 * @param {Axis} x
 * @param {Axis} y
 * @param {string[]} colours
 */
function scatter(element, runs, x, y, colours) {
  /** @param {Axis} axis */
  const scale = (axis) => {
    const own = [...new Set(axis.values.filter((value) => value !== null))];
    const ticktext = telling(
      own.map((value) => axis.texts?.[value] ?? rounded(value)),
      22,
    ).map(plain);
    const ticks =
      axis.texts || (own.length <= MAX_TICKS && !("end" in axis))
        ? { tickvals: own, ticktext }
        : {};
    return {
      type: isLog(axis) ? "log" : "linear",
      fixedrange: false,
      tickformat: "~g",
      ...ticks,
    };
  };
  const symbol = runs.map((_, at) => (isPinned(x, at) || isPinned(y, at) ? "diamond" : "circle"));
  const trace = {
    ...{ x: x.values, y: y.values, customdata: [...runs.keys()], mode: "markers" },
    text: runs.map((run, at) => `${plain(run)}<br>${plain(`${textOf(x, at)}, ${textOf(y, at)}`)}`),
    ...{ hovertemplate: "%{text}<extra></extra>", marker: { color: colours, size: 10, symbol } },
  };
  const yaxis = { ...scale(y), title: { text: plain(y.label), standoff: 4 } };
  return plot(element, [trace], x.label, { xaxis: scale(x), yaxis, ...SELECTING });
}

/**
 * Plotly's own kind needs WebGL. A run with no value goes below the axis.
 * @param {HTMLElement} element
 * @param {string[]} runs
 * @param {Axis[]} axes
 * @param {string[]} colours
 */
function parallel(element, runs, axes, colours) {
  const places = axes.map(placing);
  const room = Math.floor(element.clientWidth / axes.length / 10.5); // letters between two axes
  const traces = runs.map((run, row) => ({
    ...{ x: [...axes.keys()], customdata: axes.map(() => row), mode: "lines+markers" },
    y: axes.map(({ values }, at) => (values[row] === null ? -0.1 : places[at](values[row]))),
    text: axes.map((axis) => `${plain(run)}<br>${plain(`${axis.label}: ${textOf(axis, row)}`)}`),
    hovertemplate: "%{text}<extra></extra>",
    ...{ line: { color: colours[row], width: 1.4 }, marker: { color: colours[row], size: 4 } },
  }));
  const annotations = axes.flatMap((axis, x) => {
    const own = [...new Set(axis.values.filter((value) => value !== null))].sort((a, b) => a - b);
    let last = -1;
    const named = own.filter((value, at) => {
      const y = places[x](value);
      const fits = at === own.length - 1 || (y - last >= 1 / MAX_TICKS && y < 0.93);
      if (fits) last = y;
      return fits;
    });
    const rows = [...named, null]
      .map((value) => axis.values.indexOf(value))
      .filter((at) => at >= 0);
    const texts = telling(
      rows.map((row) => textOf(axis, row)),
      Math.max(room, 8),
    );
    const side =
      x === axes.length - 1 ? { xanchor: "left", xshift: 4 } : { xanchor: "right", xshift: -4 };
    return rows.map((_, at) => ({
      x,
      y: at < named.length ? places[x](named[at]) : -0.1,
      text: plain(texts[at]),
      showarrow: false,
      ...side,
    }));
  });
  const ticktext = telling(
    axes.map(({ label }) => label),
    Math.max(room + 6, 8),
  ).map(plain);
  const xaxis = {
    tickvals: [...axes.keys()],
    ticktext,
    range: [-0.5, axes.length - 0.5],
    side: "top",
  };
  const yaxis = { visible: false, range: [-0.14, 1.05], fixedrange: false };
  const margin = { l: 8, r: 8, t: 24, b: 4 };
  return plot(element, traces, "", { xaxis, yaxis, annotations, margin, ...SELECTING });
}
