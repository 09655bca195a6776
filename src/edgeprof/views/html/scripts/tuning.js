// What `tune` found: the choice, every candidate against the frontier, and why each lost.

import { rangeOf, ticksOf } from "./core/axes.js";
import { chart } from "./core/chart.js";
import { figure, text } from "./core/columns.js";
import { badge, caption, card, columns, command, facts, h, legend, prose } from "./core/dom.js";
import { UNKNOWN, duration, isKnown, sentenceCase, significant, size } from "./core/format.js";
import { highest, lowest } from "./core/lists.js";
import { tableCard } from "./core/table.js";
import { speedText } from "./comparison/speed.js";

const MIB = 2 ** 20;
const LANGUAGES = { python: "Python", c: "C" };
const GATE_TONES = { passed: "good", failed: "bad", undecided: "warning" };
const AGREEMENTS = {
  sqnr_db: { title: "SQNR (dB)", floor: "sqnr", show: (value) => `${value.toFixed(1)} dB` },
  top1_percent: { title: "Top-1 kept (%)", floor: "top1", show: (value) => `${value.toFixed(1)}%` },
  kl: { title: "KL divergence", floor: "kl", show: (value) => `KL ${significant(value)}` },
};
// Each with its text in the legend, its colour, its tone and the outcomes that it stands for.
const KINDS = [
  ["Starting point", "text", "neutral", ["start"]],
  ["Winner", "good", "good", ["winner"]],
  ["Unconfirmed", "series-2", "warning", ["unconfirmed"]],
  ["Misses a limit", "bad", "bad", ["outside-limits", "below-floor", "changes-answers"]],
  ["Lost", "baseline", "neutral", []],
];

const kindOf = ({ outcome }) => KINDS.find((kind) => kind[3].includes(outcome)) ?? KINDS.at(-1);

export function tuningTabs(tuning) {
  return [{ title: "Overview", when: true, build: () => overview(tuning) }];
}

function overview(tuning) {
  const choice = tuning.winner ?? tuning.nearest;
  const timed = tuning.candidates.filter((each) => each.speedup && each.outcome !== "in-doubt");
  return [
    answerCard(tuning, choice),
    columns(agreementCard(tuning, timed), memoryCard(tuning, timed)),
    candidatesCard(tuning),
    choice && shippingCard(tuning, choice),
  ];
}

function answerCard({ result, headline, limits, remarks, comparison }, choice) {
  const outputs = choice && comparison?.outputs;
  return h(
    "section.card.answer",
    { "aria-label": "What to ship" },
    h(".label", result === "confirmed" ? "What to ship" : sentenceCase(result.replace("-", " "))),
    h(".headline-value.name", choice?.label ?? "Keep the starting point"),
    h(
      ".sentences",
      h("p", headline),
      outputs && h("p", `Outputs: ${outputs.message}, ${outputs.evidence}.`),
      limits.map((each) => h("p", { "data-tone": GATE_TONES[each.result] }, prose(each.message))),
      remarks.map((remark) => h("p.muted", remark)),
    ),
  );
}

function agreementText(candidate, by) {
  if (candidate.same_answers) return "same";
  return isKnown(candidate[by]) ? AGREEMENTS[by].show(candidate[by]) : UNKNOWN;
}

function agreementCard(tuning, timed) {
  const by = tuning.agreement_by;
  const limit = tuning.floors[AGREEMENTS[by].floor];
  const changed = timed.filter((each) => !each.same_answers && isKnown(each[by]));
  const values = [...changed.map((each) => each[by]), limit].filter(isKnown);
  // The same answers have no finite SQNR, so they stand past all others.
  const same = { top1_percent: 100, kl: 0 }[by] ?? (values.length ? highest(values) + 10 : 100);
  const points = timed
    .filter((each) => each.same_answers || changed.includes(each))
    .map((each) => [each.same_answers ? same : each[by], each]);
  const about = by === "sqnr_db" && ` Those with the same answers stand at the right edge.`;
  const axis = { title: AGREEMENTS[by].title, limit, same: by === "sqnr_db" ? same : null };
  return frontierCard("Speed against agreement", "agreement", axis, points, tuning, about);
}

function memoryCard(tuning, timed) {
  const limit = tuning.limits.find((each) => each.name === "memory")?.limit;
  const points = timed
    .filter((each) => each.memory_bytes)
    .map((each) => [each.memory_bytes / MIB, each]);
  const axis = { title: "Peak memory (MiB)", limit: limit && limit / MIB };
  return frontierCard("Speed against memory", "memory", axis, points, tuning);
}

/** `points` are pairs of a place on the `axis` and a candidate. */
function frontierCard(title, frontier, axis, points, tuning, about) {
  if (points.length < 2) return null;
  const places = [...points.map(([x]) => x), axis.limit].filter(isKnown);
  const speedups = points.map(([, each]) => each.speedup);
  const x = { title: axis.title, range: rangeOf(places, { margin: 0.08 }), line: true };
  if (isKnown(axis.same)) {
    const measured = places.filter((place) => place !== axis.same);
    x.ticks = [
      ...ticksOf({ range: [x.range[0], axis.same - 5] }, 5).filter(() => measured.length),
      [axis.same, "same"],
    ];
  }
  const range = [Math.min(lowest(speedups), 0.9) / 1.05, Math.max(highest(speedups), 1.1) * 1.08];
  const y = { title: "Speed-up over the starting point", range, suffix: "×", grid: true };
  const best = points.filter(([, each]) => each.frontiers.includes(frontier));
  const draw = (plot) => {
    const line = best.map(([x, each]) => [x, each.speedup]).sort((a, b) => a[0] - b[0]);
    plot.line(line, { colour: "accent", width: 1.5 });
    if (isKnown(axis.limit))
      plot.line(
        range.map((end) => [axis.limit, end]),
        { colour: "bad", dash: "5 5" },
      );
    for (const [x, each] of points.toReversed())
      drawPoint(plot, x, each, tuning.agreement_by, each.frontiers.includes(frontier));
  };
  const kinds = KINDS.filter((kind) => points.some(([, each]) => kindOf(each) === kind));
  return card(
    title,
    {},
    chart({ label: title, height: 300, x, rows: [{ y, draw }] }),
    legend(kinds),
    caption(
      "The ringed points are the frontier: nothing is both faster and better than one of them.",
      isKnown(axis.limit) && " The dashed line is your limit.",
      about,
    ),
  );
}

function drawPoint(plot, x, candidate, by, isOnFrontier) {
  const isMain = ["start", "winner"].includes(candidate.outcome);
  plot.point({
    x,
    y: candidate.speedup,
    size: isMain ? 14 : 9,
    colour: kindOf(candidate)[1],
    outline: isOnFrontier ? { colour: "accent", width: 2 } : { colour: "surface", width: 1 },
    hover: () => [
      candidate.label,
      `${speedText(candidate.speedup)}, ${size(candidate.memory_bytes)}, ${agreementText(candidate, by)}`,
      candidate.reason,
    ],
  });
}

function candidatesCard({ candidates, floors, agreement_by: by }) {
  const isFlattered = (row) =>
    Object.keys(floors).length > 0 && isKnown(row[by]) && !row.same_answers && !row.held_out;
  const like = lowest(candidates.map((each) => each.latency_us).filter(isKnown));
  const show = (outcome, row) => badge(sentenceCase(outcome.replaceAll("-", " ")), kindOf(row)[2]);
  const wrapped = { show: (words) => h("span.wrapped", prose(words)) };
  return tableCard("Candidates", {
    about:
      "Only the starting point and the favourite had fresh rounds. The others' figures are rough." +
      (candidates.some(isFlattered) ? " A * marks answers on the searched samples." : ""),
    rows: candidates,
    columns: [
      text("Candidate", "label", wrapped),
      figure("Latency", "latency_us", (value) => duration(value, like)),
      figure("Speed", "speedup", speedText),
      figure("Memory", "memory_bytes", size),
      figure("Answers", by, null, {
        value: (row) => (row.same_answers ? "same" : row[by]),
        show: (_, row) => agreementText(row, by) + (isFlattered(row) ? "*" : ""),
      }),
      text("Outcome", "outcome", { show }),
      text("Why", "reason", { wide: true, ...wrapped }),
    ],
  });
}

function shippingCard({ winner, command: proof }, { model, settings, float_layers, code }) {
  const pairs = Object.entries(settings).map(([key, value]) => `${key}=${value}`);
  return card(
    winner ? "How to ship it" : "How to try it",
    {},
    facts([
      ["Model", model],
      ["Settings", pairs.join(" ") || "The defaults"],
      ["Left in float", float_layers.join(", ")],
    ]),
    Object.entries(code).map(([language, lines]) => [
      caption(`In ${LANGUAGES[language]}`),
      h(".lines", command(lines)),
    ]),
    proof && [caption(winner ? "To repeat the proof" : "To measure it again"), command(proof)],
  );
}
