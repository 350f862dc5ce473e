// Errors, warnings and notes. A message that several hosts share is shown once.

import { h } from "./dom.js";
import { count, shortList } from "./format.js";
import { notice, withCode } from "./widgets.js";

const MAX_UNFOLDED = 3;

/** @param {Api.Manifest} manifest @param {Api.Report} report */
export function messageList(manifest, report) {
  const notes = [...(report?.notes ?? []), ...(report?.inf_or_nan?.doubts ?? [])];
  return h(
    ".stack.tight",
    manifest && folded("error", messages(manifest, "errors")),
    manifest && folded("warning", messages(manifest, "warnings")),
    folded("note", notes.map(withCode)),
  );
}

/** @param {Api.Manifest} manifest @param {"errors" | "warnings"} field */
function messages(manifest, field) {
  const namesByText = new Map();
  for (const host of manifest.hosts) {
    for (const text of host[field]) {
      if (!namesByText.has(text)) namesByText.set(text, []);
      namesByText.get(text).push(host.name);
    }
  }
  const ofHosts = [...namesByText].map(([text, names]) => [
    h("b", { title: names.join(", ") }, shortList(names)),
    ": ",
    withCode(text),
  ]);
  return [...manifest[field].map(withCode), ...ofHosts];
}

function folded(kind, texts) {
  const lines = texts.map((text) => h("p", text));
  const rest = lines.length > MAX_UNFOLDED + 1 ? lines.splice(MAX_UNFOLDED) : [];
  const more =
    rest.length > 0 &&
    h("details", h("summary", `${count(rest.length)} more`), h(".stack", { tabindex: 0 }, rest));
  return lines.length > 0 && notice(kind, lines, more);
}
