// Runs, operators, events and counters on one zoomable axis.

import { hiddenControl } from "../core/controls.js";
import { button, caption, card, h, legend } from "../core/dom.js";
import { count, duration } from "../core/format.js";
import { sum } from "../core/lists.js";
import { on } from "../core/state.js";
import { costLegend } from "../core/theme.js";
import { endOf, surface } from "./canvas.js";
import { counterLanes } from "./counters.js";
import { Cursor } from "./cursor.js";
import { laneElement } from "./lane.js";
import { eventLanes, operatorLanes, runLanes } from "./slices.js";
import { TimeWindow, drawRuler, steer } from "./window.js";

const MOST_EVENT_LANES = 40;

export function timelineCard(capture) {
  const { timeline, summary } = capture;
  const events = eventLanes(timeline);
  const lanes = [
    ...runLanes(timeline),
    ...operatorLanes(capture),
    ...events.slice(0, MOST_EVENT_LANES),
    ...counterLanes(timeline),
  ];
  const status = h("span.muted", { role: "status" });
  const thumb = h("span");
  let firstWindow = null;
  const kept = hiddenControl("us", (text) =>
    view.show(...(windowOf(text) ?? windowOf(firstWindow))),
  );
  const view = new TimeWindow(endOf(timeline), () => {
    status.textContent =
      view.length < view.end
        ? `${duration(view.length)} of ${duration(view.end)}`
        : `All ${duration(view.end)}`;
    Object.assign(thumb.style, {
      left: `${(100 * view.from) / view.end}%`,
      width: `${(100 * view.length) / view.end}%`,
    });
    kept.keep(windowText(view) === firstWindow ? "" : windowText(view));
    redrawSoon();
  });
  const ruler = surface(24, (pen, width, height) => drawRuler(pen, view, width, height));
  const redrawSoon = oncePerFrame(() => {
    [ruler, ...lanes.map((lane) => lane.surface)].forEach((each) => each.redraw());
    cursor.draw();
  });
  on("selection", redrawSoon);

  const area = h(
    ".timeline",
    {
      tabindex: 0,
      role: "application",
      "aria-label": "Timeline. Arrows read values, plus and minus zoom, zero shows all.",
    },
    h(".lane.ruler", h(".lane-label", status), h("div", positionBar(view, thumb), ruler.element)),
    lanes.map((lane) => laneElement(lane, view)),
  );
  const cursor = new Cursor(view, lanes, area, ruler.element);
  steer(view, area, ruler.element, cursor);

  const { notable } = timeline;
  const showRun = ({ from_us: from, to_us: to }) =>
    view.show(from - (to - from) * 0.03, to + (to - from) * 0.03);
  if (timeline.spans.total && notable.length) showRun(notable[0]);
  else view.show(0, view.end);
  firstWindow = windowText(view);
  kept.keep("");
  const tools = [
    notable.length > 1 &&
      notable.map((run) =>
        button(run.title, () => showRun(run), { title: duration(run.to_us - run.from_us) }),
      ),
    button("All", () => view.show(0, view.end)),
    button("−", () => view.zoom(2), { "aria-label": "Zoom out" }),
    button("+", () => view.zoom(0.5), { "aria-label": "Zoom in" }),
  ];
  return card(
    "Timeline",
    { about: "Point, or press the arrow keys, to read every lane. Drag to zoom.", tools },
    area,
    kept.element,
    timeline.spans.total > 0 && legend(costLegend(summary.operators)),
    timeline.has_own_clock &&
      caption("Telemetry has a clock of its own here, so it does not line up with the runs."),
    partialCaption(timeline, events.length),
  );
}

function oncePerFrame(action) {
  let request = 0;
  return () => {
    cancelAnimationFrame(request);
    request = requestAnimationFrame(action);
  };
}

/** For the address: in microseconds, to the nanosecond. */
function windowText({ from, to }) {
  return [from, to].map((time) => Number(time.toFixed(3))).join("-");
}

function windowOf(text) {
  const ends = text.split("-").map(parseFloat);
  return ends.length === 2 && ends.every(Number.isFinite) ? ends : null;
}

/** Where the window is in the whole capture. Pressing or dragging on it moves the window. */
function positionBar(view, thumb) {
  const move = (event) => {
    if (!event.buttons) return;
    event.currentTarget.setPointerCapture(event.pointerId);
    const { left, width } = event.currentTarget.getBoundingClientRect();
    const middle = ((event.clientX - left) / width) * view.end;
    view.show(middle - view.length / 2, middle + view.length / 2);
  };
  return h(
    ".position",
    {
      onpointerdown: move,
      onpointermove: (event) =>
        event.currentTarget.hasPointerCapture(event.pointerId) && move(event),
    },
    thumb,
  );
}

function partialCaption({ runs, spans, events, counters }, eventTracks) {
  const part = (allSeries, key, what) => {
    const [shown, total] = [
      sum(allSeries, (series) => series[key].length),
      sum(allSeries, (series) => series.total),
    ];
    return shown < total && `${count(shown)} of ${count(total)} ${what}`;
  };
  const parts = [
    part([spans], "start_us", "operator executions (the slowest and fastest runs of each stretch)"),
    part([runs], "start_us", "runs (the longest of each stretch)"),
    part(events, "start_us", "events (the longest of each stretch)"),
    eventTracks > MOST_EVENT_LANES && `${MOST_EVENT_LANES} of ${count(eventTracks)} event tracks`,
    counters.some((series) => series.low) &&
      "long series of readings as bands, from the lowest to the highest of each stretch",
  ].filter(Boolean);
  return (
    parts.length > 0 &&
    caption(
      `Shows ${parts.join("; ")}. The tables count everything, and Perfetto shows everything.`,
    )
  );
}
