// A source file on this machine, and where in it the lines that a model recorded are now.

import * as vscode from "vscode";
import type { Location } from "../cli/results";
import { align, callAbove, digestOf } from "./alignment";

const LARGEST_BYTES = 8 * 2 ** 20;

/** For models that recorded no code: that of each file when its lines were first shown. */
const firstSeen = new Map<string, Map<number, string>>();

/** Indexes of lines, from 0. */
export interface Place {
  index: number;
  /** The normalisation's line, where the cost was moved from there to its own layer's line. */
  movedFrom?: number;
}

/** The scripts that were found, by their recorded paths. */
export type Scripts = Map<string, Script>;

export class Script {
  private text?: string;
  private lines: string[] = [];
  private indexes = new Map<number, number>();

  private constructor(
    readonly uri: vscode.Uri,
    private readonly digests: Map<number, string>,
    readonly hasRecordedCode: boolean,
  ) {}

  static async read(uri: vscode.Uri, locations: Location[]): Promise<Script> {
    const text = await textOf(uri);
    const recorded = new Map<number, string | null | undefined>();
    for (const { line, line_digest } of locations) {
      if (line) recorded.set(line, recorded.get(line) ?? line_digest);
    }
    const hasCode = [...recorded.values()].some(Boolean);
    const key = [uri, ...[...recorded.keys()].sort()].join();
    const digests = (!hasCode && firstSeen.get(key)) || filledIn(recorded, linesOf(text));
    if (!hasCode && digests.size) firstSeen.set(key, digests);
    const script = new Script(uri, digests, hasCode);
    script.update(text);
    return script;
  }

  get foundLines(): number {
    return this.indexes.size;
  }

  get lostLines(): number {
    return this.digests.size - this.indexes.size;
  }

  /** Tells whether the text is new. */
  update(text: string): boolean {
    if (text === this.text) return false;
    this.text = text;
    this.lines = linesOf(text);
    this.indexes = align(this.digests, this.lines);
    return true;
  }

  /** Nothing, where the line's code has changed since the export. */
  place({ line, cost_of }: Location): Place | undefined {
    const index = line ? this.indexes.get(line) : undefined;
    if (index === undefined) return undefined;
    const call = cost_of ? callAbove(this.lines, index, cost_of) : undefined;
    return call === undefined ? { index } : { index: call, movedFrom: index };
  }
}

function filledIn(recorded: Map<number, string | null | undefined>, lines: string[]) {
  const digests = new Map<number, string>();
  for (const [line, known] of recorded) {
    const digest = known ?? digestOf(lines[line - 1] ?? "");
    if (digest) digests.set(line, digest);
  }
  return digests;
}

function linesOf(text: string): string[] {
  return text.split(/\r\n?|\n/);
}

/** With the edits that are not saved yet. */
async function textOf(uri: vscode.Uri): Promise<string> {
  const open = vscode.workspace.textDocuments.find((each) => String(each.uri) === String(uri));
  if (open) return open.getText();
  try {
    if ((await vscode.workspace.fs.stat(uri)).size > LARGEST_BYTES) return "";
    return new TextDecoder().decode(await vscode.workspace.fs.readFile(uri));
  } catch {
    return ""; // A file that cannot be read has none of the lines.
  }
}
