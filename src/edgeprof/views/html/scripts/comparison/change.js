// How a change looks. Direction is always a sign or a word too, never colour alone.

import { costColumn } from "../core/columns.js";
import { badge, bar, h, legend } from "../core/dom.js";
import { cost, isKnown, sentenceCase, signed } from "../core/format.js";
import { highest } from "../core/lists.js";

const VERDICTS = {
  faster: ["▼", "good", "The whole 95% interval is on the faster side."],
  slower: ["▲", "bad", "The whole 95% interval is on the slower side."],
  invalid: ["!", "bad", "The figures are in doubt, so do not act on them."],
  same: ["=", "neutral", "The whole interval is within 2% of no change."],
  inconclusive: [
    "?",
    "neutral",
    "The interval allows both a change and none, or rounds are too few.",
  ],
  unconfirmed: [
    "?",
    "warning",
    "The two did not take turns on one device, so there is no interval.",
  ],
};

/** Whether broken outputs or a doubt keep a comparison's gains from being good news. */
export function isSpoilt(comparison) {
  return comparison?.outputs?.verdict === "broken" || comparison?.doubts.length > 0;
}

/** `comparison` is the one that the verdict is part of. */
export function verdictBadge(verdict, comparison) {
  const [sign, tone, meaning] = VERDICTS[verdict] ?? [null, "neutral", null];
  return badge(
    [sign && h("span.sign", { "aria-hidden": true }, sign), sentenceCase(verdict)],
    tone === "good" && isSpoilt(comparison) ? "neutral" : tone,
    meaning,
  );
}

export function verdictColour(verdict, comparison) {
  if (verdict === "faster" && !isSpoilt(comparison)) return "good";
  return verdict === "slower" ? "bad" : "baseline";
}

export function changeOf({ baseline, candidate }) {
  return isKnown(baseline) && isKnown(candidate) ? candidate - baseline : null;
}

export function signedCost(value, unit) {
  return signed(value, (size) => cost(size, unit));
}

export function changeColumns(unit) {
  return [
    costColumn("Baseline", "baseline", unit),
    costColumn("Candidate", "candidate", unit),
    {
      title: "Change",
      key: `change_${unit}`,
      figure: true,
      value: changeOf,
      show: (change) => signedCost(change, unit),
    },
  ];
}

/** Gives a function that draws a row's two bars, on a scale that all `rows` share. */
export function pairedBars(rows) {
  const most = highest(rows, (row) => Math.max(row.baseline, row.candidate));
  return (row) =>
    h(".paired", bar(row.baseline / most, "baseline"), bar(row.candidate / most, "accent"));
}

export function pairLegend(comparison) {
  return legend([
    [comparison.baseline, "baseline"],
    [comparison.candidate, "accent"],
  ]);
}
