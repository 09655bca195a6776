// Keeps the heat map, the tree and Problems on one capture: that of the page last looked at.

import * as vscode from "vscode";
import type { Finding, Location, Report, Summary } from "../cli/results";
import { inert, showError } from "../messages";
import type { Page } from "../page";
import { plural } from "./figures";
import { LineCosts } from "./lines";
import { askForSource, findScript } from "./paths";
import { Script, type Scripts } from "./script";
import { type Branch, CostTree } from "./tree";

const VIEW = "edgeprof.layers";

interface Shown {
  page: Page;
  report: Report;
  summary: Summary;
}

export class Costs implements vscode.Disposable {
  private shown?: Shown;
  private scripts: Scripts = new Map();
  private missingFiles = 0;
  private hasTree = false;
  private readonly lines = new LineCosts();
  private readonly tree = new CostTree();
  private readonly view = vscode.window.createTreeView(VIEW, {
    treeDataProvider: this.tree,
  });
  private readonly problems = vscode.languages.createDiagnosticCollection("edgeprof");
  private readonly subscriptions = [
    vscode.workspace.onDidChangeConfiguration((event) => {
      if (event.affectsConfiguration("edgeprof.pathMappings"))
        this.draw(this.shown).catch(showError);
    }),
    vscode.workspace.onDidOpenTextDocument((document) => this.follow(document)),
    vscode.workspace.onDidChangeTextDocument(({ document }) => this.follow(document)),
  ];

  /** Of a comparison, the candidate shows first. A result without operators changes nothing. */
  async show(page: Page, report: Report): Promise<void> {
    const summary = report.summaries.findLast((each) => each.operators.length > 0);
    if (!summary || report === this.shown?.report) return;
    await this.draw({ page, report, summary });
  }

  follows(page: Page): boolean {
    return page === this.shown?.page;
  }

  async clear(): Promise<void> {
    await this.draw(undefined);
  }

  async chooseCapture(): Promise<void> {
    const { shown } = this;
    if (!shown) return;
    const choices = shown.report.summaries.map((summary) => ({
      label: inert(summary.label),
      summary,
    }));
    const choice = await vscode.window.showQuickPick(choices, { placeHolder: "Whose costs?" });
    if (choice) await this.draw({ ...shown, summary: choice.summary });
  }

  async select(operators: number[], title?: string): Promise<void> {
    await this.shown?.page.select({ label: this.shown.summary.label, operators, title });
  }

  /** Goes to an operator's line or, where there is none, to its place in the page. */
  async revealBranch({ kind, label, operators }: Branch): Promise<void> {
    const location = kind === "group" ? undefined : operators[0]?.locations[0];
    if (location) return this.reveal(location);
    await this.select(
      operators.map((operator) => operator.id),
      kind === "group" ? label : undefined,
    );
  }

  /** Goes to where a recorded line is now. */
  async reveal(location: Location): Promise<void> {
    const script = this.scripts.get(location.file) ?? (await this.locate(location));
    if (!script) return;
    const document = await vscode.workspace.openTextDocument(script.uri);
    script.update(document.getText());
    // A finding's link has only a file and a line, and goes where its entry in Problems does.
    const isHere = ({ file, line }: Location) => file === location.file && line === location.line;
    const finding = "cost_of" in location ? undefined : locatedFindings(this.shown).find(isHere);
    const place = script.place(finding ?? location);
    const open = vscode.window.visibleTextEditors.find((editor) => editor.document === document);
    const selection = place && rangeOf(place.index, 0);
    await vscode.window.showTextDocument(document, { selection, viewColumn: open?.viewColumn });
    if (!place && location.line) {
      const message = `The code on line ${location.line} has changed since the model was exported.`;
      void vscode.window.showInformationMessage(message);
    }
  }

  dispose(): void {
    vscode.Disposable.from(this.lines, this.view, this.problems, ...this.subscriptions).dispose();
  }

  /** For a file that the shown capture lacks, or that was not found. */
  private async locate(location: Location): Promise<Script | undefined> {
    const locations = [location, ...(locationsByFile(this.shown).get(location.file) ?? [])];
    const found = await findScript(location.file, locations, this.shown?.page.inputs[0]);
    const chosen = found ? undefined : await askForSource(location.file);
    return chosen ? Script.read(chosen, locations) : found;
  }

  private async draw(shown: Shown | undefined): Promise<void> {
    this.shown = shown;
    const recorded = locationsByFile(shown);
    const scripts: Scripts = new Map();
    for (const [file, locations] of recorded) {
      const script = await findScript(file, locations, shown?.page.inputs[0]);
      if (script) scripts.set(file, script);
    }
    if (shown !== this.shown) return;
    this.scripts = scripts;
    this.missingFiles = recorded.size - scripts.size;
    this.tree.show(shown?.summary);
    this.view.description = shown && `${shown.summary.label}, ${shown.summary.basis}`;
    this.markLines();
    await vscode.commands.executeCommand(
      "setContext",
      "edgeprof.captures",
      shown?.report.summaries.length ?? 0,
    );
    // An extension's view starts folded, where nobody would notice it.
    const isFirst = shown && !this.hasTree;
    this.hasTree = Boolean(shown);
    if (isFirst) await vscode.commands.executeCommand(`${VIEW}.focus`, { preserveFocus: true });
  }

  private follow(document: vscode.TextDocument): void {
    const changed = [...this.scripts.values()].filter(
      (script) => String(script.uri) === String(document.uri) && script.update(document.getText()),
    );
    if (changed.length) this.markLines();
  }

  private markLines(): void {
    this.lines.show(this.shown?.summary, this.scripts);
    this.view.message = sourceRemark([...this.scripts.values()], this.missingFiles);
    this.problems.clear();
    // Entries for the same file are merged.
    this.problems.set(
      locatedFindings(this.shown).flatMap((finding): [vscode.Uri, vscode.Diagnostic[]][] => {
        const script = this.scripts.get(finding.file);
        const index = finding.line ? script?.place(finding)?.index : 0;
        return script && index !== undefined ? [[script.uri, [diagnosticOf(finding, index)]]] : [];
      }),
    );
  }
}

function locationsByFile(shown: Shown | undefined): Map<string, Location[]> {
  const ofOperators = shown?.summary.operators.flatMap((operator) => operator.locations) ?? [];
  const byFile = new Map<string, Location[]>();
  for (const location of [...ofOperators, ...locatedFindings(shown)]) {
    if (!byFile.get(location.file)?.push(location)) byFile.set(location.file, [location]);
  }
  return byFile;
}

/** A finding that names no line is placed at the first of its operators that has one. */
function locatedFindings(shown: Shown | undefined): (Finding & Location)[] {
  if (!shown) return [];
  const { report, summary } = shown;
  const ofComparisons = report.comparisons.filter(({ candidate }) => candidate === summary.label);
  const locations = new Map(summary.operators.map(({ id, locations }) => [id, locations]));
  return [summary, ...ofComparisons]
    .flatMap((result) => result.findings)
    .flatMap((finding) => {
      const { file, line } = finding;
      const own = finding.operators.flatMap((id) => locations.get(id) ?? []);
      const location = file
        ? (own.find((each) => each.file === file && each.line === line) ?? { file, line })
        : own[0];
      return location ? [{ ...finding, ...location }] : [];
    });
}

function diagnosticOf({ code, message, remedy }: Finding, index: number): vscode.Diagnostic {
  const text = [message, remedy].filter(Boolean).join(" ");
  const range = rangeOf(index, Number.MAX_SAFE_INTEGER);
  const diagnostic = new vscode.Diagnostic(range, text, vscode.DiagnosticSeverity.Information);
  return Object.assign(diagnostic, { source: "edgeprof", code });
}

function rangeOf(index: number, width: number): vscode.Range {
  return new vscode.Range(index, 0, index, width);
}

function sourceRemark(scripts: Script[], missingFiles: number): string | undefined {
  if (missingFiles)
    return `${plural(missingFiles, "source file")} not found. Click a layer to locate its file.`;
  if (!scripts.length) return "This model kept no source lines.";
  const lost = scripts.reduce((sum, script) => sum + script.lostLines, 0);
  return lost ? `No cost is shown on ${plural(lost, "line")} changed since the export.` : undefined;
}
