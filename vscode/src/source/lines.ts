// The heat map and the CodeLens on each line that made a layer.

import * as vscode from "vscode";
import type { Operator, Summary } from "../cli/results";
import { inert } from "../messages";
import { costText, plural, total } from "./figures";
import type { Scripts } from "./script";

const HEAT_OPACITIES = [0.06, 0.12, 0.2, 0.29, 0.4];

interface Line {
  index: number;
  operators: Set<Operator>;
  /** One of the operators counts on another line too. */
  isShared: boolean;
  /** Modules whose cost stands here, on a normalisation, since their own calls were not found. */
  standsFor: Set<string>;
  /** Operators that this line's normalisation is part of, with the line that has their cost. */
  foldedInto: Map<Operator, number>;
}

export class LineCosts implements vscode.CodeLensProvider, vscode.Disposable {
  private summary?: Summary;
  private byFile = new Map<string, Map<number, Line>>();
  private readonly changed = new vscode.EventEmitter<void>();
  readonly onDidChangeCodeLenses = this.changed.event;

  private readonly heats = HEAT_OPACITIES.map((opacity) =>
    vscode.window.createTextEditorDecorationType({
      isWholeLine: true,
      backgroundColor: `rgba(230, 120, 30, ${opacity})`,
      overviewRulerColor: `rgba(230, 120, 30, ${2.5 * opacity})`,
    }),
  );

  private readonly subscriptions = [
    vscode.languages.registerCodeLensProvider({ scheme: "file" }, this),
    vscode.window.onDidChangeVisibleTextEditors(() => this.paint()),
  ];

  show(summary: Summary | undefined, scripts: Scripts): void {
    this.summary = summary;
    this.byFile = new Map();
    for (const operator of summary?.operators ?? []) this.mark(operator, scripts);
    this.changed.fire();
    this.paint();
  }

  provideCodeLenses(document: vscode.TextDocument): vscode.CodeLens[] {
    const { summary } = this;
    if (!summary) return [];
    return this.linesOf(document).flatMap((line) => {
      const lens = (title: string, operators: Iterable<Operator>) =>
        new vscode.CodeLens(rangeOf(line), {
          title: inert(title),
          tooltip: `Show in the report of ${summary.label}`,
          command: "edgeprof.select",
          arguments: [[...operators].map((operator) => operator.id)],
        });
      return [
        ...(line.operators.size ? [lens(costTitle(line, summary), line.operators)] : []),
        ...(line.foldedInto.size ? [lens(foldTitle(line), line.foldedInto.keys())] : []),
      ];
    });
  }

  dispose(): void {
    vscode.Disposable.from(...this.subscriptions, ...this.heats, this.changed).dispose();
  }

  private mark(operator: Operator, scripts: Scripts): void {
    const own = new Set<Line>();
    let isAllFound = true;
    for (const location of operator.locations) {
      const script = scripts.get(location.file);
      const place = script?.place(location);
      if (!script || !place) {
        isAllFound = false;
        continue;
      }
      const line = this.lineAt(script.uri, place.index);
      own.add(line);
      if (place.movedFrom !== undefined)
        this.lineAt(script.uri, place.movedFrom).foldedInto.set(operator, place.index);
      else if (location.cost_of) line.standsFor.add(location.cost_of);
    }
    for (const line of own) {
      line.operators.add(operator);
      line.isShared ||= own.size > 1 || !isAllFound;
    }
  }

  private lineAt(file: vscode.Uri, index: number): Line {
    const lines = this.byFile.get(file.toString()) ?? new Map<number, Line>();
    const line = lines.get(index) ?? {
      index,
      operators: new Set(),
      isShared: false,
      standsFor: new Set(),
      foldedInto: new Map(),
    };
    this.byFile.set(file.toString(), lines.set(index, line));
    return line;
  }

  private linesOf(document: vscode.TextDocument): Line[] {
    return [...(this.byFile.get(document.uri.toString())?.values() ?? [])];
  }

  private paint(): void {
    const costOf = (line: Line) => total([...line.operators], "cost") ?? 0;
    const most = [...this.byFile.values()]
      .flatMap((lines) => [...lines.values()])
      .reduce((top, line) => Math.max(top, costOf(line)), 0);
    const levelOf = (line: Line) => Math.ceil((this.heats.length * costOf(line)) / most) - 1;
    for (const editor of vscode.window.visibleTextEditors) {
      const lines = this.linesOf(editor.document);
      this.heats.forEach((heat, level) => {
        editor.setDecorations(heat, lines.filter((line) => levelOf(line) === level).map(rangeOf));
      });
    }
  }
}

function rangeOf({ index }: Line): vscode.Range {
  return new vscode.Range(index, 0, index, 0);
}

/** An operator fused from several lines counts whole on each: its parts have no known share. */
function costTitle(line: Line, { unit, basis }: Summary): string {
  const operators = [...line.operators];
  const [module, ...others] = line.standsFor;
  const more = others.length ? ` and ${others.length} more` : "";
  const parts = [
    costText(operators, unit),
    plural(operators.length, operators[0]?.attributes.cascade === undefined ? "layer" : "chain"),
    module && `includes the cost of ${module}${more}`,
    line.isShared && "shared with other lines",
    basis !== "measured" && basis,
  ];
  return parts.filter(Boolean).join(" · ");
}

function foldTitle({ foldedInto }: Line): string {
  const numbers = new Set([...foldedInto.values()].map((index) => index + 1));
  return `normalisation folded into line ${[...numbers].join(" and ")}`;
}
