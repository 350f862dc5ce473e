// The page of a session that has ended, on the daemon or as a standalone file.

import { analysisCards } from "./analysis.js";
import { h } from "./dom.js";
import { stacksCard } from "./findings.js";
import { instant, maxOf, minOf, plural, time } from "./format.js";
import { historyCards } from "./histories.js";
import { hostsCard } from "./hosts.js";
import { messageList } from "./messages.js";
import { sessionStatus, shortfall } from "./outcome.js";
import { absentTimeline, timelineOf } from "./timeline.js";
import { filesCard } from "./trace_files.js";
import { verdict } from "./verdict.js";
import { labels, soft, tag } from "./widgets.js";

export const hasEnded = ({ state }) => state !== "pending" && state !== "running";
/** @param {Api.Manifest} manifest */
export const isDiagnosis = ({ policy }) => Boolean(policy.since_ms);
/** @param {Api.Manifest} manifest */
export const sessionTitle = (manifest) =>
  `${isDiagnosis(manifest) ? "Diagnosis" : "Session"} ${manifest.id}`;

/**
 * A capture by steps starts by waiting for its first step, so the sources' own times count.
 * @param {Api.Manifest} manifest
 */
function recordedSpan(manifest) {
  if (isDiagnosis(manifest)) return [manifest.origin_ns, manifest.stop_ns];
  const sources = manifest.hosts.flatMap((host) => host.sources);
  const timed = sources.filter((it) => (it.file || it.left_on_agent) && it.start_ns && it.stop_ns);
  if (!timed.length) return [manifest.start_ns, manifest.stop_ns];
  return [minOf(timed.map((it) => it.start_ns)), maxOf(timed.map((it) => it.stop_ns))];
}

/**
 * Describe how much a session that has ended recorded or looked back on, or else what was asked.
 * @param {Api.Manifest} manifest
 */
export function sessionLength(manifest) {
  const { policy, options } = manifest;
  if (hasEnded(manifest)) {
    const [firstNs, lastNs] = recordedSpan(manifest);
    return firstNs && lastNs > firstNs && time((lastNs - firstNs) / 1e6);
  }
  if (policy.since_ms) return time(policy.since_ms);
  if (policy.steps) return plural(policy.steps, "step");
  return time(options.profiler_options.duration_ms || null) || "until stopped";
}

/** @param {Api.Manifest} manifest */
export function heading(manifest, ...actions) {
  const whenNs = manifest.start_ns ?? manifest.created_ns;
  const length = sessionLength(manifest);
  const cause =
    (manifest.trigger && `trigger ${manifest.trigger}`) ||
    (manifest.schedule && `schedule ${manifest.schedule}`) ||
    (manifest.requested_by && `by ${manifest.requested_by}`);
  const facts = [
    whenNs && instant(whenNs),
    plural(manifest.hosts.length, "host"),
    length && isDiagnosis(manifest) ? `${length} of history` : length,
    manifest.group && `group ${manifest.group}`,
    cause,
  ];
  // A green "Complete" above a hang would seem to describe the job.
  const showsState = !isDiagnosis(manifest) || manifest.state !== "complete";
  const tags = [showsState && sessionStatus(manifest), manifest.pinned && tag("pinned")];
  const title = h(".row", h("h1", sessionTitle(manifest)), tags);
  const text = facts.filter(Boolean).join(" · ");
  const line = h(".row", soft(text), h("span", labels(manifest.labels)));
  return h(".row", h("", title, line), h(".row.end.actions", actions));
}

/**
 * `manifest` or `report` may be absent. Without a report, `placeholder` replaces the verdict.
 * A file has no `daemon`, but `windows` of events and sentences on what is `leftOut` of them.
 */
export function sessionBody(parts) {
  const { manifest, report, placeholder, daemon, windows = [], leftOut = [] } = parts;
  const timeline = report && timelineOf(report, manifest, { daemon, windows, leftOut });
  return [
    report && shortfall(manifest),
    report ? verdict(report, manifest, timeline) : placeholder,
    messageList(manifest, report),
    report && [stacksCard(report), historyCards(report, manifest)],
    report && analysisCards(report, timeline),
    !timeline && absentTimeline(leftOut),
    manifest && [hostsCard(manifest), filesCard(manifest, daemon)],
  ];
}
