// One image over the whole page: with zoom, its layers, and the same of another run or step.

import { change, view } from "./address.js";
import { card } from "./card.js";
import { checkbox, freeMenu, slider } from "./controls.js";
import { byline, make, note, refill, rounded } from "./dom.js";
import { classesOf, layered, layerSwitches, looks, panelsOf, titleOf } from "./picture.js";
import { fileAddress } from "./server.js";
import { cellName, isImage, orderOf } from "./sheets.js";

const MAX_ZOOM = 40;
const HELP = "← → other images. Wheel, + and - zoom; drag pans; 0 fits. Esc closes.";
const [TEXT_PX, GAP_PX] = [44, 6]; // above a panel, and beside it

/**
 * @param {() => { runs: string[], colours: Record<string, string>, stamp: number }} chosen
 */
export function largePart(chosen) {
  /** @type {Gallery} */
  let shown;
  let zoom = 1;
  const [title, place] = [make("h3"), make("span", { className: "value" })];
  const [switches, stage] = [
    make("span", { className: "bar" }),
    make("div", { className: "stage" }),
  ];
  const against = freeMenu("Against", (value) => change({ against: JSON.parse(value), ...stay() }));
  const by = freeMenu("First", (value) => change({ by: value, nth: "0" }));
  const close = () => change({ large: [], cell: [], against: [], by: "", nth: "" });
  /** The same image stays, if it is among the new ones. */
  const stay = () => ({ nth: "", large: view.large.toSpliced(4, 1, String(shown.row)) });
  /** @param {number} step */
  const move = (step) => {
    const at = view.nth ? Number(view.nth) : shown.at;
    change({ nth: String(Math.max(Math.min(at + step, shown.count - 1), 0)) });
  };
  const ports = () => [...stage.querySelectorAll(".port")];

  /**
   * The point at those shares of a panel's width and height stays where it is.
   * @param {number} factor
   */
  function magnify(factor, x = 0.5, y = 0.5) {
    const [port, before] = [ports()[0], zoom];
    if (!port) return;
    zoom = Math.min(Math.max(zoom * factor, 1), MAX_ZOOM);
    const [left, top] = [x * port.clientWidth, y * port.clientHeight];
    const to = [port.scrollLeft + left, port.scrollTop + top].map((each) => (each * zoom) / before);
    stage.style.setProperty("--zoom", String(zoom));
    for (const each of ports()) each.scrollTo(to[0] - left, to[1] - top);
  }

  /** @param {HTMLElement} picture */
  function port(picture) {
    const element = make("div", { className: "port" }, picture);
    element.onwheel = (event) => {
      event.preventDefault();
      const { left, top, width, height } = element.getBoundingClientRect();
      const [x, y] = [(event.clientX - left) / width, (event.clientY - top) / height];
      magnify(1.25 ** -Math.sign(event.deltaY), x, y);
    };
    element.onpointermove = ({ buttons, movementX, movementY }) => {
      for (const each of buttons ? ports() : []) each.scrollBy(-movementX, -movementY);
    };
    return element;
  }

  /** @param {Gallery} gallery */
  function sides({ sides }) {
    const panels = sides.map(({ cells }) =>
      cells.filter(isImage).flatMap((item) => panelsOf(item).map((layers) => ({ item, layers }))),
    );
    const [each, shape] = [panels[0].length, panels[0][0].item];
    /** @type {(across: number, down: number) => number} */
    const fitting = (across, down) =>
      Math.min(
        (stage.clientWidth - 24) / across - GAP_PX,
        ((stage.clientHeight / down - TEXT_PX - 24) * shape.width) / shape.height,
      );
    const width = Math.floor(
      Math.max(fitting(each * sides.length, 1), fitting(each, sides.length), 120),
    );
    return sides.map(({ source, step, columns, cells }, at) => {
      const facts = cells.flatMap((cell, column) => {
        const text = typeof cell === "number" ? rounded(cell) : cell;
        return isImage(cell) || !cell ? [] : `${columns[column]}: ${text}`;
      });
      const own = panels[at].map(({ item, layers }) => {
        const frame = port(
          layered(item, fileAddress(source, view.large[0], item), layers, view.cell),
        );
        frame.style.aspectRatio = `${item.width} / ${item.height}`;
        const name = make("div", { className: "note" }, titleOf(layers));
        return make("div", { style: `width: ${width}px` }, name, frame);
      });
      const { item } = panels[at][0];
      const caption = cells.includes(item.caption) ? null : item.caption;
      const said = [caption, ...facts].filter(Boolean).join(" · ");
      return make(
        "figure",
        {},
        byline(source.run, chosen().colours[source.run], `step ${step}`),
        make("div", { className: "panels" }, ...own),
        make("figcaption", { className: "legend" }, said, ...classesOf(item)),
      );
    });
  }

  /** @param {Gallery} gallery */
  function draw(gallery) {
    const isAnother = shown?.row !== gallery.row;
    shown = gallery;
    const [truth, predicted] = view.cell;
    title.textContent = view.large[1] + (truth ? `: ${cellName(truth, predicted)}` : "");
    const shared = gallery.count < gallery.total ? ` that both have, of ${gallery.total}` : "";
    place.textContent = `${gallery.at + 1} of ${gallery.count}${shared}`;
    const [own, other] = gallery.chosen.map(([run, step]) => JSON.stringify([run, String(step)]));
    against.offer(
      [["[]", "no other"], ...others(gallery).filter(([value]) => value !== own)],
      other ?? "[]",
    );
    by.hidden = !gallery.measures.length;
    by.offer([["", "as in the table"], ...gallery.measures.flatMap(orders)], view.by);
    const items = gallery.sides.flatMap(({ cells }) => cells.filter(isImage));
    refill(switches, [items.map((e) => e.layers.map((l) => l.name)), view.hidden], () =>
      layerSwitches(items),
    );
    if (isAnother) magnify(0);
    const [left, top] = [ports()[0]?.scrollLeft, ports()[0]?.scrollTop];
    const why = gallery.total
      ? "These two have no image in common."
      : "No image with this was kept.";
    refill(stage, [gallery.sides, gallery.total, look()], () =>
      gallery.count ? sides(gallery) : [note(why)],
    );
    for (const each of ports()) each.scrollTo(left ?? 0, top ?? 0);
  }

  const look = () => [looks(), view.cell, innerWidth, innerHeight];
  /** @type {(text: string, label: string, onclick: () => void) => Node} */
  const button = (text, label, onclick) => make("button", { onclick, "aria-label": label }, text);
  const tools = make(
    "div",
    { className: "bar" },
    button("←", "Previous image", () => move(-1)),
    button("→", "Next image", () => move(1)),
    place,
    against,
    by,
    button("−", "Zoom out", () => magnify(1 / 1.5)),
    button("+", "Zoom in", () => magnify(1.5)),
    switches,
    ...layerControls(),
  );
  const element = make("dialog", { "aria-label": "Image" });
  const inner = card({
    head: [title, note(HELP), button("Close", "Close", close)],
    body: make("div", {}, tools, stage),
    asks: "gallery",
    question() {
      const [kind, name, run, step, row, turn] = view.large;
      if (!kind) return null;
      const sides = [[run, step], view.against].filter((side) => side.length);
      return {
        ...{ kind, name, row: Number(row), at: view.nth ? Number(view.nth) : null },
        sides: sides.map(([run, step]) => [run, Number(step), Number(turn) || 0]),
        ...{ cell: view.cell, by: view.by.slice(1), isHigherFirst: view.by[0] === "+" },
        ...{ ...orderOf(name), runs: chosen().runs, stamp: chosen().stamp },
      };
    },
    look,
    draw: (gallery) => view.large.length && draw(gallery),
    clear: () => refill(stage, null, () => []),
  });
  /** @type {Record<string, () => void>} */
  const keys = {
    ArrowLeft: () => move(-1),
    ArrowRight: () => move(1),
    "+": () => magnify(1.5),
    "=": () => magnify(1.5),
    "-": () => magnify(1 / 1.5),
    0: () => magnify(0),
  };
  element.onkeydown = (event) => {
    const isOwn = /** @type {HTMLInputElement} */ (event.target).type === "range";
    if (isOwn || event.ctrlKey || event.metaKey || event.altKey || !keys[event.key]) return;
    event.preventDefault();
    if (shown) keys[event.key]();
  };
  element.oncancel = close;
  element.append(inner);
  return {
    element,
    show() {
      if (!view.large.length) {
        magnify(0);
        element.close();
      } else if (!element.open) queueMicrotask(() => element.isConnected && element.showModal());
    },
  };
}

/** The controls of all pictures. */
export function layerControls() {
  return [
    slider("threshold", "Least score", 1),
    checkbox("overlay", "Layers on one image", "Boxes without scores are then dashed"),
    checkbox("bare", "No labels", "A box then shows its label under the pointer"),
  ];
}

/**
 * Every run's steps, the latest first.
 * @param {Gallery} gallery
 * @returns {[string, string][]}
 */
function others({ steps }) {
  return Object.entries(steps).flatMap(([run, own]) =>
    own
      .toReversed()
      .map(
        (step) =>
          /** @type {[string, string]} */ ([
            JSON.stringify([run, String(step)]),
            `${run}, step ${step}`,
          ]),
      ),
  );
}

/** @type {(measure: string) => [string, string][]} */
const orders = (measure) => [
  [`-${measure}`, `where this has less: ${measure}`],
  [`+${measure}`, `where this has more: ${measure}`],
];
