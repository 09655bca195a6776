// Two captures that cannot be compared: the reason, and each one's own figures.

import { columns, h, prose } from "../core/dom.js";
import { sentenceCase } from "../core/format.js";
import { captureNamed, emit } from "../core/state.js";
import { heading } from "../capture/hero.js";
import { answerCard } from "../capture/overview.js";
import { contextOf } from "./overview.js";

export function refusalTabs(candidate) {
  return [{ title: "Overview", when: true, build: () => refusalOverview(candidate) }];
}

function refusalOverview(candidate) {
  const { baseline, message, hint } = candidate.summary.refusal;
  const sides = [captureNamed(baseline), candidate];
  const bases = sides.map((side) => side.summary.basis);
  const title = [candidate.label, h("span.muted", " and "), baseline];
  const sentences = [message, hint].filter(Boolean).map((text) => `${sentenceCase(text)}.`);
  return [
    heading(title, bases.find((basis) => basis !== "measured") ?? "measured", contextOf(sides)),
    h("p.notice", { "data-tone": "bad" }, prose(sentences.join(" "))),
    columns(...sides.map(oneSide)),
  ];
}

function oneSide({ label, summary }) {
  const onclick = () => emit("navigate", { label, tab: "Overview" });
  const name = h("h2.divider", h("button.link", { type: "button", onclick }, label));
  return h("section.side", { "aria-label": label }, name, answerCard(summary));
}
