// Logged tables, which the server sorts and cuts into pages. A confusion matrix is one too.

import { change, lookUp, storing, view } from "./address.js";
import { card } from "./card.js";
import { make, note, pager, refill, rounded, telling } from "./dom.js";
import { layerSwitches, looks, picture } from "./picture.js";
import { fileAddress } from "./server.js";
import { header } from "./tables.js";

const MAX_LEVEL_NAMES = 6; // of more classes, the columns' names stand upright

/** @typedef {(name: string, row: number) => string[]} Opening what shows a row large */

/** @type {(cell: Cell | Item) => cell is Item} */
export const isImage = (cell) => typeof cell === "object" && cell !== null;

/** @type {(truth: string, predicted: string) => string} */
export const cellName = (truth, predicted) =>
  truth === predicted ? `${truth}, right` : `${truth}, taken for ${predicted}`;

/** @param {string} name */
export function orderOf(name) {
  const { value } = lookUp(view.sorted, name);
  return { sort: value ? unescaped(value.slice(1)) : null, isFalling: value?.[0] === "-" };
}

const escaped = (/** @type {string} */ text) => text.replaceAll("%", "%25").replaceAll(" ", "%20");
const unescaped = (/** @type {string} */ text) =>
  text.replaceAll("%20", " ").replaceAll("%25", "%");

/**
 * @param {() => { source: Source, step: number }} logged the table, which a slider may change
 * @param {number} turn among those of its name and step
 */
export function sheet(logged, turn) {
  const body = make("div");
  const { name } = logged().source;
  const key = `rows ${name}`;
  const element = card({
    head: [],
    body,
    asks: "table",
    question() {
      const page = Number(lookUp(view.paged, key).value) || 0;
      return { ...logged().source, step: logged().step, ...orderOf(name), page };
    },
    look: looks,
    draw(/** @type {Sheet} */ table, { step, page }) {
      const turnTo = (/** @type {number} */ to) => change({ paged: storing(view.paged, key, to) });
      /** @type {Opening} */
      const opening = (name, row) => ["table", name, table.source.run, step, row, turn].map(String);
      const switches = layerSwitches(table.rows.flat().filter(isImage));
      refill(body, [table, looks()], () => [
        make("div", { className: "bar" }, note(table.caption ?? ""), ...switches),
        ...(table.matrix ? matrix(table.matrix, opening) : [rows(table, opening)]),
        !table.matrix && pager(table, table.rows.length, page, turnTo),
      ]);
    },
  });
  element.className = "bare sheet";
  return element;
}

/**
 * @param {Sheet} table
 * @param {Opening} opening
 */
function rows({ source, columns, rows }, opening) {
  const { sort, isFalling } = orderOf(source.name);
  const headers = columns.map((label, at) => {
    const order = label !== sort ? "none" : isFalling ? "descending" : "ascending";
    const cell = header(label, order, () =>
      change({
        sorted: storing(
          view.sorted,
          source.name,
          (order === "ascending" ? "-" : "+") + escaped(label),
        ),
        paged: storing(view.paged, `rows ${source.name}`, 0),
      }),
    );
    const isNumber = rows.some((row) => typeof row[at] === "number");
    return Object.assign(cell, { className: isNumber ? "number" : "" });
  });
  /** @param {Cell | Item} cell */
  const shown = (cell) => {
    if (!isImage(cell)) return typeof cell === "number" ? rounded(cell) : String(cell ?? "-");
    const large = opening(source.name, Number(cell.row));
    return picture(cell, fileAddress(source, "table", cell), () => change({ large }), true);
  };
  const body = rows.map((row) =>
    make(
      "tr",
      {},
      ...row.map((cell, at) => make("td", { className: headers[at].className }, shown(cell))),
    ),
  );
  const head = make("thead", {}, make("tr", {}, ...headers));
  return make(
    "div",
    { className: "scrolls", tabIndex: 0 },
    make("table", {}, head, make("tbody", {}, ...body)),
  );
}

/**
 * A cell's shade is its share of its row.
 * @param {Matrix} matrix
 * @param {Opening} opening
 */
function matrix({ classes, cells, totals, count, images, shown }, opening) {
  const briefs = telling(classes, 18);
  const body = classes.map((truth, row) => {
    const own = classes.map((predicted, column) => {
      const number = cells[row][column];
      if (!number) return make("td");
      const share = number / totals[row];
      const title = `${cellName(truth, predicted)}: ${number}, ${(100 * share).toFixed(1)}% of its row`;
      const large = opening(images, -1);
      const onclick = () => change({ large, cell: [truth, predicted] });
      const text = new Intl.NumberFormat("en", { notation: "compact" }).format(number);
      const colour = row === column ? "31 119 180" : "214 39 40";
      const style = `background: rgb(${colour} / ${0.1 + 0.55 * Math.sqrt(share)})`;
      const disabled = !shown.some((each) => each[0] === truth && each[1] === predicted);
      return make(
        "td",
        {},
        make("button", { title, onclick, style, disabled, "aria-label": title }, text),
      );
    });
    return make("tr", {}, make("th", { scope: "row", title: truth }, briefs[row]), ...own);
  });
  const names = classes.map((title, at) =>
    make("th", { scope: "col", title }, make("span", {}, briefs[at])),
  );
  const corner = make("th", { className: "note" }, "truth ↓ prediction →");
  const table = make(
    "table",
    { className: classes.length > MAX_LEVEL_NAMES ? "matrix dense" : "matrix" },
    make("thead", {}, make("tr", {}, corner, ...names)),
    make("tbody", {}, ...body),
  );
  const part =
    count > classes.length ? ` These are the ${classes.length} most confused of ${count}.` : "";
  return [
    make("div", { className: "scrolls", tabIndex: 0 }, table),
    note(`Click an underlined cell to see its images.${part}`),
  ];
}
