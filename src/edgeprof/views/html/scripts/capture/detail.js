// What the detail pane says of the selected operators.

import { typeLabel } from "../core/columns.js";
import { badge, breakable, clipped, facts, h } from "../core/dom.js";
import {
  cost,
  count,
  metric,
  optional,
  percent,
  plural,
  shapes,
  significant,
  size,
} from "../core/format.js";
import { sourceLink } from "../core/host.js";
import { sumKnown } from "../core/lists.js";
import { limitedList, meter, section } from "../core/pane.js";
import { select, selectedIn, selectionTitle } from "../core/selection.js";
import { functionName, isaBar } from "./functions.js";
import { statistics } from "./hero.js";
import { metricSections, nxPlace } from "./metrics.js";

const FUNCTIONS = 6;
const SHAPES = 4;

/** `shape` is the one of `summary.shapes` whose figures are wanted, if any. */
export function operatorDetail(capture, shape = null) {
  const ids = selectedIn(capture.label);
  const all = (shape ?? capture.summary).operators;
  const operators = all.filter((operator) => ids.has(operator.id));
  if (!operators.length) return null;
  return operators.length > 1
    ? several(capture, operators, shape)
    : single(capture, operators[0], shape);
}

function costAndShare(total, share, { unit, shapes: inputShapes }, shape) {
  return [
    shape && h("p.muted", `On ${shape.shapes}`),
    statistics([
      [
        inputShapes.length > 1 && !shape ? "Cost, all input shapes" : "Cost",
        optional(total, (value) => cost(value, unit)),
      ],
      ["Share", optional(share, percent)],
    ]),
  ];
}

export function roleBadge(operator) {
  if (operator.partition)
    return badge("partition", "neutral", "Nothing is known of the time inside it.");
  if (operator.role === "overhead")
    return badge(operator.overhead ?? "overhead", "warning", "Added by the runtime.");
  return (
    operator.role === "unmatched" &&
    badge("unmatched", "neutral", "Not tied to a node of the model.")
  );
}

export function operatorList({ label, summary }, operators, afterSelect) {
  const choose = (id) => {
    select(label, [id]);
    afterSelect?.();
  };
  return limitedList(operators, (operator) =>
    h(
      "button.entry",
      { type: "button", onclick: () => choose(operator.id) },
      clipped(operator.layer),
      h("span.muted", cost(operator.cost, summary.unit)),
    ),
  );
}

function several(capture, operators, shape) {
  const total = (key) => sumKnown(operators, (operator) => operator[key]);
  const title = plural(operators.length, "operator");
  return [
    h("h2", breakable(selectionTitle() ?? "Selection")),
    costAndShare(total("cost"), total("share"), capture.summary, shape),
    section(title, operatorList(capture, operators)),
  ];
}

function single(capture, operator, shape) {
  const { unit, shapes: inputShapes } = capture.summary;
  const { operators } = shape ?? capture.summary;
  const isMean = !shape && inputShapes.length > 1 && !operator.output_shapes;
  const nested = operators.filter((other) => other.parent === operator.id);
  const parent = operators.find((other) => other.id === operator.parent);
  return [
    h("h2", breakable(operator.layer)),
    h(".tools", operator.type && typeLabel(operator.type, operator), roleBadge(operator)),
    costAndShare(operator.cost, operator.share, capture.summary, shape),
    facts([
      [
        "Range",
        operator.cost_max > operator.cost_min
          ? `${cost(operator.cost_min, unit)} to ${cost(operator.cost_max, unit)}`
          : null,
      ],
      [
        "With nested",
        nested.length ? optional(operator.inclusive, (value) => cost(value, unit)) : null,
      ],
      ["Calls a run", operator.calls === 1 ? null : optional(operator.calls, metric)],
      [
        "Runs as",
        operator.name && operator.name !== operator.layer ? breakable(operator.name) : null,
      ],
      ["Engine", operator.engine],
      ["Module", optional(operator.module, breakable)],
      ...nxPlace(operator),
    ]),
    section(
      "Source nodes",
      limitedList([...operator.sources.keys()], (index) => sourceNode(operator, index)),
    ),
    section("Source code", limitedList(operator.locations, sourceLink)),
    metricSections(capture, operator),
    section("Shapes", isMean ? onEachShape(operator, inputShapes) : tensorShapes(operator)),
    section(isMean ? "Work, as the mean of all input shapes" : "Work", work(operator)),
    functionSection(capture, operator, shape ? " of all input shapes" : ""),
    section("Runs inside", parent && operatorList(capture, [parent])),
    section("Holds", operatorList(capture, nested)),
  ];
}

function tensorShapes(operator) {
  return facts([
    ["In", shapes(operator.input_shapes)],
    ["Out", shapes(operator.output_shapes)],
  ]);
}

function onEachShape({ id }, inputShapes) {
  const versions = inputShapes
    .slice(0, SHAPES)
    .map((shape) => [shape.shapes, shape.operators.find((operator) => operator.id === id)])
    .filter(([, operator]) => operator?.output_shapes);
  const rest = inputShapes.length - SHAPES;
  return [
    ...versions.flatMap(([label, operator]) => [
      h("p.caption", `On ${label}`),
      tensorShapes(operator),
    ]),
    versions.length > 0 && rest > 0 && h("p.muted", `and ${plural(rest, "more input shape")}`),
  ];
}

function sourceNode({ sources, source_types: types }, index) {
  const [name, type] = [sources[index], types[index]];
  return [h("code", breakable(name)), type && !name.includes(type) && h("span.muted", ` ${type}`)];
}

function work(operator) {
  return facts([
    ["MACs", operator.macs ? metric(operator.macs) : null],
    ["Weights", operator.weight_bytes ? size(operator.weight_bytes) : null],
    ["Read and written", optional(operator.activation_bytes, size)],
    ["GFLOP/s", operator.gflops ? significant(operator.gflops) : null],
    ["MACs per cycle", operator.macs_per_cycle ? significant(operator.macs_per_cycle) : null],
    ["Operations per byte", operator.intensity ? significant(operator.intensity) : null],
  ]);
}

export function functionSection({ summary }, { id }, scope = "") {
  const group = summary.sampling?.layers.find((each) => each.operator === id);
  if (!group) return null;
  const shown = group.functions.slice(0, FUNCTIONS);
  return section(
    `Functions, from ${plural(group.samples, "sample")}${scope}`,
    isaBar(group.isas),
    shown.map((entry) =>
      meter(
        functionName(entry),
        percent(entry.share),
        entry.share,
        entry.waiting ? "other" : "accent",
      ),
    ),
    group.functions.length > FUNCTIONS &&
      h("p.muted", `and ${count(group.functions.length - FUNCTIONS)} more`),
  );
}
