// Modules as nested bars, widest first, with their operators at the bottom.

import { button, caption, card, fill, h, legend } from "../core/dom.js";
import { cost, percent } from "../core/format.js";
import { sum } from "../core/lists.js";
import { select, selectedIn } from "../core/selection.js";
import { on } from "../core/state.js";
import { costColour, costLegend } from "../core/theme.js";

const ROW_HEIGHT = 26;
const NARROWEST = 0.002; // Of the width. Narrower bars appear when their module is opened.

function moduleTree({ modules, operators }) {
  const root = { name: "Whole model", title: "Whole model", children: [] };
  const nodes = new Map(
    modules.map((module) => {
      const parts = module.path.split("/");
      // A bare index, as in `/blocks/3`, needs its parent to mean anything.
      const name = parts.slice(/^\d*$/.test(parts.at(-1)) ? -2 : -1).join("/");
      return [module.path, { name, title: module.path, cost: module.cost, children: [] }];
    }),
  );
  for (const module of modules)
    (nodes.get(module.parent) ?? root).children.push(nodes.get(module.path));
  for (const operator of operators.filter((each) => each.cost > 0)) {
    const leaf = {
      name: operator.type ?? operator.layer,
      title: operator.layer,
      cost: operator.cost,
      operator,
      children: [],
    };
    (nodes.get(operator.module) ?? root).children.push(leaf);
  }
  root.cost = sum(root.children, (child) => child.cost);
  return finished(root, null);
}

function finished(node, parent) {
  node.parent = parent;
  node.children.sort((first, second) => second.cost - first.cost);
  node.ids = node.operator
    ? [node.operator.id]
    : node.children.flatMap((child) => finished(child, node).ids);
  return node;
}

function* place(node, left, depth, whole) {
  if (node.cost / whole < NARROWEST) return;
  yield { node, left, depth, width: node.cost / whole };
  for (const child of node.children) {
    yield* place(child, left, depth + 1, whole);
    left += child.cost / whole;
  }
}

export function icicleCard({ summary, label }) {
  if (summary.modules.length < 2 || !summary.total) return null;
  const root = moduleTree(summary);
  const area = h(".icicle", { role: "group", "aria-label": "Modules", onkeydown: moveFocus });
  const up = button("Zoom out", () => draw(top.parent));
  let top, cells;

  function cellOf({ node, left, depth, width }) {
    const name = `${node.title}: ${cost(node.cost, summary.unit)}, ${percent(node.cost / summary.total)}`;
    const zoomIn = () => node.children.length && draw(node);
    const style = {
      left: `${100 * left}%`,
      width: `${100 * width}%`,
      top: `${depth * ROW_HEIGHT}px`,
    };
    if (node.operator) style.background = `var(--${costColour([node.operator])})`;
    const element = h(
      node.operator ? "button.leaf" : "button",
      {
        type: "button",
        title: name,
        "aria-label": name,
        tabindex: depth ? -1 : 0,
        style,
        onclick: () => select(label, node.ids, node.operator ? null : node.title),
        ondblclick: zoomIn,
        onkeydown: (event) => event.key === "+" && zoomIn(),
      },
      width > 0.03 && h("span", node.name),
    );
    return { element, node, depth };
  }

  function draw(node) {
    const hadFocus = area.contains(document.activeElement);
    top = node;
    cells = [...place(node, 0, 0, node.cost)].map(cellOf);
    area.style.height = `${ROW_HEIGHT * (1 + cells.reduce((most, cell) => Math.max(most, cell.depth), 0))}px`;
    fill(
      area,
      cells.map((cell) => cell.element),
    );
    up.disabled = !node.parent;
    if (hadFocus) cells[0].element.focus();
    mark();
  }

  function mark() {
    const selected = selectedIn(label);
    area.classList.toggle("has-selection", selected.size > 0);
    for (const { element, node } of cells) {
      element.setAttribute(
        "aria-pressed",
        selected.size > 0 && node.ids.some((id) => selected.has(id)),
      );
    }
  }

  draw(root);
  on("selection", mark);
  const about = "Width is cost. Click to select; double-click a module to open it.";
  return card(
    "Modules",
    { about, tools: up },
    area,
    legend(costLegend(summary.operators.filter((operator) => operator.cost > 0))),
    caption("Bars too narrow to draw appear when their module is opened."),
  );
}

function moveFocus(event) {
  const target = {
    ArrowRight: event.target.nextElementSibling,
    ArrowLeft: event.target.previousElementSibling,
  }[event.key];
  target?.focus();
}
