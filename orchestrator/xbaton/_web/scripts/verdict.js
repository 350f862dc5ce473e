// The card that says what is wrong with a job, or whether it has a straggler, with the evidence.

import { h } from "./dom.js";
import { findingsOf, otherFindings, worstFinding } from "./findings.js";
import { count, maxOf, signed, time } from "./format.js";
import { isIncomplete } from "./outcome.js";
import { numberColumn, table } from "./table.js";
import { card, figures, meter, name, notice, status, toneOf } from "./widgets.js";

export function verdictCard(verdict, headline, explanation, ...evidence) {
  const label = { "aria-label": "Verdict" };
  // These two headlines begin with the status label's usual text, so the label would repeat it.
  const statusText = verdict === "healthy" || verdict === "unknown" ? "Verdict" : undefined;
  const summary = h(".stack.tight", status(verdict, statusText), h("h2", headline), explanation);
  return h(`section.card.verdict.${toneOf(verdict)}`, label, summary, evidence);
}

/** @param {Api.Report} report `manifest` and `timeline` may be absent. */
export function verdict(report, manifest, timeline) {
  const [finding, ...lesser] = findingsOf(report);
  const infOrNan = firstInfOrNan(report.inf_or_nan?.first);
  const [cause, ...evidence] = comparison(report);
  // The sources that are missing may be the slow ones.
  const state = report.verdict === "healthy" && isIncomplete(manifest) ? "unknown" : report.verdict;
  if (!finding) return verdictCard(state, report.headline, cause, evidence, infOrNan);
  const worst = report.stragglers[0]?.source;
  // A finding about the straggler has given its cause already.
  const isExplained = findingsOf(report).some((each) => each.sources.includes(worst));
  const peers =
    worst &&
    card({ title: `${worst} against its peers` }, h(".stack.bad", !isExplained && cause, evidence));
  const others = otherFindings(lesser, report, timeline);
  return [worstFinding(finding, report, timeline), others, peers, infOrNan];
}

/**
 * Return the worst straggler's cause, and then the figures that compare the sources.
 * @param {Api.Report} report
 */
function comparison(report) {
  const [worst, ...others] = report.stragglers;
  const steps = maxOf(report.sources.map((source) => source.step_count));
  const facts = figures(
    worst ? ["Straggler’s step", time(worst.step_ms)] : ["Step time", time(report.step_ms)],
    ["Against peers", worst && signed(worst.excess_ms)],
    ["Slow steps", worst && count(worst.slow_steps), worst && `of ${count(worst.compared_steps)}`],
    ["Steps", !worst && report.step_ms && count(steps)],
    ["Sources", count(report.sources.length)],
  );
  return [
    worst && h("p.cause", `${others.length ? worst.source : "Cause"}: ${worst.cause}.`),
    report.sources.length > 0 && h(".columns", facts, worst && differences(worst)),
    others.length > 0 && otherStragglers(others),
  ];
}

/** @param {Api.Straggler} straggler */
function differences({ costs, counters }) {
  const rows = [...costs, ...counters];
  const longestMs = maxOf(costs.flatMap(({ own, peers }) => [own, peers]));
  const format = (value, unit) =>
    unit === "ms" ? time(value) : `${count(value ?? NaN)}${unit === "%" ? "" : " "}${unit}`;
  function bars(row) {
    const whole = costs.includes(row) ? longestMs : Math.max(row.own, row.peers);
    return h(".pair", meter({ own: row.own / whole }), meter({ peers: row.peers / whole }));
  }
  /** @type {Column<Api.Difference>[]} */
  const columns = [
    { title: "What differs", cell: (row) => name(row.name) },
    { title: "", kind: "wide", cell: bars },
    numberColumn("Straggler", (row) => h("span.toned", format(row.own, row.unit))),
    numberColumn("Peers", (row) => format(row.peers, row.unit)),
  ];
  return rows.length > 0 && table(columns, rows, { pageSize: 6 });
}

/** @param {Api.Straggler[]} stragglers */
function otherStragglers(stragglers) {
  /** @type {Column<Api.Straggler>[]} */
  const columns = [
    { title: "Also slow", cell: (row) => name(row.source) },
    numberColumn("Against peers", (row) => signed(row.excess_ms)),
    numberColumn("Slow steps", (row) => `${count(row.slow_steps)} of ${count(row.compared_steps)}`),
    { title: "Cause", kind: "prose", cell: (row) => row.cause },
  ];
  const searchText = (each) => `${each.source} ${each.cause}`;
  return table(columns, stragglers, { pageSize: 4, searchText });
}

function firstInfOrNan(first) {
  const place = first?.source_line ? `, at ${first.source_line}` : "";
  return first && notice("error", `First Inf or NaN: ${first.op_name} on ${first.host}${place}.`);
}
