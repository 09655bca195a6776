// Drawing on canvases. SVG is too slow for tens of thousands of bars.

import { h } from "../core/dom.js";
import { highest, lowest } from "../core/lists.js";
import { on } from "../core/state.js";
import { cssValue } from "../core/theme.js";

export const GAP_TRACK = "Gaps";

/** `draw(pen, width, height)` works in CSS pixels. Returns the element and a way to redraw it. */
export function surface(height, draw) {
  const element = h("canvas", { style: { height: `${height}px` } });
  const redraw = () => {
    const width = element.clientWidth;
    if (!width) return;
    element.width = width * devicePixelRatio;
    element.height = height * devicePixelRatio;
    const pen = element.getContext("2d");
    pen.scale(devicePixelRatio, devicePixelRatio);
    pen.font = `11px ${cssValue("font")}`;
    pen.textBaseline = "middle";
    draw(pen, width, height);
  };
  new ResizeObserver(redraw).observe(element);
  on("theme", redraw);
  return { element, redraw };
}

/** The last position whose time is at or before `time`, or -1. */
export function positionAt(times, time) {
  let [low, high] = [0, times.length];
  while (low < high) {
    const middle = (low + high) >> 1;
    if (times[middle] <= time) low = middle + 1;
    else high = middle;
  }
  return low - 1;
}

export function endOf(timeline) {
  const sliceEnd = (slices) =>
    highest(slices.start_us.map((start, at) => start + slices.duration_us[at]));
  timeline.end ??= Math.max(
    1,
    highest([timeline.runs, timeline.spans, ...timeline.events], sliceEnd),
    highest(timeline.counters, (series) => series.time_us.at(-1)),
  );
  return timeline.end;
}

/** The stretches in which nothing is known of a counter, as pairs of start and end. */
export function gapsOf(series, timeline) {
  const gaps = timeline.events.find(({ track }) => track === GAP_TRACK);
  const applies = ({ counter, track }) =>
    (counter ?? series.name) === series.name && (track ?? series.track) === series.track;
  const listed = (gaps?.start_us ?? []).flatMap((start, at) =>
    applies(gaps.attributes[at]) ? [[start, start + gaps.duration_us[at]]] : [],
  );
  // A device's last reading holds until the end, but a process is gone after its own.
  return series.name === "process.memory" ? [...listed, [series.time_us.at(-1), Infinity]] : listed;
}

/** Loads, clocks and sizes stand on zero. Temperatures do not, or their course would be flat. */
export function valueRange(allSeries) {
  const top = highest(allSeries, (series) => highest(series.value));
  const bottom = lowest(allSeries, (series) => lowest(series.low ?? series.value));
  const { unit } = allSeries[0];
  if (unit === "%") return [Math.min(0, bottom), Math.max(100, top)];
  if (unit === "°C") return [Math.floor(bottom - 1), Math.ceil(top + 1)];
  return [Math.min(0, bottom), top > Math.min(0, bottom) ? top : bottom + 1];
}

/**
 * A reading holds until the next one, so the line is a staircase. It is left out in the gaps.
 * Thinned readings are a band, from the lowest to the highest of each stretch.
 */
export function drawSteps(pen, series, { view, range, gaps, width, height, colour, filled }) {
  const xOf = (time) =>
    Math.min(width + 2, Math.max(-2, ((time - view.from) / (view.to - view.from)) * width));
  const yOf = (value) => height - 1 - ((value - range[0]) / (range[1] - range[0])) * (height - 5);
  const first = Math.max(0, positionAt(series.time_us, view.from));
  const last = positionAt(series.time_us, view.to);
  if (last < 0) return;
  const steps = (values) =>
    values.slice(first, last + 1).flatMap((value, at) => [
      [xOf(series.time_us[first + at]), yOf(value)],
      [xOf(series.time_us[first + at + 1] ?? view.to), yOf(value)],
    ]);
  const line = pathThrough(steps(series.value));
  pen.save();
  for (const [start, end] of gaps) {
    const outside = new Path2D();
    outside.rect(0, 0, xOf(start), height);
    outside.rect(xOf(end), 0, width, height);
    pen.clip(outside);
  }
  pen.strokeStyle = pen.fillStyle = cssValue(colour);
  pen.lineWidth = 1.25;
  pen.lineJoin = "bevel";
  pen.stroke(line);
  if (series.low) {
    pen.globalAlpha *= 0.45;
    pen.fill(pathThrough([...steps(series.value), ...steps(series.low).reverse()]));
  }
  if (filled) {
    line.lineTo(xOf(view.to), height);
    line.lineTo(xOf(series.time_us[first]), height);
    pen.globalAlpha = 0.13;
    pen.fill(line);
  }
  pen.restore();
}

function pathThrough(points) {
  const path = new Path2D();
  for (const [x, y] of points) path.lineTo(x, y);
  return path;
}

/** `lines` are pairs of series and colour. The last is on top. */
export function sparkline(lines, timeline) {
  const view = { from: 0, to: endOf(timeline) };
  const range = valueRange(lines.map(([series]) => series));
  return surface(40, (pen, width, height) => {
    for (const [series, colour] of lines) {
      const look = { colour, filled: lines.length === 1, gaps: gapsOf(series, timeline) };
      drawSteps(pen, series, { ...look, view, range, width, height });
    }
  }).element;
}
