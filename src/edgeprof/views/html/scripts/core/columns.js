// Kinds of table column that several views use. `key` is the field of the row, as in `--json`.

import { bar, clipped, h, swatch } from "./dom.js";
import { UNKNOWN, cost, percent } from "./format.js";
import { highest } from "./lists.js";
import { costColour } from "./theme.js";

export function text(title, key, options = {}) {
  return { title, key, value: (row) => row[key], ...options };
}

export function figure(title, key, show, options = {}) {
  return text(title, key, { figure: true, show: (value) => show(value), ...options });
}

export function costColumn(title, key, unit, options = {}) {
  return figure(title, key, (value) => cost(value, unit), { key: `${key}_${unit}`, ...options });
}

export function shareColumn(rows, colourOf = () => "accent") {
  const most = highest(rows, (row) => row.share);
  const show = (share, row) =>
    h(".with-bar", bar(share / most, colourOf(row)), h("span", percent(share)));
  return text("Share", "share", { figure: true, show });
}

export function typeLabel(type, operator) {
  return h(
    ".with-swatch",
    swatch(costColour([operator])),
    h("span", { title: type }, type ?? UNKNOWN),
  );
}

export function typeColumn(options = {}) {
  return text("Type", "type", { show: typeLabel, ...options });
}

export function nameColumn(title, extra = () => null, key = "name") {
  return text(title, key, {
    wide: true,
    show: (name, row) => h(".with-badge", clipped(name), extra(row)),
  });
}
