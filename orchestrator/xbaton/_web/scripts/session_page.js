// One session on the daemon: its progress while it runs, and then its report.

import { daemonUrl, download, events, hasToken, request, sessionRoute } from "./api.js";
import { fill, h, refill } from "./dom.js";
import { sentence } from "./format.js";
import { gatherOutcome, leftToGather, wasAbandoned } from "./outcome.js";
import { progressView } from "./progress.js";
import { hasEnded, heading, isDiagnosis, sessionBody, sessionTitle } from "./session_report.js";
import { exportButtons, leftOnAgents } from "./trace_files.js";
import { verdictCard } from "./verdict.js";

const POLL_MS = 700;
const STOP = "End the recording now, and fetch the traces.";
const ABANDON =
  "End the session now, without the traces that have not arrived. " +
  "Agents keep those for a while, so that you can gather them later.";

/** The session that is being gathered again from this tab, as it was before. @type {Api.Manifest} */
let beforeGathering = null;

/** @param {Page} page */
export async function sessionPage(page, { id }) {
  const route = sessionRoute(id);
  const [top, body, buttons, links] = [h(""), h(".stack"), h(".row"), h(".row")];
  const before = beforeGathering?.id === id && beforeGathering;
  beforeGathering = null;
  const daemon = {
    url: daemonUrl,
    page,
    route,
    needsToken: hasToken(),
    download: (file, query) => page.runAction(() => download(route, file, query)),
  };
  function showHeading(manifest) {
    if (page.mayChange && hasEnded(manifest)) fill(buttons, actions(page, manifest, showPinned));
    fill(top, heading(manifest, links, buttons));
  }
  function showPinned(manifest) {
    showHeading(manifest);
    buttons.querySelector("button").focus();
  }

  /** @type {Api.Manifest} */
  let manifest = await page.get(route);
  fill(links, groupLink(manifest));
  showHeading(manifest);
  page.show(sessionTitle(manifest), top, body);
  if (!hasEnded(manifest)) {
    const view = progressView();
    fill(body, view);
    manifest = await follow(page, route, async (progress) => {
      view.show(progress);
      const phase = phaseOf(progress);
      if (page.mayChange) refill(buttons, phase, () => waysToEnd(page, route, phase));
      if (manifest.state === "pending" && phase !== "unstarted") {
        manifest = await page.get(route);
        showHeading(manifest);
      }
    });
    showHeading(manifest);
  }

  const gathered = before && gatherOutcome(before, manifest);
  const showBody = (parts) => fill(body, gathered, sessionBody({ manifest, daemon, ...parts }));
  for (let isFirst = true; ; isFirst = false) {
    try {
      showBody({ report: await page.get(`${route}/analysis`) });
      return fill(
        links,
        exportButtons(manifest, daemon),
        compareLink(manifest),
        groupLink(manifest),
      );
    } catch (error) {
      if (error.status === 404) return showBody({ placeholder: noVerdict(manifest, error) });
      if (error.status !== 409) throw error;
    }
    if (isFirst) showBody({ placeholder: analysing(manifest) });
    await page.pause(POLL_MS);
  }
}

/** @param {Api.Manifest} manifest */
const groupLink = ({ group }) =>
  group && h("a.button", { href: `#/groups/${encodeURIComponent(group)}` }, "Live view");

/** @param {Api.Manifest} manifest */
const compareLink = (manifest) =>
  !isDiagnosis(manifest) &&
  h("a.button", { href: `#/compare?after=${encodeURIComponent(manifest.id)}` }, "Compare");

/**
 * Pass on a session's progress until it ends, and return its manifest. A broken stream is reopened.
 * @param {Page} page @param {(progress: Api.Progress) => Promise<void>} onProgress
 */
async function follow(page, route, onProgress) {
  async function listen(recovered) {
    for await (const [name, data] of events(`${route}/events`, page.signal)) {
      recovered();
      if (name === "end") return data;
      // A browser opens only six connections to a site, so a tab in the background holds none.
      if (document.hidden) return null;
      await onProgress(data);
    }
  }
  for (;;) {
    const manifest = await page.retry(listen);
    if (manifest) return manifest;
    await page.pause(POLL_MS);
  }
}

/** @param {Api.Manifest} manifest */
const analysing = (manifest) =>
  isDiagnosis(manifest)
    ? verdictCard("analysing", "Reading the histories…")
    : verdictCard(
        "analysing",
        "Comparing the sources…",
        h("p.soft", "The traces are ready below."),
      );

/** @param {Api.Manifest} manifest */
function noVerdict(manifest, error) {
  const isStored = manifest.hosts.some((host) => host.sources.some((source) => source.file));
  const hasTraces = manifest.expired || isStored || leftOnAgents(manifest);
  if (hasTraces)
    return verdictCard("unknown", "This session has no analysis.", h("p", sentence(error.message)));
  if (wasAbandoned(manifest)) {
    const left = h("p", "Its hosts were told to stop recording. ", leftToGather(manifest));
    return verdictCard("abandoned", "It was abandoned before anything arrived.", left);
  }
  return manifest.state === "cancelled"
    ? verdictCard("cancelled", "It ended before anything was recorded.")
    : verdictCard("failed", `No host gave a ${isDiagnosis(manifest) ? "history" : "trace"}.`);
}

/** @param {Api.Progress} progress */
function phaseOf({ stage, hosts, is_gathering }) {
  if (stage === "merging" || stage === "storing") return "finishing";
  if (is_gathering) return "gathering";
  const isUnderWay = (host) => ["recording", "exporting", "fetching"].includes(host.activity);
  return hosts.some(isUnderWay) ? "recording" : "unstarted";
}

/** Return the buttons that would end a running session sooner. @param {Page} page */
function waysToEnd(page, route, phase) {
  const stop = (query) => request(`${route}/stop`, { method: "POST", query });
  const abandon = () => confirm(ABANDON) && stop({ abandon: true });
  const button = (text, action, title) =>
    h("button", { title, onclick: () => page.runAction(action) }, text);
  if (phase === "unstarted") return button("Cancel", stop);
  return [
    phase === "recording" && button("Stop", stop, STOP),
    phase !== "finishing" && button("Abandon", abandon, ABANDON),
  ];
}

/** Return the buttons for a session that has ended. @param {Page} page @param {Api.Manifest} manifest */
function actions(page, manifest, onChange) {
  const route = sessionRoute(manifest.id);
  const button = (title, action) => h("button", { onclick: () => page.runAction(action) }, title);

  async function gather() {
    const left = leftOnAgents(manifest);
    if (left && !confirm(`Fetch the ${left} that stayed on the agents?`)) return;
    await request(`${route}/gather`, { method: "POST" });
    beforeGathering = manifest;
    page.reload();
  }
  async function pin() {
    const changed = await request(route, { method: "PATCH", body: { pinned: !manifest.pinned } });
    onChange(changed);
  }
  async function remove() {
    if (!confirm(`Delete session ${manifest.id} and its traces?`)) return;
    await request(route, { method: "DELETE" });
    location.hash = "#/sessions";
  }
  return [
    !manifest.expired && button(manifest.pinned ? "Unpin" : "Pin", pin),
    !manifest.expired &&
      manifest.hosts.some((host) => host.holds_more) &&
      button("Gather again", gather),
    !manifest.pinned && button("Delete", remove),
  ];
}
