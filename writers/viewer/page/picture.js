// An image with its layers: boxes as elements, and masks on a canvas.

import { view } from "./address.js";
import { make, swatch } from "./dom.js";

const MAX_BOXES = 500; // the best are drawn
const FILL = 110;

/**
 * One panel for each layer that is switched on, or one for all.
 * @param {Item} item
 * @param {string} address
 */
export function picture(item, address) {
  const layers = item.layers.filter((layer) => !view.hidden.includes(layer.name));
  const sets = view.overlay || layers.length < 2 ? [layers] : layers.map((layer) => [layer]);
  const panels = make(
    "div",
    { className: "panels" },
    ...sets.map((set) => panel(item, address, set)),
  );
  const regions = layers.flatMap((layer) =>
    layer.boxes.length ? [] : layer.regions.filter(passes),
  );
  const classes = [...new Map(regions.map(({ label, colour }) => [label, colour]))];
  const legend = classes.map(([label, colour]) =>
    make("span", {}, swatch(`rgb(${colour})`), label),
  );
  return make(
    "figure",
    {},
    panels,
    make("figcaption", { className: "legend" }, item.caption, ...legend),
  );
}

/** @param {Labelled} thing */
function passes({ score }) {
  return score === null || score >= view.threshold;
}

/**
 * @param {Item} item
 * @param {string} address
 * @param {Layer[]} layers
 */
function panel({ width, height, caption }, address, layers) {
  const image = make("img", { src: address, alt: caption ?? "A logged image", width, height });
  const frame = make("a", { href: address, target: "_blank", className: "picture" }, image);
  frame.classList.toggle("small", Math.max(width, height) < 200);
  for (const layer of layers) {
    if (layer.mask) frame.append(mask(layer, width, height));
    const boxes = layer.boxes.filter(passes).toSorted((a, b) => (a.score ?? 0) - (b.score ?? 0));
    const isDashed = layers.length > 1 && boxes.every((each) => each.score === null);
    frame.append(...boxes.slice(-MAX_BOXES).map((each) => box(each, width, height, isDashed)));
  }
  const title = layers.map((layer) => layer.name).join(" and ");
  const style = `width: ${Math.round(Math.min(Math.max(width, 220), (360 * width) / height, 560))}px`;
  return make("div", { style }, title && make("div", { className: "note" }, title), frame);
}

/**
 * @param {Layer["boxes"][0]} given
 * @param {number} width
 * @param {number} height
 * @param {boolean} isDashed
 */
function box({ corners: [x0, y0, x1, y1], label, score, colour }, width, height, isDashed) {
  const text = `${label} ${score?.toFixed(2) ?? ""}`.trim();
  const element = make(
    "div",
    { className: isDashed ? "box dashed" : "box", title: text },
    text && make("span", {}, text),
  );
  element.style.setProperty("--colour", `rgb(${colour})`);
  Object.assign(element.style, {
    left: `${(100 * Math.min(x0, x1)) / width}%`,
    top: `${(100 * Math.min(y0, y1)) / height}%`,
    width: `${(100 * Math.abs(x1 - x0)) / width}%`,
    height: `${(100 * Math.abs(y1 - y0)) / height}%`,
  });
  return element;
}

/**
 * The mask is a grey PNG, in which each number is a region. A region's edge is drawn stronger.
 * @param {Layer} layer
 * @param {number} width
 * @param {number} height
 */
function mask(layer, width, height) {
  const canvas = make("canvas", { width, height });
  const source = make("img", { src: `data:image/png;base64,${layer.mask}` });
  const colours = new Map(layer.regions.filter(passes).map((each) => [each.number, each.colour]));
  source.onload = () => {
    const pen = /** @type {CanvasRenderingContext2D} */ (canvas.getContext("2d"));
    pen.drawImage(source, 0, 0);
    const numbers = pen.getImageData(0, 0, width, height).data;
    const tinted = pen.createImageData(width, height);
    const neighbours = [-4, 4, -4 * width, 4 * width];
    for (let at = 0; at < numbers.length; at += 4) {
      const colour = colours.get(numbers[at]);
      if (!colour) continue;
      tinted.data.set(colour, at);
      tinted.data[at + 3] = neighbours.some((by) => numbers[at + by] !== numbers[at]) ? 230 : FILL;
    }
    pen.putImageData(tinted, 0, 0);
  };
  return canvas;
}
