// The first screen of a comparison.

import { card, clipped, clippedType, columns, h } from "../core/dom.js";
import { cost, count, duration, isKnown, optional, plural, ratio, size } from "../core/format.js";
import { highest } from "../core/lists.js";
import { selectLayer } from "../core/selection.js";
import { showTab, sidesOf } from "../core/state.js";
import { breakdownBar, breakdownTotal } from "../capture/breakdown.js";
import { findingsCard, notesCard } from "../capture/findings.js";
import { labelledBars } from "../capture/functions.js";
import { generationCards } from "../capture/generation.js";
import {
  deviceName,
  gateNotice,
  gatesOf,
  heading,
  headlineFigure,
  notices,
  runtimeName,
  statistics,
} from "../capture/hero.js";
import { agreementCards, outputsCard } from "./agreement.js";
import {
  changeOf,
  pairLegend,
  pairedBars,
  signedCost,
  verdictBadge,
  verdictColour,
} from "./change.js";
import { shapeChangeCard } from "./shapes.js";
import { factor, intervalText, outputBadge, reservations, speedText } from "./speed.js";

const RANKED = 6;

export function contextOf(captures) {
  const each = (value) => captures.map((capture) => value(capture.summary));
  return [
    ...each((summary) => summary.model?.name),
    ...each((summary) => deviceName(summary.device)),
    ...each((summary) => runtimeName(summary.runtime)),
  ];
}

export function comparisonOverview(comparison) {
  const sides = sidesOf(comparison);
  const title = [comparison.candidate, h("span.muted", " against "), comparison.baseline];
  return [
    heading(title, comparison.basis, contextOf(sides)),
    answerCard(comparison, sides),
    shapeChangeCard([comparison]),
    generationCards(sides, [comparison]),
    agreementCards(comparison.outputs),
    outputsCard(comparison.outputs),
    findingsCard(comparison, sides[1].summary),
    columns(largestLayerChanges(comparison), largestTypeChanges(comparison)),
    notesCard(comparison.notes),
  ];
}

function answerCard(comparison, sides) {
  const { speedup, outputs, verdict } = comparison;
  const saysWhichWay = verdict === "faster" || verdict === "slower";
  const rounds = speedup.rounds ? `, from ${plural(speedup.rounds, "round")}` : "";
  const figure = headlineFigure(
    "Speed",
    [
      (saysWhichWay ? factor : speedText)(speedup.value, speedup),
      verdictBadge(verdict, comparison),
      reservations(comparison),
    ],
    (intervalText(speedup) ?? "") + rounds,
  );
  return h(
    "section.card.answer",
    h(".answer-row", figure, intervalPlot(comparison), bothFigures(comparison)),
    h(".sentences", h("p", comparison.headline), outputs && outputLine(outputs)),
    processLines(comparison),
    notices(comparison),
    budgetNotices(sides),
    bothBreakdowns(sides),
  );
}

/** The gates that each variant has by itself. */
function budgetNotices(captures) {
  return captures.flatMap(({ summary }) =>
    gatesOf(summary).map((gate) =>
      gateNotice({ ...gate, message: `${summary.label}: ${gate.message}` }),
    ),
  );
}

function processLines({ memory, load }) {
  const line = (name, change, format) => {
    if (!change) return null;
    const interval = isKnown(change.low)
      ? `, interval ${ratio(change.low, change)} to ${ratio(change.high, change)}`
      : "";
    const figures = `${format(change.baseline)} → ${format(change.candidate)}`;
    const evidence = `${ratio(change.ratio, change)}${interval}`;
    return h("p.muted", `${name}: ${figures} (${evidence}): ${change.verdict}.`);
  };
  return h(".sentences", line("Peak memory", memory, size), line("Load time", load, duration));
}

function outputLine(outputs) {
  const more = outputs.verdict !== "identical" && ` ${outputs.message}`;
  const evidence = outputs.evidence && ` (${outputs.evidence})`;
  return h("p.muted", outputBadge(outputs, "Outputs: "), more, evidence);
}

function bothFigures({ latency_us: latency, total, unit, speedup }) {
  const hasLatency = isKnown(latency.baseline) || isKnown(latency.candidate);
  const kind = !hasLatency ? "cost" : speedup.method === "means" ? "mean" : "median";
  const show = (role) =>
    hasLatency
      ? optional(latency[role], duration)
      : optional(total[role], (value) => cost(value, unit));
  return statistics([
    [`Baseline ${kind}`, show("baseline")],
    [`Candidate ${kind}`, show("candidate")],
  ]);
}

/** The interval against "no change", on a logarithmic axis. */
function intervalPlot(comparison) {
  const { speedup, verdict } = comparison;
  const { value, low, high } = speedup;
  if (!isKnown(low)) return null;
  const reach = 1.15 * Math.max(Math.abs(Math.log(low)), Math.abs(Math.log(high)), 0.05);
  const at = (times) => 50 + (50 * Math.log(times)) / reach;
  const background = `var(--${verdictColour(verdict, comparison)})`;
  return h(
    ".interval",
    { role: "img", "aria-label": intervalText(speedup) },
    h("span.range", {
      style: { left: `${at(low)}%`, width: `${at(high) - at(low)}%`, background },
    }),
    h("span.point", { style: { left: `${at(value)}%`, background } }),
    h(".ends.muted", h("span", "slower"), h("span", "no change"), h("span", "faster")),
  );
}

export function bothBreakdowns(captures) {
  const drawn = captures.filter((capture) => breakdownTotal(capture.summary) > 0);
  if (!drawn.length || drawn.some((capture) => capture.summary.unit !== drawn[0].summary.unit))
    return null;
  const full = highest(drawn, (capture) => breakdownTotal(capture.summary));
  const { unit } = drawn[0].summary;
  const about = drawn.some((capture) => capture.summary.overlapping)
    ? "Engines overlap, so the parts need not add up to a run."
    : "Mean of the profiled runs. Shares are of the operators' cost.";
  return h(
    ".where",
    h(
      ".label-row",
      h("h2", `Where the ${unit === "us" ? "time" : unit} ran`),
      h("span.muted", about),
    ),
    labelledBars(
      drawn.map((capture) => [h("strong", capture.label), breakdownBar(capture.summary, full)]),
    ),
  );
}

function changeRanking(title, comparison, entries, total, describe) {
  if (!entries.length) return null;
  const shown = entries.slice(0, RANKED);
  const bars = pairedBars(shown);
  const rows = shown.map((entry) => {
    const { name, onclick } = describe(entry);
    const cells = [name, bars(entry), h("span", signedCost(changeOf(entry), comparison.unit))];
    return h("li", onclick ? h("button", { type: "button", onclick }, cells) : h("div", cells));
  });
  const tools = total > RANKED && h("span.muted", `${RANKED} of ${count(total)}`);
  return card(title, { tools }, h("ol.ranking.changes", rows), pairLegend(comparison));
}

function largestLayerChanges(comparison) {
  const layers = comparison.steps.flatMap((step) => comparison.layers[step.layer] ?? []);
  const total = comparison.layers.filter((layer) => layer.role !== "interruptions").length;
  return changeRanking("Largest changes by layer", comparison, layers, total, (layer) => ({
    name: h(
      ".with-badge",
      clipped(layer.name),
      layer.verdict !== "unconfirmed" && verdictBadge(layer.verdict, comparison),
    ),
    onclick: () => {
      selectLayer(comparison, layer);
      showTab("Layers");
    },
  }));
}

function largestTypeChanges(comparison) {
  const { kinds, lines_up_by: key } = comparison;
  return changeRanking(`By operator ${key}`, comparison, kinds, kinds.length, (entry) => ({
    name: clippedType(entry[key]),
  }));
}
