// The page of `edgeprof report` in a webview. It brings its own content policy, which allows
// only its own script, by hash, and no request.

import * as fs from "node:fs/promises";
import * as os from "node:os";
import * as path from "node:path";
import * as vscode from "vscode";
import { openPage, resultsAt } from "./address";
import { runForJson, start } from "./cli/process";
import type { Location, Report } from "./cli/results";
import { askWhereToSave, whenRewritten } from "./files";
import { reasonOf, showError } from "./messages";
import type { Costs } from "./source/costs";

const PERFETTO = vscode.Uri.parse("https://ui.perfetto.dev");

type FromPage =
  | { type: "ready" }
  | { type: "save"; name: string; text: string }
  | ({ type: "openSource" } & Location)
  | { type: "openTrace"; label: string };

export interface Selection {
  label: string;
  operators: number[];
  title?: string;
}

const openPages = new Map<string, Page>();

export class Page {
  readonly inputs: vscode.Uri[];
  private readonly written?: vscode.Uri;
  private report?: Report;
  private isOpen = true;
  private isReady = false;
  private loads = 0;
  private pending?: Selection;
  private readonly copies: string[] = [];

  constructor(
    private readonly panel: vscode.WebviewPanel,
    private readonly address: vscode.Uri,
    private readonly costs: Costs,
  ) {
    ({ inputs: this.inputs, page: this.written } = resultsAt(address));
    openPages.set(address.toString(), this);
    const watchers = this.inputs.map((input) => whenRewritten(input, () => void this.load()));
    panel.webview.options = { enableScripts: true, enableForms: false, localResourceRoots: [] };
    panel.webview.html = plainPage("Reading…");
    panel.webview.onDidReceiveMessage((message: FromPage) => this.obey(message).catch(showError));
    panel.onDidChangeViewState(() => panel.active && this.showCosts());
    panel.onDidDispose(() => {
      this.isOpen = false;
      if (openPages.get(address.toString()) === this) openPages.delete(address.toString());
      vscode.Disposable.from(...watchers).dispose();
      Promise.all(this.copies.map(remove)).catch(showError);
    });
  }

  /** Never fails: the reason shows in place of the page. */
  async load(): Promise<void> {
    const load = ++this.loads;
    const folder = await temporaryFolder();
    let html, report;
    try {
      const file = path.join(folder, "report.html");
      const paths = await Promise.all(this.inputs.map((input) => this.onDisk(input)));
      // The page stays in the editor, and its links to source files need their whole paths.
      const words = ["report", ...paths, "--keep-private", "-o", file];
      report = paths.length ? await runForJson<Report>(words, this.inputs[0]) : undefined;
      html = await fs.readFile(this.written?.fsPath ?? file, "utf8");
    } catch (error) {
      html = plainPage(reasonOf(error));
      void showError(error);
    } finally {
      await remove(folder);
    }
    if (!this.isOpen || load !== this.loads) return;
    // A page that reloads out of sight leaves the costs of the one being looked at alone.
    const leadsCosts = !this.report || this.panel.active || this.costs.follows(this);
    this.report = report;
    // A webview given the same page again does not reload, and so does not say "ready".
    this.isReady &&= html === this.panel.webview.html;
    this.panel.webview.html = html;
    if (leadsCosts) this.showCosts();
  }

  /** Shows the page beside the source, with those operators selected. */
  async select(selection: Selection): Promise<void> {
    const source = vscode.window.activeTextEditor?.viewColumn;
    if (this.isOpen && this.panel.viewColumn !== source) {
      this.panel.reveal(this.panel.viewColumn, true);
    } else {
      // `reveal` in another column would make a second tab, and the two would share one webview.
      const viewColumn = source ? vscode.ViewColumn.Beside : vscode.ViewColumn.Active;
      await openPage(this.address, { viewColumn, preserveFocus: true });
    }
    const page = this.isOpen ? this : openPages.get(this.address.toString());
    if (page) page.pending = selection;
    await page?.sendSelection();
  }

  private async sendSelection(): Promise<void> {
    const selection = this.pending;
    if (!this.isReady || !selection) return;
    this.pending = undefined;
    await this.panel.webview.postMessage({ type: "select", ...selection });
  }

  /** The `fsPath` of a `git:` address is the working file, not the version that it stands for. */
  private async onDisk(input: vscode.Uri): Promise<string> {
    if (input.scheme === "file") return input.fsPath;
    const content = await vscode.workspace.fs.readFile(input);
    const folder = await temporaryFolder();
    this.copies.push(folder);
    const copy = path.join(folder, path.basename(input.fsPath));
    await fs.writeFile(copy, content);
    return copy;
  }

  private showCosts(): void {
    if (this.report) this.costs.show(this, this.report).catch(showError);
  }

  private async obey(message: FromPage): Promise<void> {
    switch (message.type) {
      case "ready":
        this.isReady = true;
        return this.sendSelection();
      case "save": {
        const file = await askWhereToSave(message.name, this.inputs[0]);
        if (file) await vscode.workspace.fs.writeFile(file, Buffer.from(message.text, "utf8"));
        return;
      }
      case "openSource":
        return this.costs.reveal(message);
      case "openTrace":
        return this.exportTrace(message.label);
    }
  }

  /** A webview cannot hand a trace to another window, so it goes by way of a file. */
  private async exportTrace(label: string): Promise<void> {
    const position = this.report?.summaries.findIndex((summary) => summary.label === label) ?? -1;
    const input = this.report?.inputs[position];
    if (!input) return;
    const file = await askWhereToSave(`${path.parse(input).name}.trace.json`, this.inputs[0]);
    if (!file) return;
    const running = await start(["export", input, "--to", "perfetto", "-o", file.fsPath], file);
    await running.output;
    const message = "The trace is saved. In Perfetto, choose Open trace file.";
    if (await vscode.window.showInformationMessage(message, "Open Perfetto")) {
      await vscode.env.openExternal(PERFETTO);
    }
  }
}

export function pageEditor(costs: Costs): vscode.CustomReadonlyEditorProvider {
  return {
    openCustomDocument: (uri) => ({ uri, dispose: () => undefined }),
    resolveCustomEditor: ({ uri }, panel) => void new Page(panel, uri, costs).load(),
  };
}

function temporaryFolder(): Promise<string> {
  return fs.mkdtemp(path.join(os.tmpdir(), "edgeprof-"));
}

function remove(folder: string): Promise<void> {
  return fs.rm(folder, { recursive: true, force: true });
}

function plainPage(text: string): string {
  const escaped = text.replaceAll("&", "&amp;").replaceAll("<", "&lt;").replaceAll("\n", "<br>");
  const policy = `<meta http-equiv="Content-Security-Policy" content="default-src 'none'">`;
  return `<!doctype html><html><head>${policy}</head><body><p>${escaped}</p></body></html>`;
}
