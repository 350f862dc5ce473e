// What a running session waits for, and what each of its hosts is doing.

import { fill, h, refill } from "./dom.js";
import { bytes, count, sentence } from "./format.js";
import { hostText } from "./hosts.js";
import { folded, groupedLines } from "./messages.js";
import { table } from "./table.js";
import { verdictCard } from "./verdict.js";
import { card, meter, name, soft, status, withCode } from "./widgets.js";

const PAGE_SIZE = 16;
const STAGES = {
  queued: "Waiting for its turn",
  capturing: "Capturing",
  merging: "Merging the traces",
  storing: "Storing the traces",
};
const ACTIVITIES = ["waiting", "connecting", "ready", "recording", "exporting", "fetching", "done"];

const stateOf = (host) => (host.activity === "done" && host.status) || host.activity;

/** Return an element whose `show(progress)` displays one of the daemon's progress events. */
export function progressView() {
  const [stage, tally] = [h("h2", { "aria-live": "polite" }, "Starting"), h(".row.tally")];
  const [reason, hints, causes] = [h("p"), h("p.soft"), h(".stack.tight")];
  const findings = h("", { hidden: true });
  /** @type {Column<Api.HostProgress>[]} */
  const columns = [
    { title: "Host", key: (host) => host.name, cell: (host) => name(host.name) },
    { title: "Address", cell: (host) => soft(name(host.address)) },
    { title: "Doing", cell: (host) => status(stateOf(host)) },
    { title: "Progress", kind: "wide", cell: bar },
    { title: "", kind: "number", cell: amount },
  ];
  const searchText = (host) => `${hostText(host)} ${host.activity}`;
  const hosts = table(columns, [], { pageSize: PAGE_SIZE, searchText });
  const label = { "aria-label": "Progress" };
  const banner = h("section.card.verdict.busy", label, stage, reason, tally, hints);
  const hostsCard = card({ title: "Hosts" }, hosts);
  const element = h(".stack", findings, banner, causes, hostsCard);
  hostsCard.hidden = true;

  /** @param {Api.Progress} progress */
  function show(progress) {
    const { waiting, behind, notes = [] } = progress;
    const troubled = progress.hosts.filter((host) => host.cause);
    const said = troubled.map(({ name, status, cause }) => [name, status, cause]);
    refill(stage, titleOf(progress));
    refill(reason, waiting, () => waiting && reasonFor(waiting, behind));
    refill(hints, notes.join(), () => withCode(notes.map(sentence).join(" ")));
    refill(causes, said.join(), () => causeNotices(troubled));
    if (findings.hidden && progress.findings?.length) {
      const [worst, ...others] = progress.findings;
      const more = h("p.soft", "The whole report follows once the traces are stored.");
      fill(findings, verdictCard("unknown", worst, [others.map((text) => h("p", text)), more]));
      findings.hidden = false;
    }
    const states = progress.hosts.map(stateOf);
    const countOf = (state) => count(states.filter((each) => each === state).length);
    const entry = (state) => status(state, `${countOf(state)} ${state.replace("_", " ")}`);
    fill(tally, [...new Set(states)].map(entry));
    hostsCard.hidden = tally.hidden = !states.length;
    // If the hosts fill several pages, those that failed or lag come first.
    const order = (host) =>
      host.status && host.status !== "ok" ? -1 : ACTIVITIES.indexOf(host.activity);
    const sorted = progress.hosts.toSorted((a, b) => order(a) - order(b));
    hosts.show(sorted.length > PAGE_SIZE ? sorted : progress.hosts);
  }

  return Object.assign(element, { show });
}

/** @param {Api.Progress} progress */
function titleOf({ stage, waiting, is_gathering }) {
  if (stage === "capturing" && waiting) return "Waiting to start";
  if (stage === "capturing" && is_gathering) return "Gathering";
  return STAGES[stage] ?? "Finishing";
}

/** Return why a session waits, with a link to the session that it is `behind`. */
function reasonFor(waiting, behind) {
  const [start, end] = behind ? sentence(waiting).split(behind) : [sentence(waiting)];
  return [start, end && h("a", { href: `#/sessions/${encodeURIComponent(behind)}` }, behind), end];
}

/** @param {Api.HostProgress[]} hosts */
function causeNotices(hosts) {
  const isAwaited = (host) => ["waiting", "connecting"].includes(host.activity);
  const lines = (some) => groupedLines(some.map((host) => [host.name, host.cause]));
  return [
    folded("error", lines(hosts.filter((host) => !isAwaited(host)))),
    folded("waiting", lines(hosts.filter(isAwaited))),
  ];
}

/** @param {Api.HostProgress} host */
function bar({ activity, status, done, total }) {
  if (status && status !== "ok") return null;
  if (activity === "done") return meter({ done: 1 }, "track.good");
  if (total) return meter({ done: Math.min(1, done / total) }, "track.busy");
  return meter({ endless: done > 0 ? 1 : 0 }, "track");
}

/** @param {Api.HostProgress} host */
function amount({ activity, done, total }) {
  const format = activity === "fetching" ? bytes : (ns) => `${(ns / 1e9).toFixed(1)} s`;
  return done > 0 && `${format(done)}${total ? ` of ${format(total)}` : ""}`;
}
