// What a source's time is made of: its spans, ops, kernels, and the lines of the job's own code.

import { fill, h } from "./dom.js";
import { count, maxOf, time } from "./format.js";
import { measuredColumn, numberColumn, table } from "./table.js";
import { card, meter, name, placeName, soft } from "./widgets.js";

const PAGE_SIZE = 8;
const MAX_CHOICES = 64;

/** @param {Api.SourceReport} source */
const periodOf = (source) => (source.step_count ? "In a step" : "In all");

/** @param {Api.Report} report */
export function spansCard(report) {
  /** @param {Api.SourceReport[]} sources */
  function spansOf(sources) {
    const spans = sources.flatMap((source) =>
      (source.spans ?? []).map((span) => ({ ...span, source: source.name })),
    );
    // All sources' rows for one span lie together, to be compared.
    const names = [...new Set(spans.map((span) => span.name))];
    const order = new Map(names.map((each, index) => [each, index]));
    return spans.sort((a, b) => order.get(a.name) - order.get(b.name));
  }
  const spans = spansOf(report.sources);
  if (!spans.length) return null;
  /** @type {Column<typeof spans[0]>[]} */
  const columns = [
    { title: "Span", key: (each) => each.name, cell: (each) => name(each.name) },
    report.sources.length > 1 && {
      title: "Source",
      key: (each) => each.source,
      cell: (each) => name(each.source),
    },
    measuredColumn(spans, "Calls", (each) => each.count, count),
    measuredColumn(spans, "Mean", (each) => each.mean_ms, time),
    measuredColumn(spans, "p50", (each) => each.p50_ms, time),
    measuredColumn(spans, "p90", (each) => each.p90_ms, time),
    measuredColumn(spans, "p99", (each) => each.p99_ms, time),
    measuredColumn(spans, "Max", (each) => each.max_ms, time),
  ];
  const rows = table(columns, [], { pageSize: PAGE_SIZE, searchText: (each) => each.name });
  const element = card({ title: "Spans", about: "How long one call takes" }, rows);
  return Object.assign(element, { show: (sources) => rows.show(spansOf(sources)) });
}

/** @param {Api.Report} report */
export const kernelsCard = (report, atFault) =>
  sourceCard(report, atFault, "kernels", { title: "Kernels", about: "By op and shape" }, kernels);

/** @param {Api.Report} report */
export function linesCard(report, atFault) {
  const heading = { title: "Your code", about: "Time in each line, and in the libraries it calls" };
  return sourceCard(report, atFault, "lines", heading, lines);
}

/**
 * A card about one of the sources that have this `field`. It opens on one that is at fault.
 * @param {Api.Report} report
 * @param {"kernels" | "lines"} field
 */
function sourceCard(report, atFault, field, heading, view) {
  const hasField = (source) => source[field]?.length > 0;
  if (!report.sources.some(hasField)) return null;
  const body = h(".stack.tight");
  let offered = [];
  const onchange = () => fill(body, view(offered[select.selectedIndex]));
  const select = h("select", { "aria-label": `Source for ${heading.title}`, onchange });

  function show(sources) {
    offered = sources.filter(hasField).slice(0, MAX_CHOICES);
    const first = offered.find((source) => atFault.has(source.name)) ?? offered[0];
    const options = offered.map((each) => h("option", { selected: each === first }, each.name));
    fill(select, options);
    fill(body, first ? view(first) : soft("No source matches"));
  }
  const tools = report.sources.length > 1 && select;
  return Object.assign(card({ ...heading, tools }, body), { show });
}

/** @param {Api.SourceReport} source */
function kernels(source) {
  const { kernels } = source;
  const longestMs = maxOf(kernels.map((each) => each.ms));
  /** @param {"op" | "shapes"} field */
  const text = (title, field) =>
    kernels.some((each) => each[field]) && {
      title,
      key: (each) => each[field],
      cell: (each) => each[field] && name(each[field]),
    };
  /** @type {Column<Api.KernelCost>[]} */
  const columns = [
    { title: "Kernel", key: (each) => each.name, cell: (each) => name(each.name) },
    { title: "", kind: "wide optional", cell: (each) => meter({ compute: each.ms / longestMs }) },
    measuredColumn(kernels, periodOf(source), (each) => each.ms, time),
    measuredColumn(kernels, "Calls", (each) => each.calls, count),
    text("Op", "op"),
    text("Shapes", "shapes"),
  ];
  const searchText = (each) => `${each.name} ${each.op ?? ""} ${each.shapes ?? ""}`;
  return table(columns, kernels, { pageSize: PAGE_SIZE, searchText });
}

/** @param {Api.SourceReport} source */
function lines(source) {
  const { lines } = source;
  const longestMs = maxOf(lines.map((each) => each.ms + each.wait_ms));
  const bar = (each) => meter({ scope: each.ms / longestMs, wait: each.wait_ms / longestMs });
  /** @type {Column<Api.LineCost>[]} */
  const columns = [
    { title: "Line", cell: (each) => placeName(each.place) },
    { title: "", kind: "wide optional", cell: bar },
    measuredColumn(lines, periodOf(source), (each) => each.ms, time),
    measuredColumn(lines, "Waiting", (each) => each.wait_ms, time),
  ];
  const searchText = ({ place }) => `${place.function} ${place.file}`;
  return table(columns, lines, { pageSize: PAGE_SIZE, searchText });
}

/** @param {Api.SourceReport} source */
export function largestCosts(source) {
  if (!source.costs.length) return soft(`The report lists no costs of ${source.name}`);
  const title = ({ kind, name }) =>
    kind === "gap" ? `an untraced gap before ${name || "a collective"}` : name;
  const bar = ({ kind, ms }) =>
    meter({ [kind === "op" ? "compute" : "scope"]: ms / source.costs[0].ms });
  /** @type {Column<typeof source.costs[0]>[]} */
  const columns = [
    { title: "Name", cell: (cost) => name(title(cost), "long") },
    { title: "Kind", cell: (cost) => soft(cost.kind) },
    { title: "", kind: "wide optional", cell: bar },
    numberColumn(periodOf(source), (cost) => time(cost.ms)),
    source.step_count > 0 && numberColumn("Deviation", (cost) => time(cost.deviation_ms)),
  ];
  return [
    h("h3", `Largest costs of ${source.name}`),
    table(columns, source.costs, { pageSize: PAGE_SIZE, searchText: title }),
  ];
}
