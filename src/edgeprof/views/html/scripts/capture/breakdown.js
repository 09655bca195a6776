// Where a run's time went, as one stacked bar.

import { h } from "../core/dom.js";
import { cost, isKnown, percent, sentenceCase } from "../core/format.js";
import { sum } from "../core/lists.js";

const MEANINGS = {
  accelerator: "Operators on an NPU, GPU or other accelerator",
  cpu: "Operators on the CPU",
  unknown_engine: "Nothing shows whether these operators ran on the CPU",
  hand_over: "Copies of inputs and outputs, which the CPU makes for any accelerator",
  unaccounted: "Time of the run outside every operator",
};
const OVERHEAD = "Layout changes, casts, quantisation and copies that the runtime added";
const QUEUED = "The device's work was not timed, so it cannot be told from the rest of the run";

export function breakdownTotal({ parts }) {
  return sum(parts, (part) => part.cost);
}

/** Overhead has its hardware's colour, in stripes. */
function paint(key, isOverhead = key === "hand_over") {
  const colour = `var(--${key === "hand_over" ? "cpu" : key})`;
  return isOverhead
    ? `repeating-linear-gradient(135deg, ${colour} 0 3px, var(--surface) 3px 4.5px)`
    : colour;
}

/** `full` is the cost that fills the width, so that several bars can share a scale. */
export function breakdownBar(summary, full = breakdownTotal(summary)) {
  const { parts, queueing, unit } = summary;
  const total = breakdownTotal(summary);
  const segment = (title, own, background) =>
    own > 0 && h("span", { title, style: { flexGrow: own / total, background } });
  const segments = parts.map(({ key, name, cost: own, overhead }) => [
    segment(sentenceCase(name), own - (overhead?.cost ?? 0), paint(key)),
    segment(`${sentenceCase(name)}: overhead`, overhead?.cost, paint(key, true)),
  ]);
  const entry = (name, title, background, { key, share, cost: own }) =>
    h(
      "li",
      { title },
      h("span.swatch", { style: { background } }),
      h("span", name),
      isKnown(share) && h("strong", percent(share)),
      key === "unaccounted" && isKnown(share) && h("span", "of a run"),
      h("span.muted", cost(own, unit)),
    );
  const keys = parts.map((part) => {
    const { key, name, overhead } = part;
    const meaning = key === "unaccounted" && queueing.length ? QUEUED : MEANINGS[key];
    const isWhole = key !== "unaccounted" && part.share > 1 - 1e-9; // Its 100% would say nothing.
    return [
      entry(sentenceCase(name), meaning, paint(key), isWhole ? { ...part, share: null } : part),
      overhead && entry("of which overhead", OVERHEAD, paint(key, true), overhead),
    ];
  });
  return h(
    ".breakdown",
    h(".stack", { style: { width: `${(100 * total) / full}%` } }, segments),
    h("ul.legend", keys),
  );
}

export function breakdownBasis(summary) {
  if (summary.overlapping)
    return "Engines ran at the same time, so the parts need not add up to a run.";
  if (summary.unit !== "us" || summary.profiled_run_us === null) {
    if (summary.total === null) return "The cost of queued work is unknown.";
    return `Operators cost ${cost(summary.total, summary.unit)} a run.`;
  }
  const overhead = summary.profiler_overhead;
  const slowdown = overhead?.low > 0 ? ` The profiler adds ${percent(overhead.share)}.` : "";
  const whole = summary.queueing.length ? "" : " Shares are of the operators' cost.";
  return `A profiled run takes ${cost(summary.profiled_run_us, "us")} on average.${slowdown}${whole}`;
}
