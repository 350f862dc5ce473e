// Errors, warnings and notes. What several hosts say alike is shown once.

import { fill, h } from "./dom.js";
import { count, shortList } from "./format.js";
import { groupVariants } from "./variants.js";
import { notice, withCode } from "./widgets.js";

const MAX_UNFOLDED = 3;
const LONG_NAME_LETTERS = 24;
// The heading and the verdict say that a session was abandoned, and that is no error of a host's.
const ABANDONMENT = ["session_abandoned", "abandoned"];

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
  /** @param {Api.Manifest | Api.HostRecord} record */
  function texts(record) {
    const told = (record.problems ?? []).filter((each) => ABANDONMENT.includes(each.code));
    return record[field].filter((text) => !told.some((each) => each.text === text));
  }
  const ofHosts = manifest.hosts.flatMap((host) => texts(host).map((text) => [host.name, text]));
  return [...texts(manifest).map(withCode), ...groupedLines(ofHosts)];
}

/** Return a line for each thing that hosts say. @param {string[][]} said Pairs of name and text. */
export function groupedLines(said) {
  // A text about one source begins with the source's name, which begins with its host's.
  const owned = said.map(([host, text]) => {
    const [, source, rest] = text.match(/^(\S+): (.*)$/s) ?? [];
    return source?.startsWith(host) ? { owner: source, text: rest } : { owner: host, text };
  });
  return groupVariants(owned).map(({ text, messages }) => {
    const owners = [...new Set(messages.map((each) => each.owner))];
    const line = (max) => [h("b", shortList(owners, max)), ": ", withCode(text)];
    if (messages.length <= MAX_UNFOLDED) return line(MAX_UNFOLDED);
    const summary = h("summary", line(owners[0].length > LONG_NAME_LETTERS ? 1 : MAX_UNFOLDED));
    const list = h(".stack", { tabindex: 0 });
    const each = (message) => h("p", h("b", message.owner), ": ", withCode(message.text));
    const ontoggle = () => fill(list, messages.map(each));
    return h("details.alike", { ontoggle }, summary, list);
  });
}

/** Return one notice for all `lines`, of which it shows the first few, or null without any. */
export function folded(kind, lines) {
  const shown = lines.map((line) => (line instanceof Element ? line : h("p", line)));
  const rest = shown.length > MAX_UNFOLDED + 1 ? shown.splice(MAX_UNFOLDED) : [];
  const more =
    rest.length > 0 &&
    h("details", h("summary", `${count(rest.length)} more`), h(".stack", { tabindex: 0 }, rest));
  return shown.length ? notice(kind, shown, more) : null;
}
