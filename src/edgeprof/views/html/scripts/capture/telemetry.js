// What the hardware did meanwhile: tiles for the first screen, tables under the timeline.

import { costColumn, figure, text } from "../core/columns.js";
import { byKind, counterTitle, inDisplayOrder, reading } from "../core/counters.js";
import { caption, card, columns, facts, h, swatch } from "../core/dom.js";
import {
  UNKNOWN,
  count,
  duration,
  metric,
  optional,
  percent,
  plural,
  quantity,
  signed,
} from "../core/format.js";
import { meter } from "../core/pane.js";
import { showTab } from "../core/state.js";
import { tableCard } from "../core/table.js";
import { sparkline } from "../timeline/canvas.js";

const MOST_TILES = 12;
// Limits, flags and a temperature of unknown unit are left to the timeline.
const WITHOUT_TILE = /\.limit$|^(npu\.temperature|cooling\.state|throttled)$/;

const microseconds = (title, key, options) => costColumn(title, key, "us", { key, ...options });

/** Pairs for the first screen's row of figures. */
export function telemetryStatistics({ telemetry, latency }) {
  if (!telemetry) return [];
  const { npu_jobs: jobs, throttling, pacing, drift, gaps } = telemetry;
  const isRecording = latency.source === null;
  const throttled = throttling?.length ? "Seen" : isRecording && throttling ? "None seen" : null;
  return [
    ["NPU jobs", jobs && count(jobs.count)],
    ["NPU in flight", jobs && isRecording ? duration(jobs.busy_us) : null],
    ["Missed frames", pacing && `${count(pacing.missed)} of ${count(pacing.frames)}`],
    ["Drift", drift && signed(drift.change, percent)],
    ["Throttling", throttled],
    ["Gaps in the data", gaps ? count(gaps) : null],
  ];
}

/** A tile for each kind of counter. */
export function telemetryOverview({ summary, timeline }) {
  const kinds = byKind(summary.counters.filter(({ name }) => !WITHOUT_TILE.test(name)));
  if (!kinds.length)
    return summary.operators.length
      ? null
      : (jobCard(summary.telemetry?.npu_jobs) ?? eventCard(summary));
  const rest = kinds.length - MOST_TILES;
  return [
    h(
      ".tiles",
      kinds.slice(0, MOST_TILES).map((tracks) => tile(tracks, timeline)),
    ),
    rest > 0 && caption(`The Timeline tab has ${plural(rest, "more counter")}.`),
    summary.latency.source === null && jobCard(summary.telemetry?.npu_jobs),
  ];
}

/** The highest mean and the highest peak of the tracks. Each may be another track's. */
function tile(tracks, timeline) {
  const highestBy = (key, first) =>
    tracks.reduce((most, track) => (track[key] > most[key] ? track : most), first);
  const steady = highestBy("mean", tracks[0]);
  const peaking = highestBy("max", steady);
  const hasPeak = steady.name !== "npu.opp";
  const colours = new Map([[steady, "accent"]]);
  if (hasPeak && peaking !== steady) colours.set(peaking, "series-2");
  const lines = [...colours].flatMap(([{ name, track, unit }, colour]) =>
    (timeline?.counters ?? [])
      .filter((series) => series.name === name && series.track === track && series.unit === unit)
      .map((series) => [series, colour]),
  );
  const row = (counter, key, what) =>
    h(
      "span.tile-row",
      h("strong", reading(counter[key], counter)),
      h("span.muted", what),
      h(
        "span.muted.clipped-end",
        { title: counter.track },
        colours.size > 1 && swatch(colours.get(counter)),
        counter.track,
      ),
    );
  const isSeveral = tracks.length > 1;
  return h(
    "button.card.tile",
    { type: "button", onclick: () => showTab("Timeline") },
    h("span.label", counterTitle(steady.name), isSeveral && `, ${tracks.length} tracks`),
    row(steady, "mean", isSeveral ? "highest mean" : "mean"),
    hasPeak ? row(peaking, "max", "peak") : h("span.muted", "0 is the fastest"),
    lines.length > 0 && sparkline(lines, timeline),
  );
}

export function telemetryCards(summary) {
  const telemetry = summary.telemetry;
  return [
    jobCard(telemetry?.npu_jobs),
    counterCard(summary),
    telemetry && [
      clockCard(telemetry.clocks),
      columns(throttleCard(telemetry.throttling ?? []), energyCard(telemetry.energy)),
    ],
    eventCard(summary),
  ];
}

/** Of `--sustain` and `--pace`. These need no counters, so they stand beside the latency. */
export function scheduleCards({ telemetry }) {
  return telemetry && [driftCard(telemetry.drift), pacingCard(telemetry.pacing)];
}

function counterCard({ counters, telemetry }) {
  const value = (title, key) => figure(title, key, null, { show: reading });
  const loadOf = (row) =>
    telemetry?.loads.find(({ name, track }) => name === row.name && track === row.track);
  const list = [
    text("Counter", "name", { show: counterTitle }),
    text("Track", "track", { wide: true }),
    value("Lowest", "min"),
    value("Mean", "mean"),
    value("Peak", "max"),
    microseconds("Busy", "busy_us", { value: (row) => loadOf(row)?.busy_us, minor: true }),
    figure("Readings", "count", count, { minor: true }),
    text("unit", "unit", { csvOnly: true }),
  ];
  return tableCard("Counters", {
    about: "Means are weighted by time.",
    columns: list,
    rows: inDisplayOrder(counters),
  });
}

function eventCard({ events }) {
  const list = [
    text("Track", "track"),
    text("Name", "name", { wide: true }),
    figure("Count", "count", count),
    microseconds("Total", "total_us"),
  ];
  return tableCard("Events", { columns: list, rows: events });
}

function jobCard(jobs) {
  if (!jobs) return null;
  const list = [
    text("Process", "process", { wide: true }),
    figure("PID", "pid", (pid) => String(pid ?? UNKNOWN)),
    figure("Jobs", "jobs", count),
    microseconds("Queued", "queued_us"),
    microseconds("In flight", "in_flight_us"),
    microseconds("On engines", "engine_us"),
  ];
  const remarks = [
    ...jobs.engines.map(({ engine, busy_us: busy }) => `${engine} busy ${duration(busy)}`),
    jobs.failed && `${plural(jobs.failed, "job")} failed`,
    jobs.unfinished && `${plural(jobs.unfinished, "job")} unfinished`,
  ];
  return tableCard("NPU time by process", {
    about: remarks.filter(Boolean).join(" · "),
    columns: list,
    rows: jobs.processes,
  });
}

function clockCard(clocks) {
  const changing = inDisplayOrder(clocks).filter((clock) => clock.steps.length > 1);
  if (!changing.length) return null;
  const lists = changing.map((clock) =>
    h(
      "section",
      h("h3.label", `${counterTitle(clock.name)}, ${clock.track}`),
      clock.steps.map((step) =>
        meter(h("span", reading(step.value, clock)), percent(step.share), step.share),
      ),
    ),
  );
  return card("Time at each clock", {}, h(".tiles", lists));
}

function throttleCard(rows) {
  const list = [
    text("Source", "source", { wide: true }),
    microseconds("From", "first_us"),
    microseconds("For", "time_us"),
    figure("Share", "share", percent),
    figure("Of timed runs", "share_of_runs", percent),
  ];
  return tableCard("Throttling", { columns: list, rows });
}

function energyCard(rows) {
  const joules = (value) =>
    optional(value, (known) => (known < 1 ? quantity(1e3 * known, "mJ") : quantity(known, "J"))) ??
    UNKNOWN;
  const list = [
    text("Sensor", "track", { wide: true }),
    figure("Mean", "mean_w", (watts) => quantity(watts, "W")),
    figure("Total", "total_j", joules),
    figure("Per inference", "per_inference_j", null, {
      show: (value, row) => (row.rough ? "roughly " : "") + joules(value),
    }),
  ];
  return tableCard("Energy", {
    about: "Idle draw is included, and sensors may overlap.",
    columns: list,
    rows,
  });
}

function driftCard(drift) {
  if (!drift) return null;
  const list = [
    microseconds("From", "start_us"),
    figure("Runs", "runs", count),
    microseconds("Median", "median_us"),
    figure("Change", "change", (change) => signed(change, percent), {
      value: (row) => row.change,
    }),
    figure("Hottest", "temperature_c", (value) => quantity(value, "°C")),
    figure("CPU clock", "cpu_frequency_hz", (value) => metric(value, "Hz")),
  ];
  return tableCard("Sustained run", {
    about: `Latency changed by ${signed(drift.change, percent)}.`,
    columns: list,
    rows: drift.windows,
  });
}

function pacingCard(pacing) {
  if (!pacing) return null;
  const list = facts([
    ["Asked for", `${metric(pacing.rate_hz, "Hz")}, a frame every ${duration(pacing.deadline_us)}`],
    ["Achieved", optional(pacing.achieved_hz, (rate) => metric(rate, "Hz"))],
    ["Missed", `${count(pacing.missed)} of ${plural(pacing.frames, "frame")}`],
    ["Most in a row", count(pacing.longest_streak)],
    ["Slowest frame", duration(pacing.worst_us)],
  ]);
  return card("Frame rate", {}, list);
}
