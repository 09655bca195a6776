// The selected operators. A selection in one capture reaches the others through the layers
// that their comparisons pair.

import { captureNamed, emit, page } from "./state.js";

const NOTHING = new Set();
let selected = new Map();
let title = null;
let picks = []; // What the user picked, before it reached the other captures.

export function selectedIn(label) {
  return selected.get(label) ?? NOTHING;
}

/** What the user picked, where that is a group such as a module. */
export function selectionTitle() {
  return title;
}

export function select(label, ids, name = null) {
  apply(new Map([[label, new Set(ids)]]), name);
}

export function selectLayer(comparison, layer) {
  const picked = new Map([
    [comparison.baseline, new Set(layer.baseline_operators)],
    [comparison.candidate, new Set(layer.candidate_operators)],
  ]);
  apply(picked, layer.name);
}

export function clearSelection() {
  apply(new Map(), null);
}

export function isLayerSelected(comparison, layer) {
  return ["baseline", "candidate"].some((role) =>
    layer[`${role}_operators`].some((id) => selectedIn(comparison[role]).has(id)),
  );
}

/** The selection as pairs of name and value, for the address. */
export function writtenSelection() {
  if (!picks.length) return [];
  return [
    ...picks.map(([label, ids]) => ["select", `${label}:${asRanges(ids)}`]),
    ...(title ? [["named", title]] : []),
    ["check", checksum(picks)],
  ];
}

/** A page that was made again may number its operators anew; then nothing is selected. */
export function restoreSelection(view) {
  const written = view.getAll("select").map((text) => {
    const [, label, list = ""] = text.match(/^(.*):([\d,-]*)$/s) ?? [];
    const ranges = list.split(",").map((range) => range.split("-").map(parseFloat));
    const isListed = (id) => ranges.some(([first, last = first]) => first <= id && id <= last);
    return [label, new Set([...(captureNamed(label)?.operators.keys() ?? [])].filter(isListed))];
  });
  if (checksum(written) === view.get("check")) apply(new Map(written), view.get("named"));
  else if (picks.length) clearSelection();
}

const inOrder = (ids) => [...ids].sort((first, second) => first - second);

/** Such as `2,5-9`. */
function asRanges(ids) {
  const ranges = [];
  for (const id of inOrder(ids)) {
    if (ranges.at(-1)?.at(-1) === id - 1) ranges.at(-1)[1] = id;
    else ranges.push([id]);
  }
  return ranges.map((range) => range.join("-")).join(",");
}

/** Of the operators' names. */
function checksum(picked) {
  const names = picked.flatMap(([label, ids]) =>
    inOrder(ids).flatMap((id) => captureNamed(label)?.operators.get(id)?.name ?? []),
  );
  let hash = 0;
  for (const letter of names.join("\n")) hash = (31 * hash + letter.codePointAt(0)) % 36 ** 5;
  return hash.toString(36);
}

function apply(picked, name) {
  picks = [...picked];
  // Candidates are tied to each other only through their baseline.
  for (const comparison of page.comparisons) carry(picked, comparison, "candidate", "baseline");
  for (const comparison of page.comparisons) carry(picked, comparison, "baseline", "candidate");
  selected = picked;
  title = name;
  emit("selection");
}

function carry(picked, comparison, from, to) {
  const ids = picked.get(comparison[from]);
  if (!ids || picked.has(comparison[to])) return;
  const layers = comparison.layers.filter((layer) =>
    layer[`${from}_operators`].some((id) => ids.has(id)),
  );
  picked.set(comparison[to], new Set(layers.flatMap((layer) => layer[`${to}_operators`])));
}
