// Where the process's memory goes, and the tensors that are alive along the network.

import { chart } from "../core/chart.js";
import { caption, card, clipped, facts, h, legend, swatch } from "../core/dom.js";
import { count, isKnown, optional, sentenceCase, shapes, shorten, size } from "../core/format.js";
import { highest, lowest, sum } from "../core/lists.js";
import { select, selectedIn } from "../core/selection.js";
import { tableCard } from "../core/table.js";
import { seriesColour } from "../core/theme.js";
import { gapsOf, positionAt } from "../timeline/canvas.js";

const MOST_BARS = 600;
const UNITS = ["B", "KiB", "MiB", "GiB"];
const ABSENT = {
  peak_bytes: "The peak is unknown",
  peak_phase: "The parts of the peak are unknown",
  loaded_bytes: "The parts of the peak are unknown",
  mapped: "The share of mapped files is unknown",
  growth_per_run_bytes: "Growth from run to run was not checked",
  live_peak_bytes: "The live tensors are unknown",
  arena_used_bytes: "The allocator's own count is unknown",
};

export function hasMemory({ memory }) {
  return Boolean(memory) && (isKnown(memory.peak_bytes) || isKnown(memory.live_peak_bytes));
}

export function memoryCards(capture) {
  const { memory } = capture.summary;
  const absent = Object.entries(memory.absent).map(([key, why]) =>
    caption(`${ABSENT[key]}: ${why}.`),
  );
  return [
    isKnown(memory.peak_bytes) && [processCard(memory), courseCard(capture.timeline)],
    isKnown(memory.live_peak_bytes) && [liveCard(capture), tensorsCard(capture)],
    absent.length > 0 && card("What is not known", {}, absent),
  ];
}

function processCard(memory) {
  const phase = { load: ", while loading", run: ", while running" }[memory.peak_phase] ?? "";
  const cache = Math.min(memory.cache_bytes ?? 0, memory.run_added_bytes);
  const kept = [
    ["runtime", memory.runtime_bytes, 0],
    ["loaded model", memory.model_bytes, 1],
  ];
  const loading = [["only while loading", memory.load_transient_bytes, 2]];
  const running = [
    ["cache", cache, 4],
    ["added by running", memory.run_added_bytes - cache, 3],
  ];
  const withMapped = (name) =>
    optional(memory[name], (bytes) => {
      const mapped = memory.mapped?.[name];
      if (!isKnown(mapped)) return size(bytes);
      return `${size(bytes)}: ${size(bytes - mapped)} private, ${size(mapped)} mapped files`;
    });
  return card(
    `The process peaks at ${size(memory.peak_bytes)}${phase}`,
    { about: "Measured resident memory. The system can take back mapped files, but not the rest." },
    isKnown(memory.loaded_bytes) && [
      phaseBar("Loading", memory.load_peak_bytes, [...kept, ...loading], memory.peak_bytes),
      phaseBar("Running", memory.run_peak_bytes, [...kept, ...running], memory.peak_bytes),
    ],
    facts([
      ["Before the load", withMapped("runtime_bytes")],
      ["After the load", withMapped("loaded_bytes")],
      ["After the runs", withMapped("steady_bytes")],
      [
        "Growth",
        optional(memory.growth_per_run_bytes, (bytes) => (bytes ? `${size(bytes)} a run` : "None")),
      ],
    ]),
  );
}

function phaseBar(title, peak, everyPart, full) {
  const parts = everyPart.filter(([, bytes]) => bytes > 0);
  const total = sum(parts, ([, bytes]) => bytes);
  const segments = parts.map(([name, bytes, colour]) =>
    h("span", {
      title: sentenceCase(name),
      style: { flexGrow: bytes / total, background: `var(--${seriesColour(colour)})` },
    }),
  );
  const keys = parts.map(([name, bytes, colour]) =>
    h("li", swatch(seriesColour(colour)), h("span", sentenceCase(name)), h("strong", size(bytes))),
  );
  return h(
    ".breakdown.phase",
    h(".label-row", h("strong", title), h("span.muted", `up to ${size(peak)}`)),
    h(".stack", { style: { width: `${Math.min(100, (100 * peak) / full)}%` } }, segments),
    h("ul.legend", keys),
  );
}

/** An axis from 0 in the unit that suits `most`, and what to divide bytes by for it. */
function sizeAxis(most) {
  const power = Math.min(UNITS.length - 1, Math.floor(Math.log2(Math.max(most, 1)) / 10));
  const unit = 1024 ** power;
  const range = [0, (1.08 * Math.max(most, 1)) / unit];
  return [{ title: UNITS[power], range, grid: true, fixed: true }, unit];
}

function courseCard(timeline) {
  const tracks = timeline?.counters.filter(({ name }) => name === "process.memory") ?? [];
  if (!tracks.length) return null;
  const start = lowest(tracks, (series) => series.time_us[0]);
  const [[end]] = gapsOf(tracks[0], timeline);
  const [y, unit] = sizeAxis(highest(tracks, (series) => highest(series.value)));
  const seconds = (time) => (Math.min(time, end) - start) / 1e6;
  const draw = (plot) => {
    for (const [at, { time_us: times, value: values }] of [...tracks.entries()].reverse()) {
      const steps = values.slice(0, positionAt(times, end) + 1).flatMap((value, index) => [
        [seconds(times[index]), value / unit],
        [seconds(times[index + 1] ?? end), value / unit],
      ]);
      plot.line(steps, { colour: seriesColour(at), width: 2 });
    }
  };
  return card(
    "From the start to the last timed run",
    { about: "In the first round. The timeline has every round, beside the device's memory." },
    chart({
      label: "The process's memory over time",
      height: 220,
      x: { title: "Time", time: "s", range: [0, seconds(end) || 1], line: true },
      rows: [{ y, draw }],
    }),
    legend(tracks.map(({ track }, at) => [sentenceCase(track), seriesColour(at)])),
  );
}

function operatorIds({ operators }) {
  return new Map(operators.map(({ layer, id }) => [layer, id]));
}

/** Each bar shows the fullest of the layers that it covers. */
function barsOf(layers) {
  const each = Math.ceil(layers.length / MOST_BARS);
  return Array.from({ length: Math.ceil(layers.length / each) }, (_, at) => {
    const own = layers.slice(at * each, (at + 1) * each);
    const most = highest(own, ({ bytes }) => bytes);
    const x = [at * each + 0.5, at * each + own.length + 0.5];
    return { x, ...own.find(({ bytes }) => bytes === most) };
  });
}

function liveCard({ summary, label }) {
  const { memory } = summary;
  const ids = operatorIds(summary);
  const [y, unit] = sizeAxis(memory.live_peak_bytes);
  const bars = barsOf(memory.live_by_layer);
  const draw = (plot) => {
    const selected = selectedIn(label);
    for (const { x, layer, bytes } of bars)
      plot.bar({
        x,
        y: [0, bytes / unit],
        colour: selected.has(ids.get(layer)) ? "text" : "accent",
        opacity: bytes === memory.live_peak_bytes ? 1 : 0.55,
        hover: () => [shorten(layer, 70), `${size(bytes)} alive while it runs`],
        select: ids.has(layer) ? () => select(label, [ids.get(layer)]) : undefined,
      });
  };
  const layers = memory.live_by_layer.length;
  const graph =
    memory.live_graph === "executed"
      ? "the graph that ran and its shapes"
      : "the file's graph, before a runtime fuses or reorders it";
  return card(
    `Tensors need ${size(memory.live_peak_bytes)} at once`,
    { about: `Computed from ${graph}. Weights and inputs are not included.` },
    chart({
      label: "Live bytes along the network",
      height: 260,
      x: {
        title: `The ${count(layers)} layers, in the order in which they run`,
        range: [0.5, layers + 0.5],
        whole: true,
        line: true,
      },
      rows: [{ y, draw }],
    }),
    memory.live_omits && caption(`This leaves out ${memory.live_omits}.`),
    isKnown(memory.arena_used_bytes) &&
      caption(
        `The allocator counted ${size(memory.arena_used_bytes)} in use at most, which includes the kernels' scratch space and blocks kept for a later tensor. It reserved ${size(memory.arena_held_bytes)}.`,
      ),
  );
}

function tensorsCard({ summary, label }) {
  const ids = operatorIds(summary);
  return tableCard("Alive at that peak", {
    about: `While ${shorten(summary.memory.live_peak_layer, 70)} runs.`,
    rows: summary.memory.live_at_peak,
    columns: [
      { title: "Tensor", value: (row) => row.tensor, show: clipped, wide: true },
      { title: "Made by", value: (row) => row.layer, show: clipped, wide: true },
      { title: "Shape", value: (row) => row.shape && shapes([row.shape]), minor: true },
      { title: "Size", key: "bytes", value: (row) => row.bytes, show: size, figure: true },
    ],
    isSelected: (row) => selectedIn(label).has(ids.get(row.layer)),
    onSelect: (row) => ids.has(row.layer) && select(label, [ids.get(row.layer)]),
  });
}
