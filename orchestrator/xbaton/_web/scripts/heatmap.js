// A heat map with a row for each source and a column for each step.

import { Chart } from "./chart.js";
import { fill, h } from "./dom.js";
import { count, maxOf, minOf, signed, time } from "./format.js";
import { card, choice } from "./widgets.js";

/** @type {Record<string, { field: keyof Api.StepReport, format: Function, about: string }>} */
const MEASURES = {
  "Against peers": {
    field: "excess_ms",
    format: signed,
    about: "Time outside collectives, less the peers’ median",
  },
  Waiting: { field: "wait_ms", format: time, about: "Time in collectives" },
  "Step time": { field: "ms", format: time, about: "The whole step" },
};
// The colour scale spans at least this share of a step, so that a healthy job's noise stays pale.
const MIN_RANGE_IN_STEPS = 0.25;

/** @param {Api.Report} report */
export function heatMap(report, stragglers) {
  const sources = report.sources.filter((source) => source.steps.length);
  if (!sources.length) return null;
  const { numbers, cells } = arrange(sources);
  const steps = sources.flatMap((source) => source.steps);
  const titles = Object.keys(MEASURES).filter((title) =>
    steps.some((step) => step[MEASURES[title].field]),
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

  const valueAt = (source, column) => cells.get(source)?.[column]?.[measure.field] ?? -Infinity;
  const pick = (band, x) =>
    band.reduce((a, b) => (valueAt(b, Math.floor(x)) > valueAt(a, Math.floor(x)) ? b : a));

  function paint({ context, colours, font, from, to, scale, px }, band, top, height) {
    const stride = Math.ceil(2 / scale); // Steps that share a pixel show their worst.
    const gap = scale >= 8 && height >= 8 ? 1 : 0;
    font(11, 500);
    context.textAlign = "center";
    for (let column = Math.floor(from); column < to; column += stride) {
      let value = -Infinity;
      for (let each = column; each < column + stride; each++)
        value = Math.max(value, valueAt(pick(band, each), each));
      if (value === -Infinity) continue;
      const left = Math.round(px(column));
      const box = [left, top, Math.round(px(column + stride)) - left - gap, height - gap];
      const strength = Math.abs(value - zero) / range;
      context.fillStyle = colours.well;
      context.fillRect(...box);
      // Under text, avoid medium opacity: neither dark nor light text would be readable on it.
      const hasText = scale >= 32 && height >= 16;
      const isStrong = value > zero && strength > 0.62;
      context.globalAlpha = Math.min(1, hasText && isStrong ? Math.max(0.85, strength) : strength);
      context.fillStyle = value < zero ? colours.cold : colours.hot;
      context.fillRect(...box);
      context.globalAlpha = 1;
      context.fillStyle = isStrong ? colours.card : strength > 0.1 ? colours.ink : colours.soft;
      const mark = value > zero && strength > 0.3 && scale >= 10 && height >= 12 ? "+" : "";
      const text = hasText ? cellText(value, scale < 42) : mark;
      context.fillText(text, left + box[2] / 2, top + height / 2);
    }
  }

  function describe(source, x) {
    const step = cells.get(source)?.[Math.floor(x)];
    if (!step) return "no such step in its trace";
    const against =
      step.excess_ms == null ? "no peer has this step" : `${signed(step.excess_ms)} against peers`;
    return `step ${step.number} took ${time(step.ms)} · compute ${time(step.compute_ms)} · waiting ${time(step.wait_ms)} · ${against}`;
  }

  function choose(title) {
    measure = MEASURES[title];
    const values = steps.map((step) => step[measure.field]).filter((value) => value != null);
    const isSigned = measure.format === signed;
    zero = isSigned ? 0 : minOf(values);
    range = Math.max(MIN_RANGE_IN_STEPS * report.step_ms, maxOf(values) - zero) || 1;
    const ramp = h(isSigned ? "i.ramp.diverging" : "i.ramp");
    const [min, max] = [isSigned ? -range : zero, zero + range].map((ms) => measure.format(ms));
    fill(scale, h("span", min, ramp, max));
    fill(about, `${measure.about}, in ${unit}`);
    chart.draw();
  }

  const tickLabel = (column) => String(numbers?.[column] ?? `#${column + 1}`);
  const width = maxOf([...cells.values()].map((row) => row.length));
  const axis = { extent: [0, width], resolution: 1, isDiscrete: true, tickLabel };
  const chart = new Chart({ title: "Heat map", ...axis, paint, pick, describe }, stragglers);
  choose(titles[0] ?? "Step time");
  const cut = sources.find((source) => source.steps.length < source.step_count);
  const notes = [
    cut &&
      `These are each source’s first ${count(cut.steps.length)} steps. The verdict rests on all of them.`,
    !numbers && "The sources number their steps differently, so each row starts at its own first.",
  ];
  const tools = [titles.length > 1 && choice("Measure", titles, choose), chart.tools];
  const element = card(
    { title: "Step by step", about, tools },
    chart.element,
    h(".row", chart.readout, scale),
    notes.map((note) => note && h("p.soft", note)),
  );
  const show = (shown) => chart.show(shown.filter((source) => cells.has(source)));
  return Object.assign(element, { show });
}

/**
 * Give each step a column: by its number if the sources' numbers agree, and else by its index.
 * @param {Api.SourceReport[]} sources
 */
function arrange(sources) {
  const numbered = sources.map(({ steps }) => new Map(steps.map((step) => [step.number, step])));
  const distinct = new Set(numbered.flatMap((steps) => [...steps.keys()]));
  const numbers = [...distinct].sort((a, b) => a - b);
  const isUnique = sources.every((source, index) => numbered[index].size === source.steps.length);
  const isAlike = isUnique && numbers.length < 2 * maxOf(numbered.map((steps) => steps.size));
  /** @returns {Api.StepReport[]} */
  const rowOf = (source, index) =>
    isAlike ? numbers.map((number) => numbered[index].get(number)) : source.steps;
  return {
    numbers: isAlike ? numbers : null,
    cells: new Map(sources.map((source, index) => [source, rowOf(source, index)])),
  };
}
