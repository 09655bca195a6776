// What differs inside VS Code, whose webviews can neither download nor open a window.

import { breakable, h } from "./dom.js";

export const editor = typeof acquireVsCodeApi === "function" ? acquireVsCodeApi() : null;

export function saveText(name, text) {
  if (editor) return editor.postMessage({ type: "save", name, text });
  const href = URL.createObjectURL(new Blob([text], { type: "text/csv" }));
  h("a", { href, download: name }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}

export function sourceLink({ file, line, line_digest, cost_of }) {
  const folded = cost_of ? ` (the normalisation folded into ${cost_of})` : "";
  const text = line ? `${file}:${line}${folded}` : file;
  if (!editor) return h("code", breakable(text));
  const message = { type: "openSource", file, line, line_digest, cost_of };
  const onclick = () => editor.postMessage(message);
  return h("button.link", { type: "button", onclick }, breakable(text));
}
