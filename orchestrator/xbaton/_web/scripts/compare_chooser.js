// Choosing a session to compare.

import { fill, h } from "./dom.js";
import { fromNow, instant, time } from "./format.js";
import { verdictCell } from "./session_list.js";
import { isDiagnosis } from "./session_report.js";
import { numberColumn, table } from "./table.js";
import { card, labels, name, soft, tag } from "./widgets.js";

const LISTED = 50;

/** @param {Api.Manifest} manifest */
const isComparable = (manifest) => Boolean(manifest.summary) && !isDiagnosis(manifest);

/** @param {Api.Manifest} manifest */
const hostsOf = ({ group, options }) => group ?? `${options.service_addresses}`;

/**
 * Return the latest capture of the same hosts before this one, if there is a recent one.
 * @param {Page} page @param {Api.Manifest} after
 */
export async function captureBefore(page, after) {
  const query = { group: after.group, cursor: after.id, limit: LISTED, hosts: false };
  const { sessions } = await page.get("sessions", query);
  return sessions.find((each) => isComparable(each) && hostsOf(each) === hostsOf(after));
}

/**
 * A list of captures, newest first, each of which links to `hrefFor` its id.
 * @param {Page} page @param {string[]} chosenIds
 */
export function chooser(page, title, chosenIds, hrefFor) {
  /** @type {Api.Manifest[]} */
  const captures = [];
  /** @param {Api.Manifest} manifest */
  const searchText = ({ id, group, schedule, labels: pairs }) =>
    [id, group, schedule, ...Object.entries(pairs).map((pair) => pair.join("="))].join(" ");
  const rows = table(columns(hrefFor), [], { searchText, pageSize: 8 });
  const footer = h(".row", soft("Loading…"));
  rows.hidden = true;

  async function load(cursor) {
    const { sessions, next } = await page.get("sessions", { cursor, limit: LISTED, hosts: false });
    captures.push(...sessions.filter((each) => isComparable(each) && !chosenIds.includes(each.id)));
    rows.show(captures);
    rows.hidden = !captures.length;
    function onclick() {
      fill(footer, soft("Loading…"));
      page.runAction(() => load(next));
    }
    const none = !captures.length && soft("There is no other capture with a report.");
    fill(footer, next ? h("button", { onclick }, "Load older sessions") : none);
  }

  page.runAction(load);
  return card({ title, about: "Captures that have a report, newest first" }, rows, footer);
}

/** @returns {Column<Api.Manifest>[]} */
const columns = (hrefFor) => [
  { title: "Session", cell: ({ id }) => h("a", { href: hrefFor(id) }, id) },
  { title: "Verdict", cell: verdictCell },
  numberColumn("Step", (each) => time(each.summary.step_ms)),
  { title: "Group", cell: (each) => each.group && name(each.group) },
  {
    title: "Asked",
    cell: ({ created_ns: ns }) => ns && h("span.soft", { title: instant(ns) }, fromNow(ns)),
  },
  { title: "Labels", cell: (each) => [each.pinned && tag("pinned"), labels(each.labels, 3)] },
];
