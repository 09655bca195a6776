// The pane beside the layer views, which describes what is selected.

import { bar, button, fill, h } from "./dom.js";
import { count } from "./format.js";
import { clearSelection } from "./selection.js";
import { on } from "./state.js";

const LISTED = 30;

/** `describe()` gives the pane's content, or null when nothing is selected. */
export function withDetail(cards, describe) {
  const pane = h("aside.card.detail", { "aria-label": "Details" });
  const draw = () => {
    const content = describe();
    pane.classList.toggle("empty", !content);
    const close = button("✕", clearSelection, {
      "aria-label": "Clear the selection",
      title: "Clear the selection (Esc)",
    });
    fill(
      pane,
      content
        ? [h(".close", close), h(".detail-body", content)]
        : h("p.muted", "Select a layer to see its source nodes, shapes and work."),
    );
  };
  draw();
  on("selection", draw);
  on("shapes", draw);
  return h(".with-detail", h(".panel", cards), pane);
}

export function section(title, ...content) {
  const present = content.flat().filter(Boolean);
  return present.length ? h("section", h("h3.label", title), present) : null;
}

export function limitedList(items, show) {
  const rest = items.length - LISTED;
  const entries = items.slice(0, LISTED).map((item) => h("li", show(item)));
  return (
    items.length > 0 && h("ul.plain", entries, rest > 0 && h("li.muted", `and ${count(rest)} more`))
  );
}

/** A name (an element), a figure and a bar under both. */
export function meter(name, figure, fraction, colour) {
  return h(".meter", name, h("span", figure), bar(fraction, colour));
}
