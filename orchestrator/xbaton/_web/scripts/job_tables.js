// The columns of the jobs page: jobs that run, jobs that have ended, and the nodes at fault.

import { h } from "./dom.js";
import { count, fromNow, instant, plural, shortList, time } from "./format.js";
import { stateStatus, stateText } from "./group_state.js";
import { listHref } from "./session_filters.js";
import { sessionHref } from "./starting.js";
import { numberColumn } from "./table.js";
import { findingStatus, name, soft, status } from "./widgets.js";

// As in the alert XbatonNodeBlamed. A job's own bug blames some node too, so one job says little.
const MIN_JOBS_TO_SUSPECT = 3;

const ago = (ns) => ns && h("span.soft", { title: instant(ns) }, fromNow(ns));
const sessionsHref = (group) => listHref([["group", group]]);
/** @param {Api.JobView} job */
const tenantName = ({ tenant }) => tenant.slice(tenant.indexOf("/") + 1);

/** What a filter searches. @param {Api.JobView} job */
export function jobText(job) {
  const { kind = "", culprits = [] } = job.last_finding ?? {};
  const blamed = culprits.flatMap((each) => [each.pod, each.node]);
  const state = stateText(job.state);
  return [job.group, job.name, job.kind, tenantName(job), state, kind, ...blamed].join(" ");
}

/** @param {Api.NodeView} node */
export const nodeText = ({ node, kinds, groups }) =>
  [node, ...Object.keys(kinds), ...groups].join(" ");

/** An ended job's group has no page, so its name leads to its sessions. @param {Api.JobView} job */
function jobCell({ group, kind, name: title, state }) {
  const href = state === "ended" ? sessionsHref(group) : `#/groups/${encodeURIComponent(group)}`;
  return [h("a", { href }, name(title)), soft(name(kind))];
}

/** @param {Api.JobView} job */
function hostsCell({ gist }) {
  const unwatched = gist?.unwatched_hosts;
  const warning = unwatched > 0 && h("", status("warning", `${count(unwatched)} unwatched`));
  return gist && [count(gist.hosts), warning];
}

/** @param {Api.JobView} job */
function findingCell({ last_finding: finding }) {
  if (!finding) return null;
  const link = h("a", { href: sessionHref(finding.session) }, findingStatus(finding.kind));
  const places = finding.culprits.map(({ name, pod, node }) =>
    pod && node ? `${pod} on ${node}` : (pod ?? node ?? name),
  );
  const who = shortList(places, 1);
  const what = h("p.soft.clamped", { title: finding.text }, finding.text);
  return [h(".row.lead", link, ago(finding.time_ns)), h("p", who), what];
}

/** @type {Record<string, Column<Api.JobView>>} */
const OF_JOB = {
  job: { title: "Job", kind: "job", key: (job) => job.name, cell: jobCell },
  tenant: {
    title: "Namespace or user",
    kind: "tenant",
    key: tenantName,
    cell: (job) => name(tenantName(job)),
  },
  step: numberColumn(
    "Step",
    (job) => time(job.step_ms),
    (job) => job.step_ms,
  ),
  finding: {
    title: "Last finding",
    kind: "prose rest",
    key: (job) => job.last_finding && -job.last_finding.time_ns,
    cell: findingCell,
  },
};

/** @type {Column<Api.JobView>[]} */
export const JOB_COLUMNS = [
  OF_JOB.job,
  OF_JOB.tenant,
  { title: "State", key: (job) => stateText(job.state), cell: (job) => stateStatus(job.state) },
  numberColumn("Hosts", hostsCell, (job) => job.gist?.hosts),
  OF_JOB.step,
  OF_JOB.finding,
  { title: "", cell: (job) => h("a", { href: sessionsHref(job.group) }, "Sessions") },
];

/** @type {Column<Api.JobView>[]} */
export const ENDED_COLUMNS = [
  OF_JOB.job,
  OF_JOB.tenant,
  { title: "Ended", key: (job) => -job.ended_ns, cell: (job) => ago(job.ended_ns) },
  OF_JOB.step,
  OF_JOB.finding,
];

/** @param {Api.NodeView} node */
function groupsCell({ groups, jobs }) {
  const link = (group) => h("a", { href: sessionsHref(group) }, name(group));
  const links = groups.slice(0, MIN_JOBS_TO_SUSPECT).map(link);
  return [links, jobs > links.length && soft(`and ${plural(jobs - links.length, "other")}`)];
}

/** @param {Api.NodeView} node */
function kindsCell({ kinds }) {
  const tally = ([kind, number]) => findingStatus(kind, ` × ${count(number)}`);
  return h(".row.lead", Object.entries(kinds).map(tally));
}

/** @type {Column<Api.NodeView>[]} */
export const NODE_COLUMNS = [
  { title: "Node", key: ({ node }) => node, cell: ({ node }) => name(node) },
  numberColumn(
    "Jobs",
    ({ jobs }) => (jobs >= MIN_JOBS_TO_SUSPECT ? status("warning", count(jobs)) : count(jobs)),
    ({ jobs }) => jobs,
  ),
  { title: "Latest", key: ({ last_ns }) => -last_ns, cell: ({ last_ns }) => ago(last_ns) },
  { title: "Findings", kind: "prose", key: ({ findings }) => -findings, cell: kindsCell },
  { title: "Blamed by", cell: groupsCell },
];
