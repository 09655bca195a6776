// From the baseline's profiled run to the candidate's, one layer at a time.

import { chart } from "../core/chart.js";
import { card, legend } from "../core/dom.js";
import { cost, isKnown, scaleFor, sentenceCase, shorten } from "../core/format.js";
import { highest, sum } from "../core/lists.js";
import { isLayerSelected, selectLayer } from "../core/selection.js";
import { signedCost, verdictColour } from "./change.js";

const ROW_HEIGHT = 25;
const HALF_BAR = 0.33; // Of a row.
const KEYS = [
  ["Faster", "good"],
  ["Slower", "bad"],
  ["Not confirmed", "other"],
];

function bars(comparison) {
  const { steps, layers, unit } = comparison;
  const whole = (side, colour) => {
    const end = sum(steps, (step) => step[side]);
    return { name: comparison[side], start: 0, end, figure: cost(end, unit), colour };
  };
  const rows = [whole("baseline", "baseline")];
  for (const { name, baseline, candidate, change, layer } of steps) {
    const start = rows.at(-1).end;
    const colour = verdictColour(layers[layer]?.verdict, comparison);
    rows.push({
      name: isKnown(layer) ? name : sentenceCase(name),
      layer: layers[layer],
      start,
      // Where one cost is unknown, the other still belongs to its run.
      end: start + (candidate ?? 0) - (baseline ?? 0),
      figure: isKnown(change) ? signedCost(change, unit) : "unknown",
      colour: colour === "baseline" ? "other" : colour,
    });
  }
  return [...rows, whole("candidate", "accent")];
}

export function waterfallCard(comparison) {
  if (!comparison.steps.length) return null;
  const rows = bars(comparison);
  const right = (row) => Math.max(row.start, row.end);
  const [scale, unit] = scaleFor(highest(rows, right), comparison.unit);
  const draw = (plot) => {
    const isSelected = (row) => Boolean(row.layer) && isLayerSelected(comparison, row.layer);
    const hasSelection = rows.some(isSelected);
    rows.forEach((row, y) => {
      const [start, end] = [row.start / scale, row.end / scale];
      plot.bar({
        x: [start, end],
        y: [y - HALF_BAR, y + HALF_BAR],
        colour: row.colour,
        opacity: !hasSelection || isSelected(row) ? 1 : 0.35,
        row: true,
        hover: () => [shorten(row.name, 80), row.figure, row.layer?.verdict],
        select: row.layer && (() => selectLayer(comparison, row.layer)),
      });
      plot.label({ x: Math.max(start, end), y, dx: 5, text: row.figure });
      if (y < rows.length - 1) plot.line([y + HALF_BAR, y + 1 - HALF_BAR].map((at) => [end, at]));
    });
  };
  const range = [0, (1.18 * highest(rows, right)) / scale || 1];
  const names = rows.map((row) => shorten(row.name, 32));
  return card(
    "From baseline to candidate",
    { tools: legend(KEYS.filter(([, colour]) => rows.some((row) => row.colour === colour))) },
    chart({
      label: "Waterfall of changes by layer",
      height: 60 + ROW_HEIGHT * rows.length,
      x: { title: `Cost of a profiled run (${unit})`, range, grid: true, fixed: true },
      rows: [{ y: { names, range: [rows.length - 0.5, -0.5], fixed: true }, draw }],
    }),
  );
}
