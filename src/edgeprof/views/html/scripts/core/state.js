// The page's data, and the little that all views share: selection, theme and place.

/** Filled once by `load`. See data.py for what it holds. */
export const page = { version: "", captures: [], comparisons: [], isas: [], remedies: {} };

export function decodeBase64(text) {
  const letters = atob(text);
  const bytes = new Uint8Array(letters.length);
  for (let index = 0; index < bytes.length; index++) bytes[index] = letters.charCodeAt(index);
  return bytes;
}

export async function load() {
  const packed = new Blob([decodeBase64(document.getElementById("data").textContent)]);
  const unpacked = packed.stream().pipeThrough(new DecompressionStream("gzip"));
  Object.assign(page, await new Response(unpacked).json());
  for (const capture of page.captures) {
    capture.label = capture.summary.label;
    capture.operators = new Map(
      capture.summary.operators.map((operator) => [operator.id, operator]),
    );
  }
}

export function captureNamed(label) {
  return page.captures.find((capture) => capture.label === label);
}

export function sidesOf(comparison) {
  return [captureNamed(comparison.baseline), captureNamed(comparison.candidate)];
}

const events = new EventTarget();

/** The events are `selection`, `shapes`, `theme` and `navigate`. */
export function on(name, listener) {
  events.addEventListener(name, (event) => listener(event.detail));
}

export function emit(name, detail) {
  events.dispatchEvent(new CustomEvent(name, { detail }));
}

export function showTab(tab) {
  emit("navigate", { tab });
}
