// Runs the command line, with no shell in between.

import { spawn } from "node:child_process";
import * as readline from "node:readline";
import * as vscode from "vscode";
import { workingFolder } from "../files";
import { locateProgram } from "./locate";

const SCHEMA = 1;
const ERROR_LINES = 4;
const INTERRUPTED_STATUS = 130;

export const log = vscode.window.createOutputChannel("edgeprof", { log: true });

export class CommandFailed extends Error {}

/** A line of `--progress json`. */
export interface Progress {
  task?: string;
  completed?: number | null;
  total?: number | null;
  message?: string;
}

export interface Running {
  /** Standard output once the command has ended, or nothing if it was cancelled. */
  output: Promise<string | undefined>;
  /** Standard output so far, which a cancelled command may have too. */
  printed(): string;
  /** As Ctrl-C: the command restores the device and then ends. Needs `--progress json`. */
  cancel(): void;
}

export async function start(
  args: string[],
  resource?: vscode.Uri,
  onProgress?: (progress: Progress) => void,
): Promise<Running> {
  const program = await locateProgram(resource);
  log.info(JSON.stringify([program, ...args]));
  const child = spawn(program, args, {
    cwd: workingFolder(resource),
    env: { ...process.env, PYTHONIOENCODING: "utf-8", NO_COLOR: "1" },
    shell: false,
    windowsHide: true,
  });
  const chunks: Buffer[] = [];
  const printed = () => Buffer.concat(chunks).toString("utf8");
  const lastLines: string[] = [];
  child.stdout.on("data", (chunk: Buffer) => chunks.push(chunk));
  child.stdin.on("error", () => log.debug("The command had ended before it was cancelled."));
  readline.createInterface(child.stderr).on("line", (line) => {
    const progress = asProgress(line);
    if (progress) onProgress?.(progress);
    else lastLines.push(line);
    if (progress?.task === undefined) log.info(progress?.message ?? line);
  });
  const output = new Promise<string | undefined>((resolve, reject) => {
    child.on("error", (error) => reject(new CommandFailed(`${program}: ${error.message}`)));
    child.on("close", (status, signal) => {
      // A gate that fails (1) or is undecided (4) still has its results.
      const hasResult = status === 0 || ((status === 1 || status === 4) && chunks.length > 0);
      if (hasResult) return resolve(printed());
      if (status === INTERRUPTED_STATUS) return resolve(undefined);
      const reason = errorIn(lastLines);
      reject(new CommandFailed(reason || `edgeprof ended with ${signal ?? `status ${status}`}.`));
    });
  });
  return { output, printed, cancel: () => child.stdin.write("cancel\n") };
}

export function parse<Result>(output: string): Result {
  const result = JSON.parse(output) as Result & { schema?: number };
  if (result.schema !== SCHEMA) {
    throw new CommandFailed("The edgeprof program is newer than this extension. Update it too.");
  }
  return result;
}

export async function runForJson<Result>(args: string[], resource?: vscode.Uri): Promise<Result> {
  const running = await start([...args, "--json"], resource);
  const output = await running.output;
  if (output === undefined) throw new CommandFailed("edgeprof was interrupted.");
  return parse<Result>(output);
}

/** The start of the last error, which names its cause; the log has the rest. */
function errorIn(lines: string[]): string {
  const first = lines.findLastIndex((line) => /^(edgeprof.*: )?error: /.test(line));
  const shown = first < 0 ? lines.slice(-ERROR_LINES) : lines.slice(first, first + ERROR_LINES);
  // A notification runs the lines together, so the first gets its full stop.
  return shown
    .join("\n")
    .trim()
    .replace(/^(.*\w)\n/, "$1.\n");
}

function asProgress(line: string): Progress | undefined {
  try {
    return line.startsWith("{") ? (JSON.parse(line) as Progress) : undefined;
  } catch {
    return undefined;
  }
}
