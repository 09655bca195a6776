// The pieces of a first screen that captures, comparisons and sweeps share.

import { badge, command, h, prose } from "../core/dom.js";
import { isKnown, sentenceCase } from "../core/format.js";

const GATE_TONES = { passed: "good", failed: "bad", undecided: "warning" };
const BASIS_MEANING = {
  measured: "Measured on the device.",
  emulated: "Run under emulation: times say nothing of the real hardware.",
  estimated: "A tool's estimate: nothing was run.",
};

export function deviceName(device) {
  if (!device) return null;
  const names = [device.name, device.soc].filter(Boolean);
  return names.length ? [...new Set(names)].join(", ") : device.target;
}

export function runtimeName(runtime) {
  return runtime && [runtime.name, runtime.version].filter(Boolean).join(" ");
}

/** The title, and under it the basis and whatever of `context` is known. */
export function heading(title, basis, context) {
  const tone = basis === "measured" ? "neutral" : "warning";
  const items = [...new Set(context.filter(Boolean))].map((text) => h("span", text));
  return h(
    ".heading",
    h("h1", title),
    h(".context", badge(sentenceCase(basis), tone, BASIS_MEANING[basis]), items),
  );
}

export function headlineFigure(label, value, ...below) {
  const lines = below.filter(Boolean).map((line) => h("p.muted", line));
  return h(".headline", h(".label", label), h(".headline-value", value), lines);
}

export function statistics(pairs) {
  const present = pairs.filter(([, value]) => isKnown(value));
  if (!present.length) return null;
  return h(
    "dl.statistics",
    present.map(([label, value]) => h("div", h("dt.label", label), h("dd", value))),
  );
}

export function notice(text, tone = "warning") {
  return h(".notice", { "data-tone": tone }, prose(text));
}

export function noteNotice({ message, command: line }) {
  if (!line) return notice(message);
  return h(".notice", { "data-tone": "warning" }, prose(message), command(line));
}

export function doubtNotice({ message, command: line }) {
  const words = [h("strong", "Doubt: "), prose(message)];
  return h(".notice", { "data-tone": "bad" }, words, line && command(line));
}

export function gatesOf({ gate, limits }) {
  return [gate, ...limits].filter(Boolean);
}

export function gateNotice({ message, result }) {
  return notice(message, GATE_TONES[result]);
}

/** The doubts, the gates and the cautions. */
export function notices(result) {
  return [
    ...result.doubts.map(doubtNotice),
    ...gatesOf(result).map(gateNotice),
    ...result.cautions.map(noteNotice),
  ];
}
