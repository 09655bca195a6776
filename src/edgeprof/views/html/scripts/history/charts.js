// One series over its runs: a row each for speed, memory and agreement.

import { rangeOf } from "../core/axes.js";
import { chart } from "../core/chart.js";
import { duration, isKnown, scaleFor, shorten, significant, size } from "../core/format.js";
import { highest } from "../core/lists.js";

const ROW_HEIGHT = 130;
const MOST_DRAWN_LARGE = 80;
const MOST_LABELLED = 8;

const outputsOf = (point) => point.paired?.outputs;
const isDoubted = (point, figure) => point.doubts.some((doubt) => doubt.affects.includes(figure));

export function agreementText({ verdict, top1_percent, sqnr_db }) {
  const top1 = isKnown(top1_percent) && `top-1 ${significant(top1_percent)}%`;
  const sqnr = isKnown(sqnr_db) && `SQNR ${significant(sqnr_db)} dB`;
  return verdict === "identical" ? "" : [top1, sqnr].filter(Boolean).join(", ");
}

/** Each has the axis' `title`, a `value(point)` in its unit, and the figure that doubts `affect`. */
function measures(points) {
  const [scale, unit] = scaleFor(highest(points, (point) => point.latency_us));
  const over = (value, divisor) => (isKnown(value) ? value / divisor : null);
  const speed = points.some((point) => point.tokens_per_s)
    ? [
        { title: "Tokens/s", affect: "time", value: (point) => point.tokens_per_s },
        { title: "First token (ms)", affect: "time", value: (point) => over(point.ttft_us, 1e3) },
      ]
    : [
        {
          title: `Latency (${unit})`,
          affect: "time",
          value: (point) => over(point.latency_us, scale),
          interval: (point) => [over(point.low_us, scale), over(point.high_us, scale)],
        },
      ];
  const hasTop1 = points.some((point) => isKnown(outputsOf(point)?.top1_percent));
  const key = hasTop1 ? "top1_percent" : "sqnr_db";
  return [
    ...speed,
    {
      title: "Memory (MiB)",
      affect: "memory",
      value: (point) => over(point.peak_memory_bytes, 2 ** 20),
    },
    {
      title: hasTop1 ? "Top-1 (%)" : "SQNR (dB)",
      affect: "outputs",
      value: (point) => outputsOf(point)?.[key],
      isFloating: true,
    },
  ].filter(({ value }) => points.some((point) => isKnown(value(point))));
}

function hoverOf(point) {
  const { paired, tokens_per_s: rate } = point;
  const outputs = outputsOf(point);
  return [
    shorten(point.name, 60),
    point.value && point.date,
    rate
      ? `${significant(rate)} tokens/s, first token ${duration(point.ttft_us)}`
      : isKnown(point.latency_us) && duration(point.latency_us),
    isKnown(point.peak_memory_bytes) && size(point.peak_memory_bytes),
    paired && `Against ${point.against}: ${point.changes.join(", ") || paired.verdict}`,
    outputs && `Outputs: ${outputs.verdict.replaceAll("_", " ")} ${agreementText(outputs)}`.trim(),
    ...point.differences.map((difference) => `From here on: ${difference}`),
    ...point.every_doubt.map((doubt) => `Doubt: ${doubt.code}`),
  ];
}

function rowOf(measure, points) {
  const marks = points
    .map((point, x) => ({ point, x, y: measure.value(point) }))
    .filter(({ y }) => isKnown(y));
  const values = marks.map(({ y }) => y);
  // From zero, so that a machine's small daily differences look small.
  const range = measure.isFloating
    ? rangeOf(values, { margin: 0.2 })
    : [0, 1.25 * highest(values) || 1];
  const isFew = points.length <= MOST_DRAWN_LARGE;
  const changeAt = (point) => point.changes[point.changed.indexOf(measure.affect)];
  const steps = marks.filter(({ point }) => changeAt(point));
  const draw = (plot) => {
    const sound = marks.filter(({ point }) => !isDoubted(point, measure.affect));
    plot.line(sound.map(({ x, y }) => [x, y]));
    // Steps come last, to lie on top.
    for (const { point, x, y } of [...marks.filter((each) => !steps.includes(each)), ...steps]) {
      const [low, high] = measure.interval?.(point) ?? [];
      if (isFew && isKnown(low)) plot.whisker(x, low, high);
      const isStep = Boolean(changeAt(point));
      const inDoubt = isDoubted(point, measure.affect);
      const stepColour = point.regressed ? "bad" : "good";
      plot.point({
        x,
        y,
        size: isStep || inDoubt ? 12 : isFew ? 8 : 4,
        symbol: inDoubt ? "cross" : isStep ? "diamond" : "circle",
        colour: inDoubt ? "warning" : isStep ? stepColour : "accent",
        hover: () => hoverOf(point),
      });
      if (isStep && steps.length <= MOST_LABELLED)
        plot.label({ x, y, dx: 10, dy: -14, text: changeAt(point) });
    }
  };
  return { y: { title: measure.title, range, grid: true, fixed: true }, draw };
}

export function seriesChart({ heading, points }) {
  const rows = measures(points).map((measure) => rowOf(measure, points));
  const x = {
    names: points.map((point) => shorten(point.name, 26)),
    range: [-0.5, points.length - 0.5],
    line: true,
  };
  return chart({ label: `History of ${heading}`, height: 80 + ROW_HEIGHT * rows.length, x, rows });
}
