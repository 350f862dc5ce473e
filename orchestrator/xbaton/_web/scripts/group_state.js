// What a group's job is doing now, who holds it up and where, and what is not known of it.

import { fill, h, refill } from "./dom.js";
import { count, plural, time } from "./format.js";
import { sessionHref } from "./starting.js";
import { figures, notice, soft, status, toneOf, withCode } from "./widgets.js";

const MAX_NAMES = 3;
// The label of each state of a job or a process, and the state whose colour and icon it borrows.
const STATES = {
  died: ["Died", "failed"],
  hang: ["Hang", "failed"],
  stopped: ["Stopped", "failed"],
  silent: ["Silent", "failed"],
  overdue: ["Overdue", "warning"],
  waiting: ["Waiting", "pending"],
  paused: ["Paused", "pending"],
  held: ["Held", "pending"],
  starting: ["Starting", "pending"],
  running: ["Running", "ok"],
  idle: ["Idle", "none"],
  no_history: ["No history", "none"],
  exited: ["Exited", "none"],
  ended: ["Ended", "none"],
  no_job: ["No job", "none"],
  unknown: ["Not known", "unknown"],
};
const HEADLINES = {
  overdue: "A step is overdue.",
  paused: "The job is at a place where it has paused before.",
  held: "The job is held before the first step to record.",
  starting: "No step has been counted yet.",
  idle: "The job is waiting for work.",
  no_history: "The job keeps no history.",
  exited: "The job has exited.",
  no_job: "No process is attached. Start the job with `xbaton run`.",
  unknown: "What the job is doing is not known.",
};
// What may be wrong with a job that runs.
const AILMENTS = {
  slowdown: "they have become slower",
  slow_device: "a device is faulty",
  memory_growth: "its memory keeps growing",
};
const NO_HISTORY =
  "the hook is too old, or XBATON_HISTORY is 0. No steps are shown for them, and a hang there would go unnoticed.";

export const stateText = (state) => STATES[state]?.[0] ?? state;
export const stateStatus = (state, text = stateText(state)) =>
  status(STATES[state]?.[1] ?? "none", text);
export const isTrouble = (state) => state === "hang" || state === "died";
/** @param {{ state: string, is_waiting: boolean }} process */
export const shownState = ({ state, is_waiting }) =>
  state === "overdue" && is_waiting ? "waiting" : state;

/** @param {Api.Names} names */
export function listed({ count: total, first }, max = MAX_NAMES) {
  const more = total > max ? ` and ${plural(total - max, "other")}` : "";
  return first.slice(0, max).join(", ") + more;
}

/** Say why something is not known of some hosts. @param {Api.Gap} gap */
export const gapLine = ({ hosts, cause }) => h("p", h("b", listed(hosts)), ": ", withCode(cause));

/** `diagnose(incident)` is null for a user who may only read. */
export function stateCard(diagnose) {
  const summary = h(".stack.tight", { role: "status" });
  const [facts, tally, positions] = [h(""), h(".row.tally"), h(".stack.tight")];
  const [action, gaps] = [h(".stack.tight"), h(".stack.tight")];
  const parts = [summary, facts, tally, positions, action, gaps];
  const element = h("section", { "aria-label": "Now" }, parts);

  /** @param {Api.LiveJob} job */
  function show(job) {
    const { state } = job.gist;
    const isInDoubt = ailments(job).length > 0;
    const like = state === "running" && isInDoubt ? "warning" : (STATES[state]?.[1] ?? "none");
    element.className = `card verdict finding now ${toneOf(like)}`;
    const text = headline(job);
    refill(summary, like + state + text, () => [
      status(like, stateText(state)),
      h("h2", withCode(text)),
    ]);
    fill(facts, paceOf(job));
    const tallies = Object.entries(job.states);
    const tallied = ([each, n]) =>
      stateStatus(each, `${count(n)} ${stateText(each).toLowerCase()}`);
    fill(tally, tallies.length > 1 && tallies.map(tallied));
    const rest = unlisted(job);
    refill(positions, JSON.stringify([job.positions, rest]), () => [
      job.positions.map(positionLine),
      rest > 0 && soft(`${count(rest)} more are in other places, or have died in other ways.`),
    ]);
    const incident = isTrouble(state) && job.incidents.find(({ kind }) => isTrouble(kind));
    const key = JSON.stringify(incident && [incident.kind, incident.session]);
    refill(action, key, () => incident && nextStep(incident, diagnose));
    const missing = [job.unwatched, job.warnings, job.states.no_history];
    refill(gaps, JSON.stringify(missing), () => unknowns(job));
  }

  return Object.assign(element, { show });
}

/** A job that is seen only in part is not shown as sound either. @param {Api.LiveJob} job */
function ailments({ gist, states, incidents }) {
  const goesOn = (kind) => incidents.some((each) => each.goes_on && each.kind === kind);
  const open = Object.keys(AILMENTS).filter(goesOn);
  const isPartial = gist.unwatched_hosts || states.no_history;
  return [...open.map((kind) => AILMENTS[kind]), ...(isPartial ? ["not all of it is seen"] : [])];
}

/** @param {Api.LiveJob} job */
function headline(job) {
  const { gist, states, positions } = job;
  const { state, hosts, unwatched_hosts } = gist;
  const suspects = positions.filter((each) => each.is_suspect);
  const [first] = suspects;
  if (state === "died") {
    if (states.died > 1) return `${count(states.died)} processes have died.`;
    return `${listed(first.sources)} ${first.detail || "has died"}.`;
  }
  if (state === "hang" || state === "overdue") {
    if (suspects.length > 1) return "Ranks in several places hold the job up.";
    if (first) {
      const who = `${listed(first.sources, 2)} ${first.sources.count > 1 ? "hold" : "holds"}`;
      return `${who} the job up${first.detail ? ` in ${first.detail}` : ""}.`;
    }
    const allWait = positions.length > 0 && positions.every((each) => each.is_waiting);
    if (allWait && unwatched_hosts) return "Ranks wait, perhaps for a host that is not watched.";
    if (allWait) return "Ranks wait for each other, or for their devices.";
    const [{ sources = null, detail = "" } = {}] = positions;
    if (positions.length === 1 && detail)
      return `${listed(sources, 2)} ${sources.count > 1 ? "are" : "is"} held up in ${detail}.`;
    if (state === "hang") return "The job makes no steps.";
  }
  if (state === "running") {
    const wrong = ailments(job).join(", and ");
    return `The job is making steps${wrong && `, but ${wrong}`}.`;
  }
  return hosts ? (HEADLINES[state] ?? HEADLINES.unknown) : "The group has no hosts.";
}

/** @param {Api.LiveJob} job */
function paceOf({ gist, held_ms }) {
  const { state, step, step_ms, steps_per_second: rate, processes, hosts, unwatched_hosts } = gist;
  const isRunning = state === "running";
  const perMinute = rate > 0 && rate < 0.1;
  const digits = String(Number((perMinute ? 60 * rate : (rate ?? 0)).toPrecision(3)));
  return figures(
    ["No step for", held_ms != null && time(Math.max(1000, Math.round(held_ms / 1000) * 1000))],
    ["Step", step != null && count(step)],
    [isRunning ? "Step time" : "A step took", time(step_ms)],
    [`Steps a ${perMinute ? "minute" : "second"}`, isRunning && rate > 0 && digits],
    ["Processes", processes > 0 && count(processes)],
    ["Hosts watched", hosts > 0 && count(hosts - unwatched_hosts), `of ${count(hosts)}`],
  );
}

/** How many processes that are held up or dead are in none of the positions. @param {Api.LiveJob} job */
function unlisted({ states, positions }) {
  const sum = (numbers) => numbers.reduce((total, each) => total + (each ?? 0), 0);
  const odd = ["died", "stopped", "silent", "overdue", "waiting", "paused"];
  return sum(odd.map((each) => states[each])) - sum(positions.map((each) => each.sources.count));
}

/** @param {Api.Position} position */
function positionLine(position) {
  const { sources, state, is_suspect, detail, step } = position;
  const [, inside, line] = (state !== "died" && detail.match(/^(.*?), (.*:\d+)$/)) || [];
  const place = line ? h("code", h("b", inside), " ", line) : detail;
  return h(
    `.position.${is_suspect ? "suspect" : "other"}`,
    stateStatus(shownState(position)),
    h("span.who", { title: listed(sources, sources.first.length) }, listed(sources)),
    h("span.where", place || soft("Its stack has not been read")),
    soft(`step ${count(step)}`),
  );
}

/** @param {Api.IncidentMark} incident */
function nextStep(incident, diagnose) {
  const { session } = incident;
  if (session) {
    const link = h("a.button.primary", { href: sessionHref(session.id) }, "Open the diagnosis");
    return h(".row", link, soft(session.finding));
  }
  const button = h("button.primary", { onclick: () => diagnose(incident) }, "Find the cause");
  const about =
    incident.kind === "died"
      ? "A diagnosis says which process died first, and why."
      : "A diagnosis compares all ranks’ stacks and collectives. It starts no profiler.";
  return diagnose && h(".row", button, soft(about));
}

/** @param {Api.LiveJob} job */
function unknowns({ gist, unwatched, warnings, states }) {
  const verb = gist.unwatched_hosts > 1 ? "are" : "is";
  const hosts = `${plural(gist.unwatched_hosts, "host")} ${verb} not watched. Nothing on this page speaks for ${verb === "is" ? "it" : "them"}.`;
  const blind = `${count(states.no_history ?? 0)} of the processes keep no history: ${NO_HISTORY}`;
  return [
    unwatched.length > 0 && notice("warning", hosts, ...unwatched.map(gapLine)),
    states.no_history > 0 && notice("warning", blind),
    warnings.length > 0 && notice("warning", ...warnings),
  ];
}
