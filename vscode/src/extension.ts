// The commands. All the work is done by the edgeprof command line.

import * as vscode from "vscode";
import { EDITOR, addressOf, openPage } from "./address";
import { log } from "./cli/process";
import { cancelAll, profile, record } from "./measure";
import { inert, showError } from "./messages";
import { pageEditor } from "./page";
import { Costs } from "./source/costs";
import type { Branch } from "./source/tree";
import { tune } from "./tune";

const MODELS = { filters: { Models: ["onnx", "tflite", "vgf"] } };
const TUNABLE_MODELS = { filters: { Models: ["onnx", "tflite"] } };

export function activate(context: vscode.ExtensionContext): void {
  const costs = new Costs();
  const commands = {
    profile: async (clicked?: vscode.Uri, selected?: vscode.Uri[]) => {
      const models = await baselineFirst(await chosenFiles(clicked, selected, MODELS));
      if (models.length) await open(await profile(models, context.workspaceState));
    },
    tune: async (clicked?: vscode.Uri) => {
      const [model] = await chosenFiles(clicked, undefined, TUNABLE_MODELS);
      if (model) await tune(model, context.workspaceState);
    },
    record: async () => open(await record(context.workspaceState)),
    open: async (clicked?: vscode.Uri, selected?: vscode.Uri[]) =>
      open(await chosenFiles(clicked, selected, {})),
    compare: async (_clicked?: vscode.Uri, selected?: vscode.Uri[]) =>
      open(selected?.length === 2 ? await baselineFirst(selected) : await askForPair()),
    chooseCapture: () => costs.chooseCapture(),
    clear: () => costs.clear(),
    select: (operators: number[]) => costs.select(operators),
    reveal: (branch: Branch) => costs.revealBranch(branch),
  };
  context.subscriptions.push(
    log,
    costs,
    vscode.window.registerCustomEditorProvider(EDITOR, pageEditor(costs), {
      webviewOptions: { retainContextWhenHidden: true },
    }),
    ...Object.entries(commands).map(([name, action]) => register(name, action)),
  );
}

export function deactivate(): Promise<void> {
  return cancelAll();
}

async function open(inputs: vscode.Uri[]): Promise<void> {
  if (inputs.length) await openPage(addressOf({ inputs }));
}

function register(name: string, action: (...args: never[]) => Promise<void>): vscode.Disposable {
  return vscode.commands.registerCommand(`edgeprof.${name}`, (...args: never[]) =>
    action(...args).catch((error: unknown) => void showError(error)),
  );
}

/** From the Explorer's menu, what is selected. From the command palette, what the user picks. */
async function chosenFiles(
  clicked: vscode.Uri | undefined,
  selected: vscode.Uri[] | undefined,
  dialog: vscode.OpenDialogOptions,
) {
  if (selected?.length) return selected;
  return clicked ? [clicked] : ((await vscode.window.showOpenDialog(dialog)) ?? []);
}

/** The order of a selection is too easily an accident, so the user says which is the baseline. */
async function baselineFirst(files: vscode.Uri[]): Promise<vscode.Uri[]> {
  if (files.length < 2) return files;
  const choices = files.map((file) => ({
    label: inert(vscode.workspace.asRelativePath(file)),
    file,
  }));
  const choice = await vscode.window.showQuickPick(choices, {
    placeHolder: "Which is the baseline?",
  });
  return choice ? [choice.file, ...files.filter((file) => file !== choice.file)] : [];
}

async function askForPair(): Promise<vscode.Uri[]> {
  const baseline = await vscode.window.showOpenDialog({ title: "The baseline" });
  const candidate = baseline && (await vscode.window.showOpenDialog({ title: "The candidate" }));
  return baseline && candidate ? [...baseline, ...candidate] : [];
}
