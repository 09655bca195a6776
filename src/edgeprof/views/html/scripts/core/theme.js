// Colours live in theme.css. Canvases read them from there when they draw.

import { button } from "./dom.js";
import { emit, page } from "./state.js";

const SERIES_COLOURS = 6;
const root = document.documentElement;
const systemIsDark = matchMedia("(prefers-color-scheme: dark)");
const resolved = new Map();
let chosen = null;

function wantedTheme() {
  const editor = document.body.dataset.vscodeThemeKind;
  if (editor) return editor.endsWith("light") ? "light" : "dark";
  return chosen ?? (systemIsDark.matches ? "dark" : "light");
}

function applyTheme() {
  root.dataset.theme = wantedTheme();
  resolved.clear();
  emit("theme");
}

export function followTheme() {
  applyTheme();
  systemIsDark.addEventListener("change", applyTheme);
  new MutationObserver(applyTheme).observe(document.body, { attributes: true });
}

export function themeButton() {
  const toggle = () => {
    chosen = root.dataset.theme === "dark" ? "light" : "dark";
    applyTheme();
  };
  const name = "Switch between light and dark";
  return button("◐", toggle, { "aria-label": name, title: name });
}

export function cssValue(name) {
  if (!resolved.has(name)) {
    resolved.set(name, getComputedStyle(document.body).getPropertyValue(`--${name}`).trim());
  }
  return resolved.get(name);
}

export function seriesColour(index) {
  return index >= 0 && index < SERIES_COLOURS ? `series-${index + 1}` : "other";
}

const HARDWARE = {
  accelerator: "Accelerator",
  cpu: "CPU",
  unknown_engine: "Hardware not known",
};
let rankedTypes = null;
let hasSeveralKinds = null;

/** The colour of the hardware that these operators ran on. */
export function hardwareColour(operators) {
  const kinds = new Set(operators.map((operator) => operator.accelerator));
  if (kinds.size !== 1) return "other";
  return kinds.has(true) ? "accelerator" : kinds.has(false) ? "cpu" : "unknown_engine";
}

/** Where a page has several kinds of hardware, colour tells those in every chart. */
function coloursHardware() {
  hasSeveralKinds ??=
    hardwareColour(page.captures.flatMap((capture) => capture.summary.engines)) === "other";
  return hasSeveralKinds;
}

/** For operators of one type: their hardware's colour or, on a page with one kind, their type's. */
export function costColour(operators) {
  return coloursHardware() ? hardwareColour(operators) : typeColour(operators[0]?.type ?? null);
}

/** The slowest operator types have a colour each, the same in every view and capture. */
function typeColour(type) {
  rankedTypes ??= [
    ...new Set(
      page.captures
        .flatMap((capture) => capture.summary.types)
        .sort((first, second) => second.share - first.share)
        .map((entry) => entry.type),
    ),
  ];
  return type === null ? "other" : seriesColour(rankedTypes.indexOf(type));
}

/** What `costColour` means for these operators. */
export function costLegend(operators) {
  const names = new Map(operators.map((operator) => [costColour([operator]), operator.type]));
  if (coloursHardware()) return [...names.keys()].map((colour) => [HARDWARE[colour], colour]);
  const hasOthers = names.delete("other");
  const named = [...names].map(([colour, type]) => [type, colour]);
  return hasOthers ? [...named, ["Other", "other"]] : named;
}
