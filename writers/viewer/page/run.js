// The tab of one run: how it ended, its attempts, and its config beside another's.

import { view } from "./address.js";
import { card } from "./card.js";
import { checkbox, menu } from "./controls.js";
import { make, note, refill } from "./dom.js";
import { sortableTable } from "./tables.js";

const NONE = "/"; // no run has this name

/** @returns {Part & { bar: HTMLElement[] }} */
export function runPart() {
  const [one, other] = [menu("one", "Run"), menu("other", "Against")];
  const body = make("div");
  let question = {};
  const element = card({
    head: [],
    body,
    asks: "details",
    question: () => question,
    draw: (details, asked) =>
      refill(body, [details, asked.run, asked.other, asked.same], () => content(details, asked)),
  });
  element.className = "bare";
  return {
    bar: [one, other, checkbox("same", "Also keys that are the same")],
    element,
    show({ table, legend }) {
      const all = table.rows.flatMap((row) => row.runs);
      const chosen = new Set(legend.groups.flatMap((group) => group.runs));
      const likely = [...all.filter((run) => chosen.has(run)), ...all];
      const run = view.one || likely[0];
      const against = view.other || (likely.find((each) => each !== run) ?? NONE);
      /** @type {[string, string][]} */
      const choices = all.toSorted().map((each) => [each, each]);
      one.offer(choices, run);
      other.offer([[NONE, "no other"], ...choices], against);
      question = {
        run,
        other: against,
        same: view.same,
        row: table.rows.find((row) => row.runs.includes(run)),
      };
    },
  };
}

/**
 * @param {Details} details
 * @param {{ run: string, other: string, same: boolean }} asked
 */
function content(details, { run, other, same }) {
  const { attempts, tracebacks, config, output, code, diff } = details;
  const [first, ...story] = details.story;
  const hasOther = other !== NONE;
  const isPair = config[0]?.cells.length > 2;
  const rows = config.filter((row) => row.differs || same || !isPair).map((row) => row.cells);
  const columns = isPair ? ["key", run, other] : ["key", "value"];
  return [
    make("h2", {}, `${run}: ${first}`),
    ...story.map((line) => make("p", { className: "line" }, line)),
    ...tracebacks.flatMap(([attempt, text]) => [
      make("h3", {}, `The traceback of attempt ${attempt}`),
      make("pre", { className: "mistake" }, text),
    ]),
    output !== "" && make("h3", {}, "Its last output"),
    output !== "" && make("div", { className: "printed" }, make("pre", {}, output)),
    attempts.rows.length > 0 && make("h3", {}, "Attempts"),
    attempts.rows.length > 0 && sortableTable(attempts.columns, attempts.rows),
    make("h3", {}, isPair && !same ? "Config keys that differ" : "Config"),
    rows.length ? sortableTable(columns, rows) : note(config.length ? "None." : "It is unknown."),
    diff !== "" && make("h3", {}, `Uncommitted code${hasOther ? `, from ${run} to ${other}` : ""}`),
    diff !== "" && make("pre", {}, diff),
    code.length > 0 && make("h3", {}, `Code and machine${hasOther ? ", where they differ" : ""}`),
    code.length > 0 && sortableTable(hasOther ? ["", run, other] : ["", "value"], code),
  ];
}
