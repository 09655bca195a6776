// Each model's figures over many runs, for each device.

import { costColumn, figure, text } from "../core/columns.js";
import { badge, caption, card, h } from "../core/dom.js";
import { plural, ratio, significant, size } from "../core/format.js";
import { groupBy } from "../core/lists.js";
import { DataTable, tableCard } from "../core/table.js";
import { doubtNotice, notice } from "../capture/hero.js";
import { verdictBadge } from "../comparison/change.js";
import { outputBadge } from "../comparison/overview.js";
import { agreementText, seriesChart } from "./charts.js";

const ABOUT =
  "Oldest first. Separate runs get no verdict. A diamond marks a change from the " +
  "model before, measured in the same run, and a cross marks a figure that is in doubt.";

export function historyTabs(history) {
  return [{ title: "History", when: true, build: () => historyPanel(history) }];
}

function historyPanel(history) {
  const isWorse = history.series.some(({ points }) => points.some((point) => point.regressed));
  return [
    h(".heading", h("h1", `History by ${history.by ?? "date"}`), h(".context", h("span", ABOUT))),
    h(
      "section.card",
      isWorse ? notice(history.headline, "bad") : h("p", history.headline),
      history.left_out > 0 &&
        caption(`${plural(history.left_out, "capture")} left out; edgeprof history says why.`),
    ),
    stepsCard(history),
    history.series.map((series) => seriesCard(history, series)),
  ];
}

function stepsCard({ by, series }) {
  const rows = series.flatMap(({ heading, points }) =>
    points.filter((point) => point.changes.length).map((point) => ({ ...point, heading })),
  );
  const columns = [
    text(by ?? "Date", "name"),
    text("Against", "against"),
    text("Change", "changes", {
      value: (row) => row.changes.join(", "),
      show: (words, row) => badge(words, row.regressed ? "bad" : "good"),
    }),
    text("Model", "heading", { wide: true, key: "model" }),
  ];
  return tableCard("Steps that changed", { columns, rows });
}

/** Only a sure change gets its ratio. */
function sureRatio({ verdict, speedup: { value } }) {
  return ["faster", "slower"].includes(verdict) && ` ${ratio(Math.max(value, 1 / value))}`;
}

function pointColumns({ by }, points) {
  const generates = points.some((point) => point.tokens_per_s);
  const ofPair = (title, key, value, options) =>
    text(title, key, { value: (row) => row.paired && value(row.paired), ...options });
  const ofOutputs = (key) => ofPair(key, key, (paired) => paired.outputs?.[key], { csvOnly: true });
  return [
    text(by ?? "Run", "name", { key: "name" }),
    text("Date (UTC)", "date", { key: "date_utc", minor: true, csvOnly: !by }),
    { ...costColumn("Latency", "latency_us", "us"), key: "latency_us", csvOnly: generates },
    { ...costColumn("First token", "ttft_us", "us"), key: "ttft_us" },
    figure("Tokens/s", "tokens_per_s", significant),
    figure("Peak memory", "peak_memory_bytes", size),
    text("Against", "against", { show: (name) => name ?? "" }),
    ofPair("Speed", "verdict", (paired) => paired.verdict, {
      show: (verdict, { paired }) => (verdict ? [verdictBadge(verdict), sureRatio(paired)] : ""),
    }),
    ...["value", "low", "high"].map((key) =>
      ofPair(key, `speedup_${key}`, (paired) => paired.speedup[key], { csvOnly: true }),
    ),
    ofPair("Outputs", "outputs", (paired) => paired.outputs?.verdict, {
      show: (verdict, { paired }) =>
        verdict ? [outputBadge(paired.outputs), ` ${agreementText(paired.outputs)}`] : "",
    }),
    ...["top1_percent", "sqnr_db", "kl"].map(ofOutputs),
    text("Doubts", "doubts", {
      value: (row) => [...new Set(row.every_doubt.map((doubt) => doubt.code))].join(" ") || null,
      show: (codes) => (codes ? badge(codes, "bad") : ""),
    }),
    text("Also changed", "differences", {
      value: (row) => row.differences.join("; ") || null,
      show: (words) => words ?? "",
    }),
    text("sha256", "sha256", { csvOnly: true }),
  ];
}

function seriesCard(history, series) {
  const { heading, points } = series;
  const table = new DataTable({
    name: `history of ${heading}`,
    columns: pointColumns(history, points),
    rows: points,
  });
  const doubts = points.flatMap(({ name, every_doubt }) =>
    every_doubt.map((doubt) => ({ ...doubt, message: `At ${name}: ${doubt.message}` })),
  );
  return card(
    heading,
    { tools: [points.length > 12 && table.filterBox(), table.csvButton()] },
    points.length > 1 && seriesChart(series),
    table.element,
    [...groupBy(doubts, (doubt) => doubt.code).values()].map((own) => doubtNotice(own.at(-1))),
  );
}
