// The list of sessions.

import { fill, h } from "./dom.js";
import { count, fromNow, instant, signed, time } from "./format.js";
import { isDiagnosis, sessionLength } from "./session_report.js";
import { numberColumn, table } from "./table.js";
import { empty, findingStatus, labels, name, soft, status, tag } from "./widgets.js";

const PAGE_SIZE = 25;
const STATES = ["pending", "running", "complete", "partial", "failed", "cancelled"];
const FILTERS = ["state", "group", "schedule", "trigger", "label"];

export const sessionHref = (id) => `#/sessions/${encodeURIComponent(id)}`;
export const sessionLink = (id) => h("a", { href: sessionHref(id) }, id);

/** @param {Api.Manifest} manifest */
export function verdictCell(manifest) {
  const { summary } = manifest;
  return summary ? h("span", { title: summary.headline }, gist(manifest)) : soft("–");
}

/** @param {Api.Manifest} manifest */
function gist(manifest) {
  const { kind, sources, straggler, excess_ms, verdict } = manifest.summary;
  // The summary lists only the first sources at fault, so it cannot say how many there are.
  const culprits = sources?.length && `${sources[0]}${sources.length > 1 ? " and others" : ""}`;
  if (kind === "slow_rank" && straggler)
    return findingStatus(kind, "·", name(culprits || straggler), signed(excess_ms));
  if (kind) return findingStatus(kind, culprits ? ["·", name(culprits)] : null);
  if (straggler) return status(verdict, [name(straggler), signed(excess_ms)]);
  return status(verdict, verdict === "healthy" && isDiagnosis(manifest) ? "No fault" : undefined);
}

/** @param {Api.Manifest} manifest */
function typeCell(manifest) {
  const { trigger } = manifest;
  const href = `#/sessions?${new URLSearchParams({ trigger })}`;
  const link = trigger && [
    soft("by"),
    h("a", { href, title: "This trigger’s sessions" }, name(trigger)),
  ];
  return h(".row.whole", isDiagnosis(manifest) ? "Diagnosis" : "Capture", link);
}

/** @type {Column<Api.Manifest>[]} */
const COLUMNS = [
  { title: "Session", cell: (each) => sessionLink(each.id) },
  { title: "Verdict", cell: verdictCell },
  { title: "Type", cell: typeCell },
  { title: "State", cell: (each) => status(each.state) },
  numberColumn("Step", (each) => time(each.summary?.step_ms)),
  numberColumn("Hosts", (each) => count(each.options.service_addresses?.length ?? 0)),
  numberColumn("Length", sessionLength),
  { title: "Group", cell: (each) => each.group && name(each.group) },
  {
    title: "Asked",
    cell: ({ created_ns: ns }) => ns && h("span.soft", { title: instant(ns) }, fromNow(ns)),
  },
  {
    title: "Labels",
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
  const wanted = Object.fromEntries(
    FILTERS.filter((key) => query.get(key)).map((key) => [key, query.get(key)]),
  );
  const link = (more) =>
    `#/sessions?${new URLSearchParams(Object.entries({ ...wanted, ...more }).filter(([, value]) => value))}`;
  const [rows, pager, body] = [table(COLUMNS, [], { pageSize: PAGE_SIZE }), h(".row"), h(".stack")];
  const list = h("section.card", rows, pager);
  const cursor = query.get("cursor");
  const placeholder =
    cursor || Object.keys(wanted).length
      ? empty("No session matches", "", h("a", { href: "#/sessions" }, "Show all"))
      : empty(
          "No sessions yet",
          "A session profiles every host of a job over the same instant, and says which one holds the others up.",
          page.mayChange && h("a.button.primary", { href: "#/new" }, "Start the first"),
        );
  page.show("Sessions", h(".row", h("h1", "Sessions"), filters(wanted, link)), body);

  const listing = { ...wanted, cursor, limit: PAGE_SIZE, hosts: false };
  for (let lastNext; ; await page.pause(3000)) {
    const { sessions, next } = await page.get("sessions", listing);
    const content = sessions.length ? list : placeholder;
    rows.show(sessions);
    if (!content.isConnected) fill(body, content);
    pager.hidden = !cursor && !next;
    if (next !== lastNext)
      fill(
        pager,
        cursor && h("a.button", { href: link() }, "Newest"),
        next && h("a.button.end", { href: link({ cursor: next }) }, "Older"),
      );
    lastNext = next;
  }
}

function filters(wanted, link) {
  const option = (state) => h("option", { selected: state === wanted.state }, state);
  const states = [h("option", { value: "" }, "Any state"), STATES.map(option)];
  const text = (name, placeholder, pattern) =>
    h("input", { name, placeholder, pattern, "aria-label": name, value: wanted[name], size: 14 });
  function onsubmit(event) {
    event.preventDefault();
    location.hash = link(Object.fromEntries(new FormData(event.target)));
  }
  return h(
    "form.row.end",
    { onsubmit, role: "search" },
    wanted.schedule && soft(`Schedule ${wanted.schedule}`),
    wanted.trigger && soft(`Trigger ${wanted.trigger}`),
    h("select", { name: "state", "aria-label": "state" }, states),
    text("group", "Group", "[\\w.\\-]+"),
    text("label", "label=value", "[\\w.\\-]+=.*"),
    h("button", "Filter"),
  );
}
