// The groups, what each one's job is doing, and the health of their hosts.

import { fill, h } from "./dom.js";
import { count, fromNow, plural, time } from "./format.js";
import { stateStatus } from "./group_state.js";
import { CLOCK_COLUMNS, HOST_COLUMNS, hostText, nodeColumn, unhealthyFirst } from "./hosts.js";
import { table } from "./table.js";
import { card, empty, notice, soft, status, withCode } from "./widgets.js";

/** @param {Page} page */
export async function groupsPage(page) {
  const placeholder = empty(
    "No groups",
    "A group names the hosts of a job. Add one under groups in the daemon’s configuration.",
  );
  await page.pollCards({
    title: "Groups",
    placeholder,
    everyMs: 3000,
    load: async () => (await page.get("groups")).groups,
    view: (group) => groupCard(group, page.mayChange),
  });
}

/** @param {Api.GroupView} group */
function groupCard({ name, hosts }, mayChange) {
  const [health, lookUpError] = [h("span.row.tally"), h(".stack")];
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
  const rows = table(columns, [], { searchText: hostText });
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
    rows.hidden = !hosts.length;
    rows.show(unhealthyFirst(hosts));
  }

  const element = card({ title: name, about: health, tools }, lookUpError, rows);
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
