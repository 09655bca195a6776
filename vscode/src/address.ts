// Every page is an editor with an address. VS Code then keeps one tab for it, and restores that
// tab when the window reloads.

import * as path from "node:path";
import * as vscode from "vscode";

export const EDITOR = "edgeprof.capture";
const SCHEME = "edgeprof";

export interface Results {
  inputs: vscode.Uri[];
  /** A page that a command wrote, to show in place of the inputs' report. */
  page?: vscode.Uri;
}

/** One capture's address is its file. Any other holds the files that it stands for. */
export function addressOf({ inputs, page }: Results, title?: string): vscode.Uri {
  const [first] = inputs;
  if (!page && inputs.length === 1 && first?.path.endsWith(".eprof")) return first;
  const name = title ?? inputs.map((input) => path.basename(input.fsPath)).join(" ↔ ");
  const query = JSON.stringify({ inputs: inputs.map(String), page: page?.toString() });
  return vscode.Uri.from({ scheme: SCHEME, path: `/${name}`, query });
}

export function resultsAt(address: vscode.Uri): Results {
  if (address.scheme !== SCHEME) return { inputs: [address] };
  const { inputs, page } = JSON.parse(address.query) as { inputs: string[]; page?: string };
  return {
    inputs: inputs.map((input) => vscode.Uri.parse(input)),
    page: page === undefined ? undefined : vscode.Uri.parse(page),
  };
}

/** Moves the page's tab there, if it has one. */
export async function openPage(address: vscode.Uri, options?: vscode.TextDocumentShowOptions) {
  const kept = { preview: false, ...options };
  await vscode.commands.executeCommand("vscode.openWith", address, EDITOR, kept);
}
