// A page with a card for each of many things, such as groups, of which it shows a few at a time.

import { h, refill } from "./dom.js";
import { pager } from "./pager.js";
import { hasWords, wordFilter } from "./word_filter.js";

const PAGE_SIZE = 10;

/**
 * Show a card, made by `view`, for each named item from `load`, and keep the cards current.
 * `complete` adds what takes a request of its own, and is called only for the items in view.
 * @param {Page} page @param {URLSearchParams} query
 */
export async function cardsPage(page, query, options) {
  const {
    title,
    placeholder,
    everyMs,
    load,
    searchText,
    view,
    complete = (item) => item,
  } = options;
  let [items, cards, renders] = [[], new Map(), 0];
  const pages = pager(PAGE_SIZE, () => page.runAction(render));
  const filter = wordFilter(query, pages.rewind);
  const [body, tools] = [h(".stack"), h(".row.end", { hidden: true }, filter, pages)];

  async function render() {
    const thisRender = ++renders;
    const found = items.filter((item) => hasWords(searchText(item), filter.value));
    const shown = await Promise.all(pages.pageOf(found).map(complete));
    if (thisRender !== renders) return;
    tools.hidden = items.length <= PAGE_SIZE && !filter.value && !tools.matches(":focus-within");
    // A card that stays keeps its own page and order, though others come and go.
    cards = new Map(shown.map((item) => [item.name, cards.get(item.name) ?? view(item)]));
    const key = items.length ? [...cards.keys()].join() : null;
    refill(body, key, () => (items.length ? [...cards.values()] : placeholder));
    for (const item of shown) cards.get(item.name).show(item);
  }

  page.show(title, h(".row", h("h1", title), tools), body);
  for (; ; await page.pause(everyMs)) {
    items = await load();
    await render();
  }
}
