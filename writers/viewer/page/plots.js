// Plotly's charts. Their colours of text and grid come from the style sheet.

import { rounded, telling } from "./dom.js";

const CONFIG = {
  displayModeBar: false,
  responsive: true,
  doubleClick: "autosize",
  showTips: false,
};
const DASHES = {
  validation: "dash",
  superseded: "dot",
  "fewer runs": "2px,2px",
  resume: "dot",
  fork: "dashdot",
};
const SYMBOLS = { resume: "triangle-right", fork: "diamond", alert: "star" };
const MAX_IN_ONE_HOVER = 6;
export const MARKS = "Marks: ✕ not finite, ▲ off the chart, ▶ resume, ◆ fork, ★ alert.";

/**
 * Plotly takes tags in its texts.
 * @param {string} text
 */
export function plain(text) {
  return text.replaceAll("&", "&amp;").replaceAll("<", "&lt;").replaceAll(">", "&gt;");
}

/**
 * @param {HTMLElement} element
 * @param {object[]} traces
 * @param {string} xLabel
 * @param {Record<string, any>} layout
 */
export function plot(element, traces, xLabel, { xaxis, yaxis, ...rest }) {
  const axis = { zeroline: false, automargin: true, exponentformat: "e" };
  const title = { text: plain(xLabel), standoff: 4 };
  const layout = {
    margin: { l: 46, r: 12, t: 8, b: 36 },
    font: { family: "system-ui, sans-serif", size: 11 },
    paper_bgcolor: "rgba(0,0,0,0)",
    plot_bgcolor: "rgba(0,0,0,0)",
    showlegend: false,
    hoverlabel: { namelength: -1, font: { size: 11 } },
    xaxis: { ...axis, title, exponentformat: "SI", minexponent: 4, hoverformat: ",.9~g", ...xaxis },
    yaxis: { ...axis, fixedrange: true, ...yaxis },
    width: element.clientWidth,
    height: element.clientHeight,
    ...rest,
  };
  return Plotly.react(element, traces, layout, CONFIG);
}

/**
 * A redraw keeps the x that the user has dragged out, until a double click.
 * @param {any} element
 */
function keptZoom(element) {
  if (!element.layout)
    queueMicrotask(() =>
      element.on?.("plotly_relayout", (/** @type {object} */ moved) => {
        element.isZoomed = "xaxis.range[0]" in moved;
      }),
    );
  return element.layout && element.isZoomed ? { xaxis: { range: element.layout.xaxis.range } } : {};
}

/**
 * @param {boolean} isLog
 * @param {Span | null} span
 * @param {number[]} values
 */
function scale(isLog, span, values) {
  const range = span?.map((end) => (isLog ? Math.log10(end) : end));
  const ends = range?.every(Number.isFinite) ? { range } : { autorange: true };
  if (!isLog) return { type: "linear", ...ends };
  const logs = (span ?? values).filter((value) => value > 0).map(Math.log10);
  logs.sort((a, b) => a - b);
  const decades = logs[logs.length - 1] - logs[0] || 2;
  // Left alone, Plotly labels 0.05 and 0.5 alike, as 5, and may label each of 1 to 9.
  const ticks = decades > 0.7 && decades < 3 ? { dtick: "D2" } : {};
  return { type: "log", tickformat: decades < 0.01 ? ".12~g" : "~g", ...ticks, ...ends };
}

/**
 * @param {HTMLElement} element
 * @param {Chart} chart
 * @param {Group[]} given
 */
export function drawChart(element, chart, given) {
  const { traces } = chart;
  const labels = telling(
    given.map((group) => group.label),
    44,
  );
  const groups = given.map((group, at) => ({ ...group, label: labels[at] }));
  const bands = traces.flatMap((trace, place) => band(trace, place, groups, traces.length));
  const lines = traces.map((trace, place) => line(trace, place, groups, traces.length));
  const xs = traces.flatMap((trace) => trace.xs);
  const ys = traces.flatMap(({ ys, low, high }) => [...ys, ...(low ?? []), ...(high ?? [])]);
  const places = [...new Set(xs)];
  const areFew = !chart.span && !chart.logX && places.length <= 3;
  const ticks = areFew ? { tickvals: places, ticktext: places.map(rounded) } : {};
  if (traces.every((trace) => trace.xs.length <= 1))
    for (const [at, each] of lines.entries()) {
      const textposition = at % 2 ? "middle left" : "middle right";
      const mode = traces.length <= MAX_IN_ONE_HOVER ? "markers+text" : "markers";
      const textfont = { color: each.marker.color, size: 14 };
      Object.assign(each, { mode, textposition, textfont, marker: { ...each.marker, size: 8 } });
    }
  const visible = ys.some((y) => y > 0 || !chart.logY);
  const shapes = chart.marks
    .filter(({ kind }) => kind !== "alert")
    .map(({ x, kind, group }) => ({
      ...{ type: "line", x0: x, x1: x, yref: "paper", y0: 0, y1: 1 },
      line: {
        color: groups[group].colour,
        width: 1,
        dash: kind === "fork" ? DASHES.fork : DASHES.resume,
      },
    }));
  return plot(element, [...bands, ...lines, ...marks(chart, groups)], chart.xLabel, {
    xaxis: { ...scale(chart.logX, chart.span, xs), ...ticks, spikethickness: 1 },
    yaxis: { ...scale(chart.logY, chart.limits, ys), fixedrange: false, nticks: 7, visible },
    yaxis2: { overlaying: "y", range: [0, 1], visible: false, fixedrange: true },
    hovermode: traces.length <= MAX_IN_ONE_HOVER ? "x unified" : "closest",
    shapes,
  });
}

/**
 * Its `uid` becomes a class, by which the legend dims the other groups.
 * @param {Trace} trace
 * @param {number} place
 * @param {Group[]} groups
 * @param {number} count
 */
function line(trace, place, groups, count) {
  const { group, kind, name, xs, ys, low, high, lowXs, highXs } = trace;
  const { label, colour } = groups[group];
  const color = kind === "member" ? `hsl(${260 - (220 * place) / count}, 60%, 48%)` : colour;
  /** @type {(values: number[], places: number[] | null, at: number) => string} */
  const end = (values, places, at) =>
    rounded(values[at]) + (places ? ` at ${rounded(places[at])}` : "");
  const spread = (/** @type {number} */ at) =>
    low && high && low[at] !== high[at]
      ? ` (${end(low, lowXs, at)} to ${end(high, highXs, at)})`
      : "";
  const hasDots = xs.length < (count < 10 ? 40 : 2) || pieces(trace).some(([a, b]) => b - a === 1);
  return {
    uid: `group${group}line${place}`,
    name: plain(
      { member: name, curve: label }[/** @type {"curve"} */ (kind)] ?? `${label}, ${kind}`,
    ),
    x: parted(trace, (a, b) => xs.slice(a, b)),
    y: parted(trace, (a, b) => ys.slice(a, b)),
    text: parted(trace, (a, b) => ys.slice(a, b).map((y, at) => rounded(y) + spread(a + at))),
    hovertemplate: count <= MAX_IN_ONE_HOVER ? "%{text}" : "%{text} at %{x}",
    mode: hasDots ? "lines+markers" : "lines",
    opacity: kind === "superseded" ? 0.6 : 1,
    marker: { size: 4, color },
    line: {
      color,
      width: count < 10 ? 1.6 : 1.1,
      dash: DASHES[/** @type {"validation"} */ (kind)],
    },
  };
}

/**
 * Where each unbroken part of a line starts and stops.
 * @param {Trace} trace
 */
function pieces({ xs, gaps }) {
  const stops = [...new Set([...gaps.map((x) => xs.lastIndexOf(x) + 1), xs.length])].filter(
    Boolean,
  );
  return stops.map((stop, at) => [at ? stops[at - 1] : 0, stop]);
}

/**
 * What `made` gives for each of those, with a gap between.
 * @template T
 * @param {Trace} trace
 * @param {(start: number, stop: number) => T[]} made
 */
function parted(trace, made) {
  return pieces(trace).flatMap(([start, stop]) => [...(start ? [null] : []), ...made(start, stop)]);
}

/**
 * It has an edge, so that a spike shows even where it is thinner than a pixel.
 * @param {Trace} trace
 * @param {number} place
 * @param {Group[]} groups
 * @param {number} count
 */
function band(trace, place, groups, count) {
  const { group, kind, xs, low, high, lowXs, highXs } = trace;
  if (!low || !high || kind === "member" || kind === "superseded") return [];
  const strength = Math.max(60 / Math.sqrt(count), 12);
  const tint = (/** @type {number} */ alpha) =>
    groups[group].colour + Math.round(alpha).toString(16).padStart(2, "0");
  return {
    uid: `group${group}band${place}`,
    x: parted(trace, (a, b) => [
      ...(highXs ?? xs).slice(a, b),
      ...(lowXs ?? xs).slice(a, b).reverse(),
    ]),
    y: parted(trace, (a, b) => [...high.slice(a, b), ...low.slice(a, b).reverse()]),
    mode: "lines",
    fill: "toself",
    fillcolor: tint(strength),
    line: { color: tint(1.6 * strength), width: 0.8, simplify: false },
    hoverinfo: "skip",
  };
}

/**
 * Symbols along the top and the bottom edge.
 * @param {Chart} chart
 * @param {Group[]} groups
 */
function marks({ traces, outliers, marks }, groups) {
  const all = [
    ...traces.flatMap(({ group, broken }) =>
      broken.map((x) => ({ group, x, y: 0.97, symbol: "x", text: "not finite" })),
    ),
    ...outliers.map(({ group, x, value, isAbove }) => ({
      ...(isAbove ? { y: 0.98, symbol: "triangle-up" } : { y: 0.02, symbol: "triangle-down" }),
      ...{ group, x, text: `off the chart, to ${rounded(value)}` },
    })),
    ...marks.map(({ group, x, kind, text }) => ({
      group,
      x,
      y: 0.03,
      symbol: SYMBOLS[kind],
      text,
    })),
  ];
  return groups.flatMap(({ label, colour }, group) => {
    const own = all.filter((mark) => mark.group === group);
    if (!own.length) return [];
    return {
      uid: `group${group}marks`,
      name: plain(label),
      x: own.map((mark) => mark.x),
      y: own.map((mark) => mark.y),
      text: own.map((mark) => plain(mark.text)),
      hovertemplate: "%{text}, at %{x}",
      yaxis: "y2",
      mode: "markers",
      marker: { color: colour, size: 9, symbol: own.map((mark) => mark.symbol) },
    };
  });
}

/**
 * @param {HTMLElement} element
 * @param {Heat} heat
 * @param {string} colour
 */
export function drawHeat(element, { steps, middles, shares, quantiles, marks, span }, colour) {
  const map = {
    ...{ type: "heatmap", x: steps, y: middles, z: shares, showscale: false },
    colorscale: [
      [0, `${colour}00`],
      [0.05, `${colour}40`],
      [1, colour],
    ],
    hovertemplate: "%{z:.1%} near %{y:.3g}, at %{x}<extra></extra>",
  };
  const lines = ["5%", "median", "95%"].map((name, row) => ({
    ...{ name, x: steps, y: quantiles[row], mode: "lines", hovertemplate: "%{y:.4g} at %{x}" },
    line: { color: "#888", width: 1, dash: row === 1 ? "solid" : "dot" },
  }));
  const marked = {
    ...{ x: marks.map(({ step }) => step), y: marks.map(() => 0.96), yaxis: "y2", mode: "markers" },
    ...{ text: marks.map(({ text }) => text), hovertemplate: "%{text}, at %{x}<extra></extra>" },
    marker: {
      color: "#d62728",
      size: 9,
      symbol: marks.map(({ kind }) => (kind === "spike" ? "triangle-up" : "x")),
    },
  };
  const margin = (span[1] - span[0]) / 50 || 1;
  return plot(element, [map, ...lines, marked], "step", {
    xaxis: { range: [span[0] - margin, span[1] + margin] },
    yaxis: { range: [middles[0], middles.at(-1)] },
    yaxis2: { overlaying: "y", range: [0, 1], visible: false, fixedrange: true },
    ...keptZoom(element),
  });
}

/**
 * @param {HTMLElement} element
 * @param {{ run: string, colour: string, item: Item }[]} curves
 */
export function drawPrecision(element, curves) {
  const traces = curves.map(({ run, colour, item }) => ({
    ...{ name: plain(run), x: item.recall, y: item.precision, customdata: item.thresholds },
    ...{ mode: "lines+markers", line: { color: colour }, marker: { size: 3 } },
    hovertemplate: "precision %{y:.3f}, recall %{x:.3f}, from a score of %{customdata:.2f}",
  }));
  const range = [-0.02, 1.02];
  const yaxis = { range, title: { text: "precision", standoff: 4 } };
  return plot(element, traces, "recall", { xaxis: { range }, yaxis, ...keptZoom(element) });
}

/**
 * @param {HTMLElement} element
 * @param {Family} family
 */
export function drawFamily(element, family) {
  const { labels, edges, shades, broken, values, names, owners, unusual } = family;
  const text = values.map((row, at) =>
    row.map((value, column) => {
      const [first, last] = [edges[column], edges[column + 1] - 1];
      const when = first === last ? `at step ${first}` : `in steps ${first} to ${last}`;
      return `${plain(names[owners[at][column]])}<br>${value} ${when}`;
    }),
  );
  const places = labels.map((_, at) => at);
  const common = {
    ...{ type: "heatmap", x: edges.map((edge) => edge - 0.5), y: places, text },
    ...{ hovertemplate: "%{text}<extra></extra>", hoverongaps: false },
  };
  const sizes = {
    ...{ ...common, z: shades, zmin: -1.5, zmax: 1.5 },
    colorscale: [
      [0, "#1b5fa8"],
      [0.5, "#eef0f3"],
      [1, "#c4161c"],
    ],
    colorbar: {
      ...{ thickness: 8, outlinewidth: 0, lenmode: "pixels", len: 90, y: 1, yanchor: "top" },
      ...{ tickvals: [-1, 0, 1], ticktext: ["÷10", "usual", "×10"], ypad: 0 },
    },
  };
  const notFinite = {
    ...{ ...common, z: broken.map((row) => row.map((is) => (is ? 1 : null))), showscale: false },
    colorscale: [0, 1].map((end) => [end, "#000"]),
  };
  const ticktext = labels.map((label, at) => {
    const short = plain(label.length > 52 ? `${label.slice(0, 24)}…${label.slice(-27)}` : label);
    return at < unusual ? `<b>! ${short}</b>` : short;
  });
  const yaxis = { tickvals: places, ticktext, autorange: "reversed", ticks: "", showgrid: false };
  const traces = broken.flat().includes(true) ? [sizes, notFinite] : [sizes];
  return plot(element, traces, "step", { xaxis: { showgrid: false }, yaxis });
}
