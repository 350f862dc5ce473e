// The groups, and the health of their hosts.

import { fill, h } from "./dom.js";
import { count, fromNow, plural } from "./format.js";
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
  const [health, lookUpError] = [h("span"), h(".stack")];
  /** @type {Column<Api.HostHealth>[]} */
  const columns = [
    ...HOST_COLUMNS,
    nodeColumn(hosts),
    { title: "Kind", cell: (host) => soft(host.kind) },
    { title: "Sources", kind: "number", key: (host) => host.sources, cell: (host) => host.sources },
    ...CLOCK_COLUMNS,
    { title: "Checked", cell: (host) => host.checked_ns && soft(fromNow(host.checked_ns)) },
    { title: "", kind: "prose", cell: (host) => withCode(host.error ?? host.warning ?? "") },
  ];
  const rows = table(columns, [], { searchText: hostText });
  const query = new URLSearchParams({ group: name });
  const tools = [
    h("a.button", { href: `#/sessions?${query}` }, "Sessions"),
    mayChange && h("a.button", { href: `#/new?${query}` }, "Capture"),
  ];

  /** @param {Api.GroupView} group */
  function show({ hosts, error }) {
    const answering = hosts.filter((host) => host.status === "ok").length;
    const ready = answering - hosts.filter((host) => host.warning).length;
    const state = !answering ? "failed" : ready < hosts.length ? "partial" : "ok";
    const tally = `${count(ready)} of ${plural(hosts.length, "host")} ready`;
    fill(health, status(state, hosts.length ? tally : "No hosts"));
    fill(lookUpError, error && notice("error", error));
    rows.hidden = !hosts.length;
    rows.show(unhealthyFirst(hosts));
  }

  return Object.assign(card({ title: name, about: health, tools }, lookUpError, rows), { show });
}
