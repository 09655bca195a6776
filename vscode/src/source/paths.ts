// Finds, on this machine, the source files that a model names by their paths at export.

import * as os from "node:os";
import * as path from "node:path";
import * as vscode from "vscode";
import type { Location } from "../cli/results";
import { expandPath, isFile } from "../files";
import { inert } from "../messages";
import { Script } from "./script";

const LIBRARY_FOLDER = /^(site|dist)-packages$/;

function partsOf(recorded: string): string[] {
  return recorded.split(/[\\/]/).filter((part) => part && part !== ".");
}

function mappings(): Record<string, string> {
  return vscode.workspace.getConfiguration("edgeprof").get("pathMappings", {});
}

/** The user's mappings are trusted. Any other file must hold the code that was recorded. */
export async function findScript(recorded: string, locations: Location[], near?: vscode.Uri) {
  for (const file of mapped(recorded, near)) {
    if (await isFile(file)) return Script.read(vscode.Uri.file(file), locations);
  }
  const hasFolder = partsOf(recorded).length > 1;
  for await (const file of candidates(recorded, near)) {
    if (!(await isFile(file))) continue;
    const script = await Script.read(vscode.Uri.file(file), locations);
    if (script.hasRecordedCode ? script.foundLines >= script.lostLines : hasFolder) return script;
  }
  return undefined;
}

function* mapped(recorded: string, near?: vscode.Uri): Generator<string> {
  const parts = partsOf(recorded);
  const longestFirst = Object.entries(mappings()).sort(
    ([one], [other]) => other.length - one.length,
  );
  for (const [from, to] of longestFirst) {
    const prefix = partsOf(from);
    if (prefix.every((part, index) => part === parts[index])) {
      yield path.join(expandPath(to, near), ...parts.slice(prefix.length));
    }
  }
}

/** The path itself, then those that end as it does. Any project has a `model.py`, so no bare name. */
async function* candidates(recorded: string, near?: vscode.Uri): AsyncGenerator<string> {
  const parts = partsOf(recorded);
  // Even looking at a network path would contact a host that the model names.
  if (path.isAbsolute(recorded) && !/^[\\/]{2}/.test(recorded)) yield recorded;
  // A capture that was made for sharing has no home folders.
  if (parts[0] === "~") yield path.join(os.homedir(), ...parts.slice(1));
  // PyTorch's own `conv.py` is not the user's.
  if (parts.some((part) => LIBRARY_FOLDER.test(part))) return;
  const roots = (vscode.workspace.workspaceFolders ?? []).map((folder) => folder.uri.fsPath);
  if (near) roots.push(path.dirname(near.fsPath));
  for (let start = parts.lastIndexOf("..") + 1; start < parts.length; start++) {
    for (const root of roots) {
      const file = path.join(root, ...parts.slice(start));
      if (parts.length === 1 || partsOf(file).at(-2) === parts.at(-2)) yield file;
    }
  }
  const only = /^([\\/~]|\w:)/.test(recorded) ? undefined : await onlyFileEndingIn(parts);
  if (only) yield only.fsPath;
}

async function onlyFileEndingIn(parts: string[]) {
  const literal = parts.join("/").replace(/[*?[\]{}]/g, "[$&]");
  const found = await vscode.workspace.findFiles(`**/${literal}`, "**/{site,dist}-packages/**", 2);
  return found.length === 1 ? found[0] : undefined;
}

/** Lets the user point at the file, and keeps the answer as a mapping for its whole folder. */
export async function askForSource(recorded: string) {
  const message = `${recorded} was not found here.`;
  if (!(await vscode.window.showWarningMessage(inert(message), "Locate…"))) return undefined;
  const [file] = (await vscode.window.showOpenDialog({ title: `Where is ${recorded}?` })) ?? [];
  if (!file) return undefined;
  const [from, to] = [partsOf(recorded), file.fsPath.split(path.sep)];
  while (from.length > 1 && from.at(-1) === to.at(-1)) {
    from.pop();
    to.pop();
  }
  const root = /^[\\/]/.test(recorded) ? "/" : "";
  const added = { ...mappings(), [root + from.join("/")]: to.join(path.sep) };
  const isForUser = !vscode.workspace.workspaceFolders;
  await vscode.workspace.getConfiguration("edgeprof").update("pathMappings", added, isForUser);
  return file;
}
