// An image with its layers: boxes as elements, and masks on a canvas.

import { change, setting, view } from "./address.js";
import { make, swatch } from "./dom.js";

const MAX_BOXES = 500; // the best are drawn, until it is opened large
const CROWDED = 4; // of more boxes, only the large ones show their label unasked
const FILL = 110;

/** The fields of the view that a picture depends on. */
export function looks() {
  return [view.hidden, view.threshold, view.overlay, view.bare];
}

/**
 * The layers of each panel: one for each layer that is switched on, or one for all.
 * @param {Item} item
 */
export function panelsOf(item) {
  const layers = item.layers.filter((layer) => !view.hidden.includes(layer.name));
  return view.overlay || layers.length < 2 ? [layers] : layers.map((layer) => [layer]);
}

/** @param {Layer[]} layers */
export function titleOf(layers) {
  return layers.map((layer) => layer.name).join(" and ");
}

/**
 * @param {Item} item
 * @param {string} address
 * @param {() => void} open shows it large
 * @param {boolean} isSmall as in a table
 */
export function picture(item, address, open, isSmall = false) {
  const [least, tallest, widest] = isSmall ? [150, 150, 240] : [220, 360, 560];
  const width = Math.min(Math.max(item.width, least), (tallest * item.width) / item.height, widest);
  const sets = panelsOf(item);
  const panels = sets.map((layers) =>
    make(
      "div",
      { style: `width: ${Math.round(width)}px` },
      make("div", { className: "note" }, titleOf(layers)),
      make(
        "button",
        { className: "opens", onclick: open },
        layered(item, address, layers, [], MAX_BOXES),
      ),
    ),
  );
  const most = Math.max(...sets.flat().map((layer) => layer.boxes.filter(passes).length));
  const rest = most > MAX_BOXES && `The best ${MAX_BOXES} of ${most} boxes; click for all.`;
  return make(
    "figure",
    {},
    make("div", { className: "panels" }, ...panels),
    make("figcaption", { className: "legend" }, !isSmall && item.caption, ...classesOf(item), rest),
  );
}

/**
 * A key to the colours of masks that have no box to name them.
 * @param {Item} item
 */
export function classesOf(item) {
  const layers = panelsOf(item).flat();
  const regions = layers.flatMap((layer) =>
    layer.boxes.length ? [] : layer.regions.filter(passes),
  );
  const classes = [...new Map(regions.map(({ label, colour }) => [label, colour]))];
  return classes.map(([label, colour]) => make("span", {}, swatch(`rgb(${colour})`), label));
}

/** @param {Item[]} items */
export function layerSwitches(items) {
  const names = new Set(items.flatMap((item) => item.layers ?? []).map((layer) => layer.name));
  return [...names].map((name) => {
    const checked = !view.hidden.includes(name);
    const onchange = () => change({ hidden: setting(view.hidden, name, checked) });
    const input = make("input", { type: "checkbox", checked, onchange, "data-key": name });
    return make("label", {}, input, name);
  });
}

/** @param {Labelled} thing */
function passes({ score }) {
  return score === null || score >= view.threshold;
}

/**
 * It is as wide as its parent.
 * @param {Item} item
 * @param {string} address
 * @param {Layer[]} layers
 * @param {string[]} cell a true and a predicted class, whose objects are picked out
 */
export function layered({ width, height, caption }, address, layers, cell, most = Infinity) {
  const alt = caption ?? "A logged image";
  const image = make("img", { src: address, alt, width, height, draggable: false });
  const frame = make("div", { className: "picture" }, image);
  const boxes = [];
  for (const layer of layers) {
    const wanted = cell[Number(layer.name !== "truth")];
    const regions = layer.regions.filter(({ label }) => !wanted || label === wanted);
    if (layer.mask) frame.append(masks({ ...layer, regions }, width, height));
    const own = layer.boxes.filter(passes).toSorted((a, b) => (b.score ?? 0) - (a.score ?? 0));
    const isDashed = layers.length > 1 && own.every((each) => each.score === null);
    boxes.push(...own.slice(0, most).map((each) => ({ ...each, isDashed, wanted })));
  }
  /** @type {(each: Box) => number} */
  const area = ({ corners: [x0, y0, x1, y1] }) => Math.abs((x1 - x0) * (y1 - y0));
  boxes.sort((a, b) => area(b) - area(a)); // so that the pointer can reach each
  frame.append(...boxes.map((each) => box(each, width, height)));
  frame.classList.toggle("small", Math.max(width, height) < 200);
  frame.classList.toggle("crowded", boxes.length > CROWDED);
  frame.classList.toggle("unlabelled", view.bare);
  return frame;
}

/**
 * @param {Box & { isDashed: boolean, wanted?: string }} given
 * @param {number} width
 * @param {number} height
 */
function box(given, width, height) {
  const { corners, label, score, colour, note, isDashed, wanted } = given;
  const [x0, y0, x1, y1] = corners;
  const text = [`${label} ${score?.toFixed(2) ?? ""}`.trim(), note].filter(Boolean).join(": ");
  const element = make("div", { className: "box", title: text }, text && make("span", {}, text));
  const [left, top] = [Math.min(x0, x1) / width, Math.min(y0, y1) / height];
  if (wanted) element.classList.add(label === wanted ? "meant" : "aside");
  element.classList.toggle("dashed", isDashed);
  element.classList.toggle("wrong", Boolean(note) && note !== "crowd" && note !== "ignored");
  element.classList.toggle("high", top < 0.08);
  element.classList.toggle("low", Math.max(y0, y1) / height > 0.92);
  element.classList.toggle("late", left + Math.max(x0, x1) / width > 1);
  element.style.setProperty("--colour", `rgb(${colour})`);
  Object.assign(element.style, {
    left: `${100 * left}%`,
    top: `${100 * top}%`,
    width: `${(100 * Math.abs(x1 - x0)) / width}%`,
    height: `${(100 * Math.abs(y1 - y0)) / height}%`,
  });
  return element;
}

/**
 * The map of regions, less those that others cover in it. Each of those follows, whole.
 * @param {Layer} layer
 * @param {number} width
 * @param {number} height
 */
function masks({ mask, patches, regions }, width, height) {
  const canvas = make("canvas", { width, height });
  const colours = new Map(regions.filter(passes).map((each) => [each.number, each.colour]));
  const inMap = new Map(
    [...colours].filter(([own]) => !patches.some(([number]) => number === own)),
  );
  const parts = patches
    .filter(([number]) => colours.has(number))
    .map(([number, x, y, png]) => tinted(png, x, y, () => colours.get(number)));
  Promise.all([tinted(String(mask), 0, 0, (number) => inMap.get(number)), ...parts]).then((all) => {
    const [map, ...rest] = all;
    for (const { part, x, y } of [...rest, map]) canvas.getContext("2d")?.drawImage(part, x, y);
  });
  return canvas;
}

/**
 * Of a grey PNG, in which each number but 0 is a region. A region's edge is drawn stronger.
 * @param {string} png
 * @param {number} x
 * @param {number} y
 * @param {(number: number) => number[] | undefined} colourOf
 */
async function tinted(png, x, y, colourOf) {
  const source = make("img", { src: `data:image/png;base64,${png}` });
  await new Promise((done) => source.addEventListener("load", done));
  const { width, height } = source;
  const part = make("canvas", { width, height });
  const pen = /** @type {CanvasRenderingContext2D} */ (part.getContext("2d"));
  pen.drawImage(source, 0, 0);
  const numbers = pen.getImageData(0, 0, width, height).data;
  const made = pen.createImageData(width, height);
  const neighbours = [-4, 4, -4 * width, 4 * width];
  for (let at = 0; at < numbers.length; at += 4) {
    const colour = numbers[at] && colourOf(numbers[at]);
    if (!colour) continue;
    made.data.set(colour, at);
    const isAtASide = ((at >> 2) + 1) % width < 2;
    const isEdge = isAtASide || neighbours.some((by) => numbers[at + by] !== numbers[at]);
    made.data[at + 3] = isEdge ? 230 : FILL;
  }
  pen.putImageData(made, 0, 0);
  return { part, x, y };
}
