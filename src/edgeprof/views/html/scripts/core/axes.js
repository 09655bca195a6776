// A chart's axes: their ranges, ticks, and the place of a value on them.
//
// An axis is `{ range, title, log, whole, suffix, grid, line, fixed }`. Its ticks are found, unless
// it has `ticks` as `ticksOf` gives them, `values`, or `names` for the positions 0, 1, 2 and so on.
// With `time`, which is "us" or "s", its values are times, and it names their unit itself.

import { metric, scaleFor } from "./format.js";
import { highest, lowest } from "./lists.js";

/** A range that holds all `values`, with `margin` of its length to spare at each end. */
export function rangeOf(values, { margin = 0.04, log = false } = {}) {
  const [low, high] = [lowest(values), highest(values)].map(log ? Math.log : Number);
  const spare = margin * (high - low) || (log ? 0.5 : Math.abs(low) / 10 || 1);
  return [low - spare, high + spare].map(log ? Math.exp : Number);
}

/** The axis for a range. Times take the unit that suits it, so also when a chart is zoomed. */
export function showing(axis, range = axis.range) {
  if (!axis.time) return { ...axis, range };
  const microseconds = { us: 1, s: 1e6 }[axis.time];
  const [scale, unit] = scaleFor(highest(range, Math.abs) * microseconds);
  return { ...axis, range, title: `${axis.title} (${unit})`, divisor: scale / microseconds };
}

/** Converts between an axis's values and the pixels from `start` to `end`. */
export function scaleOf({ range, log }, start, end) {
  const [from, to] = range.map(log ? Math.log : Number);
  return {
    pixel: (value) =>
      start + (((log ? Math.log(value) : value) - from) / (to - from)) * (end - start),
    value: (pixel) =>
      (log ? Math.exp : Number)(from + ((pixel - start) / (end - start)) * (to - from)),
  };
}

/** The least of 1, 2 or 5 times a power of ten that is no less than `rough`. */
export function roundStep(rough) {
  const decade = 10 ** Math.floor(Math.log10(rough));
  return [1, 2, 5, 10].map((factor) => factor * decade).find((step) => step >= rough);
}

/** Pairs of value and text, about `most` of them at most. */
export function ticksOf(axis, most) {
  const [low, high] = [lowest(axis.range), highest(axis.range)]; // An axis may run downwards.
  if (axis.ticks) return axis.ticks;
  const isInside = (value) => value >= low && value <= high;
  if (axis.names) return [...axis.names.entries()].filter(([index]) => isInside(index));
  if (axis.values) return axis.values.filter(isInside).map((value) => [value, String(value)]);
  const logarithmic = axis.log ? logValues(low, high).filter(isInside) : [];
  if (logarithmic.length >= 3) return logarithmic.map((value) => [value, metric(value)]);

  const { divisor = 1, suffix = "" } = axis;
  const step = Math.max(roundStep((high - low) / most), axis.whole ? 1 : 0);
  const decimals = -Math.floor(Math.log10(step / divisor) + 1e-9);
  const maximumFractionDigits = Math.min(20, Math.max(0, decimals));
  const first = Math.ceil(low / step) || 0; // Not −0.
  return Array.from({ length: Math.floor(high / step) - first + 1 }, (_, index) => {
    const value = (first + index) * step;
    return [value, (value / divisor).toLocaleString("en", { maximumFractionDigits }) + suffix];
  });
}

function logValues(low, high) {
  const [first, last] = [low, high].map((value) => Math.floor(Math.log10(value)));
  const factors = high / low > 1000 ? [1] : [1, 2, 5];
  return Array.from({ length: last - first + 1 }, (_, index) =>
    factors.map((factor) => factor * 10 ** (first + index)),
  ).flat();
}
