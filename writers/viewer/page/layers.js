// A family of series as one chart, and the answer to "what went wrong first?".

import { change, view } from "./address.js";
import { card } from "./card.js";
import { fill, heading, make, note, refill } from "./dom.js";
import { drawFamily } from "./plots.js";

const MAX_MAPS = 4;
const MAX_UNASKED = 3; // runs whose trouble is looked for with no click
const ROW_PX = 13;
const KEY =
  "Red is above a member's usual size, blue below, and black not finite. Members that went " +
  "wrong come first. Click a cell to explain its step.";

/** @param {Overview} overview */
export function chosenRuns({ legend }) {
  return legend.groups.flatMap((group) => group.runs);
}

/**
 * Ask what went wrong around a place on a chart.
 * @param {string} name
 * @param {string} x what the two ends are of
 * @param {number[]} ends
 * @param {string[]} runs if not all that are chosen
 */
export function explainAt(name, x, ends, runs = []) {
  change({ explain: [name, x, ...ends.map(String), ...runs] });
}

/**
 * @param {string} title
 * @param {() => Overview} overview
 */
export function familyCards(title, overview) {
  const runs = chosenRuns(overview());
  const each = make("button", { onclick: () => change({ search: title }) }, "Show each curve");
  return make(
    "div",
    {},
    ...runs.slice(0, MAX_MAPS).map((run) => familyCard(title, run, overview)),
    runs.length > MAX_MAPS && note(`These are the first ${MAX_MAPS} of the chosen runs.`),
    make("p", { className: "note" }, each, ` ${KEY}`),
  );
}

/**
 * @param {string} title
 * @param {string} run
 * @param {() => Overview} overview
 */
function familyCard(title, run, overview) {
  const body = make("div", { className: "plot", role: "img", "aria-label": `Map of ${title}` });
  const empty = make("p", { className: "state" });
  /** @type {Family} */
  let drawn;
  let isListening = false;
  /** @param {{ points: { pointNumber: number[] }[] }} click */
  const explain = ({ points }) => {
    const [row, column] = points[0].pointNumber;
    const ends = [drawn.edges[column], drawn.edges[column + 1] - 1];
    explainAt(drawn.names[drawn.owners[row][column]], "step", ends, [run]);
  };
  /** @param {Record<string, number>} moved */
  const follow = (moved) => {
    const ends = [moved["xaxis.range[0]"], moved["xaxis.range[1]"]];
    if (moved["xaxis.autorange"]) change({ zoom: [], limits: [] });
    else if (ends[0] !== undefined) change({ zoom: ["step", ...ends.map(String)] });
  };
  const element = card({
    head: [heading(`${title} of ${run}`)],
    body: make("div", {}, empty, body),
    asks: "family",
    question() {
      const runs = chosenRuns(overview());
      return { title, run, runs, zoom: view.zoom, stamp: overview().stamp };
    },
    look: () => body.clientWidth,
    async draw(/** @type {Family} */ family) {
      drawn = family;
      fill(empty, !family.labels.length && "No value here.");
      if (!family.labels.length) return clear();
      body.style.height = `${Math.max(family.labels.length * ROW_PX, 90) + 50}px`;
      await drawFamily(body, family);
      if (isListening) return;
      isListening = true;
      /** @type {any} */ (body).on("plotly_click", explain);
      /** @type {any} */ (body).on("plotly_relayout", follow);
    },
    clear,
  });
  element.classList.add("family");
  return element;

  function clear() {
    isListening = false;
    Plotly.purge(body);
  }
}

/**
 * The first trouble of each of a few runs, and the answer to the last click.
 * @returns {{ first: HTMLElement, asked: HTMLElement, show(overview: Overview): void }}
 */
export function explanations() {
  /** @type {Overview} */
  let latest;
  const first = make("div");
  const asked = make("aside", { className: "asked", "aria-label": "Explanation" });
  const clicked = () => {
    const [name, x, low, high, ...runs] = view.explain;
    return { name, x, span: [low, high], runs: runs.length ? runs : chosenRuns(latest) };
  };
  return {
    first,
    asked,
    show(overview) {
      latest = overview;
      const runs = chosenRuns(overview);
      const few = runs.length <= MAX_UNASKED && overview.sections.length ? runs : [];
      refill(first, few, () =>
        few.map((run) => explanation(() => ({ name: "", runs: [run], stamp: latest.stamp }))),
      );
      asked.hidden = !view.explain.length;
      const close = make("button", { onclick: () => change({ explain: [] }) }, "Close");
      refill(asked, view.explain, () => [!asked.hidden && explanation(clicked, close)]);
    },
  };
}

/**
 * With no button to `close` it, nobody has asked: it is brief, and absent if all is well.
 * @param {() => object} question
 * @param {HTMLElement} [close]
 */
function explanation(question, close) {
  const [title, body] = [heading(close ? "What went wrong here?" : ""), make("div")];
  const element = card({
    head: close ? [title, close] : [title],
    body,
    asks: "explain",
    question,
    draw(/** @type {Explanation} */ found) {
      element.classList.toggle("quiet", found.step === null);
      const what = close ? `around step ${found.step}` : "what went wrong first";
      title.textContent = `${found.run}: ${what}`;
      refill(body, found, () => (found.step === null ? [] : answer(found, !close)));
    },
  });
  element.classList.add("explanation");
  element.classList.toggle("quiet", !close);
  return element;
}

/**
 * @param {Explanation} found
 * @param {boolean} isBrief
 */
function answer({ lines, rows, count, output }, isBrief) {
  const cells = (/** @type {Cell[]} */ [name, ...numbers]) => [
    make(
      "th",
      {},
      make(
        "button",
        { title: "Show its curve", onclick: () => change({ search: String(name) }) },
        String(name),
      ),
    ),
    ...numbers.map((each) => make("td", { className: "number" }, String(each))),
  ];
  const headers = ["name", "step", "value", "usual"].map((label, at) =>
    make("th", { className: at ? "number" : "" }, label),
  );
  const table = make(
    "table",
    {},
    make("thead", {}, make("tr", {}, ...headers)),
    make("tbody", {}, ...rows.map((row) => make("tr", {}, ...cells(row)))),
  );
  const rest = [
    rows.length > 0 && make("div", { className: "scrolls" }, table),
    count > rows.length && note(`${count - rows.length} more follow. writers explain has all.`),
    output !== "" && make("h3", {}, "Its last output"),
    output !== "" && make("pre", {}, output),
  ];
  const summary = make("summary", {}, `${count} series, by when each left its usual range`);
  return [
    ...lines.map((line) => make("p", { className: "line" }, line)),
    ...(isBrief ? [count > 0 && make("details", {}, summary, ...rest)] : rest),
  ];
}
