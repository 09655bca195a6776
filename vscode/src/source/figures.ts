// Costs as text, written as the page writes them.

import type { Operator } from "../cli/results";

export function total(operators: Operator[], key: "cost" | "share" | "macs"): number | null {
  const known = operators.map((operator) => operator[key]).filter((value) => value !== null);
  return known.length ? known.reduce((sum, value) => sum + value, 0) : null;
}

/** Such as `1.20 ms · 14.0%`. A model that was never run has only its work. */
export function costText(operators: Operator[], unit: string): string {
  const [cost, share, macs] = [
    total(operators, "cost"),
    total(operators, "share"),
    total(operators, "macs"),
  ];
  if (cost === null) return macs ? `${whole(macs)} MACs` : "cost unknown";
  const figure = unit === "us" ? duration(cost) : `${whole(cost)} ${unit}`;
  const tenths = { minimumFractionDigits: 1, maximumFractionDigits: 1 };
  return share === null ? figure : `${figure} · ${rounded(100 * share, tenths)}%`;
}

export function plural(count: number, noun: string): string {
  return `${whole(count)} ${noun}${count === 1 ? "" : "s"}`;
}

function whole(value: number): string {
  return rounded(value, { maximumFractionDigits: 0 });
}

/** As Python does it: by the exact binary value, and a tie to the even digit. */
function rounded(value: number, digits: Intl.NumberFormatOptions): string {
  const format = new Intl.NumberFormat("en-US", { ...digits, roundingMode: "halfEven" });
  return format.format(value.toFixed(30) as `${number}`);
}

function duration(microseconds: number): string {
  const [scale, name] =
    microseconds >= 1e6 ? [1e6, "s"] : microseconds >= 1e3 ? [1e3, "ms"] : [1, "µs"];
  const digits = { minimumSignificantDigits: 3, maximumSignificantDigits: 3 };
  return `${rounded(microseconds / scale, digits)} ${name}`;
}
