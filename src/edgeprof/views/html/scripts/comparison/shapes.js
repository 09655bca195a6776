// The speed-up on each set of input shapes, for one comparison or a sweep.

import { costColumn, text } from "../core/columns.js";
import { h } from "../core/dom.js";
import { tableCard } from "../core/table.js";
import { speedColumns } from "./speed.js";

export function shapeChangeCard(comparisons) {
  const rows = comparisons.flatMap((comparison) =>
    comparison.shapes.map((change) => ({
      ...change,
      ...change.latency_us,
      variant: comparisons.length > 1 ? comparison.candidate : null,
      comparison,
    })),
  );
  const columns = [
    text("Variant", "variant"),
    text("Input shapes", "shapes", { wide: true, show: (shapes) => h("span.wrapped", shapes) }),
    costColumn("Baseline", "baseline", "us"),
    costColumn("Candidate", "candidate", "us"),
    ...speedColumns(),
  ];
  const about = "The slowest weigh most in the overall speed-up. The output check is of them all.";
  return tableCard("Each input shape", { about, columns, rows });
}
