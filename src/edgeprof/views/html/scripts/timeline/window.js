// The stretch of time on show, its ruler, and the mouse and keys that move it.

import { roundStep } from "../core/axes.js";
import { h } from "../core/dom.js";
import { scaleFor } from "../core/format.js";
import { cssValue } from "../core/theme.js";

const SHORTEST_US = 0.5;
const DRAG_FROM_PIXELS = 5;
const PIXELS_PER_TICK = 120;

export class TimeWindow {
  constructor(end, onChange) {
    Object.assign(this, { end, onChange, from: 0, to: end });
  }

  get length() {
    return this.to - this.from;
  }

  show(from, to) {
    const length = Math.min(this.end, Math.max(SHORTEST_US, to - from));
    this.from = Math.min(this.end - length, Math.max(0, from));
    this.to = this.from + length;
    this.onChange();
  }

  zoom(factor, around = (this.from + this.to) / 2) {
    this.show(around - (around - this.from) * factor, around + (this.to - around) * factor);
  }

  pan(fraction) {
    this.show(this.from + fraction * this.length, this.to + fraction * this.length);
  }

  timeAt(clientX, element) {
    const { left, width } = element.getBoundingClientRect();
    return this.from + ((clientX - left) / width) * this.length;
  }
}

/** A time on the window's axis, with the decimals that tell times a `step` apart. */
export function timeText(time, step, view) {
  const [scale, unit] = scaleFor(view.to);
  const decimals = Math.max(0, -Math.floor(Math.log10(step / scale) + 1e-9));
  return `${(time / scale).toFixed(decimals)} ${unit}`;
}

export function drawRuler(pen, view, width, height) {
  const rough = (view.length * PIXELS_PER_TICK) / width;
  const step = roundStep(0.8 * rough);
  for (let tick = Math.ceil(view.from / step); tick * step <= view.to; tick++) {
    const x = Math.round(((tick * step - view.from) / view.length) * width);
    const label = timeText(tick * step, step, view);
    pen.fillStyle = cssValue("border");
    pen.fillRect(x, 4, 1, height);
    pen.fillStyle = cssValue("muted");
    if (x + 5 + pen.measureText(label).width < width) pen.fillText(label, x + 5, height / 2);
  }
}

/** `ruler` spans the time axis; `area` takes the events. A click selects what is at the `cursor`. */
export function steer(view, area, ruler, cursor) {
  const band = area.appendChild(h(".band", { hidden: "" }));
  let pressed = null;
  const isDrag = (event) => Math.abs(event.clientX - pressed.clientX) >= DRAG_FROM_PIXELS;

  area.addEventListener("pointerdown", (event) => {
    if (event.button === 0 && event.target.tagName === "CANVAS") pressed = event;
  });
  window.addEventListener("pointermove", (event) => {
    if (!pressed || !isDrag(event)) return;
    const left = Math.min(event.clientX, pressed.clientX) - area.getBoundingClientRect().left;
    Object.assign(band.style, {
      left: `${left}px`,
      width: `${Math.abs(event.clientX - pressed.clientX)}px`,
    });
    band.hidden = false;
  });
  window.addEventListener("pointerup", (event) => {
    if (!pressed) return;
    const times = [pressed, event].map(({ clientX }) => view.timeAt(clientX, ruler));
    if (isDrag(event)) view.show(Math.min(...times), Math.max(...times));
    else cursor.select(pressed);
    pressed = null;
    band.hidden = true;
  });
  area.addEventListener(
    "dblclick",
    ({ target }) => target.tagName === "CANVAS" && view.show(0, view.end),
  );
  area.addEventListener("wheel", (event) => onWheel(event, view, ruler), { passive: false });
  area.addEventListener("keydown", (event) => onKey(event, view, cursor.time ?? undefined));
}

/** A plain wheel still scrolls the page. A pinch arrives as a wheel with Ctrl. */
function onWheel(event, view, ruler) {
  const sideways = event.shiftKey
    ? event.deltaX || event.deltaY
    : Math.abs(event.deltaX) > Math.abs(event.deltaY) && event.deltaX;
  if (event.ctrlKey || event.metaKey) {
    view.zoom(
      Math.exp(Math.max(-30, Math.min(30, event.deltaY)) / 100),
      view.timeAt(event.clientX, ruler),
    );
  } else if (sideways) {
    view.pan(sideways / ruler.clientWidth);
  } else {
    return;
  }
  event.preventDefault();
}

const KEYS = [
  [["+", "=", "w"], (view, time) => view.zoom(0.5, time)],
  [["-", "s"], (view, time) => view.zoom(2, time)],
  [["a"], (view) => view.pan(-0.2)],
  [["d"], (view) => view.pan(0.2)],
  [["0"], (view) => view.show(0, view.end)],
];

function onKey(event, view, time) {
  const [, action] = KEYS.find(([keys]) => keys.includes(event.key)) ?? [];
  if (!action || event.ctrlKey || event.metaKey || event.altKey) return;
  event.preventDefault();
  action(view, time);
}
