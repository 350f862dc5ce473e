// A table that sorts, filters and pages, so that a thousand rows render as quickly as ten.

import { fill, h } from "./dom.js";
import { byName } from "./format.js";
import { pager } from "./pager.js";
import { searchBox, tellNamesApart } from "./widgets.js";

/** @type {<R>(title: string, cell: Column<R>["cell"], key?: Column<R>["key"]) => Column<R>} */
export const numberColumn = (title, cell, key) => ({ title, kind: "number", cell, key });

/**
 * Return a column of numbers that can be sorted, unless no row has a value for it.
 * @template Row
 * @param {Row[]} rows
 * @param {(row: Row) => number} key
 * @returns {Column<Row>}
 */
export function measuredColumn(rows, title, key, format) {
  const cell = (row) => key(row) != null && format(key(row));
  return rows.some(key) && numberColumn(title, cell, key);
}

/**
 * Return an element whose `show(rows)` replaces the rows. The filter searches `searchText(row)`.
 * @template Row
 * @param {Column<Row>[]} columns Falsy entries are left out.
 * @param {Row[]} rows
 */
export function table(columns, rows = [], { searchText = null, pageSize = 12 } = {}) {
  columns = columns.filter(Boolean);
  let order = null;
  const [body, pages] = [h("tbody"), pager(pageSize, render)];
  const filter = searchBox("Filter", pages.rewind);
  const footer = h(".row", searchText && filter, pages);
  const headings = columns.map((column, index) => {
    const title = column.key
      ? h("button", { onclick: () => sortBy(index) }, column.title)
      : column.title;
    return h(title ? "th" : "td", { class: column.kind }, title);
  });

  function sortBy(index) {
    const { key, kind } = columns[index];
    order = { key, sign: order?.key === key ? -order.sign : kind === "number" ? -1 : 1 };
    for (const heading of headings) heading.removeAttribute("aria-sort");
    headings[index].setAttribute("aria-sort", order.sign > 0 ? "ascending" : "descending");
    pages.rewind();
  }

  function compare(first, second) {
    const [a, b] = [order.key(first), order.key(second)];
    if (a == null || b == null) return Number(a == null) - Number(b == null);
    return order.sign * (typeof a === "string" ? byName(a, b) : a - b);
  }

  /** On a phone a wide table has no columns, and each cell shows its `data-title`. */
  function cellsOf(row) {
    return columns.map(({ title, kind, cell }) => {
      const attributes = {
        class: kind,
        "data-title": typeof title === "string" && (title || null),
      };
      return h("td", attributes, [cell(row)]);
    });
  }

  function render() {
    const text = filter.value.trim().toLowerCase();
    const found = rows.filter((row) => !text || searchText(row).toLowerCase().includes(text));
    if (order) found.sort(compare);
    const shown = pages.pageOf(found);
    const focused =
      body.contains(document.activeElement) && document.activeElement.getAttribute("href");
    const lines = shown.map((row) => h("tr", cellsOf(row)));
    for (const index of columns.keys()) tellNamesApart(lines.map((line) => line.cells[index]));
    fill(body, lines);
    const wasFocused = (link) => link.getAttribute("href") === focused;
    if (focused) [...body.querySelectorAll("a")].find(wasFocused)?.focus();
    footer.hidden = rows.length <= pageSize && !text;
  }

  function show(newRows, { rewind = false } = {}) {
    rows = newRows;
    if (rewind) pages.rewind();
    else render();
  }

  render();
  const grid = h("table", h("thead", h("tr", headings)), body);
  return Object.assign(h(".stack.tight", h(".scroll", grid), footer), { show });
}
