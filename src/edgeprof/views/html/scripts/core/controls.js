// The values of a tab's filters and menus, read and set through the elements themselves. So the
// address covers every control that has an `aria-label`, in any view.

import { h } from "./dom.js";

const CONTROLS = ":is(select, input[type=search], input[type=hidden])[aria-label]";

/**
 * A control for state that has none, such as a time window. Call `keep(text)` when the state
 * changes; `restore(text)` is called when the address does. Empty text is the state at first.
 */
export function hiddenControl(label, restore) {
  const onchange = () => restore(element.value);
  const element = h("input", { type: "hidden", "aria-label": label, onchange });
  const keep = (text) => {
    element.value = text;
    element.dispatchEvent(new Event("input", { bubbles: true }));
  };
  return { element, keep };
}

/** By names such as `layers.group-by`, from the card and the control. */
function controlsOf(panel) {
  const controls = new Map();
  for (const control of panel.querySelectorAll(CONTROLS)) {
    const labels = [control.closest(".card"), control].map((each) => each?.ariaLabel ?? "");
    let name = labels.join(".").toLowerCase().replaceAll(" ", "-");
    while (controls.has(name)) name += "_";
    controls.set(name, control);
  }
  return controls;
}

function valueOf(control) {
  return control.selectedIndex === 0 ? "" : control.value;
}

/** Pairs of name and value, of the controls that were changed. */
export function readControls(panel) {
  const pairs = [...controlsOf(panel)].map(([name, control]) => [name, valueOf(control)]);
  return pairs.filter(([, value]) => value);
}

export function setControls(panel, view) {
  for (const name of controlsOf(panel).keys()) {
    const control = controlsOf(panel).get(name); // Setting one may draw the next anew.
    const value = view.get(name) ?? "";
    if (!control || valueOf(control) === value) continue;
    control.value = value;
    if (control.selectedIndex < 0) control.selectedIndex = 0;
    for (const type of ["input", "change"]) control.dispatchEvent(new Event(type));
  }
}
