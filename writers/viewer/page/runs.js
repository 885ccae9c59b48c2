// The part that lists the runs, and chooses among them.

import { change, storing, view } from "./address.js";
import { checkbox, freeMenu, textBox } from "./controls.js";
import { fill, make, note, refill } from "./dom.js";
import { runTable, verdict } from "./tables.js";

/** What decides the table's rows and their order, as the server takes it. */
export function choice() {
  const { where, only, group, metrics, sort, earlier } = view;
  const ends = Object.fromEntries(view.ends.map((each) => [each.slice(4), each.slice(0, 3)]));
  return { where, only, group, metrics, sort, earlier, ends };
}

/** @returns {Part} */
export function runsPart() {
  const grouping = make("span", { className: "bar" });
  /** @type {ReturnType<typeof freeMenu>[]} */
  const groupMenus = [];
  let leader = "";
  const best = freeMenu("Best is", (end) => change({ ends: storing(view.ends, leader, end) }));
  const earlier = checkbox(
    "earlier",
    "Earlier runs",
    "Also those that a new start in their folder replaced, and those that you have hidden",
  );
  const earlierCount = earlier.appendChild(make("span", { className: "note" }));
  const count = make("span", { className: "note" });
  const reset = make(
    "button",
    { onclick: () => change({ picked: false, run: [], dropped: [], only: [] }) },
    "Reset choice",
  );
  const mistake = make("p", { className: "mistake", role: "alert" });
  const table = make("div", { className: "scrolls runs" });
  const notes = make("p", { className: "note verdict" });
  const bar = make(
    "div",
    { className: "bar" },
    textBox("where", "Filter runs", "Filter: a name, seed<3, tag=best"),
    grouping,
    textBox("metrics", "More columns", "More columns: val/*"),
    best,
    earlier,
    count,
    reset,
  );

  /**
   * A menu for each key, and one for the next.
   * @param {[string, string][]} choices
   */
  function showGrouping(choices) {
    const shown = [...view.group, ""].map((key, at) => {
      groupMenus[at] ??= freeMenu(at ? "and by" : "Group by", (value) =>
        change({ group: view.group.toSpliced(at, 1, value).filter(Boolean) }),
      );
      groupMenus[at].offer([["", "nothing"], ...choices], key);
      return groupMenus[at];
    });
    fill(grouping, ...shown);
  }

  return {
    element: make("section", { "aria-label": "Choice of runs" }, bar, mistake, table, notes),
    show(overview) {
      const chosen = overview.legend.groups.flatMap((group) => group.runs);
      showGrouping(overview.groupings);
      const [name, end] = overview.table.leader ?? ["", null];
      leader = name;
      Object.assign(best, { hidden: !name, title: name });
      /** @type {[string, string][]} */
      const ends = [
        ["min", "lowest"],
        ["max", "highest"],
      ];
      best.offer(end ? ends : [["", "neither"], ...ends], end ?? "");
      count.textContent = `${chosen.length} of ${overview.total} runs chosen`;
      earlier.hidden = !overview.earlier;
      earlierCount.textContent = String(overview.earlier);
      reset.disabled = !view.picked && !view.dropped.length && !view.only.length;
      table.style.minHeight = view.only.length ? `${table.offsetHeight}px` : ""; // for a second drag
      refill(mistake, overview.mistake, () => [overview.mistake]);
      refill(notes, overview.table, () => verdict(overview.table));
      refill(table, [overview.table, overview.legend, overview.remarks], () => [
        overview.table.rows.length
          ? runTable(overview.table, overview.legend, overview.remarks, {
              sort: ({ sort, isOrder }) => change({ sort, reverse: isOrder && !view.reverse }),
              open: (run) => change({ tab: "run", one: run }),
              choose: (runs, is) => change({ ...choosing(chosen, runs, is), one: "", other: "" }),
            })
          : note("No runs."),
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
