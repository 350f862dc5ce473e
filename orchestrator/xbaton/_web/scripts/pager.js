// Buttons that go through a long list a page at a time.

import { fill, h } from "./dom.js";
import { clamp, count } from "./format.js";
import { soft } from "./widgets.js";

/** Return an element whose `pageOf(items)` gives the items to show. A turn calls `onTurn`. */
export function pager(pageSize, onTurn) {
  let page = 0;
  const range = soft();
  function button(label, text, by) {
    function onclick() {
      page += by;
      onTurn();
    }
    return h("button", { "aria-label": label, onclick }, text);
  }
  const [previous, next] = [button("Previous page", "‹", -1), button("Next page", "›", 1)];

  /** @template Item @param {Item[]} items */
  function pageOf(items) {
    const lastPage = Math.max(0, Math.ceil(items.length / pageSize) - 1);
    page = clamp(page, 0, lastPage);
    const first = page * pageSize;
    const shown = items.slice(first, first + pageSize);
    const span = `${count(first + 1)}–${count(first + shown.length)} of ${count(items.length)}`;
    fill(range, items.length ? span : "No match");
    previous.setAttribute("aria-disabled", page === 0);
    next.setAttribute("aria-disabled", page === lastPage);
    return shown;
  }

  function rewind() {
    page = 0;
    onTurn();
  }

  return Object.assign(h(".row.end", range, h(".joined", previous, next)), { pageOf, rewind });
}
