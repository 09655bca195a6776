// Profile and Record, and how any command that uses a device is run.

import * as path from "node:path";
import * as vscode from "vscode";
import { type Progress, type Running, parse, start } from "./cli/process";
import type { Measurement } from "./cli/results";
import { askForDevice } from "./devices";
import { fileFrom } from "./files";
import { askForLayer } from "./layer";
import { inert } from "./messages";

interface Job {
  title: string;
  command: "run" | "record" | "tune";
  args: string[];
  resource?: vscode.Uri;
  /** What the command prints after Cancel is worth showing. */
  showsPartial?: boolean;
}

const active = new Set<Running>();

/** Gives the captures, or none when the user cancelled. */
export async function profile(models: vscode.Uri[], memory: vscode.Memento) {
  const target = await askForDevice(memory, models[0]);
  if (!target) return [];
  const files = models.map((model) => model.fsPath);
  const needsLayer =
    target !== "local" &&
    files.some((file) => /\.vgf$/i.test(file)) &&
    !hasUsersFlag("run", "--layer", models[0]);
  const layer = needsLayer ? await askForLayer(memory) : [];
  if (!layer) return [];
  const title = `Profiling ${files.map((file) => path.basename(file)).join(", ")} on ${target}`;
  const args = [...files, "--on", target, ...layer];
  return capturesOf({ title, command: "run", args, resource: models[0] });
}

export async function record(memory: vscode.Memento) {
  const target = await askForDevice(memory);
  if (!target) return [];
  const seconds = await vscode.window.showInputBox({
    prompt: "For how many seconds? Leave it empty to record until you cancel.",
    validateInput: (text) =>
      !text.trim() || Number(text) > 0 ? undefined : "Give a number above 0",
  });
  if (seconds === undefined) return [];
  const duration = seconds.trim() ? ["--duration", String(Number(seconds))] : [];
  const title = `Recording on ${target} (Cancel stops and keeps it)`;
  return capturesOf({ title, command: "record", args: ["--on", target, ...duration] });
}

/** Lets running commands restore their devices before the editor closes. */
export async function cancelAll(): Promise<void> {
  for (const running of active) running.cancel();
  await Promise.allSettled([...active].map((running) => running.output));
}

function usersArguments(command: string, resource?: vscode.Uri): string[] {
  const settings = vscode.workspace.getConfiguration("edgeprof", resource);
  return settings.get<string[]>(`${command}Arguments`, []);
}

export function hasUsersFlag(command: string, flag: string, resource?: vscode.Uri): boolean {
  return usersArguments(command, resource).some((argument) => argument.split("=")[0] === flag);
}

async function capturesOf(job: Job): Promise<vscode.Uri[]> {
  const result = await measure<Measurement>(job);
  return result?.captures.map((file) => fileFrom(file, job.resource)) ?? [];
}

/** Gives the command's JSON, or nothing when the user cancelled. */
export async function measure<Result>(job: Job): Promise<Result | undefined> {
  const { title, command, args, resource } = job;
  // The user's own arguments come last, where they may hold `-- COMMAND`.
  const extra = usersArguments(command, resource);
  const line = [command, ...args, "--json", "--progress", "json", ...extra];
  const location = vscode.ProgressLocation.Notification;
  const output = await vscode.window.withProgress(
    { location, title: inert(title), cancellable: true },
    async (bar, token) => {
      const running = await start(line, resource, reporterTo(bar));
      return (await outputOf(running, token)) ?? (job.showsPartial ? running.printed() : "");
    },
  );
  if (output) return parse<Result>(output);
  void vscode.window.showInformationMessage("Cancelled.");
  return undefined;
}

async function outputOf(running: Running, token: vscode.CancellationToken) {
  active.add(running);
  token.onCancellationRequested(() => {
    running.cancel();
    const location = vscode.ProgressLocation.Notification;
    const ended = () => Promise.allSettled([running.output]);
    void vscode.window.withProgress({ location, title: "Restoring the device" }, ended);
  });
  try {
    return await running.output;
  } finally {
    active.delete(running);
  }
}

function reporterTo(bar: vscode.Progress<{ message: string; increment?: number }>) {
  let shownPercent = 0;
  return ({ task, completed, total, message }: Progress) => {
    const percent = total ? (100 * (completed ?? 0)) / total : shownPercent;
    // The bar only moves by steps, and never back.
    const increment = percent > shownPercent ? percent - shownPercent : undefined;
    shownPercent += increment ?? 0;
    const text = task?.replace(/^(adb|ssh):\S+, /, "") ?? message ?? ""; // The title has the device.
    bar.report({ message: inert(text), increment });
  };
}
