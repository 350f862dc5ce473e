// The page of a session that has ended, on the daemon or as a standalone file.

import { analysisCards } from "./analysis.js";
import { h } from "./dom.js";
import { instant, plural, time } from "./format.js";
import { hostsCard } from "./hosts.js";
import { messageList } from "./messages.js";
import { filesCard } from "./trace_files.js";
import { verdict } from "./verdict.js";
import { labels, soft, status, tag } from "./widgets.js";

export const hasEnded = ({ state }) => state !== "pending" && state !== "running";

/**
 * Describe the recorded length of a session that has ended, or else the requested length.
 * @param {Api.Manifest} manifest
 */
export function sessionLength(manifest) {
  const { policy, start_ns, stop_ns, options } = manifest;
  if (hasEnded(manifest)) return stop_ns > start_ns && time((stop_ns - start_ns) / 1e6);
  if (policy.steps) return plural(policy.steps, "step");
  return time(options.profiler_options.duration_ms || null) || "until stopped";
}

/** @param {Api.Manifest} manifest */
export function heading(manifest, ...actions) {
  const whenNs = manifest.start_ns ?? manifest.created_ns;
  const facts = [
    whenNs && instant(whenNs),
    plural(manifest.hosts.length, "host"),
    sessionLength(manifest),
    manifest.group && `group ${manifest.group}`,
    manifest.schedule
      ? `schedule ${manifest.schedule}`
      : manifest.requested_by && `by ${manifest.requested_by}`,
  ];
  const tags = [status(manifest.state), manifest.pinned && tag("pinned")];
  const title = h(".row", h("h1", `Session ${manifest.id}`), tags);
  const text = facts.filter(Boolean).join(" · ");
  const line = h(".row", soft(text), h("span", labels(manifest.labels)));
  return h(".row", h("", title, line), h(".row.end", actions));
}

/** `manifest` or `report` may be absent. Without a report, `placeholder` replaces the verdict. */
export function sessionBody({ manifest, report = null, placeholder = null, daemon = null }) {
  return [
    report ? verdict(report) : placeholder,
    messageList(manifest, report),
    report && analysisCards(report),
    manifest && [hostsCard(manifest), filesCard(manifest, daemon)],
  ];
}
