// The tab of one run: how it ended, its attempts, and its config beside another's.

import { view } from "./address.js";
import { card } from "./card.js";
import { checkbox, menu } from "./controls.js";
import { make, note, refill } from "./dom.js";
import { labelForm } from "./labels.js";
import { sortableTable } from "./tables.js";

const NONE = "/"; // no run has this name
const orders = [0, 1, 2].map(() => ({ column: -1, sign: 1 })); // which outlast a redraw

/** @returns {Part & { bar: HTMLElement[] }} */
export function runPart() {
  const [one, other] = [menu("one", "Run"), menu("other", "Against")];
  const body = make("div");
  const none = note("No runs.");
  /** @type {{ run: string } & Record<string, unknown>} */
  let question = { run: "" };
  const form = labelForm(() => [question.run], true);
  let stored = { run: "", notes: "" };
  /** The box is closed until it has the note of the run that it would save to. */
  function guardTheNote() {
    for (const each of [form.note, form.save])
      Object.assign(each, { disabled: stored.run !== question.run });
  }
  const shown = card({
    head: [],
    body: make("div", {}, form, body),
    asks: "details",
    question: () => question,
    draw(/** @type {Details} */ details, asked) {
      const isTyped = stored.run === asked.run && form.note.value !== stored.notes;
      stored = { run: asked.run, notes: details.labels.notes };
      if (!isTyped) form.note.value = stored.notes;
      guardTheNote();
      refill(body, [details, asked.run, asked.other, asked.same], () => content(details, asked));
    },
  });
  shown.className = "bare";
  const element = make("div", {}, none, shown);
  return {
    bar: [one, other, checkbox("same", "Also keys that are the same")],
    element,
    show({ table, legend, stampOfAll }) {
      const all = table.rows.flatMap((row) => row.runs);
      const chosen = new Set(legend.groups.flatMap((group) => group.runs));
      const likely = [...all.filter((run) => chosen.has(run)), ...all];
      const run = view.one || likely[0];
      [none.hidden, shown.hidden] = [Boolean(run), !run];
      if (!run) return;
      const against = view.other || (likely.find((each) => each !== run) ?? NONE);
      /** @type {[string, string][]} */
      const choices = all.toSorted().map((each) => [each, each]);
      one.offer(choices, run);
      other.offer([[NONE, "no other"], ...choices], against);
      question = {
        run,
        other: against,
        same: view.same,
        stampOfAll,
      };
      guardTheNote();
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
    make("h2", {}, `${run}${details.labels.hidden ? " (hidden)" : ""}: ${first}`),
    ...story.map((line) => make("p", { className: "line" }, line)),
    ...tracebacks.flatMap(([attempt, text]) => [
      make("h3", {}, `The traceback of attempt ${attempt}`),
      make("pre", { className: "mistake" }, text),
    ]),
    output !== "" && make("h3", {}, "Its last output"),
    output !== "" && make("div", { className: "printed" }, make("pre", {}, output)),
    attempts.rows.length > 0 && make("h3", {}, "Attempts"),
    attempts.rows.length > 0 && sortableTable(attempts.columns, attempts.rows, orders[0]),
    make("h3", {}, isPair && !same ? "Config keys that differ" : "Config"),
    rows.length
      ? sortableTable(columns, rows, orders[1])
      : note(config.length ? "None." : "It is unknown."),
    diff !== "" && make("h3", {}, `Uncommitted code${hasOther ? `, from ${run} to ${other}` : ""}`),
    diff !== "" && make("pre", {}, diff),
    code.length > 0 && make("h3", {}, `Code and machine${hasOther ? ", where they differ" : ""}`),
    code.length > 0 && sortableTable(hasOther ? ["", run, other] : ["", "value"], code, orders[2]),
  ];
}
