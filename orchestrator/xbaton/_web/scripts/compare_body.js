// What changed between two captures and why, on the daemon or in a standalone file.

import { stepsChart } from "./compare_charts.js";
import { partCards, percent, sourcesCard, spansCard } from "./compare_tables.js";
import { h } from "./dom.js";
import { count, signed, time } from "./format.js";
import { folded } from "./messages.js";
import { table } from "./table.js";
import { card, figures, findingStatus, soft, status, toneOf, withCode } from "./widgets.js";

// For each outcome, the state whose icon and colour it takes, and its label.
const OUTCOMES = {
  slower: ["straggler", "Slower"],
  faster: ["ok", "Faster"],
  same: ["ok", "No regression"],
  unclear: ["unknown", "No clear regression"],
};
const PERIODS = { step: "Mean step", call: "Mean call", trace: "Traced time" };

/** @param {Api.Diff} changes */
export function comparisonBody(changes) {
  const notes = changes.notes.filter((each) => !changes.warnings.includes(each));
  return [
    folded("warning", changes.warnings.map(withCode)),
    outcomeCard(changes),
    folded("note", notes.map(withCode)),
    findingsCard(changes.findings),
    partCards(changes),
    spansCard(changes),
    sourcesCard(changes),
  ];
}

const capitalised = (text) => text[0].toUpperCase() + text.slice(1);

/** @param {Api.Diff} changes */
function outcomeCard({ outcome, headline, cause, warnings, steps, sources, per, ...times }) {
  const [usual, label] = OUTCOMES[outcome];
  const state = usual === "ok" && warnings.length ? "warning" : usual;
  // The label says what the headline's opening does, and the threshold is a detail.
  const [, what, share, threshold] = headline.match(/^.*?: (.*) \((\S+), and (.*)\)\.$/s);
  const summary = h(
    ".stack.tight",
    h(".row", status(state, label), soft(capitalised(threshold))),
    h("h2", `${capitalised(what)} (${share.replace("-", "−")}).`),
    cause && h("p.cause", cause),
  );
  const { before_ms, after_ms } = times;
  const facts = figures(
    [`${PERIODS[per]} before`, time(before_ms)],
    ["After", time(after_ms)],
    ["Change", signed(after_ms - before_ms), percent(times)],
    ["Sources", sources.length > 1 && count(sources.length)],
  );
  return h(
    `section.card.verdict.${toneOf(state)}`,
    { "aria-label": "Verdict" },
    summary,
    h(".columns", facts, steps && stepsChart(steps)),
  );
}

/** @param {Api.FindingChange[]} findings */
function findingsCard(findings) {
  const hasNew = findings.some((each) => !each.before);
  const gone = [hasNew ? "plain" : "good", "Gone"];
  /** @param {Api.FindingChange} change */
  function cell({ before, after }) {
    const [kind, label] = !before ? ["bad", "New"] : after ? ["warn", "Still"] : gone;
    const finding = after ?? before;
    const earlier = before && after && before.text !== after.text && `Before: ${before.text}`;
    const texts = h(
      ".stack.tight",
      after ? h("", findingStatus(finding.kind)) : null,
      h(after ? "h3" : "p", finding.text),
      earlier && h("p.soft", earlier),
      !after && hasNew && h("p.soft", "It may only be hidden behind a new finding."),
      after?.advice && h("p.soft", withCode(after.advice)),
    );
    return h(".finding.came-or-went", h(`span.badge.${kind}`, label), texts);
  }
  /** @param {Api.FindingChange} change */
  const searchText = ({ before, after }) => `${before?.text ?? ""} ${after?.text ?? ""}`;
  const rows = table([{ title: "", kind: "block", cell }], findings, { pageSize: 5, searchText });
  return findings.length > 0 && card({ title: "Findings", about: "What came and went" }, rows);
}
