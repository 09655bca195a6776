// How well the candidate's answers agree with the baseline's, on the user's own samples.

import { figure, text } from "../core/columns.js";
import { card, columns, facts, h } from "../core/dom.js";
import { count, isKnown, optional, significant } from "../core/format.js";
import { tableCard } from "../core/table.js";
import { outputBadge } from "./speed.js";

/** Every output, where there are several and any has changed. */
export function outputsCard(agreement) {
  const rows = agreement?.outputs ?? [];
  if (rows.length < 2 || agreement.verdict === "identical") return null;
  const wrapped = (words) => h("span.wrapped", words);
  const hasShapes = new Set(rows.map((row) => row.shapes).filter(Boolean)).size > 1;
  const listed = [
    text("Output", "name"),
    text("Input shapes", "shapes", { csvOnly: !hasShapes }),
    text("Verdict", "verdict", {
      show: (verdict, row) =>
        outputBadge({ ...row, proof: verdict === "broken" && agreement.proof }),
    }),
    text("Change", "message", { wide: true, show: wrapped }),
    figure("SQNR", "sqnr_db", (value) => optional(value, decibels)),
    figure("Largest error", "max_error", (value) => optional(value, small), { minor: true }),
    text("new_non_finite", "new_non_finite", { csvOnly: true }),
  ];
  const changed = rows.filter((row) => !["identical", "unknown"].includes(row.verdict));
  const [some, all] = [changed, rows].map((own) => new Set(own.map((row) => row.name)).size);
  const about = `${count(some)} of ${count(all)} changed, ${agreement.evidence}.`;
  return tableCard("Outputs", { about, columns: listed, rows });
}

export function agreementCards(outputs) {
  if (outputs?.inputs !== "real" || !outputs.samples || outputs.verdict === "identical")
    return null;
  const [main] = outputs.outputs;
  const { perplexity } = outputs;
  const figures = facts([
    ["Same top choice", withInterval(outputs, "top1_percent", "top1_low", "top1_high", percent)],
    ["Choices", outputs.choices > outputs.samples ? count(outputs.choices) : null],
    ["KL divergence", withInterval(outputs, "kl", "kl_low", "kl_high", small)],
    ["Perplexity", perplexity && `${four(perplexity.candidate)}, was ${four(perplexity.baseline)}`],
    ["Mean cosine", main.kind === "embedding" ? outputs.cosine?.toFixed(4) : null],
    ["SQNR", withInterval(outputs, "sqnr_db", "sqnr_low_db", "sqnr_high_db", decibels)],
  ]);
  const worst = facts(outputs.worst_samples.map((sample) => [sample.name, sample.message]));
  const about = `The output ${main.name} against the baseline's, ${outputs.evidence}.`;
  return columns(
    card("Agreement", { about }, figures ?? h("p.muted", main.message)),
    worst && card("Worst samples", { about: "Those on which the two differ most." }, worst),
  );
}

function withInterval(figures, value, low, high, show) {
  if (!isKnown(figures[value])) return null;
  const ends = isKnown(figures[low]) && `${show(figures[low])} to ${show(figures[high])}`;
  return [show(figures[value]), ends && h("span.muted", ` (95% interval ${ends})`)];
}

function percent(value) {
  return `${(value < 100 ? Math.min(value, 99.9) : value).toFixed(1)}%`;
}

function small(value) {
  return value && value < 1e-4 ? value.toExponential(1) : significant(value);
}

function decibels(value) {
  return `${value.toFixed(1)} dB`;
}

function four(value) {
  return isKnown(value) ? significant(value, 4) : "unknown";
}
