// The table of a session's hosts, and the columns that it shares with a group's table.

import { svg } from "./dom.js";
import { bytes, count, maxOf, signed, time } from "./format.js";
import { wasHostAbandoned } from "./outcome.js";
import { numberColumn, table } from "./table.js";
import { card, name, soft, status } from "./widgets.js";

export const hostText = (host) =>
  [host.name, host.address, host.pod, host.node, host.status].join(" ");
const hasNoJob = (host) => Boolean(host.warning);
const isHealthy = (host) => host.status === "ok" && !hasNoJob(host);
export const unhealthyFirst = (hosts) =>
  hosts.toSorted((a, b) => Number(isHealthy(a)) - Number(isHealthy(b)));
const nameOf = (host) => host.name ?? host.address;

/** @param {Api.HostHealth | Api.HostRecord} host */
function hostStatus(host) {
  if ("unchecked" in host && host.unchecked) return status("none", "Not checked");
  if (hasNoJob(host)) return status("warning", "No job");
  return status(wasHostAbandoned(host) ? "abandoned" : (host.status ?? "waiting"));
}

/** @type {Column<Api.HostHealth | Api.HostRecord>[]} */
export const HOST_COLUMNS = [
  { title: "Host", key: nameOf, cell: (host) => name(nameOf(host)) },
  { title: "Address", key: (host) => host.address, cell: (host) => soft(name(host.address)) },
  {
    title: "Status",
    key: (host) => host.status,
    cell: hostStatus,
  },
];

/** @type {Column<Api.HostHealth | Api.HostRecord>[]} */
export const CLOCK_COLUMNS = [
  {
    title: "Clock offset",
    kind: "number",
    key: (host) => host.clock_offset_ns && Math.abs(host.clock_offset_ns),
    cell: (host) =>
      host.clock_offset_ns == null ? soft("not measured") : signed(host.clock_offset_ns / 1e6),
  },
  {
    title: "Bound",
    kind: "number",
    key: (host) => host.clock_bound_ns,
    cell: (host) => host.clock_bound_ns != null && `± ${time(host.clock_bound_ns / 1e6)}`,
  },
];

export const nodeColumn = (hosts) =>
  hosts.some((host) => host.node) && {
    title: "Node",
    key: (host) => host.node,
    cell: (host) => name(host.node ?? ""),
  };

/** @param {Api.Manifest} manifest */
export function hostsCard({ hosts }) {
  if (!hosts.length) return null;
  /** @param {Api.HostRecord} host */
  const stored = (host) => host.sources.filter((source) => source.status === "ok");
  const size = (host) => stored(host).reduce((sum, source) => sum + source.size_bytes, 0);
  const tally = (host) => `${stored(host).length} of ${host.sources.length}`;
  const rangeNs = maxOf(hosts.map((host) => Math.abs(host.clock_offset_ns) + host.clock_bound_ns));
  /** @type {Column<Api.HostRecord>[]} */
  const columns = [
    ...HOST_COLUMNS,
    nodeColumn(hosts),
    numberColumn("Sources", (host) => host.sources.length > 0 && tally(host)),
    numberColumn("Size", (host) => size(host) > 0 && bytes(size(host)), size),
    ...CLOCK_COLUMNS,
    rangeNs > 0 && { title: "", kind: "wide", cell: (host) => offsetErrorBar(host, rangeNs) },
  ];
  const good = hosts.filter((host) => host.status === "ok").length;
  const clocks = ". Offsets are from the coordinator’s clock, and are corrected in the traces";
  const about = `${count(good)} of ${count(hosts.length)} OK${rangeNs > 0 ? clocks : ""}`;
  const rows = table(columns, unhealthyFirst(hosts), { searchText: hostText });
  return card({ title: "Hosts and clocks", about }, rows);
}

/** @param {Api.HostRecord} host */
function offsetErrorBar({ clock_offset_ns: offset, clock_bound_ns: bound }, rangeNs) {
  if (offset == null) return null;
  const x = (ns) => `${50 + (50 * ns) / rangeNs}%`;
  const bar = { stroke: "var(--cold)", strokeWidth: 4, strokeLinecap: "round" };
  return svg(
    "svg",
    { class: "interval", "aria-hidden": "true" },
    svg("line", { x1: "50%", x2: "50%", y1: -8, y2: 24, style: { stroke: "var(--edge)" } }),
    svg("line", { x1: x(offset - bound), x2: x(offset + bound), y1: 8, y2: 8, style: bar }),
    svg("circle", { cx: x(offset), cy: 8, r: 3.5, style: { fill: "var(--compute)" } }),
  );
}
