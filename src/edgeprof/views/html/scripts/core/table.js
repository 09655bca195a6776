// A table to sort, filter, page through, select in and download.
//
// A column has a `title` and `value(row)`, which sorts and goes into the CSV. Optional:
// `show(value, row)` for the cell; `figure` to align right; `wide` to take the spare width;
// `key` for its CSV header; `csvOnly`; and `minor`, to give way when the table is narrow.

import { saveCsv } from "./csv.js";
import { button, card, clipped, fill, h } from "./dom.js";
import { UNKNOWN, count, isKnown } from "./format.js";
import { on } from "./state.js";

const PAGE_ROWS = 200;
const ROWS_IN_SIGHT = 12; // More than these scroll, and get a filter.
const collator = new Intl.Collator("en", { numeric: true });

export class DataTable {
  /**
   * `isSelected(row)` and `onSelect(row)` make rows selectable. The filter reads what the cells
   * show, and the texts of `alsoSearched(row)`, of which a row then shows those that match.
   */
  constructor({ name, columns, rows, isSelected, onSelect, alsoSearched = () => [] }) {
    Object.assign(this, { name, isSelected, onSelect, alsoSearched, words: [], sort: null });
    this.head = h("thead");
    this.body = h("tbody", { onkeydown: (event) => this.#onKey(event) });
    this.footer = h(".table-footer", { role: "status" });
    const table = h(
      "table",
      { role: onSelect ? "grid" : null, "aria-label": name },
      this.head,
      this.body,
    );
    this.scroller = h(".table-scroll", table);
    this.element = h(".table", this.scroller, this.footer);
    this.show(columns, rows);
    if (onSelect) {
      on("selection", () => {
        this.#dropHidingFilter();
        this.#revealSelection();
      });
      new IntersectionObserver(() => this.#revealSelection()).observe(this.element);
    }
  }

  show(columns, rows) {
    // A column that no row has a value for is only noise.
    this.columns = columns.filter((column) => rows.some((row) => isKnown(column.value(row))));
    this.allRows = rows;
    this.texts = new Map(); // By row, the words of each cell.
    this.sort &&= this.columns.some((column) => column.title === this.sort.title)
      ? this.sort
      : null;
    this.#drawHead();
    this.#arrange();
  }

  filterBox() {
    const oninput = (event) => {
      this.words = event.target.value.toLowerCase().split(/\s+/).filter(Boolean);
      this.#arrange();
    };
    const attributes = { type: "search", placeholder: "Filter", "aria-label": "Filter", oninput };
    return (this.filter = h("input", attributes));
  }

  csvButton() {
    const save = () => {
      const header = this.columns.map(
        (column) => column.key ?? column.title.toLowerCase().replaceAll(" ", "_"),
      );
      saveCsv(this.name, [
        header,
        ...this.rows.map((row) => this.columns.map((column) => column.value(row))),
      ]);
    };
    return button("CSV", save, { title: "Download every row that matches the filter" });
  }

  get #visibleColumns() {
    return this.columns.filter((column) => !column.csvOnly);
  }

  #arrange() {
    // A narrow table hides its minor columns.
    this.onScreen = [...this.head.rows[0].cells].map(
      (cell) => this.words.length > 0 && getComputedStyle(cell).display !== "none",
    );
    this.rows = this.allRows.filter((row) => this.#otherMatches(row));
    const column = this.columns.find(({ title }) => title === this.sort?.title);
    if (column) {
      const { direction } = this.sort;
      this.rows.sort((first, second) =>
        compare(column.value(first), column.value(second), direction),
      );
    }
    this.#drawRows(0);
    this.scroller.scrollTop = 0;
  }

  /** The texts outside its cells that a row needs to match the filter; null if it cannot. */
  #otherMatches(row) {
    if (!this.words.length) return [];
    if (!this.texts.has(row))
      this.texts.set(
        row,
        this.#visibleColumns.map((column) => wordsOf(column, row)),
      );
    const cells = this.texts.get(row).filter((_, at) => this.onScreen[at]);
    const missing = this.words.filter((word) => !cells.some((text) => text.includes(word)));
    const others = missing.length ? this.alsoSearched(row) : [];
    const found = missing.map((word) => others.find((text) => text.toLowerCase().includes(word)));
    return found.every(Boolean) ? [...new Set(found)] : null;
  }

  /** Rows that another view selected must not stay behind an old filter. */
  #dropHidingFilter() {
    if (!this.words.length || this.body.contains(document.activeElement)) return;
    const matching = new Set(this.rows);
    if (this.allRows.every((row) => matching.has(row) || !this.isSelected(row))) return;
    this.filter.value = "";
    this.filter.dispatchEvent(new Event("input", { bubbles: true }));
  }

  #drawHead() {
    const cells = this.#visibleColumns.map((column) => {
      const onclick = () => this.#sortBy(column);
      return h(
        `th${classesOf(column)}`,
        { scope: "col" },
        h("button", { type: "button", onclick }, column.title),
      );
    });
    fill(this.head, h("tr", cells));
    this.#markSort();
  }

  #sortBy({ title, figure }) {
    const first = figure ? -1 : 1;
    this.sort = { title, direction: this.sort?.title === title ? -this.sort.direction : first };
    this.#markSort();
    this.#arrange();
  }

  #markSort() {
    this.#visibleColumns.forEach((column, index) => {
      const order = this.sort?.direction > 0 ? "ascending" : "descending";
      const cell = this.head.rows[0].cells[index];
      cell.setAttribute("aria-sort", column.title === this.sort?.title ? order : "none");
    });
  }

  #drawRows(first) {
    this.first = first;
    this.drawn = this.rows.slice(first, first + PAGE_ROWS);
    fill(
      this.body,
      this.drawn.map((row) => this.#rowElement(row)),
    );
    this.#markSelection();
    this.#drawFooter();
  }

  #rowElement(row) {
    const cells = this.#visibleColumns.map((column) =>
      h(`td${classesOf(column)}`, contentOf(column, row)),
    );
    cells[0].append(...this.#otherMatches(row).map((text) => h(".muted.match", clipped(text))));
    return h("tr", { onclick: this.onSelect && (() => this.onSelect(row)) }, cells);
  }

  #drawFooter() {
    const { first, rows, allRows } = this;
    const last = first + this.drawn.length;
    const turn = (label, to) =>
      button(label, () => {
        this.#drawRows(to);
        this.scroller.scrollTop = 0;
        this.footer.querySelector("button:last-child").focus();
      });
    fill(
      this.footer,
      rows.length < allRows.length &&
        h("span", `${count(rows.length)} of ${count(allRows.length)} rows match.`),
      rows.length === allRows.length &&
        rows.length > ROWS_IN_SIGHT &&
        rows.length <= PAGE_ROWS &&
        h("span", `${count(rows.length)} rows`),
      rows.length > PAGE_ROWS &&
        h("span", `Rows ${count(first + 1)} to ${count(last)} of ${count(rows.length)}.`),
      first > 0 && turn("Previous", first - PAGE_ROWS),
      last < rows.length && turn("Next", last),
    );
  }

  /** One row is a stop for the Tab key; arrow keys reach the others. */
  #markSelection() {
    if (!this.onSelect) return null;
    const elements = [...this.body.rows];
    const marked = this.drawn.map((row) => this.isSelected(row));
    const stop = elements[Math.max(0, marked.indexOf(true))];
    elements.forEach((element, index) => {
      element.setAttribute("aria-selected", marked[index]);
      element.tabIndex = element === stop ? 0 : -1;
    });
    return marked.includes(true) ? stop : null;
  }

  #revealSelection() {
    let element = this.#markSelection();
    const position = element ? -1 : this.rows.findIndex((row) => this.isSelected(row));
    if (position >= 0) {
      this.#drawRows(position - (position % PAGE_ROWS));
      element = this.body.rows[position % PAGE_ROWS];
    }
    if (!element || this.body.contains(document.activeElement)) return;
    const { scrollTop, clientHeight } = this.scroller;
    const top = element.offsetTop - this.head.offsetHeight;
    if (top < scrollTop || element.offsetTop + element.offsetHeight > scrollTop + clientHeight) {
      this.scroller.scrollTop = top - clientHeight / 3;
    }
  }

  #onKey(event) {
    const row = event.target;
    if (!this.onSelect || row.tagName !== "TR") return;
    const target = {
      ArrowDown: row.nextElementSibling,
      ArrowUp: row.previousElementSibling,
      Home: this.body.firstElementChild,
      End: this.body.lastElementChild,
      Enter: row,
      " ": row,
    }[event.key];
    if (!target) return;
    event.preventDefault();
    target.focus();
    target.click();
  }
}

/** A card that holds one table. */
export function tableCard(title, { about, tools, ...options }, ...below) {
  if (!options.rows.length) return null;
  const table = new DataTable({ name: title.toLowerCase(), ...options });
  const filter = options.rows.length > ROWS_IN_SIGHT && table.filterBox();
  return card(title, { about, tools: [tools, filter, table.csvButton()] }, table.element, below);
}

function contentOf(column, row) {
  const value = column.value(row);
  if (column.show) return column.show(value, row);
  return isKnown(value) ? clipped(String(value)) : UNKNOWN;
}

/** A figure's digits are left out, or the 1 in `conv 1` would match nearly every row. */
function wordsOf(column, row) {
  const content = contentOf(column, row);
  const text = (
    typeof content === "string" ? content : h("div", content).textContent
  ).toLowerCase();
  return column.figure ? text.replace(/[\d.,]+/g, " ") : text;
}

function classesOf(column) {
  return ["figure", "wide", "minor"]
    .filter((name) => column[name])
    .map((name) => `.${name}`)
    .join("");
}

/** Unknown values come last, whichever way the table is sorted. */
function compare(first, second, direction) {
  if (!isKnown(first) || !isKnown(second)) return isKnown(second) - isKnown(first);
  return direction * (typeof first === "string" ? collator.compare(first, second) : first - second);
}
