// A lane on the page: its label, its canvas and, where tracks share it, a legend to choose them by.

import { hiddenControl } from "../core/controls.js";
import { fill, h, swatch } from "../core/dom.js";
import { surface } from "./canvas.js";

/** Also gives the lane its `surface`. */
export function laneElement(lane, view) {
  const { title, subtitle } = lane;
  lane.surface = surface(lane.height, (pen, width, height) => lane.draw(pen, view, width, height));
  const names = h(
    ".lane-names",
    h("span.clipped-end", { title }, title),
    subtitle && h("span.muted.clipped-end", { title: subtitle }, subtitle),
  );
  const scale = h(".lane-scale.muted");
  const drawScale = () => {
    scale.classList.toggle("strips", Boolean(lane.hasStrips?.()));
    fill(
      scale,
      lane.scale?.().map((text) => h("span.clipped-end", text)),
    );
  };
  drawScale();
  return h(
    ".lane",
    h(".lane-label", names, scale),
    lane.surface.element,
    lane.tracks && trackLegend(lane, drawScale),
  );
}

/** The first click shows one track alone; later ones add a track, or take one away. */
function trackLegend(lane, onChoice) {
  let chosen = [];
  const control = hiddenControl(`${lane.title} tracks`, (text) => choose(text.split("\n")));
  const toggle = (name) =>
    choose(chosen.includes(name) ? chosen.filter((each) => each !== name) : [...chosen, name]);
  const stress = (name) => () => {
    lane.stress(name);
    lane.surface.redraw();
  };
  const buttons = lane.tracks().map(({ name }) =>
    h("button", {
      type: "button",
      onclick: () => toggle(name),
      onpointerenter: stress(name),
      onpointerleave: stress(null),
    }),
  );
  const all = h("button.link", { type: "button", onclick: () => choose([]) }, "Show all");

  function choose(names) {
    chosen = lane.tracks().flatMap(({ name }) => (names.includes(name) ? [name] : []));
    lane.choose(chosen);
    lane.stress(null);
    lane.tracks().forEach(({ name, colour, isShown }, at) => {
      buttons[at].setAttribute("aria-pressed", isShown);
      fill(buttons[at], swatch(colour ?? (isShown ? "accent" : "grid")), name);
    });
    all.style.visibility = chosen.length ? "" : "hidden";
    control.keep(chosen.join("\n"));
    onChoice();
    lane.surface.redraw();
  }

  choose([]);
  return h(
    ".lane-legend",
    { role: "group", "aria-label": `Tracks of ${lane.title}` },
    buttons,
    all,
    control.element,
  );
}
