// One session on the daemon: its progress while it runs, and then its report.

import { apiUrl, daemonUrl, events, hasToken, request, sessionRoute } from "./api.js";
import { fill, h } from "./dom.js";
import { sentence } from "./format.js";
import { progressView } from "./progress.js";
import { hasEnded, heading, isDiagnosis, sessionBody, sessionTitle } from "./session_report.js";
import { leftOnAgents } from "./trace_files.js";
import { verdictCard } from "./verdict.js";

const POLL_MS = 700;

/** @param {Page} page */
export async function sessionPage(page, { id }) {
  const route = sessionRoute(id);
  const [top, body, links] = [h(""), h(".stack"), h(".row")];
  const daemon = {
    url: daemonUrl,
    page,
    route,
    needsToken: hasToken(),
    download: (...file) => page.runAction(() => download(route, ...file)),
  };
  const showHeading = (manifest) =>
    fill(top, heading(manifest, page.mayChange && actions(page, manifest, showHeading), links));

  /** @type {Api.Manifest} */
  let manifest = await page.get(route);
  fill(links, groupLink(manifest));
  showHeading(manifest);
  page.show(sessionTitle(manifest), top, body);
  if (!hasEnded(manifest)) {
    const progress = progressView();
    fill(body, progress);
    manifest = await follow(page, route, progress, showHeading);
    showHeading(manifest);
  }

  const showBody = (parts) => fill(body, sessionBody({ manifest, daemon, ...parts }));
  for (let isFirst = true; ; isFirst = false) {
    try {
      showBody({ report: await page.get(`${route}/analysis`) });
      return fill(links, compareLink(manifest), groupLink(manifest));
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

/** Show progress until the session ends, and return its manifest. A broken stream is reopened. */
async function follow(page, route, progress, showHeading) {
  let isQueued = true;
  async function listen() {
    for await (const [name, data] of events(`${route}/events`, page.signal)) {
      if (name === "end") return data;
      progress.show(data);
      if (isQueued && data.hosts.some((host) => host.activity === "recording")) {
        isQueued = false;
        showHeading(await page.get(route));
      }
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
  return manifest.state === "cancelled"
    ? verdictCard("cancelled", "It ended before anything was recorded.")
    : verdictCard("failed", `No host gave a ${isDiagnosis(manifest) ? "history" : "trace"}.`);
}

/** @param {Page} page @param {Api.Manifest} manifest */
function actions(page, manifest, showHeading) {
  const route = sessionRoute(manifest.id);
  const button = (title, action) => h("button", { onclick: () => page.runAction(action) }, title);
  const stop = (query) => request(`${route}/stop`, { method: "POST", query });
  const abandon = () =>
    confirm("Stop waiting for the hosts that have not delivered?") && stop({ abandon: true });
  if (!hasEnded(manifest)) return [button("Stop", stop), button("Abandon", abandon)];

  async function gather() {
    const left = leftOnAgents(manifest);
    if (left && !confirm(`Fetch the ${left} that stayed on the agents?`)) return;
    await request(`${route}/gather`, { method: "POST" });
    dispatchEvent(new Event("hashchange"));
  }
  async function pin() {
    const changed = await request(route, { method: "PATCH", body: { pinned: !manifest.pinned } });
    showHeading(changed).querySelector("button").focus();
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

/** Have the browser save a file. A download cannot send a header, so it uses a ticket. */
async function download(route, file, query) {
  const { ticket } = await request(`${route}/ticket`);
  h("a", { href: apiUrl(`${route}/${file}`, { ...query, ticket }), download: "" }).click();
}
