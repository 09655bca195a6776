// How telemetry counters are named, ordered and written. The names are in capture/telemetry.py.

import { metric, quantity, sentenceCase } from "./format.js";
import { groupBy } from "./lists.js";

const ORDER = ["npu", "process", "dram", "gpu", "cpu", "temperature", "power"];
const WORDS = new Map([
  ...["npu", "dram", "gpu", "cpu", "pmu", "opp", "sme"].map((word) => [word, word.toUpperCase()]),
  ["frequency", "clock"],
]);

/** A counter of the user's own keeps its name as it is. */
export function counterTitle(name) {
  if (![...ORDER, "pmu", "cooling", "throttled"].includes(name.split(".")[0])) return name;
  return sentenceCase(
    name
      .split(/[._]/)
      .map((word) => WORDS.get(word) ?? word)
      .join(" "),
  );
}

const isDataRate = ({ name, track }) => name === "dram.frequency" && track === "data rate";

export function reading(value, counter) {
  const { unit } = counter;
  if (isDataRate(counter)) return quantity(Math.round(value / 1e6), "MT/s");
  if (unit === "/s") return `${metric(value)}/s`;
  return quantity(value, unit);
}

/** Lists of the tracks that can be set against each other. */
export function byKind(counters) {
  const kindOf = (counter) => `${counter.name} ${counter.unit} ${isDataRate(counter)}`;
  return [...groupBy(inDisplayOrder(counters), kindOf).values()];
}

/** Accelerator and memory first, since they are what users record for. */
export function inDisplayOrder(counters) {
  const rank = ({ name }) => {
    const position = ORDER.indexOf(name.split(".")[0]);
    return position < 0 ? ORDER.length : position;
  };
  return [...counters].sort(
    (first, second) => rank(first) - rank(second) || first.name.localeCompare(second.name, "en"),
  );
}
