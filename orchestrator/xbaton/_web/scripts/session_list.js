// The list of sessions.

import { fill, h } from "./dom.js";
import { count, fromNow, instant, signed, time } from "./format.js";
import { isIncomplete, sessionStatus } from "./outcome.js";
import { filterForm, filtersIn, listHref } from "./session_filters.js";
import { isDiagnosis, sessionLength } from "./session_report.js";
import { sessionHref } from "./starting.js";
import { numberColumn, table } from "./table.js";
import { ticks } from "./ticks.js";
import { empty, findingStatus, labels, name, soft, status, tag } from "./widgets.js";

const PAGE_SIZE = 25;

export const sessionLink = (id) => h("a", { href: sessionHref(id) }, id);

/** @param {Api.Manifest} manifest */
export function verdictCell(manifest) {
  const { summary } = manifest;
  return summary && h("span.gist", { title: summary.headline }, gist(manifest));
}

/** @param {Api.Manifest} manifest */
function gist(manifest) {
  const { kind, sources, straggler, excess_ms, verdict } = manifest.summary;
  // The summary lists only the first sources at fault, so it cannot say how many there are.
  const culprits = sources?.length && `${sources[0]}${sources.length > 1 ? " and others" : ""}`;
  if (kind === "slow_rank" && straggler)
    return findingStatus(kind, h("span", "·"), name(culprits || straggler), signed(excess_ms));
  if (kind) return findingStatus(kind, culprits ? [h("span", "·"), name(culprits)] : null);
  if (straggler) return status(verdict, [name(straggler), signed(excess_ms)]);
  if (verdict === "healthy" && isIncomplete(manifest))
    return status("unknown", "None in the data that came");
  return status(verdict, verdict === "healthy" && isDiagnosis(manifest) ? "No fault" : undefined);
}

/** @param {Api.Manifest} manifest */
function typeCell(manifest) {
  const { trigger } = manifest;
  const href = listHref([["trigger", trigger]]);
  const link = trigger && [
    soft("by"),
    h("a", { href, title: "This trigger’s sessions" }, name(trigger)),
  ];
  return h(".row.whole", isDiagnosis(manifest) ? "Diagnosis" : "Capture", link);
}

/** @typedef {Api.Manifest & { totals?: Api.Totals }} Row */

/** A capture by steps begins by waiting for the first, which is no part of it. @param {Row} row */
function lengthCell(row) {
  const recordedNs = row.policy.steps && row.totals?.recorded_ns;
  return recordedNs ? time(recordedNs / 1e6) : sessionLength(row);
}

/** A job's group has a long name, of which each part matters. So it wraps. @param {Row} row */
const groupCell = ({ group }) => group?.split(/(?<=\.)/).map((part) => [part, h("wbr")]);

/** @type {Column<Row>[]} */
const COLUMNS = [
  { title: "Verdict", cell: verdictCell },
  { title: "Type", cell: typeCell },
  { title: "State", cell: sessionStatus },
  numberColumn("Step", (each) => time(each.summary?.step_ms)),
  numberColumn("Hosts", (each) => count(each.options.service_addresses?.length ?? 0)),
  numberColumn("Length", lengthCell),
  { title: "Group", kind: "wrapped", cell: groupCell },
  {
    title: "Asked",
    cell: ({ created_ns: ns }) => ns && h("span.soft", { title: instant(ns) }, fromNow(ns)),
  },
  {
    title: "Labels",
    kind: "tags",
    cell: (each) => [
      each.pinned && tag("pinned"),
      each.expired && tag("traces removed"),
      each.schedule && tag(each.schedule),
      labels(each.labels, 2),
    ],
  },
];

/** @param {Page} page */
export async function sessionListPage(page, { query }) {
  const [filters, cursor, { box, bar }] = [filtersIn(query), query.get("cursor"), ticks()];
  const session = {
    title: "Session",
    cell: (each) => h(".tickable", h("span", box(each)), sessionLink(each.id)),
  };
  const rows = table([session, ...COLUMNS], [], { pageSize: PAGE_SIZE });
  const [pager, body] = [h(".row"), h(".stack")];
  const list = h("section.card", rows, pager);
  const placeholder =
    cursor || filters.length
      ? empty("No session matches", "", h("a", { href: "#/sessions" }, "Show all"))
      : empty(
          "No sessions yet",
          "A session profiles every host of a job over the same instant, and says which one holds the others up.",
          page.mayChange && h("a.button.primary", { href: "#/new" }, "Start the first"),
        );
  page.show("Sessions", h(".row.top", h("h1", "Sessions"), filterForm(filters)), body, bar);

  const wanted = Object.fromEntries(filters.map(([key]) => [key, query.getAll(key)]));
  const listing = { ...wanted, cursor, limit: PAGE_SIZE, hosts: false, totals: true };
  for (let lastNext; ; await page.pause(3000)) {
    const { sessions, next, totals } = await page.get("sessions", listing);
    const content = sessions.length ? list : placeholder;
    const focused = /** @type {HTMLElement} */ (document.activeElement);
    rows.show(sessions.map((each) => ({ ...each, totals: totals[each.id] })));
    if (rows.contains(focused)) focused.focus({ preventScroll: true });
    if (!content.isConnected) fill(body, content);
    pager.hidden = !cursor && !next;
    if (next !== lastNext)
      fill(
        pager,
        cursor && h("a.button", { href: listHref(filters) }, "Newest"),
        next && h("a.button.end", { href: listHref([...filters, ["cursor", next]]) }, "Older"),
      );
    lastNext = next;
  }
}
