// Tune: asks what to improve and whether the answers may change, and shows what the search found.

import * as path from "node:path";
import * as vscode from "vscode";
import { addressOf, openPage } from "./address";
import type { Tuning } from "./cli/results";
import { askForDevice } from "./devices";
import { fileFrom, workingFolder } from "./files";
import { hasUsersFlag, measure } from "./measure";
import { inert } from "./messages";

const REMEMBERED_FLOOR = "agreementFloor";

const GOALS = [
  { label: "Latency", description: "the time of one run", goal: "latency" },
  { label: "Memory", description: "the peak of the process", goal: "memory" },
  { label: "Decoding", description: "a language model's tokens a second", goal: "decode" },
];

export async function tune(model: vscode.Uri, memory: vscode.Memento): Promise<void> {
  const target = await askForDevice(memory, model);
  const goal = target && (await askForGoal(model));
  const precision = goal && (await askForPrecision(model, memory));
  if (!target || !goal || !precision) return;
  const name = path.basename(model.fsPath);
  const tuning = await measure<Tuning>({
    title: `Tuning ${name} on ${target}`,
    command: "tune",
    args: [model.fsPath, "--on", target, ...goal, ...precision],
    resource: model,
    showsPartial: true,
  });
  if (!tuning) return;
  const inputs = tuning.captures.map((file) => fileFrom(file, model));
  const page = tuning.report ? fileFrom(tuning.report, model) : undefined;
  await openPage(addressOf({ inputs, page }, `Tuning ${name}`));
  await announce(tuning, model);
}

/** Gives arguments, or nothing when the user cancelled. So does `askForPrecision`. */
async function askForGoal(model: vscode.Uri): Promise<string[] | undefined> {
  if (hasUsersFlag("tune", "--for", model)) return [];
  const choice = await vscode.window.showQuickPick(GOALS, { placeHolder: "What should improve?" });
  return choice && ["--for", choice.goal];
}

async function askForPrecision(model: vscode.Uri, memory: vscode.Memento) {
  if (!/\.onnx$/i.test(model.path) || hasUsersFlag("tune", "--min", model)) return [];
  const settingsOnly = { label: "Settings only", description: "the answers stay the same" };
  const choice = await vscode.window.showQuickPick(
    [settingsOnly, { label: "Also quantise…", description: "needs a folder of real inputs" }],
    { placeHolder: "May the model change?" },
  );
  if (!choice) return undefined;
  if (choice === settingsOnly) return [];
  const inputs = hasUsersFlag("tune", "--input", model) ? [] : await askForInputs(model);
  const floor = inputs && (await askForFloor(memory));
  return inputs && floor ? [...inputs, "--min", floor] : undefined;
}

async function askForInputs(model: vscode.Uri): Promise<string[] | undefined> {
  const [folder] =
    (await vscode.window.showOpenDialog({
      title: "A folder of real inputs, one sample in each file",
      canSelectFiles: false,
      canSelectFolders: true,
      defaultUri: vscode.Uri.file(workingFolder(model)),
    })) ?? [];
  return folder && ["--input", folder.fsPath];
}

async function askForFloor(memory: vscode.Memento): Promise<string | undefined> {
  const typed = await vscode.window.showInputBox({
    prompt:
      "How closely must the outputs agree with the original's? " +
      "sqnr is signal to noise in dB, and top1 the percentage of top choices that stay.",
    value: memory.get(REMEMBERED_FLOOR, "sqnr=20"),
    validateInput: (text) =>
      /^(sqnr|top1)=\d+(\.\d+)?$/.test(text.trim()) ? undefined : "Give sqnr=20 or top1=98, say",
  });
  if (typed) await memory.update(REMEMBERED_FLOOR, typed.trim());
  return typed?.trim();
}

async function announce({ headline, winner }: Tuning, model: vscode.Uri): Promise<void> {
  const file = winner && fileFrom(winner.model, model);
  const actions = file && file.fsPath !== model.fsPath ? ["Show the New Model"] : [];
  if (await vscode.window.showInformationMessage(inert(headline), ...actions))
    await vscode.commands.executeCommand("revealInExplorer", file);
}
