// What the detail pane says of a layer that both sides have.

import { breakable, h } from "../core/dom.js";
import { cost, plural } from "../core/format.js";
import { sumKnown } from "../core/lists.js";
import { limitedList, section } from "../core/pane.js";
import { isLayerSelected, selectionTitle } from "../core/selection.js";
import { emit, captureNamed } from "../core/state.js";
import { functionSection, operatorList } from "../capture/detail.js";
import { statistics } from "../capture/hero.js";
import { changeOf, signedCost, verdictBadge } from "./change.js";
import { BELOW_PROFILER_COST } from "./layers.js";
import { intervalText, speedText } from "./speed.js";

export function changeDetail(comparison) {
  const { unit } = comparison;
  const layers = comparison.layers.filter((layer) => isLayerSelected(comparison, layer));
  if (!layers.length) return null;
  const [layer] = layers.length === 1 ? layers : [];
  const costs = {
    baseline: sumKnown(layers, (each) => each.baseline),
    candidate: sumKnown(layers, (each) => each.candidate),
  };
  const operatorsOf = (role) => {
    const capture = captureNamed(comparison[role]);
    const operators = layers
      .flatMap((each) => each[`${role}_operators`])
      .map((id) => capture.operators.get(id));
    const open = () => emit("navigate", { label: capture.label, tab: "Layers" });
    return section(
      `Operators in ${capture.label}`,
      operatorList(capture, operators.filter(Boolean), open) || h("p.muted", "None"),
      layer && operators.filter(Boolean).map((operator) => functionSection(capture, operator)),
    );
  };
  return [
    h("h2", breakable(layer?.name ?? selectionTitle() ?? plural(layers.length, "layer"))),
    layer && h(".tools", verdictBadge(layer.verdict, comparison), layer.type),
    layer?.candidate_name &&
      h("p.muted", "In the candidate it is ", h("code", breakable(layer.candidate_name))),
    statistics([
      ["Baseline", cost(costs.baseline, unit)],
      ["Candidate", cost(costs.candidate, unit)],
      ["Change", signedCost(changeOf(costs), unit)],
    ]),
    layer?.low &&
      layer.verdict !== "invalid" &&
      h("p.muted", `${speedText(layer.speedup, layer)}, ${intervalText(layer)}`),
    layer?.below_profiler_cost && h("p.muted", BELOW_PROFILER_COST),
    layer?.speedup &&
      h("p.muted", "The layer has its usual cost, and the operators below their means."),
    operatorsOf("baseline"),
    operatorsOf("candidate"),
    section(
      "Source nodes",
      limitedList(
        layers.flatMap((each) => each.sources),
        (name) => h("code", breakable(name)),
      ),
    ),
  ];
}
