// The groups, what each one's job is doing, and the health of their hosts.

import { cardsPage } from "./cards.js";
import { fill, h, refill } from "./dom.js";
import { count, fromNow, plural, time } from "./format.js";
import { isTrouble, stateStatus, stateText } from "./group_state.js";
import { CLOCK_COLUMNS, HOST_COLUMNS, hostText, nodeColumn, unhealthyFirst } from "./hosts.js";
import { table } from "./table.js";
import { card, empty, notice, soft, status, withCode } from "./widgets.js";

/** @param {Page} page */
export async function groupsPage(page, { query }) {
  const placeholder = empty(
    "No groups",
    "A group names the hosts of a job. Add one under groups in the daemon’s configuration.",
  );
  await cardsPage(page, query, {
    title: "Groups",
    placeholder,
    everyMs: 3000,
    load: async () => (await page.get("groups")).groups.sort((a, b) => urgency(b) - urgency(a)),
    searchText: groupText,
    view: (group) => groupCard(group, page.mayChange),
  });
}

/** @param {Api.GroupView} group */
const urgency = ({ job, error, hosts }) =>
  isTrouble(job?.state) ? 2 : Number(Boolean(error) || hosts.some((host) => host.error));

/** @param {Api.GroupView} group */
const groupText = ({ name, job, hosts }) =>
  [name, job && stateText(job.state), ...hosts.map(hostText)].join(" ");

/** @param {Api.HostHealth[]} hosts */
function hostTable(hosts) {
  /** @type {Column<Api.HostHealth>[]} */
  const columns = [
    ...HOST_COLUMNS,
    nodeColumn(hosts),
    { title: "Kind", cell: (host) => soft(host.kind) },
    { title: "Sources", kind: "number", key: (host) => host.sources, cell: (host) => host.sources },
    ...CLOCK_COLUMNS,
    { title: "Checked", cell: (host) => host.checked_ns && soft(fromNow(host.checked_ns)) },
    { title: "", kind: "prose", cell: (host) => withCode(remarkOn(host)) },
  ];
  return table(columns, [], { searchText: hostText });
}

/** @param {Api.GroupView} group */
function groupCard({ name }, mayChange) {
  const [health, lookUpError, list] = [h("span.row.tally"), h(".stack"), h(".stack")];
  let rows;
  const query = new URLSearchParams({ group: name });
  const href = `#/groups/${encodeURIComponent(name)}`;
  const tools = [
    h("a.button", { href }, "Watch"),
    h("a.button", { href: `#/sessions?${query}` }, "Sessions"),
    mayChange && h("a.button", { href: `#/new?${query}` }, "Capture"),
  ];

  /** @param {Api.GroupView} group */
  function show({ hosts, error, job }) {
    const answering = hosts.filter((host) => host.status === "ok").length;
    const ready = answering - hosts.filter((host) => host.warning).length;
    const unchecked = hosts.filter((host) => host.unchecked).length;
    const state = !(answering + unchecked) ? "failed" : ready < hosts.length ? "partial" : "ok";
    const rest = unchecked ? `, ${count(unchecked)} not checked while recording` : "";
    const tally = `${count(ready)} of ${plural(hosts.length, "host")} ready${rest}`;
    fill(health, jobStatus(job), status(state, hosts.length ? tally : "No hosts"));
    fill(lookUpError, error && notice("error", error));
    list.hidden = !hosts.length;
    // A job that waits has no nodes yet, so their column may come later.
    refill(list, Boolean(nodeColumn(hosts)), () => {
      rows = hostTable(hosts);
      return rows;
    });
    rows.show(unhealthyFirst(hosts));
  }

  const element = card({ title: name, about: health, tools }, lookUpError, list);
  fill(element.querySelector("h2"), h("a", { href }, name));
  return Object.assign(element, { show });
}

/** @param {Api.HostHealth} host */
const remarkOn = (host) => host.error ?? host.warning ?? host.unchecked ?? "";

/** Say nothing where the hosts' health says it all. @param {Api.JobGist} job */
function jobStatus(job) {
  if (!job || ["unknown", "no_job"].includes(job.state)) return null;
  const pace = job.state === "running" && job.step_ms && ` · ${time(job.step_ms)} a step`;
  return h("span", stateStatus(job.state), pace);
}
