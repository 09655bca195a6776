// A generating model: its rate against depth and over a sustained run, for one capture or several.

import { chart } from "../core/chart.js";
import { figure, text } from "../core/columns.js";
import { caption, card, legend } from "../core/dom.js";
import {
  count,
  duration,
  isKnown,
  metric,
  plural,
  quantity,
  significant,
  size,
} from "../core/format.js";
import { highest } from "../core/lists.js";
import { tableCard } from "../core/table.js";
import { speedColumns } from "../comparison/speed.js";
import { variantColour } from "./latency.js";

const CACHES = {
  shared: "The cache is one shared buffer.",
  copied: "The cache is copied in each step.",
  none: "There is no cache, so each step computes every token again.",
};

const perSecond = (rate) => `${significant(rate)} tokens/s`;
const between = (low, high, show) => (isKnown(low) ? `${show(low)} to ${show(high)}` : null);

/** `comparisons` are those among the captures. */
export function generationCards(captures, comparisons = []) {
  const sides = captures
    .map(({ label, summary }, index) => ({
      label,
      colour: captures.length === 1 ? "accent" : variantColour(index),
      drift: summary.telemetry?.drift,
      ...summary.generation,
    }))
    .filter((side) => side.decode);
  if (!sides.length) return null;
  return [verdictsCard(comparisons), depthCard(sides), sustainedCard(sides), ratesCard(sides)];
}

const legendOf = (sides) =>
  sides.length > 1 && legend(sides.map(({ label, colour }) => [label, colour]));
const fromZero = (title, values) => ({
  title,
  range: [0, 1.15 * highest(values) || 1],
  grid: true,
  fixed: true,
});

const stagesOf = ({ generation }) =>
  [generation?.ttft, ...(generation?.decode ?? [])].filter(Boolean);

function verdictsCard(comparisons) {
  const rows = comparisons.flatMap((comparison) =>
    stagesOf(comparison).map((stage) => {
      const isDecoding = isKnown(stage.depth);
      const show = (time) => (isDecoding ? perSecond(1e6 / time) : duration(time));
      return {
        variant: comparisons.length > 1 ? comparison.candidate : null,
        stage: isDecoding ? `Decoding at depth ${count(stage.depth)}` : "First token",
        baseline: show(stage.time_us.baseline),
        candidate: show(stage.time_us.candidate),
        speedup: stage.speedup,
        verdict: stage.verdict,
        comparison,
      };
    }),
  );
  const columns = [
    text("Variant", "variant"),
    text("Stage", "stage", { wide: true }),
    figure("Baseline", "baseline", String),
    figure("Candidate", "candidate", String),
    ...speedColumns(),
  ];
  return tableCard("Each stage", { columns, rows });
}

function depthCard(sides) {
  const rates = sides.flatMap((side) => side.decode);
  const depths = [...new Set(rates.map((rate) => rate.depth))];
  if (depths.length < 2) return null;
  const x = {
    title: "Depth: the tokens before the step",
    range: [-0.03 * highest(depths), 1.1 * highest(depths)],
    values: depths.length <= 6 ? depths.sort((first, second) => first - second) : null,
    whole: true,
    line: true,
  };
  const tops = rates.map((rate) => rate.high ?? rate.tokens_per_s);
  const draw = (plot) => sides.forEach((side) => drawRates(plot, side));
  return card(
    "Decoding against depth",
    { about: rates.some((rate) => rate.low) && "With 95% intervals.", tools: legendOf(sides) },
    chart({
      label: "Tokens a second at each depth",
      height: 240,
      x,
      rows: [{ y: fromZero("Tokens/s", tops), draw }],
    }),
    sides.map((side) => growthCaption(side, sides.length > 1)),
  );
}

function drawRates(plot, { label, colour, decode }) {
  plot.line(
    decode.map((rate) => [rate.depth, rate.tokens_per_s]),
    { colour, width: 2 },
  );
  for (const { depth, tokens_per_s: rate, low, high } of decode) {
    if (isKnown(low)) plot.whisker(depth, low, high);
    const hover = () => [label, `${perSecond(rate)} at depth ${count(depth)}`];
    plot.point({ x: depth, y: rate, size: 8, colour, hover });
  }
}

function growthCaption({ label, growth }, isNamed) {
  const parts = growth.map(
    (row) => `${row.type} from ${duration(row.from_cost)} to ${duration(row.to_cost)}`,
  );
  const subject = isNamed ? `What grows in ${label}` : "What grows";
  return parts.length > 0 && caption(`${subject}: ${parts.join(", ")}.`);
}

function sustainedCard(all) {
  const sides = all.filter((side) => side.drift && side.decode.length);
  if (!sides.length) return null;
  const windows = sides.flatMap((side) => side.drift.windows);
  const series = [
    ["Tokens/s", (window) => 1e6 / window.median_us, perSecond],
    ["Hottest (°C)", (window) => window.temperature_c, (value) => quantity(value, "°C")],
    [
      "CPU (GHz)",
      (window) => window.cpu_frequency_hz && window.cpu_frequency_hz / 1e9,
      (value) => metric(value * 1e9, "Hz"),
    ],
  ].filter(([, valueOf]) => windows.some((window) => isKnown(valueOf(window))));
  const rows = series.map(([title, valueOf, show]) => ({
    y: fromZero(title, windows.map(valueOf).filter(isKnown)),
    draw: (plot) => sides.forEach((side) => drawWindows(plot, side, valueOf, show)),
  }));
  const last = highest(windows, (window) => window.start_us / 1e6);
  return card(
    "Decoding over time",
    { about: `Sustained, at depth ${count(sides[0].decode[0].depth)}.`, tools: legendOf(sides) },
    chart({
      label: "Tokens a second over time, with heat and clocks",
      height: 90 + 130 * rows.length,
      x: { title: "Time", time: "s", range: [-0.02 * last, 1.02 * last], line: true },
      rows,
    }),
    rows.length === 1 && caption("No temperature or clock was recorded."),
  );
}

function drawWindows(plot, { label, colour, drift }, valueOf, show) {
  const points = drift.windows
    .map((window) => [window.start_us / 1e6, valueOf(window)])
    .filter(([, value]) => isKnown(value));
  plot.line(points, { colour, width: 2 });
  for (const [x, y] of points) {
    const hover = () => [label, `${show(y)} from ${significant(x)} s`];
    plot.point({ x, y, size: 6, colour, hover });
  }
}

function ratesCard(sides) {
  const rows = sides.flatMap(({ label, prefill, decode }) =>
    [...prefill, ...decode].map((rate, index) => ({
      ...rate,
      variant: sides.length > 1 ? label : null,
      stage: index < prefill.length ? `Prefill of ${plural(rate.tokens, "token")}` : "Decoding",
      interval: between(rate.low, rate.high, significant),
    })),
  );
  const columns = [
    text("Variant", "variant"),
    text("Stage", "stage", { wide: true }),
    figure("Depth", "depth", count),
    figure("Tokens/s", "tokens_per_s", significant),
    figure("95% interval", "interval", String, { minor: true }),
    figure("Time", "time_us", duration),
    figure("Cache", "cache_bytes", size),
    figure("Reads", "read_bytes_per_s", (rate) => metric(rate, "B/s")),
    figure("A token", "joules_per_token", (joules) => `${significant(1e3 * joules)} mJ`),
  ];
  const caches = new Set(sides.map((side) => side.cache));
  const remarks = [
    caches.size === 1 && CACHES[sides[0].cache],
    "The first token leaves out loading, tokenising and sampling.",
    sides.some((side) => side.energy_is_rough) && "The energy is rough; --sustain steadies it.",
  ];
  return tableCard("Tokens", { columns, rows }, caption(remarks.filter(Boolean).join(" ")));
}
