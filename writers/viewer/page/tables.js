// The table of runs, tables that sort themselves, and the legend.

import { fill, make, rounded, swatch, telling } from "./dom.js";

const byText = new Intl.Collator(undefined, { numeric: true });

/**
 * @param {string} label
 * @param {"ascending" | "descending" | "none"} order
 * @param {(() => void) | undefined} sort
 */
export function header(label, order, sort, key = label) {
  const text = sort ? make("button", { onclick: sort, "data-key": key, title: key }, label) : label;
  return make("th", { scope: "col", "aria-sort": order }, text);
}

/**
 * Without `actions`, it only shows.
 * @param {RunTable} table
 * @param {Legend} legend
 * @param {Record<string, string[]>} remarks the warnings about each run
 * @param {object} [actions]
 * @param {(column: RunTable["columns"][0]) => void} actions.sort
 * @param {(runs: string[], isChosen: boolean) => void} actions.choose
 * @param {(run: string) => void} actions.open
 */
export function runTable({ columns, rows, isFalling }, legend, remarks, actions) {
  const places = new Map(
    legend.groups.flatMap(({ runs }, place) => runs.map((run) => [run, place])),
  );
  /** @type {(runs: string[], label: string) => HTMLElement | undefined} */
  const box = (runs, label) => {
    const count = runs.filter((run) => places.has(run)).length;
    const state = {
      checked: count > 0 && count === runs.length,
      indeterminate: count % runs.length > 0,
    };
    const onchange = () => actions?.choose(runs, !count);
    return (
      actions &&
      make("input", {
        type: "checkbox",
        "aria-label": label,
        "data-key": `box ${label}`,
        onchange,
        ...state,
      })
    );
  };
  const shortOvers = telling(
    columns.map(({ over }) => over),
    40,
  );
  const overs = columns.flatMap(({ over }, place) => {
    if (over && columns[place - 1].over === over) return [];
    const colSpan = over ? columns.filter((each) => each.over === over).length : 1;
    return make("th", { colSpan, className: over ? "over" : "", title: over }, shortOvers[place]);
  });
  const headers = columns.map((column) => {
    const order = column.isOrder ? (isFalling ? "descending" : "ascending") : "none";
    const cell = header(column.label, order, actions && (() => actions.sort(column)), column.sort);
    return Object.assign(cell, { className: column.over ? "number" : "" });
  });
  headers[0].prepend(
    box(
      rows.flatMap((row) => row.runs),
      "All runs",
    ) ?? "",
  );
  const briefs = columns.map((_, at) =>
    telling(
      rows.map(({ cells }) => cells[at]),
      at ? 30 : 52,
    ),
  );
  const body = rows.map(({ runs, cells: [label, status, ...cells] }, number) => {
    const said = runs.flatMap((run) => (Object.hasOwn(remarks, run) ? remarks[run] : []));
    const remark =
      said.length > 0 && make("span", { className: "remark", title: said.join("\n") }, "⚠");
    const place = places.get(runs.find((run) => places.has(run)) ?? "") ?? -1;
    const opener = {
      onclick: () => actions?.open(runs[0]),
      "data-key": `run ${label}`,
      title: label,
    };
    const name = make(actions ? "button" : "span", opener, briefs[0][number]);
    const row = make(
      "tr",
      {},
      make("th", { scope: "row" }, box(runs, label), swatch(legend.groups[place]?.colour), name),
      make("td", { "data-status": status }, status, remark),
      ...cells.map((text, at) =>
        make(
          "td",
          { className: columns[at + 2].over ? "number" : "", title: text },
          briefs[at + 2][number],
        ),
      ),
    );
    return dimming(row, place);
  });
  const head = make("thead", {}, make("tr", {}, ...overs), make("tr", {}, ...headers));
  return make("table", { "aria-label": "Runs" }, head, make("tbody", {}, ...body));
}

/**
 * The lines under the table of runs.
 * @param {RunTable} table
 */
export function verdict({ notes, troubles }) {
  const bad = troubles.map((text) => make("span", { className: "mistake" }, text));
  const [first, ...rest] = notes.map((text) => make("span", {}, text));
  return [first, ...bad, ...rest];
}

/**
 * @param {string[]} texts
 * @param {boolean} open
 */
export function warnings(texts, open) {
  const more = texts.length > 1 ? ` And ${texts.length - 1} more.` : "";
  const summary = make("summary", {}, `⚠ ${telling([texts[0]], 150)}${more}`);
  const lines = texts.map((text) => make("p", {}, text));
  return make("details", { className: "warnings", open }, summary, ...lines);
}

/**
 * `order` is changed in place, so that a table which is made again can keep it.
 * @param {string[]} columns
 * @param {Cell[][]} rows
 */
export function sortableTable(columns, rows, order = { column: -1, sign: 1 }) {
  const table = make("table");
  const isNumber = columns.map((_, at) => rows.every((row) => typeof (row[at] ?? 0) === "number"));
  /** @type {(a: Cell, b: Cell) => number} */
  const compare = (a, b) => {
    if (a === null || b === null) return Number(a === null) - Number(b === null);
    const areNumbers = typeof a === "number" && typeof b === "number";
    return order.sign * (areNumbers ? a - b : byText.compare(String(a), String(b)));
  };
  function draw() {
    const { column, sign } = order;
    const sorted =
      column in columns ? rows.toSorted((a, b) => compare(a[column], b[column])) : rows;
    const headers = columns.map((label, at) => {
      const sort = () => {
        Object.assign(order, { column: at, sign: at === column ? -sign : 1 });
        draw();
      };
      const cell = header(
        label,
        at !== column ? "none" : sign > 0 ? "ascending" : "descending",
        sort,
      );
      return Object.assign(cell, { className: isNumber[at] ? "number" : "" });
    });
    const body = sorted.map((row) => {
      const texts = row.map((cell) =>
        typeof cell === "number" ? rounded(cell) : String(cell ?? "-"),
      );
      return make(
        "tr",
        {},
        ...texts.map((text, at) => make("td", { className: headers[at].className }, text)),
      );
    });
    fill(table, make("thead", {}, make("tr", {}, ...headers)), make("tbody", {}, ...body));
  }
  draw();
  return make("div", { className: "scrolls", tabIndex: 0 }, table);
}

/**
 * @param {Classes} classes
 * @param {Group[]} groups
 * @param {{ column: number, sign: number }} [order]
 */
export function classTable({ classes, values }, groups, order) {
  /** @type {(_: unknown, group: number) => boolean} */
  const hasAny = (_, group) => values.some((row) => row[group] !== null);
  const rows = classes.map((name, at) => [name, ...values[at].filter(hasAny)]);
  const labels = groups.filter(hasAny).map((group) => group.brief);
  return sortableTable(["class", ...labels], rows, order);
}

/** @param {Legend} legend */
export function legendEntries({ heading, groups }) {
  const briefs = telling(
    groups.map(({ brief }) => brief),
    60,
  );
  const entries = groups.map(({ colour, runs }, place) =>
    dimming(make("span", { title: runs.join("\n") }, swatch(colour), briefs[place]), place),
  );
  return [heading && make("b", {}, `${heading}:`), ...entries];
}

const dimmer = document.head.appendChild(make("style"));

/**
 * While the pointer or the keyboard is on a run, the other runs' curves are faint.
 * @param {HTMLElement} element
 * @param {number} place
 */
function dimming(element, place) {
  const own = ["line", "band", "marks"].map((part) => `[class*="group${place}${part}"]`);
  const rule = place < 0 ? "" : `.scatterlayer .trace:not(${own}) { opacity: 0.12 !important }`;
  element.onpointerenter = () => fill(dimmer, rule);
  element.addEventListener("focusin", () => {
    if (element.querySelector("button:focus-visible")) fill(dimmer, rule);
  });
  for (const type of ["pointerleave", "focusout"])
    element.addEventListener(type, () => fill(dimmer));
  return element;
}
