// The part that lists the runs, and chooses among them.

import { change, view } from "./address.js";
import { checkbox, menu, textBox } from "./controls.js";
import { make, refill } from "./dom.js";
import { runTable } from "./tables.js";

/** @returns {Part} */
export function runsPart() {
  const grouping = menu("group", "Group by");
  const earlier = checkbox(
    "earlier",
    "Earlier runs",
    "Those that a new start in their folder replaced",
  );
  const count = make("span", { className: "note" });
  const reset = make(
    "button",
    { onclick: () => change({ picked: false, run: [] }) },
    "Reset choice",
  );
  const mistake = make("p", { className: "mistake", role: "alert" });
  const table = make("div", { className: "scrolls runs" });
  const notes = make("p", { className: "note verdict" });
  const bar = make(
    "div",
    { className: "bar" },
    textBox("where", "Filter runs", "Filter runs: a name, lr<0.1, status=running"),
    grouping,
    textBox("metrics", "More columns", "More columns: val/*"),
    earlier,
    count,
    reset,
  );
  return {
    element: make("section", { "aria-label": "Choice of runs" }, bar, mistake, table, notes),
    show(overview) {
      const chosen = overview.legend.groups.flatMap((group) => group.runs);
      grouping.offer(overview.groupings);
      count.textContent = `${chosen.length} of ${overview.total} runs chosen`;
      earlier.hidden = !overview.earlier;
      reset.hidden = !view.picked;
      refill(mistake, overview.mistake, () => [overview.mistake]);
      refill(notes, overview.table.notes, () =>
        overview.table.notes.map((text) => make("span", {}, text)),
      );
      refill(table, [overview.table, overview.legend], () => [
        runTable(overview.table, overview.legend, {
          sort: ({ sort, isOrder }) => change({ sort, reverse: isOrder && !view.reverse }),
          open: (run) => change({ tab: "run", one: run }),
          choose(runs, isChosen) {
            const others = (view.picked ? view.run : chosen).filter((run) => !runs.includes(run));
            change({ picked: true, run: isChosen ? [...others, ...runs] : others });
          },
        }),
      ]);
    },
  };
}
