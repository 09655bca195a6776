// Runs, operators, events and counters on one zoomable axis.

import { button, caption, card, h, legend, showTip, swatch } from "../core/dom.js";
import { count, duration, shorten } from "../core/format.js";
import { sum } from "../core/lists.js";
import { on } from "../core/state.js";
import { costLegend } from "../core/theme.js";
import { endOf, surface } from "./canvas.js";
import { counterLanes } from "./counters.js";
import { eventLanes, operatorLanes, runLanes } from "./slices.js";
import { TimeWindow, drawRuler, steer } from "./window.js";

const MOST_EVENT_LANES = 40;
const HIT_SLACK_PIXELS = 3;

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
  const view = new TimeWindow(endOf(timeline), () => {
    status.textContent =
      view.length < view.end
        ? `${duration(view.length)} of ${duration(view.end)}`
        : `All ${duration(view.end)}`;
    Object.assign(thumb.style, {
      left: `${(100 * view.from) / view.end}%`,
      width: `${(100 * view.length) / view.end}%`,
    });
    redrawSoon();
  });
  const ruler = surface(24, (pen, width, height) => drawRuler(pen, view, width, height));
  for (const lane of lanes)
    lane.surface = surface(lane.height, (pen, width, height) =>
      lane.draw(pen, view, width, height),
    );
  const redrawSoon = oncePerFrame(() =>
    [ruler, ...lanes.map((lane) => lane.surface)].forEach((each) => each.redraw()),
  );
  on("selection", redrawSoon);

  const area = h(
    ".timeline",
    {
      tabindex: 0,
      role: "application",
      "aria-label": "Timeline. Plus and minus zoom, arrows move, zero shows all.",
    },
    h(".lane.ruler", h(".lane-label", status), h("div", positionBar(view, thumb), ruler.element)),
    lanes.map((lane) => h(".lane", laneLabel(lane), lane.surface.element)),
  );
  const spotAt = (event) => {
    const lane = lanes.find((each) => each.surface.element === event.target);
    const slack = (HIT_SLACK_PIXELS * view.length) / ruler.element.clientWidth;
    return lane?.at(
      view.timeAt(event.clientX, ruler.element),
      event.clientY - event.target.getBoundingClientRect().top,
      slack,
    );
  };
  steer(view, area, ruler.element, (event) => spotAt(event)?.select?.());
  followPointer(area, spotAt);

  const { notable } = timeline;
  const showRun = ({ from_us: from, to_us: to }) =>
    view.show(from - (to - from) * 0.03, to + (to - from) * 0.03);
  if (timeline.spans.total && notable.length) showRun(notable[0]);
  else view.show(0, view.end);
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
    { about: "Drag or Ctrl-scroll to zoom; Shift-scroll to move.", tools },
    area,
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

function laneLabel({ title, subtitle, scale }) {
  const names = [
    h("span.clipped-end", { title }, title),
    subtitle && h("span.muted.clipped-end", { title: subtitle }, subtitle),
  ];
  return h(
    ".lane-label",
    h(".lane-names", names),
    scale &&
      h(
        ".lane-scale.muted",
        scale.map((text) => h("span", text)),
      ),
  );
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

function followPointer(area, spotAt) {
  const tip = area.appendChild(h(".tip", { role: "tooltip", hidden: "" }));
  const cursor = area.appendChild(h(".cursor", { hidden: "" }));
  const lineOf = (line) =>
    h("div", line.colour && swatch(line.colour), shorten(line.text ?? line, 90));
  area.addEventListener("pointermove", (event) => {
    const spot = spotAt(event);
    cursor.hidden = event.target.tagName !== "CANVAS";
    cursor.style.left = `${event.clientX - area.getBoundingClientRect().left}px`;
    area.style.cursor = spot?.select ? "pointer" : "";
    showTip(tip, event, spot && spot.lines.filter(Boolean).map(lineOf));
  });
  area.addEventListener("pointerleave", () => (tip.hidden = cursor.hidden = true));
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
    part(counters, "time_us", "readings (the highest and lowest of each stretch)"),
  ].filter(Boolean);
  return (
    parts.length > 0 &&
    caption(
      `Shows ${parts.join("; ")}. The tables count everything, and Perfetto shows everything.`,
    )
  );
}
