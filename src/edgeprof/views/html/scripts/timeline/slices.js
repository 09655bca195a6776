// Lanes of bars: runs, operators and events.
//
// A lane has a `title`, a `height`, `draw(pen, view, width, height)`, and `values(time)`: the `name`
// and `text` of all that it holds at that time. A lane of bars also has `at(time, y, slack)`, which
// gives the `lines` that describe one bar and perhaps a way to `select` it.

import { UNKNOWN, duration, shorten } from "../core/format.js";
import { groupBy, highest } from "../core/lists.js";
import { select, selectedIn } from "../core/selection.js";
import { costColour, cssValue, seriesColour } from "../core/theme.js";
import { GAP_TRACK } from "./canvas.js";

const ROW = 22;
const PADDING = 6;
const MOST_ROWS = 12;
const LETTER_WIDTH = 6.4;
const RUN_LOOK = {
  warmup: ["Warm-up", "other"],
  timed: ["Timed", "run"],
  profiled: ["Profiled", "run-profiled"],
};

function toSlices(series) {
  return series.start_us.map((start, at) => ({ start, end: start + series.duration_us[at], at }));
}

/** Puts each slice on the first row that is free, so nested and overlapping ones stack. */
function stack(slices) {
  const freeFrom = [];
  for (const slice of slices) {
    const free = freeFrom.findIndex((time) => time <= slice.start + 1e-4);
    slice.row = Math.min(MOST_ROWS - 1, free < 0 ? freeFrom.length : free);
    freeFrom[slice.row] = Math.max(freeFrom[slice.row] ?? 0, slice.end);
  }
  return 1 + highest(slices, (slice) => slice.row);
}

function sliceLane({ title, subtitle, series, slices, name, colour, lines, faded, onSelect }) {
  const rows = stack(slices);
  const draw = (pen, view, width) => {
    const scale = width / (view.to - view.from);
    const fade = faded?.();
    const isFaded = fade ?? (() => false);
    const drawnTo = new Array(rows).fill(-Infinity);
    for (const slice of slices) {
      if (slice.start > view.to) break;
      if (slice.end < view.from) continue;
      const left = Math.max(0, (slice.start - view.from) * scale);
      const size = Math.min(width, (slice.end - view.from) * scale) - left;
      // Of the many slices that share a pixel one is enough, but a selected one must show.
      if (size < 1 && left < drawnTo[slice.row] && (!fade || fade(slice))) continue;
      drawnTo[slice.row] = left + Math.max(1, size);
      const top = PADDING + slice.row * ROW;
      pen.globalAlpha = isFaded(slice) ? 0.25 : 1;
      pen.fillStyle = cssValue(colour(slice));
      pen.fillRect(left, top, size > 3 ? size - 1 : Math.max(1, size), ROW - 2);
      if (size < 5 * LETTER_WIDTH) continue;
      pen.fillStyle = cssValue(isFaded(slice) ? "text" : "on-colour");
      pen.globalAlpha = isFaded(slice) ? 0.6 : 1;
      pen.fillText(
        shorten(name(slice), Math.floor((size - 8) / LETTER_WIDTH)),
        left + 4,
        top + ROW / 2 - 0.5,
        size - 8,
      );
    }
  };
  const around = (time, margin) =>
    slices.filter((slice) => slice.start - margin <= time && time < slice.end + margin);
  // The keyboard gives no `y`, and means the innermost bar.
  const at = (time, y, slack) => {
    const isMeant = (slice) => y === undefined || slice.row === Math.floor((y - PADDING) / ROW);
    const slice = around(time, 0).findLast(isMeant) ?? around(time, slack).findLast(isMeant);
    return (
      slice && {
        lines: [name(slice), duration(slice.end - slice.start), ...lines(slice)],
        select: onSelect && (() => onSelect(slice)),
      }
    );
  };
  const values = (time) => {
    const found = around(time, 0);
    // Where bars were left out, an empty spot does not mean that nothing ran.
    if (!found.length && series.start_us.length < series.total)
      return [{ name: "Not all are on this page", text: UNKNOWN }];
    return found.map((slice) => ({ name: name(slice), text: duration(slice.end - slice.start) }));
  };
  return { title, subtitle, height: rows * ROW + 2 * PADDING - 2, draw, at, values };
}

export function runLanes({ runs }) {
  if (!runs.total) return [];
  const look = ({ at }) => RUN_LOOK[runs.phase[at]];
  const name = (slice) => `${look(slice)[0]} run ${runs.id[slice.at] + 1}`;
  return [
    sliceLane({
      title: "Runs",
      series: runs,
      slices: toSlices(runs),
      name,
      colour: (slice) => look(slice)[1],
      lines: () => [],
    }),
  ];
}

/** One lane for each engine. */
export function operatorLanes({ timeline: { spans }, operators, label }) {
  const operatorOf = ({ at }) => operators.get(spans.operator[at]);
  const slices = toSlices(spans).filter(operatorOf);
  const faded = () => {
    const selected = selectedIn(label);
    return selected.size ? (slice) => !selected.has(spans.operator[slice.at]) : null;
  };
  return [...groupBy(slices, (slice) => operatorOf(slice).engine)].map(([engine, own]) =>
    sliceLane({
      title: "Operators",
      subtitle: engine?.replace(/ExecutionProvider$/, ""),
      series: spans,
      slices: own,
      name: (slice) => operatorOf(slice).layer,
      colour: (slice) => costColour([operatorOf(slice)]),
      lines: (slice) => [operatorOf(slice).type, `Thread ${spans.thread[slice.at]}`],
      faded,
      onSelect: (slice) => select(label, [operatorOf(slice).id]),
    }),
  );
}

export function eventLanes({ events }) {
  const processes = [...new Set(events.flatMap((track) => track.process))].filter(Boolean);
  // The process's memory has a gap after every round, which its own lanes show.
  const isRoutine = ({ track, attributes }) =>
    track === GAP_TRACK && attributes.every(({ counter }) => counter === "process.memory");
  const shown = events.filter((track) => !isRoutine(track));
  return shown.map((track) => {
    const attributeLine = ([key, value]) =>
      key.endsWith("_us") && typeof value === "number"
        ? `${key.slice(0, -3)}: ${duration(value)}`
        : `${key}: ${value}`;
    return sliceLane({
      title: track.track,
      series: track,
      slices: toSlices(track),
      name: ({ at }) => [track.process[at], track.name[at]].filter(Boolean).join(": "),
      colour: ({ at }) =>
        track.track === GAP_TRACK ? "overhead" : seriesColour(processes.indexOf(track.process[at])),
      lines: ({ at }) => Object.entries(track.attributes[at]).slice(0, 10).map(attributeLine),
    });
  });
}
