// Three or more variants, each against the first.

import { rangeOf } from "../core/axes.js";
import { chart } from "../core/chart.js";
import { costColumn, figure, text } from "../core/columns.js";
import { badge, card, h } from "../core/dom.js";
import { duration, isKnown, shorten, size } from "../core/format.js";
import { groupBy, highest } from "../core/lists.js";
import { emit, captureNamed } from "../core/state.js";
import { tableCard } from "../core/table.js";
import { findingsCard } from "../capture/findings.js";
import { gatesOf, heading } from "../capture/hero.js";
import { generationCards } from "../capture/generation.js";
import { hasLatency, latencyCards } from "../capture/latency.js";
import { verdictBadge, verdictColour } from "./change.js";
import { sweepNotices } from "./notices.js";
import { bothBreakdowns, contextOf } from "./overview.js";
import { shapeChangeCard } from "./shapes.js";
import { intervalText, reservations, speedColumns, speedText } from "./speed.js";

const GATE_RESULTS = { failed: "bad", undecided: "warning", passed: "good" }; // Worst first.

export function sweepTabs(comparisons) {
  const captures = [comparisons[0].baseline, ...comparisons.map((each) => each.candidate)].map(
    captureNamed,
  );
  return [
    { title: "Overview", when: true, build: () => sweepOverview(comparisons, captures) },
    { title: "Latency", when: captures.some(hasLatency), build: () => latencyCards(captures) },
  ];
}

function variants(comparisons) {
  const [{ baseline, latency_us: latency, best }] = comparisons;
  const candidates = comparisons.map((comparison) => ({
    label: comparison.candidate,
    latency: comparison.latency_us.candidate,
    speedup: comparison.speedup,
    verdict: comparison.verdict,
    comparison,
  }));
  const faults = new Map(Object.entries(best?.ruled_out ?? {}));
  const first = { label: baseline, latency: latency.baseline, speedup: { value: 1 } };
  return [first, ...candidates].map((row) => {
    const { summary } = captureNamed(row.label);
    const gates = [summary, row.comparison].filter(Boolean).flatMap(gatesOf);
    return {
      ...row,
      peak_memory_bytes: summary.peak_memory_bytes,
      load: summary.load_us,
      best: row.label === best?.label,
      ruled_out: faults.get(row.label),
      gate: Object.keys(GATE_RESULTS).find((worst) => gates.some((gate) => gate.result === worst)),
    };
  });
}

function open({ comparison, label }) {
  emit("navigate", { comparison, label, tab: "Overview" });
}

function sweepOverview(comparisons, captures) {
  const rows = variants(comparisons);
  const title = [`${rows.length - 1} variants`, h("span.muted", " against "), rows[0].label];
  const basis =
    comparisons.find((comparison) => comparison.basis !== "measured")?.basis ?? "measured";
  const breakdowns = bothBreakdowns(captures);
  return [
    heading(title, basis, contextOf(captures)),
    bestCard(comparisons[0].best, rows),
    variantsCard(rows, sweepNotices(comparisons, captures)),
    shapeChangeCard(comparisons),
    scalingCard(rows),
    generationCards(captures, comparisons),
    findingsCard(...comparisons),
    breakdowns && h("section.card", breakdowns),
  ];
}

function bestCard(best, rows) {
  if (!best) return null;
  const { speedup, verdict, comparison } = rows.find((row) => row.best) ?? {};
  const speed =
    comparison &&
    h(
      ".tools",
      h("strong", speedText(speedup.value, speedup)),
      verdict !== "faster" && verdictBadge(verdict, comparison),
      reservations(comparison),
      h("span.muted", intervalText(speedup)),
    );
  const faults = [...groupBy(rows, (row) => row.ruled_out)]
    .filter(([fault]) => fault)
    .map(([fault, own]) => {
      const whom = (own.length > 1 ? "Each of " : "") + own.map((row) => row.label).join(", ");
      return h("p.muted", `${whom} is ruled out: ${fault}.`);
    });
  const remarks = best.message.replace(`Best: ${best.label}.`, "").trim();
  return h(
    "section.card.answer",
    { "aria-label": "Best variant" },
    h(".label", "Best variant"),
    h(".headline-value.name", best.label ?? "None"),
    speed,
    h(".sentences", remarks && h("p", remarks), faults),
  );
}

function variantsCard(rows, notices) {
  const link = (label, row) =>
    h(
      ".with-badge",
      h("button.link.wrapped", { type: "button", onclick: () => open(row) }, label),
      row.best && badge("Best", "good"),
    );
  const columns = [
    text("Variant", "label", { wide: true, show: link }),
    costColumn("Latency", "latency", "us"),
    ...speedColumns(),
    text("Gate", "gate", { show: (result) => result && badge(result, GATE_RESULTS[result]) }),
    figure("Peak memory", "peak_memory_bytes", size),
    costColumn("Load", "load", "us", { minor: true }),
    ...["best", "ruled_out"].map((key) => text(key, key, { csvOnly: true })),
  ];
  return tableCard("Variants", { columns, rows }, notices);
}

/** The one setting that differs between the variants, if it is a number for each. */
function numericSetting(rows) {
  const settings = rows.map((row) => captureNamed(row.label).summary.settings);
  const keys = [...new Set(settings.flatMap(Object.keys))];
  const varied = keys.filter((key) => settings.some((each) => each[key] !== settings[0][key]));
  if (varied.length !== 1 || varied[0] === "cpus") return null;
  const values = settings.map((each) => Number(each[varied[0]]));
  const isScale = values.every(Number.isFinite) && new Set(values).size === values.length;
  return isScale ? { key: varied[0], values } : null;
}

function scalingCard(rows) {
  const setting = numericSetting(rows);
  const points = rows
    .map((row, index) => ({ ...row, ...row.speedup, x: setting ? setting.values[index] : index }))
    .filter((point) => isKnown(point.value))
    .sort((first, second) => first.x - second.x);
  const x = setting
    ? {
        title: setting.key,
        values: setting.values.toSorted((first, second) => first - second),
        range: rangeOf(setting.values, { margin: 0.08 }),
      }
    : {
        names: rows.map((row) => shorten(row.label, 28)),
        range: [-0.5, rows.length - 0.5],
        fixed: true,
      };
  const top = 1.15 * highest(points, (point) => point.high ?? point.value);
  const y = { title: "Speed-up", range: [0, top], suffix: "×", grid: true };
  const draw = (plot) => {
    plot.line(
      x.range.map((end) => [end, 1]),
      { dash: "8 8" },
    );
    if (setting)
      plot.line(
        points.filter((point) => !point.ruled_out).map((point) => [point.x, point.value]),
        { width: 1.5 },
      );
    for (const point of points) drawVariant(plot, point);
  };
  const about = "Higher is faster. Whiskers are the intervals; the dashed line is the baseline.";
  return card(
    "Scaling",
    { about },
    chart({
      label: "Speed-up of each variant",
      height: 300,
      x: { ...x, line: true },
      rows: [{ y, draw }],
    }),
  );
}

function drawVariant(plot, point) {
  const { x, value: y, low, high, verdict, comparison, ruled_out: fault } = point;
  const speed = comparison ? speedText(y, point) : "Baseline";
  const outputs = comparison?.outputs && `Outputs: ${comparison.outputs.message}`;
  if (isKnown(low)) plot.whisker(x, low, high);
  plot.point({
    x,
    y,
    size: 10,
    symbol: fault ? "cross" : "circle",
    colour: fault ? "warning" : verdictColour(verdict, comparison),
    hover: () => [
      shorten(point.label, 70),
      duration(point.latency),
      intervalText(point),
      fault ? `Ruled out: ${fault}` : verdict,
      outputs,
    ],
    select: () => open(point),
  });
  plot.label({ x, y: high ?? y, dy: -14, centred: true, text: fault ? "Ruled out" : speed });
}
