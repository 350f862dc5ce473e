// How a session ended, where that is more than its state says.

import { h } from "./dom.js";
import { count, plural } from "./format.js";
import { notice, status } from "./widgets.js";

/** @param {Api.Manifest | Api.HostRecord} record */
const hasProblem = ({ problems }, code) => Boolean(problems?.some((each) => each.code === code));

/** An abandoned session is stored as failed or partial. @param {Api.Manifest} manifest */
export const wasAbandoned = (manifest) => hasProblem(manifest, "session_abandoned");
/** An abandoned host is stored as lost. @param {Api.HostRecord | Api.HostHealth} host */
export const wasHostAbandoned = (host) => "problems" in host && hasProblem(host, "abandoned");

/** @param {Api.Manifest} manifest */
export const sessionStatus = (manifest) =>
  status(wasAbandoned(manifest) ? "abandoned" : manifest.state);

/** Whether a report may miss a fault, so that it must not look like a clean bill of health. */
export const isIncomplete = (manifest) => manifest?.state === "partial";

/**
 * Say what a partial session's findings lack, above them. Return null for any other session.
 * @param {Api.Manifest} manifest
 */
export function shortfall(manifest) {
  if (!isIncomplete(manifest)) return null;
  const { hosts } = manifest;
  const lacking = hosts.filter((host) => host.status !== "ok").length;
  const what = lacking ? `data from ${count(lacking)} of ${plural(hosts.length, "host")}` : "data";
  const text = `The findings lack ${what}, and may miss a fault.`;
  return notice("partial", h("p", text, " ", leftToGather(manifest)));
}

/** Say how many agents of the failed hosts may have more to give. @param {Api.Manifest} manifest */
export function leftToGather({ hosts, expired }) {
  const holding = hosts.filter((host) => host.holds_more && host.status !== "ok").length;
  if (!holding || expired) return null;
  return `${plural(holding, "agent")} may still hold more, which gathering again fetches.`;
}

/**
 * Say what gathering a session again has brought.
 * @param {Api.Manifest} before @param {Api.Manifest} after
 */
export function gatherOutcome(before, after) {
  /** @param {Api.Manifest} manifest */
  const stored = ({ hosts }) => hosts.flatMap((host) => host.sources).filter((each) => each.file);
  const known = new Set(stored(before).map((source) => source.name));
  const gained = stored(after).filter((source) => !known.has(source.name)).length;
  const tried = new Set(before.hosts.filter((host) => host.holds_more).map((host) => host.address));
  const failed = after.hosts.filter((host) => tried.has(host.address) && host.status !== "ok");
  const text = `Gathering again brought ${gained ? plural(gained, "more source") : "nothing new"}.`;
  if (!failed.length) return notice("ok", text);
  return notice("warning", `${text} It failed on ${plural(failed.length, "host")}: see why below.`);
}
