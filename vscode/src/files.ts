import * as fs from "node:fs/promises";
import * as os from "node:os";
import * as path from "node:path";
import * as vscode from "vscode";

export async function isFile(file: string): Promise<boolean> {
  const found = await fs.stat(file).catch(() => undefined);
  return found?.isFile() ?? false;
}

/** Where commands run, and so where results go. */
export function workingFolder(resource?: vscode.Uri): string {
  const own = resource && vscode.workspace.getWorkspaceFolder(resource);
  const folder = own ?? vscode.workspace.workspaceFolders?.[0];
  return folder?.uri.fsPath ?? (resource ? path.dirname(resource.fsPath) : os.homedir());
}

/** A path that a command printed. */
export function fileFrom(printed: string, resource?: vscode.Uri): vscode.Uri {
  return vscode.Uri.file(path.resolve(workingFolder(resource), printed));
}

/** Expands a leading `~` or `${workspaceFolder}` in a setting. */
export function expandPath(setting: string, resource?: vscode.Uri): string {
  return setting
    .replace(/^~(?=$|[\\/])/, () => os.homedir())
    .replace(/^\$\{workspaceFolder\}/, () => workingFolder(resource));
}

export async function askWhereToSave(name: string, near?: vscode.Uri) {
  const defaultUri = vscode.Uri.file(path.join(workingFolder(near), path.basename(name)));
  return vscode.window.showSaveDialog({ defaultUri });
}

const QUIET_MS = 300;

/** Calls back once for each burst of writes to the file, or for its replacement. */
export function whenRewritten(file: vscode.Uri, callback: () => void): { dispose(): void } {
  // The whole folder, since a file's name may hold what a pattern takes for a wildcard.
  const folder = new vscode.RelativePattern(vscode.Uri.joinPath(file, ".."), "*");
  const watcher = vscode.workspace.createFileSystemWatcher(folder);
  let timer: NodeJS.Timeout | undefined;
  const notice = (written: vscode.Uri) => {
    if (written.toString() !== file.toString()) return;
    clearTimeout(timer);
    timer = setTimeout(callback, QUIET_MS);
  };
  watcher.onDidChange(notice);
  watcher.onDidCreate(notice);
  return {
    dispose: () => {
      clearTimeout(timer);
      watcher.dispose();
    },
  };
}
