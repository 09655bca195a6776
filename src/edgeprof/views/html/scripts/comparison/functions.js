// Functions, instruction sets and hardware counters of both sides.

import { costColumn, figure, nameColumn, text } from "../core/columns.js";
import { bar, card, h } from "../core/dom.js";
import { percent, quantity } from "../core/format.js";
import { groupBy, highest } from "../core/lists.js";
import { captureNamed, sidesOf } from "../core/state.js";
import { tableCard } from "../core/table.js";
import {
  functionColumns,
  isaBar,
  labelledBars,
  scaledBadge,
  scopeText,
} from "../capture/functions.js";
import { pairLegend } from "./change.js";

const ROLES = ["baseline", "candidate"];
const TYPES_SHOWN = 5;

export function functionChangeCards(comparison) {
  return [
    isaChangeCard(comparison),
    functionChangeCard(comparison),
    counterChangeCard(comparison.sampling),
  ];
}

function isaChangeCard(comparison) {
  const { isas, types } = comparison.sampling;
  if (!isas.length) return null;
  const byType = [...groupBy(types, (change) => change.type ?? "Type not stated")];
  const barOf = (changes, role) =>
    isaBar(changes.map((change) => ({ isa: change.isa, share: change[role] }))) ??
    h("span.muted", whyNoShares(captureNamed(comparison[role]).summary, changes[0].type));
  const sideBySide = (content) => h(".side-by-side", ROLES.map(content));
  const rows = [["All", isas], ...byType.slice(0, TYPES_SHOWN)].map(([title, changes]) => [
    h("strong", title),
    sideBySide((role) => barOf(changes, role)),
  ]);
  const part =
    byType.length > TYPES_SHOWN ? ` Shows ${TYPES_SHOWN} of ${byType.length} operator types.` : "";
  const header = ["", sideBySide((role) => h("span.label", comparison[role]))];
  const isGuess = sidesOf(comparison).some(
    (capture) => capture.summary.sampling?.isa_source === "names",
  );
  const source = isGuess ? ", guessed from function names" : "";
  return card(
    "Instruction sets",
    { about: `Shares of the working samples${source}.${part}` },
    labelledBars([header, ...rows]),
  );
}

/** `type` is null for all samples together. */
function whyNoShares({ operators, sampling }, type) {
  if (type && operators.length && !operators.some((operator) => operator.type === type))
    return "No operator of this type";
  if (!sampling.isas.length) return "Instruction sets are not known";
  return sampling.types.length ? "Too few samples" : "The samples are not tied to operators";
}

function functionChangeCard(comparison) {
  const { functions, scope, samples } = comparison.sampling;
  const most = highest(functions, (row) => Math.max(row.baseline, row.candidate));
  const share = (title, role, colour) =>
    figure(title, role, null, {
      key: `${role}_share`,
      show: (value) => h(".with-bar", bar(value / most, colour), h("span", percent(value))),
    });
  const cpuTime = (title, key) => costColumn(title, key, "us", { key, minor: true });
  const columns = [
    ...functionColumns(),
    share("Baseline", "baseline", "baseline"),
    share("Candidate", "candidate", "accent"),
    cpuTime("Baseline CPU", "baseline_cpu_us"),
    cpuTime("Candidate CPU", "candidate_cpu_us"),
  ];
  const counts = ROLES.map((role) => samples[role]?.toLocaleString("en"));
  const basis = counts.every(Boolean) ? ` There are ${counts.join(" and ")} of them.` : "";
  return tableCard(
    "Functions",
    { about: scopeText(scope) + basis, columns, rows: functions },
    pairLegend(comparison),
  );
}

function counterChangeCard({ counters }) {
  const value = (title, key) =>
    figure(title, key, null, { show: (number, row) => quantity(number, row.unit) });
  const columns = [
    nameColumn("Counter", scaledBadge),
    text("Per", "per"),
    value("Baseline", "baseline"),
    value("Candidate", "candidate"),
    ...["unit", "scaled"].map((key) => text(key, key, { csvOnly: true })),
  ];
  return tableCard("Hardware counters", { columns, rows: counters });
}
