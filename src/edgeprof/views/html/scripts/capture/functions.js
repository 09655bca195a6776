// CPU samples: functions, instruction sets and hardware counters.

import { costColumn, figure, nameColumn, shareColumn, text } from "../core/columns.js";
import { badge, caption, card, clipped, h, swatch } from "../core/dom.js";
import { count, percent, plural, quantity, significant } from "../core/format.js";
import { page } from "../core/state.js";
import { tableCard } from "../core/table.js";
import { seriesColour } from "../core/theme.js";

const TYPES_SHOWN = 8;
let rankedIsas = null;
let shortNames = null;

export function hasFunctions(summary) {
  return summary.functions.length > 0 || summary.sampling?.counters.length > 0;
}

export function isaTitle(isa) {
  return page.isas.find(([name]) => name === isa)?.[1] ?? isa ?? "unknown";
}

/** The most specialised sets that the page has come first, and get the strongest colours. */
function isaColour(isa) {
  rankedIsas ??= page.isas
    .map(([name]) => name)
    .filter((name) => name !== "scalar")
    .filter((name) =>
      page.captures.some((capture) =>
        capture.summary.sampling?.isas.some((entry) => entry.isa === name),
      ),
    )
    .reverse();
  return isa === null ? "unaccounted" : seriesColour(rankedIsas.indexOf(isa));
}

/** Without a C++ name's parameters and template arguments. */
function shortName(name) {
  shortNames ??= new Map(page.captures.flatMap((capture) => capture.short_names));
  return shortNames.get(name) ?? name;
}

/** Too long a name loses its start: its end tells the method, or the kind of kernel. */
export function functionName({ name, waiting }) {
  return h(".with-badge", clipped(shortName(name), name), waiting && badge("waiting"));
}

export function isaBar(isas) {
  const present = isas.filter(({ share }) => share > 0);
  if (!present.length) return null;
  const segments = present.map(({ isa, share }) =>
    h("span", {
      title: isaTitle(isa),
      style: { flexGrow: share, background: `var(--${isaColour(isa)})` },
    }),
  );
  const keys = present.map(({ isa, share }) =>
    h("li", swatch(isaColour(isa)), isaTitle(isa), h("strong", percent(share))),
  );
  return h(".breakdown.slim", h(".stack", segments), h("ul.legend", keys));
}

export function labelledBars(rows) {
  return h(
    ".labelled-bars",
    rows.filter(([, content]) => content).map(([label, content]) => [h("div", label), content]),
  );
}

export function instructionSetCard(sampling) {
  if (!sampling?.isas.length) return null;
  const types = sampling.types.slice(0, TYPES_SHOWN);
  const label = (title, samples) => [
    h("strong", title),
    samples && h("p.muted", plural(samples, "sample")),
  ];
  const rows = [
    [label("All", sampling.samples), isaBar(sampling.isas)],
    ...types.map((group) => [
      label(group.type ?? "Type not stated", group.samples),
      isaBar(group.isas),
    ]),
  ];
  const source =
    sampling.isa_source === "names" ? "guessed from function names" : "read from the sampled code";
  return card(
    "Instruction sets",
    { about: `Shares of the working samples, ${source}.` },
    labelledBars(rows),
    types.length < sampling.types.length &&
      caption(`Shows the ${types.length} most sampled of ${sampling.types.length} operator types.`),
  );
}

export function functionColumns() {
  const isaCell = (title, { isa }) => h(".with-swatch", swatch(isaColour(isa)), title ?? "unknown");
  return [
    text("Function", "name", { wide: true, show: (_, row) => functionName(row) }),
    text("Library", "library", { minor: true }),
    {
      title: "Instruction set",
      key: "isa",
      value: (row) => row.isa && isaTitle(row.isa),
      show: isaCell,
    },
    text("waiting", "waiting", { csvOnly: true }),
  ];
}

export function scopeText(scope) {
  return scope === "run"
    ? "Samples from the profiled runs."
    : "Samples from the whole process, loading included.";
}

export function scaledBadge(counter) {
  return (
    counter.scaled &&
    badge("scaled", "warning", "It shared the hardware with other events, so this is an estimate.")
  );
}

export function functionCards(capture) {
  const { functions, sampling } = capture.summary;
  const columns = [
    ...functionColumns(),
    costColumn("CPU time a run", "cpu_us", "us", { key: "cpu_us" }),
    shareColumn(functions),
  ];
  const unlisted =
    sampling?.unlisted_share > 0 &&
    caption(`The report leaves out ${percent(sampling.unlisted_share)} of the samples.`);
  return [
    instructionSetCard(sampling),
    tableCard(
      "Functions",
      { about: sampling && scopeText(sampling.scope), columns, rows: functions },
      unlisted,
    ),
    sampling && layerFunctionCard(capture),
    sampling && counterCard(sampling),
  ];
}

function layerFunctionCard({ summary, operators }) {
  const rows = summary.sampling.layers.flatMap((group) =>
    group.functions.map((entry) => ({
      ...entry,
      layer: operators.get(group.operator)?.layer ?? group.name,
      type: group.type,
    })),
  );
  const columns = [
    text("Layer", "layer"),
    text("Type", "type", { minor: true }),
    ...functionColumns().filter((column) => column.key !== "library"),
    figure("Samples", "samples", count),
    { ...shareColumn(rows), title: "Share of the layer" },
  ];
  const about = "The most sampled layers come first. A share of a few samples is mostly chance.";
  return tableCard("Functions by layer", { about, columns, rows });
}

function counterCard({ counters, instructions_per_cycle: perCycle }) {
  const columns = [
    nameColumn("Counter", scaledBadge),
    text("Per", "per"),
    figure("Value", "value", null, { show: (value, row) => quantity(value, row.unit) }),
    ...["unit", "scaled"].map((key) => text(key, key, { csvOnly: true })),
  ];
  const about = perCycle && `${significant(perCycle)} instructions per cycle.`;
  return tableCard("Hardware counters", { about, columns, rows: counters });
}
