// Lanes of counter readings. slices.js says what a lane is.

import { byKind, counterTitle, reading } from "../core/counters.js";
import { UNKNOWN } from "../core/format.js";
import { highest } from "../core/lists.js";
import { cssValue, seriesColour } from "../core/theme.js";
import { drawSteps, gapsOf, positionAt, valueRange } from "./canvas.js";

const OWN_LANES_UP_TO = 3; // Tracks of one counter. More than that share a lane.
// In pixels.
const STRIP = 12;
const SHARED_HEIGHT = { least: 84, most: 200 };
const PADDING = 4;

export function counterLanes(timeline) {
  return byKind(timeline.counters).flatMap((tracks) => {
    const lines = tracks
      .toSorted((first, second) => first.track.localeCompare(second.track, "en", { numeric: true }))
      .map((series) => ({ series, gaps: gapsOf(series, timeline), peak: highest(series.value) }));
    return lines.length > OWN_LANES_UP_TO
      ? [sharedLane(lines)]
      : lines.map((line) => ownLane(line, valueRange(tracks)));
  });
}

/** The reading that holds at a time or, where readings were thinned, the range that it lies in. */
function readingAt({ series, gaps, colour }, time) {
  const at = positionAt(series.time_us, time);
  const isKnown = at >= 0 && !gaps.some(([start, end]) => start < time && time < end);
  const [low, high] = [series.low ?? series.value, series.value].map((values) =>
    isKnown ? reading(values[at], series) : UNKNOWN,
  );
  const isRange = low !== high;
  return { name: series.track, text: isRange ? `${low} to ${high}` : high, isRange, colour };
}

function scaleOf([low, high], series) {
  return [reading(high, series), low ? reading(low, series) : "0"];
}

function ownLane(line, range) {
  const { series, gaps } = line;
  const look = { range, gaps, colour: "accent", filled: true };
  return {
    title: counterTitle(series.name),
    subtitle: series.track,
    height: 50,
    scale: () => scaleOf(range, series),
    draw: (pen, view, width, height) => drawSteps(pen, series, { ...look, view, width, height }),
    values: (time) => [readingAt(line, time)],
  };
}

/** It also has `tracks`, of which `choose(names)` shows some and `stress(name)` one above all. */
function sharedLane(lines) {
  const [{ series: first }] = lines;
  let shown, range, asStrips, stressed;

  function choose(names) {
    const chosen = lines.filter(({ series }) => names.includes(series.track));
    shown = chosen.length ? chosen : lines;
    range = valueRange(shown.map(({ series }) => series));
    // Many loads as lines are a tangle, so each gets a strip that darkens with its value.
    asStrips = first.unit === "%" && shown.length > OWN_LANES_UP_TO;
    // Colours are few, and go to the tracks with the highest peaks.
    const ranked = shown.toSorted((one, other) => other.peak - one.peak);
    for (const line of lines) {
      line.rank = ranked.indexOf(line);
      line.colour = asStrips || line.rank < 0 ? null : seriesColour(line.rank);
    }
  }

  function draw(pen, view, width, height) {
    const opacityOf = (line) => (!shown.includes(stressed) || line === stressed ? 1 : 0.15);
    if (asStrips) return drawStrips(pen, shown, { view, width, height, opacityOf });
    for (const line of shown.toSorted((one, other) => other.rank - one.rank)) {
      const colour = line === stressed && line.colour === "other" ? "text" : line.colour;
      pen.globalAlpha = opacityOf(line);
      drawSteps(pen, line.series, { view, range, gaps: line.gaps, width, height, colour });
    }
  }

  choose([]);
  const wanted = asStrips ? STRIP * lines.length + 2 * PADDING : 0;
  const height = Math.min(SHARED_HEIGHT.most, Math.max(SHARED_HEIGHT.least, wanted));
  const stripNames = () =>
    STRIP * shown.length <= height ? shown.map(({ series }) => series.track) : [];
  return {
    title: counterTitle(first.name),
    subtitle: `${lines.length} tracks`,
    height,
    scale: () => (asStrips ? stripNames() : scaleOf(range, first)),
    hasStrips: () => asStrips,
    draw,
    values: (time) => shown.map((line) => readingAt(line, time)),
    tracks: () =>
      lines.map(({ series, colour, rank }) => ({ name: series.track, colour, isShown: rank >= 0 })),
    choose,
    stress: (name) => (stressed = lines.find(({ series }) => series.track === name)),
  };
}

/** Each pixel shows the highest reading within it. */
function drawStrips(pen, lines, { view, width, height, opacityOf }) {
  const stripHeight = (height - 2 * PADDING) / lines.length;
  const timeAt = (x) => view.from + (x / width) * view.length;
  pen.fillStyle = cssValue("accent");
  lines.forEach((line, row) => {
    const { series, gaps } = line;
    const opacity = opacityOf(line);
    for (let x = 0; x < width; x++) {
      const [from, to] = [timeAt(x), timeAt(x + 1)];
      const last = positionAt(series.time_us, to);
      if (last < 0 || gaps.some(([start, end]) => start <= from && to <= end)) continue;
      const peak = highest(
        series.value.slice(Math.max(0, positionAt(series.time_us, from)), last + 1),
      );
      pen.globalAlpha = opacity * (0.05 + 0.95 * Math.min(1, Math.max(0, peak / 100)));
      pen.fillRect(x, PADDING + row * stripHeight, 1, Math.max(1, stripHeight - 1));
    }
  });
}
