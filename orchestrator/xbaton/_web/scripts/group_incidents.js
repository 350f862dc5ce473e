// A group's incidents of the last day, each with its diagnosis or a button that starts one.

import { fill, h } from "./dom.js";
import { instant, time } from "./format.js";
import { listed } from "./group_state.js";
import { sessionHref } from "./starting.js";
import { CLOCK } from "./step_times.js";
import { table } from "./table.js";
import { card, findingStatus } from "./widgets.js";

const DAY_NS = 86_400e9;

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
      return h(
        "a",
        { href: sessionHref(mark.session.id) },
        mark.session.finding ?? "Open the diagnosis",
      );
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
    const before = sinceNs ? `From before ${instant(sinceNs)}, only` : "Only";
    const isWhole = sinceNs && sinceNs < time_ns - DAY_NS;
    const known = !isWhole && `. ${before} those with a diagnosis are kept`;
    fill(about, incidents.length ? "The last day’s" : "None is known from the last day", known);
    rows.hidden = !incidents.length;
    // Leave the rows alone while they read the same, so that no button goes from under a click.
    const key = JSON.stringify(incidents.map((each) => [incidentText(each), each.session]));
    if (key !== shownKey) rows.show(incidents);
    shownKey = key;
  }

  return Object.assign(card({ title: "Incidents", about }, rows), { show });
}
