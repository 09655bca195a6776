// A speed-up in words, and what must stand beside it: the output check and the doubts.

import { figure, text } from "../core/columns.js";
import { badge, h } from "../core/dom.js";
import { UNKNOWN, isKnown, plural, ratio } from "../core/format.js";
import { verdictBadge } from "./change.js";

const METHODS = {
  medians: "Ratio of medians",
  means: "Ratio of means",
  totals: "Ratio of operator costs",
};

/** How many times faster or slower. `bounds` are those of the speed-up, and set the digits. */
export function factor(speedup, bounds) {
  return ratio(speedup && Math.max(speedup, 1 / speedup), bounds);
}

const direction = (speedup) => (speedup < 1 ? "slower" : "faster");

/** Such as `3.80× slower`. */
export function speedText(speedup, bounds) {
  if (!isKnown(speedup)) return UNKNOWN;
  const times = factor(speedup, bounds);
  return /^1\.0+×$/.test(times) ? times : `${times} ${direction(speedup)}`;
}

export function intervalText({ low, high, confidence, method }) {
  if (!isKnown(low))
    return method && (METHODS[method] ? `${METHODS[method]}; no interval` : "No interval");
  const level = Number((100 * (confidence ?? 0.95)).toFixed(2));
  const [from, to] = high < 1 ? [high, low] : [low, high];
  const start = direction(from) === direction(to) ? factor : speedText;
  return `${level}% interval ${start(from, { low, high })} to ${speedText(to, { low, high })}`;
}

export function outputBadge({ verdict, message, proof }, prefix = "") {
  const tone = proof ? "bad" : ["broken", "differs"].includes(verdict) ? "warning" : "neutral";
  return badge(prefix + verdict.replaceAll("_", " "), tone, message);
}

function doubtBadge(doubts) {
  const messages = doubts.map((doubt) => doubt.message).join("\n");
  return doubts.length > 0 && badge(plural(doubts.length, "doubt"), "bad", messages);
}

/** Badges for whatever speaks against a comparison's speed-up. */
export function reservations({ outputs, doubts }) {
  const haveChanged = ["broken", "differs"].includes(outputs?.verdict);
  return [haveChanged && outputBadge(outputs, "Outputs: "), doubtBadge(doubts)].filter(Boolean);
}

/** For rows that have a `speedup`, a `verdict` and their `comparison`; a baseline's has none. */
export function speedColumns() {
  const ofSpeedup = (key) => (row) => row.speedup?.[key];
  const outputsOf = (row) => row.comparison?.outputs;
  const doubtsOf = (row) => row.comparison?.doubts ?? [];
  return [
    figure("Speed", "speedup", null, {
      value: ofSpeedup("value"),
      show: (value, row) => row.comparison && speedText(value, row.speedup),
    }),
    text("Verdict", "verdict", {
      show: (verdict, { comparison }) =>
        verdict ? verdictBadge(verdict, comparison) : h("span.muted", "Baseline"),
    }),
    text("Outputs", "outputs", {
      value: (row) => row.comparison && (outputsOf(row)?.verdict ?? "not checked"),
      show: (verdict, row) =>
        outputsOf(row) ? outputBadge(outputsOf(row)) : h("span.muted", verdict),
    }),
    text("outputs_message", "outputs_message", {
      csvOnly: true,
      value: (row) => outputsOf(row)?.message,
    }),
    text("Doubts", "doubts", {
      value: (row) => [...new Set(doubtsOf(row).map((doubt) => doubt.code))].join(" ") || null,
      show: (_, row) => doubtBadge(doubtsOf(row)),
    }),
    figure("Evidence", "low", null, {
      minor: true,
      value: ofSpeedup("low"),
      show: (_, { speedup }) => speedup && h("span.muted", intervalText(speedup)),
    }),
    text("high", "high", { csvOnly: true, value: ofSpeedup("high") }),
  ];
}
