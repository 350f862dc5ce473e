// A diagnosis's histories: the chart of step times, and a table with each rank's state and costs.

import { h } from "./dom.js";
import { sourcesAtFault } from "./findings.js";
import { byName, bytes, time } from "./format.js";
import { sparkline, stepPlot, stepTimesCard } from "./step_times.js";
import { measuredColumn, table } from "./table.js";
import { card, name, soft, status } from "./widgets.js";

const PAGE_SIZE = 12;
// Each state's label, and the state whose colour and icon it borrows. The odd ones come first.
const STATES = {
  died: ["Died", "failed"],
  hung: ["Hung", "failed"],
  paused: ["Paused", "warning"],
  waiting: ["Waiting", "pending"],
  unknown: ["Counts no steps", "none"],
  running: ["Running", "ok"],
  exited: ["Exited", "none"],
};

/** @param {Api.Report} report @param {Api.Manifest} manifest May be absent. */
export function historyCards(report, manifest) {
  const plot = stepPlot(report, manifest);
  return [plot && stepTimesCard(plot), ranksCard(report, plot)];
}

/** @param {Api.Report} report @param {ReturnType<typeof stepPlot>} plot */
function ranksCard(report, plot) {
  const sources = report.sources.filter((source) => source.history);
  if (!sources.length) return null;
  const atFault = sourcesAtFault(report);
  const waiting = new Set(report.stacks.flatMap((each) => (each.is_waiting ? each.sources : [])));
  /** @param {Api.SourceReport} source */
  const stateOf = ({ name, history: { state } }) =>
    waiting.has(name) && (state === "hung" || state === "paused") ? "waiting" : state;
  const oddness = (source) => Object.keys(STATES).indexOf(stateOf(source));

  /** @param {Api.SourceReport} source */
  function stateCell(source) {
    const [text, like] = STATES[stateOf(source)] ?? [source.history.state, "none"];
    return status(like, text);
  }
  /** @param {Api.SourceReport} source */
  const nameCell = (source) =>
    atFault.has(source.name)
      ? h(".row.whole", status("straggler", name(source.name)), soft("at fault"))
      : name(source.name);
  /** @param {(source: Api.SourceReport) => number} key */
  const measured = (title, key, format = time) => measuredColumn(sources, title, key, format);

  /** @type {Column<Api.SourceReport>[]} */
  const columns = [
    { title: "Source", key: (each) => each.name, cell: nameCell },
    { title: "State", key: oddness, cell: stateCell },
    measured("Step", ({ history }) => history.step || null, String),
    measured("Mean step", (each) => each.step_ms),
    measured("Data loader", ({ history }) => history.loader_ms),
    measured("Garbage collection", ({ history }) => history.gc_ms),
    measured("Compiling", ({ history }) => history.compile_ms),
    measured("Memory", ({ history }) => history.memory_bytes, bytes),
    plot && { title: "Step times", kind: "wide", cell: (each) => sparkline(plot, each) },
  ];
  const rows = sources.toSorted(
    (a, b) =>
      Number(atFault.has(b.name)) - Number(atFault.has(a.name)) ||
      oddness(a) - oddness(b) ||
      (a.rank ?? 1e18) - (b.rank ?? 1e18) ||
      byName(a.name, b.name),
  );
  const searchText = (each) => `${each.name} ${each.host} ${stateOf(each)}`;
  const about = report.step_ms != null && "Times are means for one step";
  return card({ title: "Ranks", about }, table(columns, rows, { pageSize: PAGE_SIZE, searchText }));
}
