// The analysis in detail: the charts, each source's step, the cards on its parts, and the collectives.

import { kernelsCard, largestCosts, linesCard, spansCard } from "./costs.js";
import { deviceCard } from "./devices.js";
import { fill, h } from "./dom.js";
import { sourcesAtFault } from "./findings.js";
import { byName, bytes, count, maxOf, plural, signed, time } from "./format.js";
import { heatMap } from "./heatmap.js";
import { measuredColumn, numberColumn, table } from "./table.js";
import {
  card,
  choice,
  legend,
  meter,
  name,
  placeName,
  searchBox,
  soft,
  status,
} from "./widgets.js";

const MAX_SOURCES_WITHOUT_FILTER = 12;

/** @param {Api.Report} report @param {import("./timeline.js").Timeline} timeline May be absent. */
export function analysisCards(report, timeline) {
  const stragglers = sourcesAtFault(report);
  const steps = heatMap(report, stragglers, timeline);
  const parts = [breakdown, deviceCard, kernelsCard, linesCard, spansCard].map((view) =>
    view(report, stragglers),
  );
  const views = [steps, ...parts].filter(Boolean);
  if (!views.length) return [timeline?.element, collectives(report)];
  /** @type {Record<string, (a: Api.SourceReport, b: Api.SourceReport) => number>} */
  const orders = {
    "Slowest first": (a, b) =>
      Number(stragglers.has(b.name)) - Number(stragglers.has(a.name)) ||
      (b.excess_ms ?? -1e18) - (a.excess_ms ?? -1e18),
    "By rank": (a, b) => (a.rank ?? 1e18) - (b.rank ?? 1e18) || byName(a.name, b.name),
  };
  const areMany = report.sources.length > MAX_SOURCES_WITHOUT_FILTER;
  let order = areMany && stragglers.size ? "Slowest first" : "By rank";
  const tally = soft();
  const filter = searchBox("Filter sources", () => show());

  function show(wantedOrder = order) {
    order = wantedOrder;
    const text = filter.value.trim().toLowerCase();
    const shown = report.sources
      .filter((each) => `${each.name} ${each.host}`.toLowerCase().includes(text))
      .sort(orders[order]);
    const total = plural(report.sources.length, "source");
    fill(tally, text ? `${count(shown.length)} of ${total}` : total);
    for (const view of views) view.show(shown);
  }

  show();
  const tools =
    areMany && h(".row", filter, choice("Order", Object.keys(orders), show, order), tally);
  return [tools, steps, timeline?.element, parts, collectives(report)];
}

/** @param {Api.Report} report */
function breakdown(report, stragglers) {
  // Neither a history nor a flight recorder's dump says what a step is made of.
  const isTraced = (source) => !source.history && (source.step_count || source.costs.length);
  if (!report.sources.some(isTraced)) return null;
  const longestMs = maxOf(report.sources.map((source) => source.step_ms ?? 0));
  const detail = h(".stack.tight", { tabindex: -1 });
  /** @type {(title: string, field: string, format?: Function) => Column<Api.SourceReport>} */
  const number = (title, field, format = time) =>
    measuredColumn(report.sources, title, (each) => each[field], format);
  const hasSteps = report.sources.some((source) => source.step_count);
  /** @param {Api.SourceReport} each */
  const bars = (each) =>
    meter({
      compute: each.compute_ms / longestMs,
      scope: each.rest_ms / longestMs,
      wait: each.wait_ms / longestMs,
    });

  function costsButton(source) {
    const onclick = () => fill(detail, largestCosts(source)).focus();
    const button = h("button.link", { onclick }, name(source.name));
    return stragglers.has(source.name)
      ? status("straggler", [button, h("span.unseen", "at fault")])
      : button;
  }

  const parts = legend({ compute: "Compute", scope: "Rest", wait: "Waiting" });
  const sources = table([
    { title: "Source", key: (each) => each.name, cell: costsButton },
    hasSteps && { title: parts, kind: "wide", cell: bars },
    number("Stage", "stage", count),
    number("Steps", "step_count", count),
    number("Step", "step_ms"),
    number("Compute", "compute_ms"),
    number("Rest", "rest_ms"),
    number("Waiting", "wait_ms"),
    number("Against peers", "excess_ms", signed),
    number("Memory", "memory_bytes", bytes),
    number("On device", "device_memory_bytes", bytes),
  ]);
  // Without peers to compare with, the costs are what there is to see.
  if (report.sources.length === 1 || !hasSteps)
    fill(detail, largestCosts(report.sources.find(isTraced)));
  const title = hasSteps ? "Where a step goes" : "Where the time goes";
  const about = `${hasSteps ? "Means. " : ""}Choose a source for its largest costs`;
  const element = card({ title, about }, sources, detail);
  return Object.assign(element, { show: sources.show });
}

/** @param {Api.Report} report */
function collectives({ collectives }) {
  const title = (each) => (each.group ? `${each.name} (${each.group})` : each.name);
  /** @type {(title: string, key: (each: Api.Collective) => number, format?: Function) => any} */
  const measured = (title, key, format = time) => measuredColumn(collectives, title, key, format);
  /** @param {Api.Collective} each */
  const nameCell = (each) => [name(title(each)), each.where && placeName(each.where)];
  const bandwidth = (gbPerSecond) => `${Number(gbPerSecond.toPrecision(3))} GB/s`;
  /** @type {Column<Api.Collective>[]} */
  const columns = [
    { title: "Name", key: title, cell: nameCell },
    numberColumn("Sources", (each) => count(each.sources)),
    { title: "Mean", kind: "number", key: (each) => each.ms, cell: (each) => time(each.ms) },
    measured("Waiting", (each) => each.wait_ms),
    measured("Transfer", (each) => each.transfer_ms),
    measured("Size", (each) => each.size_bytes, bytes),
    measured("Bus bandwidth", (each) => each.bus_gb_s, bandwidth),
    {
      title: "Last to arrive",
      cell: (each) => (each.last ? name(each.last) : soft("Too close to tell")),
    },
    numberColumn("Times", (each) => `${count(each.last_times)} of ${count(each.matched)}`),
    {
      title: "Late by",
      kind: "number",
      key: (each) => each.late_ms,
      cell: (each) => each.last && time(each.late_ms),
    },
    { title: "Judged by", cell: (each) => soft(each.measured_by) },
  ];
  if (!collectives.length) return null;
  const rows = table(columns, collectives, { pageSize: 8, searchText: title });
  return card({ title: "Collectives", about: "Means for one call" }, rows);
}
