// Two of the daemon's sessions, compared.

import { daemonUrl, request, sessionRoute } from "./api.js";
import { comparisonBody } from "./compare_body.js";
import { captureBefore, chooser } from "./compare_chooser.js";
import { SIDE_TITLES, sideCard, sidesRow } from "./compare_sides.js";
import { fill, h } from "./dom.js";
import { sentence, shellQuote } from "./format.js";
import { sessionLink } from "./session_list.js";
import { hasEnded } from "./session_report.js";
import { verdictCard } from "./verdict.js";
import { card, command, soft, withCode } from "./widgets.js";

const POLL_MS = 1000;

const compareHref = (ids) =>
  `#/compare?${new URLSearchParams(Object.entries(ids).filter(([, id]) => id))}`;

/** @param {Page} page */
export async function comparePage(page, { query }) {
  const ids = { before: query.get("before"), after: query.get("after") };
  const [named, after] = await Promise.all([find(page, ids.before), find(page, ids.after)]);
  const before = !ids.before && after ? await captureBefore(page, after) : named;
  if (before && !ids.before) {
    ids.before = before.id;
    history.replaceState(null, "", compareHref(ids));
  }
  const [choosing, body] = [h(".stack"), h(".stack")];
  const manifests = { before, after };
  const buttons = { before: changeButton("before"), after: changeButton("after") };

  function changeButton(side) {
    const onclick = () => choose(buttons[side].ariaExpanded === "true" ? null : side);
    const label = `Change the session ${side}`;
    return h("button.link", { onclick, "aria-label": label, "aria-expanded": "false" }, "Change");
  }

  /** Open the list of sessions for one side, or for null close it. */
  function choose(side) {
    for (const [each, button] of Object.entries(buttons)) button.ariaExpanded = `${each === side}`;
    const hrefFor = (id) => compareHref({ ...ids, [side]: id });
    const title = side && `Choose the session ${SIDE_TITLES[side].toLowerCase()}`;
    fill(choosing, side && chooser(page, title, Object.values(ids), hrefFor));
  }

  /** @param {"before" | "after"} side */
  function show(side) {
    const title = ids[side] ? sessionLink(ids[side]) : soft("Not chosen yet");
    return sideCard(side, title, manifests[side], buttons[side]);
  }

  const swapped = compareHref({ before: ids.after, after: ids.before });
  const swap = h("a.button", { href: swapped, title: "Swap", "aria-label": "Swap" }, "⇄");
  const sides = sidesRow(show("before"), swap, show("after"));
  page.show("Compare", h("h1", "Compare"), sides, choosing, body);
  if (!(ids.before && ids.after)) return choose(ids.after ? "before" : "after");
  await showComparison(page, ids, body);
  // A session that was running has ended by now.
  for (const [side, manifest] of Object.entries(manifests))
    if (manifest && !hasEnded(manifest)) manifests[side] = await find(page, manifest.id);
  if (manifests.before !== before || manifests.after !== after)
    fill(sides, show("before"), swap, show("after"));
}

/**
 * Return a session's manifest without its hosts, or nothing if there is no such session.
 * @param {Page} page
 */
async function find(page, id) {
  if (!/^[\w.-]{1,100}$/.test(id ?? "")) return null;
  const { sessions } = await page.get("sessions", { id, hosts: false });
  return sessions.find((each) => each.id === id);
}

/** @param {Page} page */
async function showComparison(page, { before, after }, body) {
  const [route, options] = [`${sessionRoute(after)}/diff`, { query: { before } }];
  fill(body, verdictCard("running", "Comparing…"));
  for (let waitsFor; ; await page.pause(POLL_MS)) {
    try {
      // Not `page.get`, which would repeat a comparison that ran out of memory or time for ever.
      const changes = await request(route, { ...options, signal: page.signal });
      return fill(body, comparisonBody(changes), commandCard(before, after));
    } catch (error) {
      if (!("status" in error) || error.status === 401) throw error;
      if (error.status !== 409 && error.status !== 429) return fill(body, refusal(page, error));
      if (waitsFor !== error.message) fill(body, waiting(error));
      waitsFor = error.message;
    }
  }
}

/** The daemon's advice, which follows the semicolon, is for those who call its API. */
function waiting({ message }) {
  const cause = sentence(message.split(";")[0]);
  const text = h("p", `${cause} The comparison appears here as soon as it can be made.`);
  return verdictCard("pending", "Not ready yet", text);
}

/** @param {Page} page */
function refusal(page, { message, isTransient }) {
  const title = isTransient ? "The comparison failed." : "These two cannot be compared.";
  const again = isTransient && h("", h("button", { onclick: page.reload }, "Try again"));
  const cause = h("p", withCode(sentence(message)));
  return verdictCard(isTransient ? "failed" : "unknown", title, cause, again);
}

function commandCard(...ids) {
  const words = ["xbaton", "diff", ...ids, "--coordinator", daemonUrl, "--html", "diff.html"];
  const about = "It writes this page as one file, and exits with 1 if the job became slower";
  return card({ title: "From the command line", about }, command(words.map(shellQuote).join(" ")));
}
