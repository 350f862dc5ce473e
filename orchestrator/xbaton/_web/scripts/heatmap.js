// A heat map with a row for each source and a column for each step.

import { Chart } from "./chart.js";
import { fill, h } from "./dom.js";
import { count, maxOf, minOf, signed, time } from "./format.js";
import { heatCells } from "./heat_cells.js";
import { card, choice } from "./widgets.js";

/** @type {Record<string, { of(step: Api.StepReport): number, format: Function, about: string }>} */
const MEASURES = {
  "Against peers": {
    of: (step) => step.excess_ms,
    format: signed,
    about: "Time outside collectives, less the peers’ median",
  },
  "Step time": { of: (step) => step.ms, format: time, about: "The whole step" },
  Work: {
    of: (step) => step.ms - step.wait_ms,
    format: time,
    about: "Time outside collectives",
  },
  Waiting: { of: (step) => step.wait_ms, format: time, about: "Time in collectives" },
};
// A measure has something to show if its top is this share of a step above its lower quartile.
const MIN_SPREAD_IN_STEPS = 0.1;
// The colour scale spans at least this share of a step, so that a healthy job's noise stays pale.
const MIN_RANGE_IN_STEPS = 0.25;

/** @param {Api.Report} report @param {import("./timeline.js").Timeline} timeline May be absent. */
export function heatMap(report, stragglers, timeline) {
  const sources = report.sources.filter((source) => source.steps.length);
  if (!sources.length) return null;
  const stepsPerCell = maxOf(sources.map((source) => source.step_stride ?? 1));
  const { numbers, cells } = arrange(sources, stepsPerCell);
  const steps = sources.flatMap((source) => source.steps);
  const hasWaiting = steps.some((step) => step.wait_ms);
  const titles = Object.keys(MEASURES).filter(
    (title) => steps.some(MEASURES[title].of) && (hasWaiting || title !== "Work"),
  );
  const [about, scale] = [h("span"), h(".legend.end")];
  let measure, zero, range;

  const [unit, unitMs] =
    report.step_ms >= 5000 ? ["s", 1000] : report.step_ms >= 1 ? ["ms", 1] : ["µs", 0.001];
  /** Write a cell's value in the heading's unit, with fewer decimals if the cell is cramped. */
  function cellText(ms, isCramped) {
    const max = (zero + range) / unitMs;
    const decimals = Number(max < 100 && !isCramped) + Number(max < 10);
    const digits = Math.abs(ms / unitMs).toFixed(decimals);
    return (measure.format === signed && Number(digits) ? (ms > 0 ? "+" : "−") : "") + digits;
  }

  const valueAt = (source, column) => {
    const step = cells.get(source)?.[column];
    return step && measure.of(step);
  };
  const painting = heatCells(valueAt, () => ({ zero, range, cellText }));

  function describe(source, x) {
    const step = cells.get(source)?.[Math.floor(x)];
    if (!step) return "no such step in its trace";
    const against =
      step.excess_ms == null ? "no peer has this step" : `${signed(step.excess_ms)} against peers`;
    return `step ${step.number} took ${time(step.ms)} · compute ${time(step.compute_ms)} · waiting ${time(step.wait_ms)} · ${against}`;
  }

  function open(source, x) {
    const step = cells.get(source)?.[Math.floor(x)];
    if (step) timeline.showStep(source, step);
  }

  function choose(title) {
    measure = MEASURES[title];
    const values = valuesOf(measure, steps);
    const isSigned = measure.format === signed;
    zero = isSigned ? 0 : minOf(values);
    range = Math.max(MIN_RANGE_IN_STEPS * report.step_ms, maxOf(values) - zero) || 1;
    const ramp = h(isSigned ? "i.ramp.diverging" : "i.ramp");
    const [min, max] = [isSigned ? -range : zero, zero + range].map((ms) => measure.format(ms));
    fill(scale, h("span", min, ramp, max));
    fill(about, `${measure.about}, in ${unit}`);
    chart.draw();
  }

  const tickLabel = (column) => String(numbers?.[column] ?? `#${column * stepsPerCell + 1}`);
  const width = maxOf([...cells.values()].map((row) => row.length));
  const plot = { title: "Heat map", extent: [0, width], tickLabel, describe, ...painting };
  const chart = new Chart({ ...plot, open: timeline && open }, stragglers);
  const initial =
    (report.stragglers.length ? titles[0] : mostTelling(titles, steps, report.step_ms)) ??
    "Step time";
  choose(initial);
  // An older release kept the first steps.
  const cut = stepsPerCell === 1 && sources.find((each) => each.steps.length < each.step_count);
  const notes = [
    stepsPerCell > 1 &&
      `Each cell shows the slowest of ${count(stepsPerCell)} steps. The verdict rests on all of them.`,
    cut &&
      `These are each source’s first ${count(cut.steps.length)} steps. The verdict rests on all of them.`,
    !numbers && "The sources number their steps differently, so each row starts at its own first.",
  ];
  const tools = [titles.length > 1 && choice("Measure", titles, choose, initial), chart.tools];
  const element = card(
    { title: "Step by step", about, tools },
    chart.element,
    h(".row", chart.readout, scale),
    notes.map((note) => note && h("p.soft", note)),
  );
  const show = (shown) => chart.show(shown.filter((source) => cells.has(source)));
  return Object.assign(element, { show });
}

const valuesOf = (measure, steps) => steps.map(measure.of).filter((value) => value != null);

/**
 * Return the first measure in which some steps stand out. Against their peers, ranks that all slow
 * down together look healthy, and so do those of a slow pipeline stage.
 */
function mostTelling(titles, steps, stepMs) {
  const spreads = titles.map((title) => {
    const sorted = new Float64Array(valuesOf(MEASURES[title], steps)).sort();
    return sorted.at(-1) - sorted[sorted.length >> 2];
  });
  const enough = Math.max(MIN_SPREAD_IN_STEPS * stepMs, 0.6 * maxOf(spreads));
  return titles.find((_, index) => spreads[index] >= enough) ?? titles[0];
}

/**
 * Give each step a column: by its number if the sources' numbers agree, and else by its index.
 * `numbers` has the number of each column's first step.
 * @param {Api.SourceReport[]} sources
 */
function arrange(sources, stepsPerCell) {
  const numbered = sources.map(({ steps }) => {
    /** @type {Map<number, Api.StepReport>} */
    const slowest = new Map();
    for (const step of steps) {
      const first = Math.floor(step.number / stepsPerCell) * stepsPerCell;
      if (!(slowest.get(first)?.ms >= step.ms)) slowest.set(first, step);
    }
    return slowest;
  });
  const distinct = new Set();
  for (const steps of numbered) for (const number of steps.keys()) distinct.add(number);
  const numbers = [...distinct].sort((a, b) => a - b);
  const isUnique = sources.every(
    ({ steps }, index) =>
      numbered[index].size === steps.length ||
      new Set(steps.map((step) => step.number)).size === steps.length,
  );
  const isAlike = isUnique && numbers.length < 2 * maxOf(numbered.map((steps) => steps.size));
  /** @returns {Api.StepReport[]} */
  const rowOf = (source, index) =>
    isAlike ? numbers.map((number) => numbered[index].get(number)) : source.steps;
  return {
    numbers: isAlike ? numbers : null,
    cells: new Map(sources.map((source, index) => [source, rowOf(source, index)])),
  };
}
