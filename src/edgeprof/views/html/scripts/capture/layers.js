// The layer table, with the module and roofline charts under it.

import { costColumn, figure, nameColumn, shareColumn, text, typeColumn } from "../core/columns.js";
import { badge, caption, card, choice, fill, h } from "../core/dom.js";
import { count, metric, percent, plural, significant, size } from "../core/format.js";
import { groupBy, sumKnown } from "../core/lists.js";
import { withDetail } from "../core/pane.js";
import { select, selectedIn } from "../core/selection.js";
import { emit } from "../core/state.js";
import { DataTable } from "../core/table.js";
import { costColour, hardwareColour } from "../core/theme.js";
import { operatorDetail, roleBadge } from "./detail.js";
import { icicleCard } from "./icicle.js";
import { rooflineCard } from "./roofline.js";

const GROUPS = { Type: "type", Module: "module", Engine: "engine" };

const MENU_LETTERS = 32; // About what a closed menu shows.

export function layersTab(capture) {
  const view = { group: null, shape: null };
  const cards = [layerTableCard(capture, view), icicleCard(capture), rooflineCard(capture)];
  return withDetail(cards, () => operatorDetail(capture, view.shape));
}

function layerTableCard({ summary, label }, view) {
  const content = () => {
    const { operators } = view.shape ?? summary;
    return view.group
      ? grouped(operators, view.group, summary.unit)
      : ungrouped(operators, summary.unit);
  };
  const work = h("div", workCaption(summary));
  const table = new DataTable({
    name: `${label}-layers`,
    ...content(),
    alsoSearched: sourceNodes,
    isSelected: (row) => (row.ids ?? [row.id]).some((id) => selectedIn(label).has(id)),
    onSelect: (row) => (row.ids ? select(label, row.ids, row.name) : select(label, [row.id])),
  });
  const change = (changes) => {
    Object.assign(view, changes);
    const { columns, rows } = content();
    table.show(columns, rows);
    fill(work, workCaption(view.shape ?? summary));
    emit("shapes");
  };
  const groups = Object.entries(GROUPS).filter(([, key]) =>
    summary.operators.some((operator) => operator[key] !== null),
  );
  const shapes = summary.shapes.filter((shape) => shape.operators.length);
  const entries = menuEntries(shapes.map((shape) => shape.shapes));
  const shapeOptions = [["All", null], ...shapes.map((shape, at) => [entries[at], shape])];
  const tools = [
    shapes.length > 0 && choice("Input shapes", shapeOptions, (shape) => change({ shape })),
    choice("Group by", [["Layer", null], ...groups], (group) => change({ group })),
    table.filterBox(),
    table.csvButton(),
  ];
  return card(
    "Layers",
    {
      about: aboutCosts(summary),
      tools,
    },
    table.element,
    work,
    summary.matched_share !== null &&
      summary.matched_share < 0.9995 &&
      caption(
        `${percent(summary.matched_share)} of the cost is tied to the model's own nodes or to named overhead.`,
      ),
    shapes.length > 0 &&
      caption(
        "The choice of input shapes applies to this table and the details. The charts count them all.",
      ),
    shapes.length < summary.shapes.length &&
      caption(
        `The page has the layers of the first ${count(shapes.length)} of ${count(summary.shapes.length)} input shapes; edgeprof show --json has all.`,
      ),
  );
}

/** What tells the input shapes apart, since a menu cuts a long entry short. */
function menuEntries(labels) {
  if (labels.every((label) => label.length <= MENU_LETTERS)) return labels;
  const parts = labels.map((label) => label.split(/[,;] /));
  const differs = (part) => !parts.every((other) => other.includes(part));
  const entries = parts.map((own, at) => own.filter(differs).join(", ") || labels[at]);
  const starts = new Set(entries.map((entry) => entry.slice(0, MENU_LETTERS)));
  return starts.size < entries.length ? entries.map((entry, at) => `${at + 1}: ${entry}`) : entries;
}

/** The nodes that a row stands for, as the details list them. */
function sourceNodes({ sources = [], source_types: types }) {
  return sources.map((name, at) => (types[at] ? `${name} (${types[at]})` : name));
}

/** Of a summary, or of one of its input shapes. */
function workCaption({ work, shapes }) {
  if (!work?.macs) return null;
  const rate = work.gflops ? `, ${significant(work.gflops)} GFLOP/s over all operators` : "";
  const which = Array.isArray(shapes) ? (shapes.length > 1 ? " on average" : "") : ` on ${shapes}`;
  const least = work.operators_without_macs ? "At least " : "";
  return caption(`${least}${metric(work.macs)} MACs a run${which}${rate}.`);
}

function aboutCosts({ total, queueing }) {
  if (queueing.length)
    return `Costs on ${queueing.join(" and ")} are unknown. Shares are of a profiled run.`;
  return total === null ? null : "Mean cost in one run, without nested operators.";
}

function fusedBadge({ layer, sources }) {
  const others = layer === sources[0] ? sources.length - 1 : 0;
  return (
    others > 0 && badge(`+${others}`, "neutral", `Fused with ${plural(others, "other node")}.`)
  );
}

function ungrouped(rows, unit) {
  const engines = new Set(rows.map((operator) => operator.engine));
  const columns = [
    nameColumn("Layer", (row) => [fusedBadge(row), roleBadge(row)], "layer"),
    text("name", "name", { csvOnly: true }),
    typeColumn(),
    text("Engine", "engine", { minor: true, csvOnly: engines.size < 2 }),
    costColumn("Cost", "cost", unit),
    shareColumn(rows, (row) => costColour([row])),
    figure("MACs", "macs", metric, { minor: true }),
    figure("GFLOP/s", "gflops", significant, { minor: true }),
    figure("MACs/cycle", "macs_per_cycle", significant, { minor: true }),
    figure("Weights", "weight_bytes", size, { csvOnly: rows.some((row) => row.cost !== null) }),
    ...["role", "module", "calls", "activation_bytes", "intensity"].map((key) =>
      text(key, key, { csvOnly: true }),
    ),
    { title: "Sources", csvOnly: true, value: (row) => row.sources.join("; ") || null },
  ];
  return { columns, rows };
}

function grouped(operators, key, unit) {
  const rows = [...groupBy(operators, (operator) => operator[key])].map(([name, members]) => ({
    name: name ?? `No ${key}`,
    colour: key === "type" ? costColour(members) : hardwareColour(members),
    ids: members.map((operator) => operator.id),
    operators: members.length,
    cost: sumKnown(members, (operator) => operator.cost),
    share: sumKnown(members, (operator) => operator.share),
  }));
  rows.sort((first, second) => second.cost - first.cost);
  const title = Object.keys(GROUPS).find((name) => GROUPS[name] === key);
  const columns = [
    { ...nameColumn(title), key },
    figure("Operators", "operators", count),
    costColumn("Cost", "cost", unit),
    shareColumn(rows, (row) => row.colour),
  ];
  return { columns, rows };
}
