// A group's incidents of the last day, each with its diagnosis or a button that starts one.

import { fill, h } from "./dom.js";
import { instant, time } from "./format.js";
import { listed } from "./group_state.js";
import { sessionHref } from "./starting.js";
import { CLOCK } from "./step_times.js";
import { table } from "./table.js";
import { card, findingStatus } from "./widgets.js";

const DAY_NS = 86_400e9;
// Agents report an incident for this long after its end.
const REPORTED_NS = 300e9;

/** @param {Api.IncidentMark} mark */
export const subjectsText = ({ subjects, detail }) =>
  subjects ? (detail ? `${subjects.first[0]} ${detail}${others(subjects)}` : listed(subjects)) : "";
const others = ({ count, first }) =>
  count > 1 ? `; also ${listed({ count: count - 1, first: first.slice(1) }, 2)}` : "";

/** @param {Api.IncidentMark} mark */
const lengthText = ({ kind, goes_on, length_ms }) =>
  kind === "died" ? "" : goes_on ? "goes on" : time(length_ms);

/** @param {Api.IncidentMark} mark */
export function incidentText(mark) {
  const verb = mark.length_ms == null ? "diagnosed at" : "at";
  const what = `${findingStatus(mark.kind).textContent} ${verb} ${CLOCK.format(mark.began_ns / 1e6)}`;
  return [what, lengthText(mark), subjectsText(mark)].filter(Boolean).join(" · ");
}

/** `diagnose(incident)` is null for a user who may only read. */
export function incidentsCard(diagnose) {
  /** @param {Api.IncidentMark} mark */
  function sessionCell(mark) {
    if (mark.session)
      return h("a", { href: sessionHref(mark.session.id) }, mark.session.headline ?? "Open");
    const button = h("button.link", { onclick: () => diagnose(mark) }, "Diagnose it");
    return [subjectsText(mark) && `${subjectsText(mark)}. `, diagnose && button];
  }
  /** @type {Column<Api.IncidentMark>[]} */
  const columns = [
    { title: "Kind", cell: (mark) => findingStatus(mark.kind) },
    {
      title: "Began",
      cell: (mark) => [mark.length_ms == null && "before ", instant(mark.began_ns)],
    },
    { title: "Lasted", kind: "number", cell: lengthText },
    { title: "Diagnosis", kind: "prose rest", cell: sessionCell },
  ];
  const [rows, about] = [table(columns, [], { pageSize: 5 }), h("span")];
  let shownKey;

  /** @param {Api.LiveJob} job */
  function show({ incidents, time_ns, watched_since_ns: sinceNs }) {
    const isWhole = sinceNs != null && sinceNs < time_ns - DAY_NS;
    const span = isWhole ? "in the last day" : sinceNs && `since ${instant(sinceNs - REPORTED_NS)}`;
    const seen = span ? `${incidents.length ? "All" : "None"} that agents reported ${span}` : "";
    const rest = span ? ". Before that, only" : "Only";
    fill(about, seen, !isWhole && `${rest} those with a diagnosis are known`);
    rows.hidden = !incidents.length;
    // Leave the rows alone while they read the same, so that no button goes from under a click.
    const key = JSON.stringify(incidents.map((each) => [incidentText(each), each.session]));
    if (key !== shownKey) rows.show(incidents);
    shownKey = key;
  }

  return Object.assign(card({ title: "Incidents", about }, rows), { show });
}
