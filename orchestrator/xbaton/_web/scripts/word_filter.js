// A filter for a whole page. Its words are kept in the URL, so that Back and links find them again.

import { searchBox } from "./widgets.js";

/** Whether `text` has each of the `words`, in any order and case. */
export function hasWords(text, words) {
  const lower = text.toLowerCase();
  const wanted = words.toLowerCase().split(/\s+/);
  return wanted.every((word) => lower.includes(word));
}

/** @param {URLSearchParams} query The URL's, which is kept up to date. */
export function wordFilter(query, onChange) {
  const box = searchBox("Filter", () => {
    if (box.value) query.set("filter", box.value);
    else query.delete("filter");
    const [path] = location.hash.split("?");
    history.replaceState(null, "", query.size ? `${path}?${query}` : path);
    onChange();
  });
  box.classList.add("words");
  box.value = query.get("filter") ?? "";
  return box;
}
