// The tables of a comparison: the parts of a step that changed, the spans, and each source.

import { changeBar, sourcesChart } from "./compare_charts.js";
import { h } from "./dom.js";
import { maxOf, signed, time } from "./format.js";
import { numberColumn, table } from "./table.js";
import { card, name, soft } from "./widgets.js";

// An unlisted part counts as 0 if it can hide no more than this share of its change.
const NEGLIGIBLE_SHARE = 0.05;
const MAX_SOURCES_WITHOUT_CHART = 12;
const UNSURE = "Sampled stacks can differ this much by chance. Capture more steps.";

/** @typedef {{ before_ms: number, after_ms: number }} Times */
/** @param {Times} times */
const changeOf = ({ before_ms, after_ms }) => after_ms - before_ms;
const toned = (ms, text) => h(`span.toned.${ms > 0 ? "bad" : "good"}`, text);

/** @param {Times} times */
export function percent(times) {
  const share = (100 * changeOf(times)) / times.before_ms;
  return `${share < 0 ? "−" : "+"}${Math.abs(share).toFixed(1)}%`;
}

/** @param {Times & { is_clear: boolean }} row */
const percentCell = (row) => (row.is_clear ? percent(row) : soft(`${percent(row)}, unsure`));

/** @type {<Row>(title: string, key: (row: Row) => number) => Column<Row>} */
const timeColumn = (title, key) => numberColumn(title, (row) => time(key(row)), key);

/** @param {Api.Diff} changes */
export function partCards({ lines, ops, kernels, device, per, sources }) {
  const period = per === "trace" ? "in all" : `in a ${per}`;
  const about = `Time ${period}${sources.length === 1 ? "" : ", where it changed most"}`;
  // One scale for all, so that a small change looks small in any table.
  const all = [...lines, ...ops, ...kernels, ...device];
  const widestMs = maxOf(all.map((each) => Math.abs(leastChangeOf(each))));
  const part = (title, heading, rows) =>
    rows.length > 0 && card({ title, about }, partTable(heading, rows, widestMs, sources.length));
  return [
    part("Your code", "Function", lines),
    part("Ops and scopes", "Op or scope", ops),
    part("Device time", "Activity", device),
    part("Kernels", "Kernel", kernels),
  ];
}

/** @param {Api.OpChange} part */
const isBounded = (part) => part.unlisted_ms > NEGLIGIBLE_SHARE * Math.abs(changeOf(part));

/** @param {Api.OpChange} part */
const leastChangeOf = (part) =>
  changeOf(part) - (isBounded(part) ? Math.sign(changeOf(part)) * part.unlisted_ms : 0);

/** @param {Api.OpChange[]} parts */
function partTable(heading, parts, widestMs, sourceCount) {
  /** @type {(title: string, key: "before_ms" | "after_ms") => Column<Api.OpChange>} */
  const side = (title, key) =>
    numberColumn(
      title,
      (row) => (!row[key] && isBounded(row) ? `< ${time(row.unlisted_ms)}` : time(row[key])),
      (row) => row[key],
    );
  /** @param {Api.OpChange} row */
  function change(row) {
    const text = signed(leastChangeOf(row));
    if (!row.is_clear) return h("span.soft", { title: UNSURE }, `${text}, unsure`);
    return [isBounded(row) && soft("at least "), toned(changeOf(row), text)];
  }
  /** @param {Api.OpChange} row */
  const bar = (row) => changeBar(leastChangeOf(row) / widestMs, row.is_clear);
  /** @type {Column<Api.OpChange>[]} */
  const columns = [
    { title: heading, cell: (row) => name(row.name), key: (row) => row.name },
    sourceCount !== 1 && { title: "Most on", cell: (row) => name(row.source) },
    side("Before", "before_ms"),
    side("After", "after_ms"),
    numberColumn("Change", change, leastChangeOf),
    { title: "", kind: "wide", cell: bar },
  ];
  const largestFirst = parts.toSorted((a, b) => Math.abs(changeOf(b)) - Math.abs(changeOf(a)));
  const searchText = (row) => `${row.name} ${row.source}`;
  return h(
    `.changes.${sourceCount === 1 ? "of-one" : ""}`,
    table(columns, largestFirst, { pageSize: 8, searchText }),
  );
}

/** @param {Api.Diff} changes */
export function spansCard({ spans, sources, per }) {
  const doSpansDecide = per !== "step" || sources.some((each) => each.is_traffic);
  const rows = spans.filter((each) => each.is_clear || doSpansDecide);
  /** @type {Column<Api.SpanChange>[]} */
  const columns = [
    { title: "Span", cell: (row) => name(row.name), key: (row) => row.name },
    { title: "Source", cell: (row) => name(row.source), key: (row) => row.source },
    timeColumn("Mean before", (row) => row.before_ms),
    timeColumn("Mean after", (row) => row.after_ms),
    numberColumn(
      "Change",
      (row) => (row.is_clear ? toned(changeOf(row), percent(row)) : percentCell(row)),
      (row) => row.after_ms / row.before_ms,
    ),
    timeColumn("p99 before", (row) => row.before_p99_ms),
    timeColumn("p99 after", (row) => row.after_p99_ms),
  ];
  const searchText = (row) => `${row.name} ${row.source}`;
  const about = "The length of a call, with any waiting in it";
  return (
    rows.length > 0 &&
    card({ title: "Spans", about }, table(columns, rows, { pageSize: 8, searchText }))
  );
}

/** @param {Api.Diff} changes */
export function sourcesCard({ sources, before_ms, after_ms }) {
  if (sources.length < 2) return null;
  const working = sources.filter((each) => !each.is_traffic);
  // The scale spans at least a tenth of a step, so that noise stays small.
  const sizesMs = working.map((each) => Math.abs(each.own_change_ms));
  const widestMs = Math.max(maxOf(sizesMs), Math.min(before_ms, after_ms) / 10);
  // All ranks' steps grow together, so only a large change of a rank's own gets a colour.
  const own = (ms) => (Math.abs(ms) > widestMs / 2 ? toned(ms, signed(ms)) : signed(ms));
  /** @type {Column<Api.SourceChange>[]} */
  const columns = [
    { title: "Source", cell: (row) => name(row.source), key: (row) => row.source },
    timeColumn("Step before", (row) => row.before_ms),
    timeColumn("Step after", (row) => row.after_ms),
    numberColumn(
      "Change",
      (row) => (row.is_traffic ? soft("traffic") : percentCell(row)),
      (row) => row.after_ms / row.before_ms,
    ),
    numberColumn(
      "Outside collectives",
      (row) => !row.is_traffic && own(row.own_change_ms),
      (row) => row.own_change_ms,
    ),
    {
      title: "",
      kind: "wide",
      cell: (row) => !row.is_traffic && changeBar(row.own_change_ms / widestMs),
    },
  ];
  const sizeOf = (each) => (each.is_traffic ? -1 : Math.abs(each.own_change_ms));
  const rows = sources.toSorted((a, b) => sizeOf(b) - sizeOf(a));
  return card(
    { title: "Each source", about: "The change outside collectives tells whose doing it is" },
    working.length > MAX_SOURCES_WITHOUT_CHART && sourcesChart(working, widestMs),
    table(columns, rows, { searchText: (row) => row.source }),
  );
}
