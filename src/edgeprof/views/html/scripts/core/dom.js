// Builds elements. Strings only ever become text nodes, so no name can become markup.

/** `h("td.figure", { title, onclick, style: { width } }, ...children)`; empty children are skipped. */
export function h(selector, ...children) {
  const [tag, ...classes] = selector.split(".");
  const element = document.createElement(tag || "div");
  element.classList.add(...classes);
  const attributes = children[0]?.constructor === Object ? children.shift() : {};
  for (const [name, value] of Object.entries(attributes)) {
    if (value === null || value === undefined) continue;
    if (name.startsWith("on")) element.addEventListener(name.slice(2), value);
    else if (name === "style") Object.assign(element.style, value);
    else element.setAttribute(name, value);
  }
  return fill(element, children);
}

/** As `h`, for an SVG element. */
export function svg(selector, attributes, ...children) {
  const [tag, ...classes] = selector.split(".");
  const element = document.createElementNS("http://www.w3.org/2000/svg", tag);
  element.classList.add(...classes);
  for (const [name, value] of Object.entries(attributes))
    if (value !== null && value !== undefined) element.setAttribute(name, value);
  return children.length ? fill(element, children) : element;
}

/** Puts a tooltip with these lines beside the pointer or, without lines, hides it. */
export function showTip(tip, { clientX, clientY }, lines) {
  tip.hidden = !lines;
  if (!lines) return;
  fill(tip, lines);
  const fitsRight = clientX + 14 + tip.offsetWidth + 24 <= innerWidth;
  tip.style.left = `${fitsRight ? clientX + 14 : Math.max(0, clientX - 14 - tip.offsetWidth)}px`;
  tip.style.top = `${Math.max(0, Math.min(clientY + 16, innerHeight - tip.offsetHeight - 8))}px`;
}

export function fill(element, ...children) {
  const kept = children.flat(Infinity).filter((child) => child || child === 0);
  element.replaceChildren(...kept);
  return element;
}

export function card(title, { about, tools } = {}, ...body) {
  const heading = h(".card-title", h("h2", title), about && h("p.muted", about));
  return h(
    "section.card",
    { "aria-label": title },
    h("header", heading, tools && h(".tools", tools)),
    body,
  );
}

export function columns(...cards) {
  const present = cards.filter(Boolean);
  return present.length > 1 ? h(".columns", present) : present[0];
}

/** Pairs of label and value. Unknown values are left out, and with none the list is too. */
export function facts(pairs) {
  const present = pairs.filter(
    ([, value]) => value !== null && value !== undefined && value !== "",
  );
  if (!present.length) return null;
  return h(
    "dl.facts",
    present.map(([label, value]) => [h("dt", label), h("dd", value)]),
  );
}

export function button(label, onclick, attributes = {}) {
  return h("button.button", { type: "button", onclick, ...attributes }, label);
}

/** `options` are pairs of text and value. */
export function choice(label, options, onChoose) {
  const select = h(
    "select",
    { "aria-label": label, onchange: () => onChoose(options[select.selectedIndex][1]) },
    options.map(([text]) => h("option", text)),
  );
  return h("label.choice", h("span.muted", label), select);
}

export function badge(text, tone = "neutral", title = null) {
  return h("span.badge", { "data-tone": tone, title }, text);
}

/** `colour` names a variable of theme.css. */
export function swatch(colour) {
  return h("span.swatch", { style: { background: `var(--${colour})` } });
}

export function legend(entries) {
  return h(
    "ul.legend",
    entries.map(([text, colour]) => h("li", swatch(colour), text)),
  );
}

export function bar(fraction, colour = "accent") {
  const width = `${100 * Math.min(1, Math.max(0, fraction ?? 0))}%`;
  return h("span.bar", h("span", { style: { width, background: `var(--${colour})` } }));
}

/** Too long a name loses its start, since layers differ mostly at the end. */
export function clipped(name, title = name) {
  return h("span.clipped", { title }, h("bdi", name));
}

/** An operator type loses its end, since a fused one starts with its main part. */
export function clippedType(type) {
  return h("span.clipped-end", { title: type }, type ?? "Type not stated");
}

/** A path that wraps after its separators, rather than inside a word. */
export function breakable(name) {
  return name.split(/(?<=[/\\_])/).map((part) => [part, h("wbr")]);
}

/** A message, in which backticks mark commands. */
export function prose(text) {
  return text.split(/`([^`]+)`/).map((part, index) => (index % 2 ? h("code", part) : part));
}

export function command(text) {
  const code = h("code", text);
  const copy = button("Copy", async () => {
    getSelection().selectAllChildren(code);
    try {
      await navigator.clipboard.writeText(text);
      copy.textContent = "Copied";
    } catch {
      copy.textContent = "Selected"; // Frames and plain HTTP have no clipboard.
    }
  });
  return h(".command", code, copy);
}

export function caption(...text) {
  return h("p.caption", text);
}
