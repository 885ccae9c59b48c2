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
    "Also those that a new start in their folder replaced, and those that you have hidden",
  );
  const count = make("span", { className: "note" });
  const reset = make(
    "button",
    { onclick: () => change({ picked: false, run: [], dropped: [] }) },
    "Reset choice",
  );
  const mistake = make("p", { className: "mistake", role: "alert" });
  const table = make("div", { className: "scrolls runs" });
  const notes = make("p", { className: "note verdict" });
  const bar = make(
    "div",
    { className: "bar" },
    textBox("where", "Filter runs", "Filter runs: a name, seed<3, status=running"),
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
      reset.hidden = !view.picked && !view.dropped.length;
      refill(mistake, overview.mistake, () => [overview.mistake]);
      refill(notes, overview.table.notes, () =>
        overview.table.notes.map((text) => make("span", {}, text)),
      );
      refill(table, [overview.table, overview.legend], () => [
        runTable(overview.table, overview.legend, {
          sort: ({ sort, isOrder }) => change({ sort, reverse: isOrder && !view.reverse }),
          open: (run) => change({ tab: "run", one: run }),
          choose: (runs, isChosen) => change(choosing(chosen, runs, isChosen)),
        }),
      ]);
    },
  };
}

/**
 * The choice stays the server's while rows are only taken from it, so that new runs still join.
 * @param {string[]} chosen
 * @param {string[]} runs
 * @param {boolean} isChosen
 */
function choosing(chosen, runs, isChosen) {
  const isOther = (/** @type {string} */ run) => !runs.includes(run);
  if (!view.picked && !isChosen && chosen.some(isOther))
    return { dropped: [...view.dropped, ...runs] };
  if (!view.picked && isChosen && runs.every((run) => view.dropped.includes(run)))
    return { dropped: view.dropped.filter(isOther) };
  return {
    picked: true,
    dropped: [],
    run: picking(view.picked ? view.run : chosen, runs, isChosen),
  };
}

/**
 * A row that goes leaves an empty name, which the next one takes, so the rest keep their colours.
 * @param {string[]} picked
 * @param {string[]} runs
 * @param {boolean} isChosen
 */
function picking(picked, runs, isChosen) {
  const first = picked.findIndex((run) => (isChosen ? !run : runs.includes(run)));
  const before = first < 0 ? picked : picked.slice(0, first);
  const after = first < 0 ? [] : picked.slice(first + 1).filter((run) => !runs.includes(run));
  const all = [...before, ...(isChosen ? runs : [""]), ...after];
  return all.slice(0, all.findLastIndex(Boolean) + 1);
}
