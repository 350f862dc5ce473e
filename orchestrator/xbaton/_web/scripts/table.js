// A table that sorts, filters and pages, so that a thousand rows render as quickly as ten.

import { fill, h } from "./dom.js";
import { byName, clamp, count } from "./format.js";
import { searchBox, soft, tellNamesApart } from "./widgets.js";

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
  let [page, order] = [0, null];
  const [body, range] = [h("tbody"), soft()];
  const filter = searchBox("Filter", () => showPage(0));
  const pageButton = (label, text, by) =>
    h("button", { "aria-label": label, onclick: () => showPage(page + by) }, text);
  const [previous, next] = [pageButton("Previous page", "‹", -1), pageButton("Next page", "›", 1)];
  const pager = h(".row.end", range, h(".joined", previous, next));
  const footer = h(".row", searchText && filter, pager);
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
    showPage(0);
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

  function showPage(wantedPage) {
    const text = filter.value.trim().toLowerCase();
    const found = rows.filter((row) => !text || searchText(row).toLowerCase().includes(text));
    if (order) found.sort(compare);
    const lastPage = Math.max(0, Math.ceil(found.length / pageSize) - 1);
    page = clamp(wantedPage, 0, lastPage);
    const first = page * pageSize;
    const shown = found.slice(first, first + pageSize);
    const focused =
      body.contains(document.activeElement) && document.activeElement.getAttribute("href");
    const lines = shown.map((row) => h("tr", cellsOf(row)));
    for (const index of columns.keys()) tellNamesApart(lines.map((line) => line.cells[index]));
    fill(body, lines);
    const wasFocused = (link) => link.getAttribute("href") === focused;
    if (focused) [...body.querySelectorAll("a")].find(wasFocused)?.focus();
    const span = `${count(first + 1)}–${count(first + shown.length)} of ${count(found.length)}`;
    fill(range, found.length ? span : "No match");
    previous.setAttribute("aria-disabled", page === 0);
    next.setAttribute("aria-disabled", page === lastPage);
    footer.hidden = rows.length <= pageSize && !text;
  }

  function show(newRows) {
    rows = newRows;
    showPage(page);
  }

  showPage(0);
  const grid = h("table", h("thead", h("tr", headings)), body);
  return Object.assign(h(".stack.tight", h(".scroll", grid), footer), { show });
}
