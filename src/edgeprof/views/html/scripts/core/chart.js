// SVG charts. They draw when first seen, follow size and selection, and take their colours from
// theme.css. axes.js says what an axis is.

import { scaleOf, showing, ticksOf } from "./axes.js";
import { fill, h, showTip, svg } from "./dom.js";
import { highest } from "./lists.js";
import { on } from "./state.js";
import { cssValue } from "./theme.js";

// In pixels.
const LINE = 16; // Of text.
const GAP = 8;
const ROW_GAP = 30;
const PER_TICK = { x: 80, y: 34 };
const REACH = 20; // How far from a mark the pointer still means it.
const LEAST_DRAG = 8;

const SLANT = Math.PI / 6; // Of names that do not fit capture by capture.
const SYMBOLS = {
  circle: "M-1 0a1 1 0 1 0 2 0a1 1 0 1 0-2 0",
  diamond: "M0-1.3 1.3 0 0 1.3-1.3 0z",
  square: "M-1-1H1V1H-1z",
  up: "M0-1.2 1.2 .9H-1.2z",
  plus: "M-.4-1.2h.8v.8h.8v.8H.4v.8h-.8V.4h-.8v-.8h.8z",
  down: "M0 1.2 1.2-.9H-1.2z",
  cross: "M-1-1.2 0-.2 1-1.2l.2.2L.2 0l1 1-.2.2L0 .2l-1 1-.2-.2 1-1-1-1z",
};
export const SYMBOL_NAMES = Object.keys(SYMBOLS);

const ruler = document.createElement("canvas").getContext("2d");

function textWidth(text) {
  ruler.font = `12px ${cssValue("font")}`;
  return ruler.measureText(text).width;
}

const paint = (colour) => `var(--${colour})`;
const isBetween = (value, low, high) => value >= low - 0.5 && value <= high + 0.5;

/** One pair of axes. Its methods draw marks at the axes' values. */
class Plot {
  /** What can be hovered and clicked: boxes in pixels, with `hover()` and `select()`. */
  targets = [];

  constructor(x, y, box) {
    const { left, right, top, bottom } = (this.box = box);
    this.x = scaleOf(x, left, right);
    this.y = scaleOf(y, bottom, top);
    const [width, height] = [right - left, bottom - top];
    const viewBox = `${left} ${top} ${width} ${height}`;
    this.clipped = svg("svg", { x: left, y: top, width, height, viewBox });
    this.element = svg("g", {}, this.clipped);
  }

  place(x, y) {
    const [across, down] = [this.x.pixel(x), this.y.pixel(y)];
    const { left, right, top, bottom } = this.box;
    return isBetween(across, left, right) && isBetween(down, top, bottom) ? [across, down] : null;
  }

  /** `x` and `y` are pairs. The pointer finds a bar anywhere in its `row`, or else its column. */
  bar({ x, y, colour, opacity, row, hover, select }) {
    const [left, right] = x.map(this.x.pixel).sort((first, second) => first - second);
    const [top, bottom] = y.map(this.y.pixel).sort((first, second) => first - second);
    const [width, height] = [Math.max(right - left, 1), Math.max(bottom - top, 1)];
    const shape = { x: left, y: bottom - height, width, height };
    this.clipped.append(svg("rect.mark", { ...shape, fill: paint(colour), opacity }));
    if (right >= this.box.left && left <= this.box.right)
      this.targets.push({
        ...this.box,
        ...(row ? { top, bottom } : { left, right }),
        hover,
        select,
      });
  }

  point({ x, y, size, symbol = "circle", colour, opacity, outline, hover, select }) {
    const [across, down] = this.place(x, y) ?? [];
    if (across === undefined) return;
    const transform = `translate(${across} ${down}) scale(${size / 2})`;
    const look = { fill: paint(colour), opacity, stroke: outline && paint(outline.colour) };
    const stroke = outline && { "stroke-width": (2 * outline.width) / size };
    this.element.append(svg("path.mark", { d: SYMBOLS[symbol], transform, ...look, ...stroke }));
    const spot = { left: across, right: across, top: down, bottom: down };
    this.targets.push({ ...spot, radius: size / 2, hover, select });
  }

  /** Through pairs of x and y. */
  line(points, { colour = "baseline", width = 1, dash } = {}) {
    const pixels = points.map(([x, y]) => `${this.x.pixel(x)},${this.y.pixel(y)}`).join(" ");
    const stroke = { stroke: paint(colour), "stroke-width": width, "stroke-dasharray": dash };
    this.clipped.append(svg("polyline", { points: pixels, fill: "none", ...stroke }));
  }

  whisker(x, low, high) {
    const [across, top, bottom] = [this.x.pixel(x), this.y.pixel(high), this.y.pixel(low)];
    const d = `M${across - 4} ${top}h8m-4 0V${bottom}m-4 0h8`;
    this.clipped.append(svg("path.whisker", { d }));
  }

  /** Text that starts `dx` and `dy` pixels from a place, or has its middle there. */
  label({ x, y, text, dx = 0, dy = 0, centred }) {
    const [across, down] = this.place(x, y) ?? [];
    if (across === undefined) return;
    const width = textWidth(text);
    const start = Math.min(across + dx - (centred ? width / 2 : 0), this.box.right + GAP - width);
    this.element.append(
      svg("text.value", { x: Math.max(start, this.box.left), y: down + dy }, text),
    );
  }
}

/** Stacks the rows over their one x axis, leaving the room that the axes' texts need. */
function layOut(x, rows, width, height) {
  const top = rows[0].y.names ? GAP / 2 : LINE + GAP;
  const most = Math.max(2, (height - 4 * LINE) / rows.length / PER_TICK.y);
  const yTicks = rows.map(({ y }) => ticksOf(y, most));
  const tickRoom = Math.max(
    0,
    highest(yTicks.flat(), ([, text]) => textWidth(text)),
  );
  const left = Math.ceil(tickRoom + 2 * GAP + (rows[0].y.title ? LINE + GAP : 0));
  const right = Math.max(left + 1, width - 2 * GAP);

  const xTicks = ticksOf(x, Math.max(2, (right - left) / PER_TICK.x));
  const widest = highest(xTicks, ([, text]) => textWidth(text));
  const isSlanted = Boolean(x.names) && widest + GAP > (right - left) / xTicks.length;
  const below =
    GAP + LINE + (isSlanted ? widest * Math.sin(SLANT) : 0) + (x.title ? LINE + GAP : 0);
  const each = (height - top - below + ROW_GAP) / rows.length;
  // The first slanted name must not run out at the left.
  const start = isSlanted ? Math.max(left, textWidth(x.names[0]) * Math.cos(SLANT)) : left;
  const boxes = rows.map((_, row) => ({
    left: start,
    right,
    top: Math.round(top + row * each),
    bottom: Math.round(top + (row + 1) * each - ROW_GAP),
  }));
  return { boxes, xTicks, yTicks, isSlanted };
}

function rule(kind, x1, y1, x2, y2) {
  return svg(`line.${kind}`, { x1, y1, x2, y2 });
}

function yAxis(axis, ticks, { y, box: { left, right, top, bottom } }) {
  const transform = `translate(${LINE - 2} ${(top + bottom) / 2}) rotate(-90)`;
  return [
    ticks.map(([value, text]) => [
      axis.grid && rule("grid", left, y.pixel(value), right, y.pixel(value)),
      svg("text.ytick", { x: left - GAP, y: y.pixel(value) }, text),
    ]),
    axis.title && [
      rule("axis", left, top, left, bottom),
      svg("text.title", { transform }, axis.title),
    ],
  ];
}

function xAxis(axis, { xTicks, boxes, isSlanted }, scale, height) {
  const { left, right, bottom } = boxes.at(-1);
  let taken = -Infinity; // A text that would run into the one before it is left out.
  const tick = ([value, text]) => {
    const across = scale.pixel(value);
    const half = (isSlanted ? 1.5 * LINE : textWidth(text)) / 2;
    const fits = across - half > taken;
    if (fits) taken = across + half + GAP / 2;
    const turn = isSlanted ? (-180 * SLANT) / Math.PI : 0;
    const transform = `translate(${across} ${bottom + GAP + LINE / 2 - 2}) rotate(${turn})`;
    return [
      axis.grid && rule("grid", across, boxes[0].top, across, bottom),
      fits && svg(isSlanted ? "text.xtick.slanted" : "text.xtick", { transform }, text),
    ];
  };
  return [
    xTicks.map(tick),
    axis.line && rule("axis", left, bottom, right, bottom),
    axis.title && svg("text.title", { x: (left + right) / 2, y: height - LINE / 2 }, axis.title),
  ];
}

/** The mark that is nearest to a place, if any is within reach. Of equals, the one on top. */
function nearest(plots, [across, down]) {
  let [found, least] = [null, Infinity];
  for (const target of plots.flatMap((plot) => plot.targets)) {
    const distance = Math.hypot(
      Math.max(target.left - across, 0, across - target.right),
      Math.max(target.top - down, 0, down - target.bottom),
    );
    if (distance <= Math.max(REACH, target.radius ?? 0) && distance <= least)
      [found, least] = [target, distance];
  }
  return found;
}

/** The pixels that a drag covers on each axis that it zooms: not a fixed one, nor a sliver. */
function dragged(from, to, { box }, axes) {
  const along = (index, axis, low, high) => {
    const ends = [from[index], to[index]].map((pixel) => Math.min(high, Math.max(low, pixel)));
    const isLong = Math.abs(ends[1] - ends[0]) >= LEAST_DRAG;
    return !axis.fixed && isLong ? [Math.min(...ends), Math.max(...ends)] : null;
  };
  return { x: along(0, axes.x, box.left, box.right), y: along(1, axes.y, box.top, box.bottom) };
}

/**
 * `rows` are `{ y, draw(plot) }`, from the top, and share the axis `x`. Dragging zooms the axes that
 * are not `fixed`, and a double click goes back. With several rows, each `y` must be fixed.
 */
export function chart({ label, height, x, rows }) {
  const picture = svg("svg", { width: "100%", height });
  const band = h(".band", { hidden: "" });
  const tip = h(".tip", { role: "tooltip", hidden: "" });
  const element = h(".chart", { role: "img", "aria-label": label }, picture, band, tip);
  let [plots, zoom, pressed] = [[], {}, null];

  function draw() {
    if (!element.clientWidth) return;
    const across = showing(x, zoom.x);
    const shown = rows.map(({ y }) => ({ y: showing(y, zoom.y) }));
    const layout = layOut(across, shown, element.clientWidth, height);
    plots = shown.map(({ y }, row) => new Plot(across, y, layout.boxes[row]));
    plots.forEach((plot, row) => rows[row].draw(plot));
    fill(
      picture,
      xAxis(across, layout, plots[0].x, height),
      plots.map((plot, row) => [yAxis(shown[row].y, layout.yTicks[row], plot), plot.element]),
    );
  }

  function placeOf({ clientX, clientY }) {
    const { left, top } = element.getBoundingClientRect();
    return [clientX - left, clientY - top];
  }

  const dragTo = (event) => dragged(pressed, placeOf(event), plots[0], { x, y: rows[0].y });

  function onMove(event) {
    const drag = pressed ? dragTo(event) : {};
    band.hidden = !drag.x && !drag.y;
    const target = band.hidden && nearest(plots, placeOf(event));
    showTip(
      tip,
      event,
      target &&
        target
          .hover()
          .filter(Boolean)
          .map((line) => h("div", line)),
    );
    element.style.cursor = target?.select ? "pointer" : x.fixed ? "" : "crosshair";
    if (band.hidden) return;
    const [left, right] = drag.x ?? [plots[0].box.left, plots[0].box.right];
    const [top, bottom] = drag.y ?? [plots[0].box.top, plots.at(-1).box.bottom];
    const box = { left, top, width: right - left, height: bottom - top };
    for (const [name, pixels] of Object.entries(box)) band.style[name] = `${pixels}px`;
  }

  function onRelease(event) {
    if (!pressed) return;
    const [drag, [plot]] = [dragTo(event), plots];
    [pressed, band.hidden] = [null, true];
    if (!drag.x && !drag.y) return nearest(plots, placeOf(event))?.select?.();
    const ranges = { x: drag.x?.map(plot.x.value), y: drag.y?.map(plot.y.value).reverse() };
    for (const [name, range] of Object.entries(ranges))
      // Any closer, and rounding would show.
      if (range && range[1] - range[0] > 1e-9 * Math.abs(range[1])) zoom[name] = range;
    draw();
  }

  element.addEventListener("pointerdown", (event) => {
    if (event.button !== 0) return;
    pressed = placeOf(event);
    element.setPointerCapture(event.pointerId);
  });
  element.addEventListener("pointermove", onMove);
  element.addEventListener("pointerup", onRelease);
  element.addEventListener("pointercancel", () => ([pressed, band.hidden] = [null, true]));
  element.addEventListener("pointerleave", () => (tip.hidden = true));
  element.addEventListener("dblclick", () => {
    zoom = {};
    draw();
  });
  new ResizeObserver(draw).observe(element);
  on("selection", draw);
  return element;
}
