// Throughput against arithmetic intensity. No device's peak is known, so the roof is the best
// that this model's own layers reached.

import { rangeOf } from "../core/axes.js";
import { chart } from "../core/chart.js";
import { caption, card, legend } from "../core/dom.js";
import { cost, count, percent, shorten, significant } from "../core/format.js";
import { highest, lowest } from "../core/lists.js";
import { select, selectedIn } from "../core/selection.js";
import { costColour, costLegend } from "../core/theme.js";

const MOST_POINTS = 1500;

export function rooflineCard({ summary, label }) {
  const [key, rateUnit] =
    summary.unit === "us" ? ["gflops", "GFLOP/s"] : ["macs_per_cycle", "MACs per cycle"];
  const all = summary.operators.filter((operator) => operator[key] > 0 && operator.intensity > 0);
  if (all.length < 2) return null;
  const operators = all.slice(0, MOST_POINTS);
  const line = roof(all, key);
  const logAxis = (title, values, margin) => ({
    title,
    range: rangeOf(values, { log: true, margin }),
    log: true,
    grid: true,
  });
  const x = logAxis(
    "Operations per byte of weights and activations",
    line.map(([x]) => x),
    0.02,
  );
  const y = logAxis(rateUnit, [...all.map((operator) => operator[key]), line[0][1]], 0.08);
  const draw = (plot) => {
    plot.line(line, { width: 1.5, dash: "8 8" });
    drawLayers(plot, operators, { key, rateUnit, unit: summary.unit, label });
  };
  return card(
    "Roofline",
    { about: "Area is cost. Large circles far below the line have the most to gain." },
    chart({
      label: "Throughput against arithmetic intensity",
      height: 340,
      x: { ...x, line: true },
      rows: [{ y, draw }],
    }),
    legend(costLegend(operators)),
    caption(
      "The line is the best throughput and data rate among these layers, not the hardware's limit. Bytes are tensor sizes, not measured traffic.",
      all.length > MOST_POINTS &&
        ` Shows the ${count(MOST_POINTS)} slowest of ${count(all.length)} layers.`,
    ),
  );
}

function roof(operators, key) {
  const peak = highest(operators, (operator) => operator[key]);
  const slope = highest(operators, (operator) => operator[key] / operator.intensity);
  const intensity = (operator) => operator.intensity;
  const x = [lowest(operators, intensity) / 1.5, peak / slope, highest(operators, intensity) * 1.5];
  return x.map((value) => [value, Math.min(peak, slope * value)]);
}

function drawLayers(plot, operators, { key, rateUnit, unit, label }) {
  const selected = selectedIn(label);
  const hasSelection = operators.some(({ id }) => selected.has(id));
  for (const operator of operators) {
    const isSelected = selected.has(operator.id);
    plot.point({
      x: operator.intensity,
      y: operator[key],
      size: Math.max(6, 30 * Math.sqrt(operator.cost / operators[0].cost)),
      colour: costColour([operator]),
      opacity: !hasSelection ? 0.75 : isSelected ? 1 : 0.25,
      outline: isSelected ? { colour: "text", width: 2 } : { colour: "surface", width: 1 },
      hover: () => [
        shorten(operator.layer, 70),
        `${cost(operator.cost, unit)}, ${percent(operator.share)}`,
        `${significant(operator[key])} ${rateUnit} at ${significant(operator.intensity)} operations per byte`,
      ],
      select: () => select(label, [operator.id]),
    });
  }
}
