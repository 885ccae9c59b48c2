// The report, from the data that its file holds.

import { byline, fill, heading, make, note } from "./dom.js";
import { drawChart, MARKS } from "./plots.js";
import { classTable, legendEntries, runTable, verdict, warnings } from "./tables.js";

/** @type {ReportData} */
const data = JSON.parse(document.getElementById("data")?.textContent ?? "");
const { groups } = data.legend;
const plots = data.charts.map(({ title }) =>
  make("div", { className: "plot", role: "img", "aria-label": `Chart of ${title}` }),
);

/**
 * @param {string} title
 * @param {Node} body
 */
function card(title, body) {
  return make("section", { className: "card" }, make("header", {}, heading(title)), body);
}

/** @param {ReportData["images"][0]["cells"][0]} cell */
function image({ run, when, url, caption }) {
  const colour = groups.find((group) => group.runs.includes(run))?.colour;
  return make(
    "figure",
    {},
    byline(run, colour, when),
    url && make("img", { src: url, alt: `${run} at ${when}` }),
    make("figcaption", {}, caption),
  );
}

document.title = data.title;
fill(
  document.body,
  make("header", { className: "bar" }, make("h1", {}, data.title), note(data.made)),
  data.problems.length > 0 && warnings(data.problems, false),
  make("div", { className: "scrolls runs" }, runTable(data.table, data.legend, data.remarks)),
  make(
    "p",
    { className: "note verdict" },
    ...verdict({ ...data.table, notes: [...data.table.notes, ...data.notes] }),
  ),
  make(
    "div",
    {},
    make(
      "div",
      { className: "sticky" },
      make("div", { className: "legend" }, ...legendEntries(data.legend)),
    ),
    make(
      "div",
      { className: "grid" },
      ...data.charts.map((chart, at) => card(chart.title, plots[at])),
    ),
    data.charts.length > 0 && note(MARKS),
  ),
  make(
    "div",
    { className: "stack" },
    ...data.classes.map((each) => card(`${each.title}: last values`, classTable(each, groups))),
  ),
  make(
    "div",
    { className: "stack" },
    ...data.images.map(({ name, cells }) =>
      card(name, make("div", { className: "cells" }, ...cells.map(image))),
    ),
  ),
);

async function draw() {
  for (const [at, chart] of data.charts.entries()) {
    await drawChart(plots[at], chart, groups);
    await new Promise((next) => setTimeout(next)); // so that the first charts show at once
  }
}

let pending = 0;
addEventListener("resize", () => {
  clearTimeout(pending);
  pending = setTimeout(draw, 200);
});
draw();
