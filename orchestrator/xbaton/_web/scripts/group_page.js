// One group's job as it runs. The page asks the daemon again and again, and greys what is old.

import { fill, h } from "./dom.js";
import { time } from "./format.js";
import { heatCard } from "./group_heat.js";
import { incidentsCard } from "./group_incidents.js";
import { healthCard, ranksCard } from "./group_ranks.js";
import { isTrouble, stateCard, stateText } from "./group_state.js";
import { trendCard } from "./group_trend.js";
import { sessionStarter } from "./starting.js";
import { CLOCK } from "./step_times.js";
import { empty, status } from "./widgets.js";

const [LIVE_MS, HEAT_MS, SAMPLES_MS] = [1000, 1000, 60_000];
// Longer than the longest pause between two requests.
const STALE_MS = 8000;
// A diagnosis shows this much of the job's usual behaviour before an incident.
const PAST_MS = 600_000;
const MAX_SINCE_MS = 86_400_000;

/** @param {Page} page */
export async function groupPage(page, { id: group }) {
  try {
    await followGroup(page, group);
  } catch (error) {
    if (error.status !== 404) throw error;
    const text = `The daemon watches no group ${group}. A job’s group goes soon after the job ends, and its sessions stay.`;
    const link = h(
      "a.button",
      { href: `#/sessions?${new URLSearchParams({ group })}` },
      "Its sessions",
    );
    page.show(group, empty("There is no such group", text, link));
    page.leave();
  }
}

/** @param {Page} page */
async function followGroup(page, group) {
  const get = (part) => page.get(`groups/${encodeURIComponent(group)}/${part}`);
  /** @type {Api.LiveJob} */
  let job = await get("live");
  const start = sessionStarter(page);

  /** Diagnose the job, as far back as `incident`. @param {Api.IncidentMark} incident */
  function diagnose(incident) {
    const agoMs = incident ? (job.time_ns - incident.began_ns) / 1e6 : 0;
    // Rounded, so that a second press repeats the request.
    const since_ms = Math.min(MAX_SINCE_MS, PAST_MS * (1 + Math.ceil(agoMs / PAST_MS)));
    const labels = incident ? { incident: incident.kind } : {};
    return page.runAction(() => start("sessions", { group, since_ms, labels }));
  }

  const onDiagnose = page.mayChange ? diagnose : null;
  const [trend, heat] = [trendCard(), heatCard()];
  const ranks = ranksCard(() => get("ranks"));
  const cards = [
    stateCard(onDiagnose),
    trend,
    heat,
    healthCard(),
    incidentsCard(onDiagnose),
    ranks,
  ];
  const [body, freshness] = [h(".stack.live", cards), h("span")];
  const query = new URLSearchParams({ group });
  const onclick = () => diagnose(job.incidents.find((each) => each.goes_on));
  const tools = h(
    ".row.end",
    h("a.button", { href: `#/sessions?${query}` }, "Sessions"),
    page.mayChange && h("button", { onclick }, "Diagnose"),
    page.mayChange && h("a.button", { href: `#/new?${query}` }, "Capture"),
  );
  page.show(group, h(".row", h("h1", group), freshness, tools), body);

  let expiry;
  function showJob() {
    page.signal.throwIfAborted();
    const { state } = job.gist;
    document.title = `${isTrouble(state) ? `${stateText(state)} · ` : ""}${group} · xbaton`;
    const title = `Agents report every ${time(job.report_every_ms)}, and at once on an incident`;
    const owner = job.owner && h("span.soft", `watched by replica ${job.owner}`);
    fill(
      freshness,
      h(".row", job.report_every_ms > 0 && h("span.pulse", { title }, "Live"), owner),
    );
    body.classList.remove("stale");
    for (const each of cards) each.show(job);
    clearTimeout(expiry);
    expiry = setTimeout(showAsStale, STALE_MS);
  }

  function showAsStale() {
    fill(freshness, status("warning", `Out of date: as of ${CLOCK.format(job.time_ns / 1e6)}`));
    body.classList.add("stale");
  }

  /** `work` may return a longer pause. */
  async function repeat(everyMs, work) {
    for (;;) await page.pause(Math.max(everyMs, (await work()) ?? 0));
  }

  showJob();
  await Promise.all([
    repeat(LIVE_MS, async () => {
      job = await get("live");
      showJob();
      await ranks.refresh();
    }),
    repeat(HEAT_MS, async () => {
      const map = await get("heatmap");
      heat.showMap(map);
      return map.ask_again_ms;
    }),
    repeat(SAMPLES_MS, async () => trend.showSamples(await get("steps"))),
  ]).finally(() => clearTimeout(expiry));
}
