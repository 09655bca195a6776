// The top bar. A scope is a comparison or one capture; each has tabs, built when first opened.
// The address follows the scope, the tab, its controls and the selection.

import { refusalTabs } from "./comparison/refusal.js";
import { comparisonTabs } from "./comparison/tabs.js";
import { sweepTabs } from "./comparison/sweep.js";
import { onAddress, readAddress, writeAddress } from "./core/address.js";
import { readControls, setControls } from "./core/controls.js";
import { fill, h } from "./core/dom.js";
import { editor } from "./core/host.js";
import { groupBy } from "./core/lists.js";
import { perfettoButton } from "./core/perfetto.js";
import { restoreSelection, writtenSelection } from "./core/selection.js";
import { on, page } from "./core/state.js";
import { themeButton } from "./core/theme.js";
import { captureTabs } from "./capture/tabs.js";
import { historyTabs } from "./history/tabs.js";
import { tuningTabs } from "./tuning.js";

const WRITE_AFTER_MS = 100; // Typing and zooming change the view too often for a browser's history.

function allScopes() {
  // Each device of an experiment has a baseline of its own.
  const groups = [...groupBy(page.comparisons, (comparison) => comparison.baseline)];
  const sweeps = groups.filter(([, comparisons]) => comparisons.length > 1);
  return [
    ...(page.tuning ? [{ title: "Tuning", tabs: tuningTabs(page.tuning) }] : []),
    ...sweeps.map(([baseline, comparisons]) => ({
      title: groups.length > 1 ? `Sweep from ${baseline}` : "Sweep",
      tabs: sweepTabs(comparisons),
    })),
    ...page.comparisons.map((comparison) => ({
      title:
        page.comparisons.length > 1
          ? `${comparison.candidate} vs ${comparison.baseline}`
          : "Comparison",
      tabs: comparisonTabs(comparison),
      comparison,
    })),
    ...page.captures
      .filter((capture) => capture.summary.refusal)
      .map((capture) => ({
        title:
          page.captures.length > 2
            ? `${capture.label} vs ${capture.summary.refusal.baseline}`
            : "Comparison",
        tabs: refusalTabs(capture),
      })),
    ...page.captures.map((capture) => ({
      title: capture.label,
      tabs: captureTabs(capture),
      capture,
    })),
    ...(page.history ? [{ title: "History", tabs: historyTabs(page.history) }] : []),
  ].map((scope) => ({ ...scope, tabs: scope.tabs.filter((tab) => tab.when) }));
}

/** The scopes by their names in the address. A capture may have another scope's title. */
function byName(scopes) {
  const named = new Map();
  for (const scope of scopes) {
    scope.name = scope.title;
    while (named.has(scope.name)) scope.name += "_";
    named.set(scope.name, scope);
  }
  return named;
}

/** Buttons while they fit, else a list. */
function scopeSwitch(scopes, open) {
  const titles = scopes.map((scope) => scope.title);
  if (titles.join("").length > 60 || scopes.length > 4) {
    const onchange = () => open(scopes[list.selectedIndex]);
    const list = h(
      "select",
      { "aria-label": "Result", onchange },
      titles.map((title) => h("option", title)),
    );
    return { element: list, mark: (index) => (list.selectedIndex = index) };
  }
  const buttons = scopes.map((scope) =>
    h("button", { type: "button", onclick: () => open(scope) }, scope.title),
  );
  return {
    element: h(".segments", { role: "group", "aria-label": "Result" }, buttons),
    mark: (index) =>
      buttons.forEach((element, at) => element.setAttribute("aria-pressed", at === index)),
  };
}

function tabOf({ tabs }, title) {
  return tabs.find((tab) => tab.title === title) ?? tabs[0];
}

function moveBetweenTabs(event) {
  const list = event.currentTarget;
  const target = {
    ArrowRight: event.target.nextElementSibling ?? list.firstElementChild,
    ArrowLeft: event.target.previousElementSibling ?? list.lastElementChild,
  }[event.key];
  target?.focus();
  target?.click();
}

export function navigation() {
  const scopes = allScopes();
  const named = byName(scopes);
  const tabList = h("nav.tabs", { role: "tablist", onkeydown: moveBetweenTabs });
  const actions = h(".tools");
  const main = h("main", { oninput: writeSoon, onchange: writeSoon, onclick: writeSoon });
  const switcher = scopeSwitch(scopes, open);
  let current = {};
  let pendingWrite = 0;

  function write(isStep = false) {
    clearTimeout(pendingWrite);
    const { scope, tab } = current;
    const view = [
      ...(scopes.length > 1 ? [["result", scope.name]] : []),
      ["tab", tab.title],
      ...readControls(tab.panel),
      ...writtenSelection(),
    ];
    writeAddress(new URLSearchParams(view), isStep);
  }

  function writeSoon() {
    clearTimeout(pendingWrite);
    pendingWrite = setTimeout(write, WRITE_AFTER_MS);
  }

  function restore(view) {
    show(named.get(view.get("result")) ?? scopes[0], view.get("tab"));
    // The controls come last, since a new selection may clear a filter that hides it.
    restoreSelection(view);
    setControls(current.tab.panel, view);
  }

  function open(scope, title = current.tab.title) {
    write();
    if (tabOf(scope, title) !== current.tab) {
      show(scope, title);
      write(true);
    }
    window.scrollTo(0, 0);
  }

  function show(scope, title) {
    const tab = tabOf(scope, title);
    if (scope !== current.scope) drawScope(scope);
    current = { scope, tab };
    tab.panel ??= main.appendChild(
      h(".panel", { role: "tabpanel", "aria-label": tab.title }, tab.build()),
    );
    for (const panel of main.children) panel.hidden = panel !== tab.panel;
    for (const each of scope.tabs) {
      each.button.setAttribute("aria-selected", each === tab);
      each.button.tabIndex = each === tab ? 0 : -1;
    }
  }

  function drawScope(scope) {
    for (const tab of scope.tabs) {
      tab.button ??= h(
        "button",
        { type: "button", role: "tab", onclick: () => open(scope, tab.title) },
        tab.title,
      );
    }
    fill(
      tabList,
      scope.tabs.map((tab) => tab.button),
    );
    fill(actions, scope.capture && perfettoButton(scope.capture));
    switcher.mark(scopes.indexOf(scope));
  }

  on("navigate", ({ label, comparison, tab }) => {
    const isWanted = (scope) =>
      comparison ? scope.comparison === comparison : scope.capture && scope.capture.label === label;
    open(scopes.find(isWanted) ?? current.scope, tab);
  });
  on("selection", writeSoon);
  onAddress(restore);
  restore(readAddress());
  const brand = h(".brand", h(".logo", h("i"), h("i"), h("i")), "edgeprof");
  return [
    h(
      "header.top",
      h(
        ".top-row",
        brand,
        tabList,
        h(".top-end", actions, scopes.length > 1 && switcher.element, !editor && themeButton()),
      ),
    ),
    main,
    h("footer.muted", `Made by edgeprof ${page.version}. This file works offline.`),
  ];
}
