// Finds the lines that a model recorded at export in a file that may have been edited since.
// Recorded lines count from 1, as in a traceback, and indexes of today's lines from 0.

import { createHash } from "node:crypto";

const DEFINITION = /^\s*(async\s+def|def|class)\s/;
/** Recorded lines that were this close are taken to be in one function. */
const CLOSE_LINES = 2;

/** Recorded lines in a row that have all moved by the same distance. */
interface Run {
  lines: number[];
  shift: number;
}

function codeOf(line: string): string {
  return line.replace(/#.*/s, "");
}

/** As `Frame.digest` in `graphs/frames.py`. Spaces and a comment do not count. */
export function digestOf(line: string): string | undefined {
  const code = codeOf(line).replace(/\s/g, "");
  return code ? createHash("sha256").update(code).digest("hex").slice(0, 8) : undefined;
}

/**
 * Gives today's index of each recorded line that is still there. A line such as `x = F.relu(x)`
 * stands in many places, so the longest runs are placed first, and decide for their neighbours.
 */
export function align(digests: Map<number, string>, text: string[]): Map<number, number> {
  const free = new Map([...digests.values()].map((digest) => [digest, new Set<number>()]));
  text.forEach((line, index) => free.get(digestOf(line) ?? "")?.add(index));
  const placed = new Map<number, number>();
  const candidatesOf = (line: number) => free.get(digests.get(line) ?? "") ?? new Set<number>();
  let waiting = [...digests.keys()].sort((first, second) => first - second);

  for (let run; (run = longestRun(waiting, candidatesOf, placed));) {
    const { lines, shift } = run;
    for (const line of lines) {
      const isCertain = lines.length > 1 || fitsAlone(line, shift, candidatesOf(line).size);
      if (!isCertain) continue;
      candidatesOf(line).delete(line + shift);
      placed.set(line, line + shift);
    }
    waiting = waiting.filter((line) => !lines.includes(line));
  }
  return placed;

  /** A line that was deleted must not be mistaken for its like in another function. */
  function fitsAlone(line: number, shift: number, candidates: number): boolean {
    const [near, index] = nearest(line, placed) ?? [];
    if (near === undefined || index === undefined) return candidates === 1 || shift === -1;
    if (shift === index - near) return true;
    if (Math.abs(near - line) > CLOSE_LINES) return candidates === 1;
    return startOfFunction(text, line + shift) === startOfFunction(text, index);
  }
}

/** Among equals, the one that moved most like the lines that are placed. */
function longestRun(
  waiting: number[],
  candidatesOf: (line: number) => Set<number>,
  placed: Map<number, number>,
): Run | undefined {
  let best = { end: 0, length: 0, shift: 0, surprise: 0 };
  let lengths = new Map<number, number>();
  waiting.forEach((line, position) => {
    const [near, index] = nearest(line, placed) ?? [1, 0];
    const shifts = [...candidatesOf(line)].map((candidate) => candidate - line);
    lengths = new Map(shifts.map((shift) => [shift, 1 + (lengths.get(shift) ?? 0)]));
    for (const [shift, length] of lengths) {
      const surprise = Math.abs(shift - (index - near));
      if (length > best.length || (length === best.length && surprise < best.surprise))
        best = { end: position + 1, length, shift, surprise };
    }
  });
  const { end, length, shift } = best;
  return length ? { lines: waiting.slice(end - length, end), shift } : undefined;
}

function nearest(line: number, placed: Map<number, number>): [number, number] | undefined {
  let best: [number, number] | undefined;
  for (const entry of placed) {
    if (!best || Math.abs(entry[0] - line) < Math.abs(best[0] - line)) best = entry;
  }
  return best;
}

function startOfFunction(text: string[], index: number): number {
  while (index > 0 && !DEFINITION.test(text[index] ?? "")) index--;
  return index;
}

/**
 * The one line above `index`, in its function, that calls a module: `self.conv(x)` for
 * `block.conv`, and `self.convs[i](x)` for `convs.2`. Of several, none is known to be the one.
 */
export function callAbove(text: string[], index: number, module: string): number | undefined {
  const [, name, items = ""] = /(\w*[^\W\d]\w*)((?:\.\d+)*)$/.exec(module) ?? [];
  if (!name) return undefined;
  const subscripts = items.replace(/\.(\d+)/g, String.raw`\[($1|[^\]\d][^\]]*)\]`);
  const call = new RegExp(String.raw`\.${name}${subscripts}\(`);
  const calls = [];
  for (let above = startOfFunction(text, index); above < index; above++) {
    if (call.test(codeOf(text[above] ?? ""))) calls.push(above);
  }
  return calls.length === 1 ? calls[0] : undefined;
}
