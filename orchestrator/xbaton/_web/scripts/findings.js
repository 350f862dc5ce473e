// What is wrong with a job, who is at fault, and where its processes are.

import { h } from "./dom.js";
import { count, plural, shortList, time } from "./format.js";
import { table } from "./table.js";
import { card, figures, findingStatus, findingTone, soft, withCode } from "./widgets.js";

const MAX_NAMES = 3;
const MAX_STEPS = 3;
const MOVING_STATES = ["running", "exited", "died"];

/**
 * Return the findings, worst first. A report that an older release stored has none.
 * @param {Api.Report} report
 */
export const findingsOf = (report) => report.findings ?? [];

/** @param {Api.Report} report */
export const sourcesAtFault = (report) =>
  new Set([
    ...findingsOf(report).flatMap((finding) => finding.sources),
    ...report.stragglers.map((straggler) => straggler.source),
  ]);

/**
 * The worst finding, in place of the verdict.
 * @param {Api.Finding} finding
 * @param {Api.Report} report
 * @param timeline May be absent.
 */
export function worstFinding(finding, report, timeline) {
  const summary = h(".stack.tight", findingStatus(finding.kind), h("h2", finding.text));
  const selector = `section.card.verdict.finding.${findingTone(finding.kind)}`;
  return h(selector, { "aria-label": "Verdict" }, summary, details(finding, report, timeline));
}

/** @param {Api.Finding[]} findings @param {Api.Report} report */
export function otherFindings(findings, report, timeline) {
  /** @param {Api.Finding} each */
  const cell = (each) =>
    h(
      `.stack.tight.finding.${findingTone(each.kind)}`,
      h("", findingStatus(each.kind)),
      h("h3", each.text),
      details(each, report, timeline),
    );
  if (!findings.length) return null;
  const searchText = (each) => [each.kind, each.text, ...each.sources].join(" ");
  const rows = table([{ title: "", kind: "block", cell }], findings, { pageSize: 5, searchText });
  return card({ title: "Other findings", about: "Worst first" }, rows);
}

/**
 * Return the figure that says how much faster a step would be without a finding.
 * @param {Api.Finding} finding
 * @param {Api.Report} report
 */
function gain({ kind, gain_ms, sources }, report) {
  // A replica's own figure is for one request, without the time between requests.
  const own = report.stragglers.find((each) => kind === "slow_rank" && each.source === sources[0]);
  const stepMs = own?.step_ms ?? report.step_ms;
  if (!(gain_ms > 0 && stepMs > gain_ms)) return ["Time to gain", gain_ms > 0 && time(gain_ms)];
  const percent = Math.round((100 * gain_ms) / stepMs);
  return ["A step without it", time(stepMs - gain_ms), `not ${time(stepMs)} (−${percent}%)`];
}

/** @param {Api.Finding} finding @param {Api.Report} report */
function details(finding, report, timeline) {
  const { kind, sources, cost_ms, gain_ms, steps, where, advice, evidence = [] } = finding;
  const isPerStep = gain_ms != null && kind !== "stall" && report.step_ms != null;
  const culprits = sources.length
    ? h("span.toned", shortList(sources, MAX_NAMES))
    : soft("Nobody in particular");
  const hasBegun = kind === "slowdown" || kind === "memory_growth";
  const facts = figures(
    ["At fault", culprits],
    ["Time lost", cost_ms > 0 && time(cost_ms), isPerStep && "a step"],
    gain(finding, report),
    [
      hasBegun ? "Since step" : steps.length > 1 ? "Steps" : "Step",
      shortList(steps.map(String), MAX_STEPS),
    ],
  );
  const everyone =
    sources.length > MAX_NAMES &&
    h("details", h("summary", `All ${count(sources.length)} at fault`), names(sources));
  const part = (title, content) => h(".part", h("p.soft", title), content);
  const observations = evidence.map((sentence) => h("li", withCode(sentence)));
  const remedy = advice && part("What to do", h("p", withCode(advice)));
  const link = timeline?.linkTo(finding);
  const grounds = [
    where.length > 0 && part(where.length > 1 ? "Where, innermost first" : "Where", frames(where)),
    evidence.length > 0 && part("Evidence", h("ul.evidence", observations)),
  ];
  return h(
    ".columns",
    h(".stack", facts, everyone, remedy, link && h("", link)),
    h(".stack", grounds),
  );
}

/**
 * The sources, grouped by what they did. A job that runs on has no card: that was only a moment.
 * @param {Api.Report} report
 */
export function stacksCard(report) {
  const groups = report.stacks ?? [];
  const states = report.sources.flatMap((source) => source.history?.state ?? []);
  const isMoving = states.length > 0 && states.every((state) => MOVING_STATES.includes(state));
  if (!groups.length || isMoving) return null;
  const atFault = sourcesAtFault(report);

  /** @param {Api.StackGroup} group */
  function cell({ sources, text, is_waiting, stack }) {
    const isAtFault = !is_waiting && sources.some((source) => atFault.has(source));
    const summary = h(
      "summary",
      h(isAtFault ? "span.toned" : is_waiting ? "span" : "span.ink", text),
      soft(` · ${plural(sources.length, "source")}${isAtFault ? ", at fault" : ""}`),
    );
    const body = h(".stack.tight", names(sources), stack.length > 0 && frames(stack));
    return h(
      `details.group.${isAtFault ? "bad" : "plain"}`,

      summary,
      body,
    );
  }

  /** @param {Api.StackGroup} group */
  const searchText = ({ text, sources, stack }) =>
    [text, ...sources, ...stack.map((frame) => `${frame.function} ${frame.file}`)].join(" ");
  const rows = table([{ title: "", kind: "block", cell }], groups, { pageSize: 8, searchText });
  const hasStacks = groups.some((group) => group.stack.length);
  const about = `Open a group for its sources${hasStacks ? " and stack, innermost first" : ""}`;
  return card({ title: "Where the ranks were", about }, rows);
}

const names = (sources) => h("p.soft.names", { tabindex: 0 }, sources.join(", "));

/** @param {Api.Place[]} places */
function frames(places) {
  const frame = (place) =>
    h("li", h("code", h("b", place.function), " ", h("span", `${place.file}:${place.line}`)));
  return h("ol.frames", places.map(frame));
}
