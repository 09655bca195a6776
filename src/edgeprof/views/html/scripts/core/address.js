// Where the view is kept, as URLSearchParams: after the address's #, so that Back, a reload and a
// link all return to it. A webview has no address, and keeps it in its state.

import { editor } from "./host.js";

// A notebook's frame cannot be linked to, and its history is that of the notebook.
const hasAddress = !editor && location.protocol !== "about:";

export function readAddress() {
  return new URLSearchParams(editor ? editor.getState()?.view : location.hash.slice(1));
}

/** Back returns from a view that `isStep`; any other takes the place of the last. */
export function writeAddress(view, isStep = false) {
  if (editor) editor.setState({ ...editor.getState(), view: String(view) });
  if (!hasAddress) return;
  const hash = `#${String(view).replace(/%2C|%3A|%2F/g, decodeURIComponent)}`;
  try {
    if (hash !== location.hash) history[isStep ? "pushState" : "replaceState"](null, "", hash);
  } catch (error) {
    // A site may show the page in a sandbox, and browsers limit how often history changes.
    if (error.name !== "SecurityError") throw error;
  }
}

/** Back, Forward, and an address that was edited or pasted. */
export function onAddress(listener) {
  if (hasAddress) window.addEventListener("popstate", () => listener(readAddress()));
}
