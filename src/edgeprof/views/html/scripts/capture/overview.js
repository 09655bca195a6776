// The first screen of one capture.

import { bar, card, clipped, clippedType, columns, h } from "../core/dom.js";
import {
  cost,
  count,
  duration,
  isKnown,
  metric,
  optional,
  percent,
  plural,
  significant,
  size,
} from "../core/format.js";
import { select } from "../core/selection.js";
import { showTab } from "../core/state.js";
import { costColour } from "../core/theme.js";
import { breakdownBar, breakdownBasis, breakdownTotal } from "./breakdown.js";
import { findingsCard, notesCard } from "./findings.js";
import { instructionSetCard } from "./functions.js";
import { generationCards } from "./generation.js";
import { deviceName, heading, headlineFigure, notices, runtimeName, statistics } from "./hero.js";
import { telemetryOverview, telemetryStatistics } from "./telemetry.js";

const RANKED = 6;
const STAGES = { encode: "Encoder", prefill: "Prefill", decode: "Decoding" };

export function overviewCards(capture) {
  const { summary } = capture;
  const title = summary.model?.name ?? summary.label;
  const settings = Object.entries(summary.settings).map(([key, value]) => `${key}=${value}`);
  const context = [
    deviceName(summary.device),
    runtimeName(summary.runtime) ?? summary.format,
    ...settings,
  ];
  return [
    heading(title, summary.basis, context),
    answerCard(summary),
    findingsCard(summary),
    generationCards([capture]),
    summary.generation?.stages.map(stageCosts),
    !summary.generation && columns(slowestLayers(capture), slowestTypes(summary)),
    !summary.generation && slowestBlocks("By repeated block", summary.blocks, summary.unit),
    telemetryOverview(capture),
    !summary.operators.length && instructionSetCard(summary.sampling),
    notesCard(summary.notes),
  ];
}

export function answerCard(summary) {
  const figure = mainFigure(summary);
  const notes = notices(summary);
  if (!figure && !notes.length) return null;
  const where = breakdownTotal(summary) > 0 && [
    h(
      ".label-row",
      h("h2", `Where the ${summary.unit === "us" ? "time" : summary.unit} ran`),
      h("span.muted", breakdownBasis(summary)),
    ),
    breakdownBar(summary),
  ];
  return h(
    "section.card.answer",
    h(".answer-row", figure, secondaryFigures(summary)),
    notes,
    where && h(".where", where),
  );
}

function mainFigure(summary) {
  const { latency, runs, unit, total } = summary;
  if (summary.realtime) {
    const { factor, low, high, sound_s: seconds } = summary.realtime;
    const about = `For ${significant(seconds)} s of sound`;
    return headlineFigure("Real-time factor", significant(factor), intervalOf(low, high), about);
  }
  if (summary.generation?.decode.length) {
    const [{ depth, tokens_per_s: rate, low, high }] = summary.generation.decode;
    const [title, value] = [`Decoding at depth ${count(depth)}`, `${significant(rate)} tokens/s`];
    return headlineFigure(title, value, intervalOf(low, high), evidence(summary));
  }
  const [label, value] = isKnown(latency.median_us)
    ? ["Median", latency.median_us]
    : ["Mean", latency.mean_us];
  if (isKnown(value)) {
    const interval =
      isKnown(latency.low_us) &&
      `95% interval ${duration(latency.low_us, value)} to ${duration(latency.high_us, value)}`;
    return headlineFigure(`${label} latency`, duration(value), interval, evidence(summary));
  }
  if (isKnown(total)) {
    const over = runs.profiled ?? runs.counted;
    return headlineFigure(
      "Cost of one run",
      cost(total, unit),
      over > 1 && `Mean of ${plural(over, "run")}`,
    );
  }
  if (summary.telemetry) return headlineFigure("Recorded", duration(summary.telemetry.duration_us));
  if (isKnown(summary.work?.macs))
    return headlineFigure(
      "Work of one run",
      `${summary.work.operators_without_macs ? "≥ " : ""}${metric(summary.work.macs)} MACs`,
      "From the graph; nothing was run",
    );
  return summary.sampling?.samples
    ? headlineFigure("CPU samples", count(summary.sampling.samples))
    : null;
}

function intervalOf(low, high) {
  return isKnown(low) && `95% interval ${significant(low)} to ${significant(high)}`;
}

function evidence({ runs, latency, shapes }) {
  const source = { profiled: "with the profiler on", stated: "as the tool states it" }[
    latency.source
  ];
  const counted =
    runs.counted &&
    plural(runs.counted, "run") + (runs.rounds ? ` in ${plural(runs.rounds, "round")}` : "");
  const mixed = shapes.length > 1 && `across ${shapes.length} input shapes`;
  return [counted, source, mixed].filter(Boolean).join(", ");
}

function secondaryFigures(summary) {
  const { latency, generation } = summary;
  const ofRuns = generation
    ? [
        ["First token", optional(generation.ttft_us, duration)],
        ["Prefill tokens/s", optional(generation.prefill_tokens_per_s, significant)],
        ["A step", optional(latency.median_us, duration)],
      ]
    : [
        ["Median", summary.realtime && duration(latency.median_us)],
        ["90th percentile", optional(latency.p90_us, duration)],
        ["Slowest", optional(latency.max_us, duration)],
        ["First run", optional(summary.first_run_us, duration)],
      ];
  const ofLatency = [
    ...ofRuns,
    ["Load", optional(summary.load_us, duration)],
    ["Peak memory", optional(summary.peak_memory_bytes, size)],
  ];
  return statistics([...ofLatency, ...telemetryStatistics(summary)]);
}

function ranking(title, entries, unit, describe) {
  const ranked = entries.filter((entry) => entry.cost > 0);
  if (ranked.length < 2) return null;
  const rows = ranked.slice(0, RANKED).map((entry) => {
    const { name, colour, onclick } = describe(entry);
    const figures = [h("span.muted", cost(entry.cost, unit)), h("span", percent(entry.share))];
    const cells = [name, bar(entry.cost / ranked[0].cost, colour), figures];
    return h("li", onclick ? h("button", { type: "button", onclick }, cells) : h("div", cells));
  });
  const tools = ranked.length > RANKED && h("span.muted", `${RANKED} of ${count(ranked.length)}`);
  return card(title, { tools }, h("ol.ranking", rows));
}

function slowestLayers({ summary, label }) {
  if (summary.queueing.length) return null; // The slowest may be among those of unknown cost.
  return ranking("Slowest layers", summary.operators, summary.unit, (operator) => ({
    name: clipped(operator.layer),
    colour: costColour([operator]),
    onclick: () => {
      select(label, [operator.id]);
      showTab("Layers");
    },
  }));
}

function stageCosts({ stage, clip_share: share, types, operators, blocks }) {
  const name = STAGES[stage] + (isKnown(share) ? `, ${percent(share)} of a clip,` : "");
  return columns(
    slowestBlocks(`${name} by block`, blocks, "us"),
    slowestTypes({ types, operators, unit: "us" }, `${name} by operator type`),
  );
}

function slowestBlocks(title, blocks, unit) {
  return ranking(title, blocks, unit, ({ path }) => ({ name: clipped(path), colour: "other" }));
}

function slowestTypes({ types, operators, unit }, title = "By operator type") {
  return ranking(title, types, unit, (entry) => ({
    name: clippedType(entry.type),
    colour: costColour(operators.filter((operator) => operator.type === entry.type)),
  }));
}
