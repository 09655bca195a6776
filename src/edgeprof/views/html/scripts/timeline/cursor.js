// The line across all lanes, which the pointer or the arrow keys move, and the values at its time.

import { h, showTip, swatch } from "../core/dom.js";
import { shorten } from "../core/format.js";
import { groupBy, sum } from "../core/lists.js";
import { timeText } from "./window.js";

const KEY_STEP = 0.01; // Of the window; ten times that with Shift.
// In pixels.
const HIT_SLACK = 3;
const TIP = { line: 17, column: 300, spare: 90 };
const LINES_IN_COLUMN = 26; // More only where the columns would not fit.

export class Cursor {
  /** `{ fraction, lane, clientY }`: across the window, and down the page. Keys give no `clientY`. */
  #place = null;

  /** `ruler` spans the time axis; `area` holds the lanes and takes the events. */
  constructor(view, lanes, area, ruler) {
    Object.assign(this, { view, lanes, area, ruler });
    this.tip = area.appendChild(h(".tip.readout", { role: "tooltip", hidden: "" }));
    this.line = area.appendChild(h(".cursor", { hidden: "" }));
    area.addEventListener("pointermove", (event) => this.point(event));
    area.addEventListener("pointerleave", () => this.#leave((place) => "clientY" in place));
    area.addEventListener("blur", () => this.#leave((place) => !("clientY" in place)));
    area.addEventListener("keydown", (event) => this.#onKey(event));
    window.addEventListener("scroll", () => this.draw());
  }

  /** Null while the cursor is hidden. */
  get time() {
    return this.#place && this.view.from + this.#place.fraction * this.view.length;
  }

  point({ target, clientX, clientY }) {
    const { left, width } = this.ruler.getBoundingClientRect();
    const lane = this.lanes.find((each) => each.surface.element === target);
    const isOnAxis = lane || target === this.ruler;
    this.#place = isOnAxis ? { fraction: (clientX - left) / width, lane, clientY } : null;
    this.draw();
  }

  /** Selects the bar that was pressed, or else the one at the cursor. */
  select(press) {
    if (press) this.point(press);
    if (this.#place) this.#spot(this.#roundedTime().time)?.select?.();
  }

  draw() {
    const place = this.#place;
    this.tip.hidden = this.line.hidden = !place;
    const byKeys = place && !("clientY" in place);
    for (const lane of this.lanes)
      lane.surface.element.parentElement.classList.toggle(
        "current",
        !!byKeys && lane === place.lane,
      );
    if (!place) return;
    const { left, width } = this.ruler.getBoundingClientRect();
    const clientX = left + place.fraction * width;
    const clientY = place.clientY ?? place.lane.surface.element.getBoundingClientRect().bottom;
    const { time, text } = this.#roundedTime();
    const spot = this.#spot(time);
    this.line.style.left = `${clientX - this.area.getBoundingClientRect().left}px`;
    this.area.style.cursor = spot?.select ? "pointer" : "";
    this.tip.ariaLive = byKeys ? "polite" : "off";
    showTip(this.tip, { clientX, clientY }, [
      h(".time", text),
      spot && barLines(spot.lines),
      laneValues(this.lanes, place.lane, time, spot?.lines.length ?? 0),
    ]);
  }

  /** Values are read at the very time that is shown, which is exact to less than a pixel. */
  #roundedTime() {
    const step = 10 ** Math.floor(Math.log10(this.view.length / this.ruler.clientWidth));
    const time = Math.round(this.time / step) * step;
    return { time, text: timeText(time, step, this.view) };
  }

  #spot(time) {
    const { lane, clientY } = this.#place;
    const y = clientY && clientY - lane?.surface.element.getBoundingClientRect().top;
    return lane?.at?.(time, y, (HIT_SLACK * this.view.length) / this.ruler.clientWidth);
  }

  #leave(applies) {
    if (this.#place && applies(this.#place)) this.#place = null;
    this.draw();
  }

  #onKey(event) {
    if (event.target !== this.area || event.ctrlKey || event.metaKey || event.altKey) return;
    if (event.key === "Escape") return this.#leave(() => true);
    if (event.key === "Enter") return this.select();
    const step = event.shiftKey ? 10 * KEY_STEP : KEY_STEP;
    const [across, down] =
      { ArrowLeft: [-step, 0], ArrowRight: [step, 0], ArrowUp: [0, -1], ArrowDown: [0, 1] }[
        event.key
      ] ?? [];
    if (across === undefined) return;
    event.preventDefault();
    // The first key only shows the cursor.
    const wanted = this.#place ? this.#place.fraction + across : 0.5;
    const position = this.#place ? this.lanes.indexOf(this.#place.lane) + down : 0;
    const lane = this.lanes[Math.min(this.lanes.length - 1, Math.max(0, position))];
    this.#place = { fraction: Math.min(1, Math.max(0, wanted)), lane };
    lane.surface.element.scrollIntoView({ block: "nearest" });
    this.view.pan(wanted - this.#place.fraction);
    this.draw();
  }
}

function barLines(lines) {
  return h(
    ".bar-lines",
    lines.filter(Boolean).map((line) => h("div", shorten(line, 90))),
  );
}

/** In as many columns as it takes. If even those overflow, the `current` lane comes first. */
function laneValues(lanes, current, time, linesAbove) {
  const all = [...groupBy(lanes, (lane) => lane.title)]
    .map(([title, own]) => ({ title, own, values: own.flatMap((lane) => lane.values(time)) }))
    .filter(({ values }) => values.length);
  const tall = Math.max(5, Math.floor((innerHeight - TIP.spare) / TIP.line) - linesAbove);
  const wide = Math.max(1, Math.floor(innerWidth / TIP.column));
  const needed = sum(all, ({ values }) => 2 + values.length);
  const height = Math.min(tall, Math.max(LINES_IN_COLUMN, Math.ceil(needed / wide) + 1));
  const isCurrent = ({ own }) => own.includes(current);
  if (needed > height * wide) all.sort((first, second) => isCurrent(second) - isCurrent(first));
  const columns = inColumns(all, height, isCurrent);
  return [
    h(
      ".values",
      columns.slice(0, wide).map((lines) => h("div", lines)),
    ),
    all.some(({ values }) => values.some(({ isRange }) => isRange)) &&
      h(".muted", "A range is the lowest to the highest reading near this time."),
    columns.length > wide && h(".muted", "More do not fit. Choose tracks in a lane's legend."),
  ];
}

/** A group that goes on in the next column has its title there too. */
function inColumns(groups, height, isCurrent) {
  const columns = [[]];
  for (const group of groups)
    group.values.forEach((value, at) => {
      if (columns.at(-1).length + (at ? 1 : 2) > height) columns.push([]);
      const lines = columns.at(-1);
      if (!at || !lines.length)
        lines.push(h(isCurrent(group) ? ".lane-title.current" : ".lane-title", group.title));
      lines.push(valueLine(value));
    });
  return columns;
}

function valueLine({ name, text, colour }) {
  return h(".value", h("span", colour && swatch(colour), shorten(name, 32)), h("span", text));
}
