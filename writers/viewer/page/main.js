// The page: it asks for the overview every two seconds and after each change, and shows it.

import { change, onChange, view } from "./address.js";
import { menu } from "./controls.js";
import { curvesPart } from "./curves.js";
import { fill, make, refill } from "./dom.js";
import { mediaPart } from "./media.js";
import { runPart } from "./run.js";
import { choice, runsPart } from "./runs.js";
import { ask } from "./server.js";
import { revisit } from "./sight.js";
import { sweepPart } from "./sweep.js";
import { legendEntries, warnings } from "./tables.js";

const POLL_MS = 2000;

const runs = runsPart();
const tabs = new Map([
  ["curves", curvesPart()],
  ["media", mediaPart()],
  ["sweep", sweepPart()],
  ["run", runPart()],
]);
const title = make("h1", {}, "writers view");
const state = make("p", { className: "state", role: "status" }, "Reading the runs…");
const problems = make("div");
const buttons = [...tabs.keys()].map((tab) =>
  make(
    "button",
    { onclick: () => change({ tab }), value: tab },
    tab[0].toUpperCase() + tab.slice(1),
  ),
);
const [tools, legend, content] = ["bar", "legend", "content"].map((className) =>
  make("div", { className }),
);
const nav = make("nav", { "aria-label": "Tabs" }, ...buttons);
const sticky = make(
  "div",
  { className: "sticky" },
  make("div", { className: "bar" }, nav, tools),
  legend,
);
const main = make("main", { hidden: true }, runs.element, sticky, content);
const theme = menu("theme", "Theme", [
  ["auto", "auto"],
  ["light", "light"],
  ["dark", "dark"],
]);
const skip = make(
  "button",
  { className: "skip", onclick: () => buttons[0].focus() },
  "Skip the table",
);
fill(
  document.body,
  make("header", { className: "bar" }, title, theme, skip),
  state,
  problems,
  main,
);

/** @type {Overview | undefined} */
let overview;
let asked = "";
let isAsking = false;

function question() {
  const { reverse, dropped, search } = view;
  return { ...choice(), reverse, dropped, search, picked: view.picked ? view.run : null };
}

async function update() {
  if (isAsking) return;
  isAsking = true;
  asked = JSON.stringify(question());
  try {
    overview = await ask("overview", question());
    state.textContent = overview?.total
      ? ""
      : `No run can be read in ${overview?.title} yet. New runs appear here by themselves.`;
  } catch (error) {
    state.textContent = /** @type {Error} */ (error).message;
  }
  isAsking = false;
  if (asked === JSON.stringify(question())) show();
  else update();
}

function show() {
  document.documentElement.dataset.theme = view.theme;
  if (!overview) return;
  const { title: name, problems: found, total, legend: entries } = overview;
  document.title = title.textContent = name;
  refill(problems, found, () => [found.length > 0 && warnings(found, !total)]);
  main.hidden = !total;
  if (!total) return;
  const key = tabs.has(view.tab) ? view.tab : "curves";
  const tab = /** @type {Part & { bar: HTMLElement[] }} */ (tabs.get(key));
  for (const button of buttons) button.ariaCurrent = button.value === key ? "page" : null;
  runs.show(overview);
  tab.show(overview);
  refill(tools, key, () => tab.bar);
  refill(content, key, () => [tab.element]);
  refill(legend, entries, () => legendEntries(entries));
  legend.hidden = key !== "curves";
  revisit();
}

onChange(() => (asked === JSON.stringify(question()) ? show() : update()));
addEventListener("resize", revisit);
addEventListener("labelled", update);
setInterval(() => document.hidden || update(), POLL_MS);
show();
update();
