// The tabs of one capture. Each shows only `when` it has data.

import { withDetail } from "../core/pane.js";
import { timelineCard } from "../timeline/view.js";
import { operatorDetail } from "./detail.js";
import { environmentCards } from "./environment.js";
import { functionCards, hasFunctions } from "./functions.js";
import { hasLatency, latencyCards } from "./latency.js";
import { layersTab } from "./layers.js";
import { hasMemory, memoryCards } from "./memory.js";
import { overviewCards } from "./overview.js";
import { scheduleCards, telemetryCards } from "./telemetry.js";

export function captureTabs(capture) {
  const { summary } = capture;
  const besideDetail = (cards) => withDetail(cards, () => operatorDetail(capture));
  const timeline = () => {
    const cards = [capture.timeline && timelineCard(capture), telemetryCards(summary)];
    return capture.timeline?.spans.total ? besideDetail(cards) : cards;
  };
  // Runs alone are better seen under Latency.
  const hasTimeline =
    capture.timeline?.spans.total || capture.timeline?.counters.length || summary.events.length;
  return [
    { title: "Overview", when: true, build: () => overviewCards(capture) },
    {
      title: "Latency",
      when: hasLatency(capture),
      build: () => [latencyCards([capture]), scheduleCards(summary)],
    },
    {
      title: "Layers",
      when: summary.operators.length,
      build: () => layersTab(capture),
    },
    { title: "Memory", when: hasMemory(summary), build: () => besideDetail(memoryCards(capture)) },
    { title: "Timeline", when: hasTimeline, build: timeline },
    { title: "Functions", when: hasFunctions(summary), build: () => functionCards(capture) },
    { title: "Environment", when: true, build: () => environmentCards(summary) },
  ];
}
