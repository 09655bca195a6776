// Changes by layer and by operator type, as tables.

import { nameColumn, text } from "../core/columns.js";
import { badge, caption, clippedType, h } from "../core/dom.js";
import { sentenceCase } from "../core/format.js";
import { isLayerSelected, selectLayer } from "../core/selection.js";
import { tableCard } from "../core/table.js";
import { changeColumns, pairLegend, pairedBars, verdictBadge } from "./change.js";
import { reservations } from "./speed.js";

export const BELOW_PROFILER_COST =
  "The change is smaller than the profiler's own cost for these nodes.";
const INTERRUPTIONS =
  "Each layer has its usual cost. What slower runs add to them all is under interruptions.";

const isInterruptions = (layer) => layer.role === "interruptions";

export function layerChangeCard(comparison) {
  const { layers, unit } = comparison;
  const verdictCell = (verdict, layer) => [
    !isInterruptions(layer) && verdictBadge(verdict, comparison),
    layer.below_profiler_cost && h("span.muted", { title: BELOW_PROFILER_COST }, " *"),
  ];
  const hasVerdicts = layers.some((layer) => layer.verdict !== "unconfirmed");
  const columns = [
    nameColumn("Layer", (layer) => layer.role === "overhead" && badge("overhead", "warning")),
    text("Type", "type", { minor: true }),
    ...changeColumns(unit),
    text("Verdict", "verdict", { show: verdictCell, csvOnly: !hasVerdicts }),
    text("below_profiler_cost", "below_profiler_cost", { csvOnly: true }),
    { title: "Sources", csvOnly: true, value: (layer) => layer.sources.join("; ") || null },
  ];
  const options = {
    about: "Operators that share the model's own nodes count as one layer.",
    tools: reservations(comparison),
    columns,
    rows: layers,
    alsoSearched: (layer) => layer.sources,
    isSelected: (layer) => isLayerSelected(comparison, layer),
    onSelect: (layer) => selectLayer(comparison, layer),
  };
  const footnotes = [
    layers.some((layer) => layer.verdict === "invalid") &&
      "No layer has a verdict, because these figures are in doubt.",
    !hasVerdicts &&
      "These changes are unconfirmed: a verdict needs both costs, from turns on one device.",
    layers.some(isInterruptions) && INTERRUPTIONS,
    hasVerdicts && layers.some((layer) => layer.below_profiler_cost) && `* ${BELOW_PROFILER_COST}`,
  ].filter(Boolean);
  const footnote = footnotes.length > 0 && caption(footnotes.join(" "));
  return tableCard("Changes by layer", options, footnote);
}

export function typeChangeCard(comparison) {
  const { kinds, lines_up_by: key, unit } = comparison;
  const bars = pairedBars(kinds);
  const show = (name, row) => h(".with-pair", clippedType(name), bars(row));
  const columns = [text(sentenceCase(key), key, { wide: true, show }), ...changeColumns(unit)];
  return tableCard(`Changes by operator ${key}`, { columns, rows: kinds }, pairLegend(comparison));
}
