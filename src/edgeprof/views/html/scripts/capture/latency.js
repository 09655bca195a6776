// Latency as a distribution and over time, for one capture or several.

import { rangeOf } from "../core/axes.js";
import { SYMBOL_NAMES, chart } from "../core/chart.js";
import { figure, text } from "../core/columns.js";
import { caption, card, legend } from "../core/dom.js";
import { count, duration, isKnown, plural, shorten } from "../core/format.js";
import { highest, lowest, sum } from "../core/lists.js";
import { tableCard } from "../core/table.js";
import { seriesColour } from "../core/theme.js";

const PHASES = {
  timed: { title: "Timed", colour: "accent", symbol: "circle" },
  profiled: { title: "Profiled", colour: "series-2", symbol: "diamond" },
  warmup: { title: "Warm-up", colour: "baseline", symbol: "cross" },
};

export function hasLatency(capture) {
  return Boolean(capture.latency) || isKnown(capture.summary.latency.max_us);
}

export function latencyCards(captures) {
  const colourOf = (capture) =>
    captures.length === 1 ? "accent" : variantColour(captures.indexOf(capture));
  return [
    distributionCard(
      captures.filter((capture) => capture.latency?.histogram),
      colourOf,
    ),
    courseCard(
      captures.filter((capture) => capture.latency),
      colourOf,
      captures.length === 1,
    ),
    statisticsCard(captures),
  ];
}

export function variantColour(index) {
  return ["baseline", "accent"][index] ?? seriesColour(index - 1);
}

function distributionCard(captures, colourOf) {
  if (!captures.length) return null;
  const edges = captures.flatMap((capture) => capture.latency.histogram.edges_us);
  const x = { title: "Latency", time: "us", range: rangeOf(edges, { margin: 0.01 }), line: true };
  const rows = captures.map((capture) =>
    histogramRow(capture, captures.length === 1, colourOf(capture)),
  );
  const left = captures
    .filter((capture) => capture.latency.histogram.beyond)
    .map(({ label, latency, summary }) =>
      caption(
        `${captures.length > 1 ? `${label}: ` : ""}${plural(latency.histogram.beyond, "slower run")}, `,
        `up to ${duration(summary.latency.max_us)}, left off this axis.`,
      ),
    );
  const height = captures.length === 1 ? 250 : 70 + 105 * captures.length;
  return card(
    "Distribution",
    {},
    chart({ label: "Histogram of run times", height, x, rows }),
    left,
  );
}

function histogramRow({ label, latency, summary }, isAlone, colour) {
  const { edges_us: edges, counts } = latency.histogram;
  const median = summary.latency.median_us;
  const top = 1.05 * highest(counts);
  const gap = 0.05 * (edges[1] - edges[0]);
  const draw = (plot) => {
    counts.forEach((runs, bin) => {
      const [from, to] = edges.slice(bin, bin + 2);
      const hover = () => [`${duration(from)} to ${duration(to)}`, plural(runs, "run")];
      if (runs) plot.bar({ x: [from + gap, to - gap], y: [0, runs], colour, hover });
    });
    const name = isAlone ? "Median" : `${shorten(label, 40)}: median`;
    plot.line(
      [0, top].map((y) => [median, y]),
      { colour: "text", dash: "3 3" },
    );
    plot.label({ x: median, y: top, dy: -10, centred: true, text: `${name} ${duration(median)}` });
  };
  return { y: { title: "Runs", range: [0, top], whole: true, grid: true, fixed: true }, draw };
}

/** One capture shows each phase; several show the runs that their latency comes from. */
function courseCard(captures, colourOf, isAlone) {
  const series = isAlone
    ? Object.entries(captures[0]?.latency.phases ?? {}).map(([phase, runs]) => ({
        runs,
        ...PHASES[phase],
      }))
    : captures.map((capture, index) => ({
        runs: capture.latency.phases[capture.summary.latency.source],
        delay: delayOf(capture, captures),
        title: capture.label,
        colour: colourOf(capture),
        symbol: SYMBOL_NAMES[index % SYMBOL_NAMES.length],
      }));
  const drawn = series.filter(({ runs }) => runs);
  const clocks = new Set(captures.map((capture) => isKnown(capture.latency.origin_s)));
  if (!drawn.length || clocks.size > 1) return null;
  const [shown, total] = [
    sum(drawn, ({ runs }) => runs.position.length),
    sum(drawn, ({ runs }) => runs.total),
  ];
  const positions = drawn.flatMap(({ runs, delay = 0 }) => runs.position.map((at) => at + delay));
  const slowest = highest(drawn, ({ runs }) => highest(runs.duration_us));
  const hasClock = clocks.has(true);
  const position = hasClock
    ? { title: "Time since the first run", time: "s" }
    : { title: "Run", whole: true };
  const x = { ...position, range: rangeOf(positions), line: true };
  const y = { title: "Latency", time: "us", range: [0, 1.06 * slowest || 1], grid: true };
  const draw = (plot) => drawn.forEach((entry) => drawRuns(plot, entry, shown > 300 ? 4 : 7));
  return card(
    "Over time",
    {
      about: "Drag to zoom; double-click to go back.",
      tools: legend(drawn.map(({ title, colour }) => [title, colour])),
    },
    chart({ label: "Time of each run", height: 280, x, rows: [{ y, draw }] }),
    shown < total &&
      caption(
        `Shows ${count(shown)} of ${count(total)} runs: the slowest and fastest of each stretch.`,
      ),
  );
}

/** Variants that took turns share a clock. Any other capture starts at zero. */
function delayOf({ experiment, latency }, captures) {
  if (!experiment || !isKnown(latency.origin_s)) return 0;
  const together = captures.filter((capture) => capture.experiment === experiment);
  return latency.origin_s - lowest(together, (capture) => capture.latency.origin_s);
}

function drawRuns(plot, { runs, title, colour, symbol, delay = 0 }, size) {
  runs.duration_us.forEach((time, at) => {
    const hover = () => [
      `${title}: ${duration(time)}`,
      isKnown(runs.round[at]) && `Round ${runs.round[at] + 1}`,
      shorten(runs.shapes[at], 80),
    ];
    plot.point({
      x: runs.position[at] + delay,
      y: time,
      size,
      symbol,
      colour,
      opacity: 0.8,
      hover,
    });
  });
}

function statisticsCard(captures) {
  const rowOf = (name, { runs, latency }) => ({ name, runs: runs.counted, ...latency });
  const rows = captures.flatMap(({ label, summary }) => [
    rowOf(label, summary),
    ...summary.shapes.map((shape) =>
      rowOf(captures.length > 1 ? `${label}: ${shape.shapes}` : shape.shapes, shape),
    ),
  ]);
  const figures = {
    Fastest: "min_us",
    Median: "median_us",
    Mean: "mean_us",
    p90: "p90_us",
    p99: "p99_us",
    Slowest: "max_us",
  };
  const columns = [
    text(rows.length > captures.length ? "Capture and input shapes" : "Capture", "name", {
      wide: true,
    }),
    figure("Runs", "runs", count),
    ...Object.entries(figures).map(([title, key]) => figure(title, key, duration)),
  ];
  return tableCard("Statistics", { name: "latency", columns, rows });
}
