// What a sweep's variants have to be told with, one notice for each kind of thing.

import { h } from "../core/dom.js";
import { plural } from "../core/format.js";
import { groupBy } from "../core/lists.js";
import { doubtNotice, gateNotice, gatesOf, noteNotice } from "../capture/hero.js";

const GATE_ORDER = ["failed", "undecided", "passed"];

export function sweepNotices(comparisons, captures) {
  const labels = captures.map((capture) => capture.label);
  const summaries = captures.map((capture) => capture.summary);
  const everyOf = (results, listOf) =>
    results.flatMap((result) =>
      listOf(result).map((each) => ({ ...each, label: result.candidate ?? result.label })),
    );
  const byKind = (entries, kindOf, draw) =>
    [...groupBy(entries, kindOf).values()].map((own) => folded(named(own, labels), draw));
  const gates = everyOf([...comparisons, ...summaries], gatesOf).sort(
    (first, second) => GATE_ORDER.indexOf(first.result) - GATE_ORDER.indexOf(second.result),
  );
  const doubts = everyOf(comparisons, (comparison) => comparison.doubts);
  const cautions = everyOf(comparisons, (comparison) => comparison.cautions);
  return [
    byKind(doubts, (doubt) => doubt.code, doubtNotice),
    byKind(gates, (gate) => gate.result, gateNotice),
    byKind(cautions, (note) => note.code, noteNotice),
  ];
}

/** Each message once, with the variants that it is about unless that is every candidate. */
function named(entries, labels) {
  return [...groupBy(entries, (entry) => entry.message)].map(([message, own]) => {
    const whose = [...new Set(own.map((entry) => entry.label))];
    const isOfAll = labels.slice(1).every((label) => whose.includes(label));
    const isNamed = labels.some((label) => message.startsWith(`${label}: `));
    return { ...own[0], message: isOfAll || isNamed ? message : `${whose.join(", ")}: ${message}` };
  });
}

/** The first is shown, and the others of its kind open under it. */
function folded([first, ...others], draw) {
  const notice = draw(first);
  if (others.length)
    notice.append(
      h("details", h("summary", `${plural(others.length, "other")} like it`), others.map(draw)),
    );
  return notice;
}
