// A heat map of a running job: a row for each rank, and a column for each of its latest steps.

import { Chart } from "./chart.js";
import { fill, h, refill } from "./dom.js";
import { count, plural, sentence, time } from "./format.js";
import { gapLine } from "./group_state.js";
import { heatCells } from "./heat_cells.js";
import { CLOCK } from "./step_times.js";
import { card, choice, notice } from "./widgets.js";

// Ranks that wait for each other all have the same step time. The parts of a step tell them apart.
const MEASURES = {
  "Step time": { key: "step", about: "The whole step" },
  Loader: { key: "loader", about: "Time in the data loader" },
  GC: { key: "gc", about: "Time collecting garbage" },
  Compiling: { key: "compile", about: "Time compiling" },
};
// The colour scale spans at least this share of a step, so that a healthy job's noise stays pale,
// and at most this many steps, so that one long pause does not make all else pale.
const [MIN_RANGE_IN_STEPS, MAX_RANGE_IN_STEPS] = [0.5, 3];

export function heatCard() {
  const [about, body, notes, scale] = [
    h("span"),
    h(".stack.tight"),
    h(".stack.tight"),
    h(".legend.end"),
  ];
  const [chartTools, suspects] = [h(".row"), new Set()];
  /** @type {Api.HeatMap} */
  let map;
  /** @type {Chart} */
  let chart;
  let [measure, zero, range] = [MEASURES["Step time"], 0, 1];

  /** @param {Api.HeatRow} row @returns {number | null} Null if the step is not known. */
  const valueAt = ({ cells_us }, column, key = measure.key) =>
    cells_us.step[column] ? (cells_us[key]?.[column] ?? 0) / 1000 : null;
  const firstStepOf = (column) =>
    (map.first_step ?? -map.columns * map.steps_per_column) + column * map.steps_per_column;
  const tickLabel = (column) => String(firstStepOf(column)).replace("-", "−");

  /** @param {Api.HeatRow} row */
  function describe(row, x) {
    const [column, width] = [Math.floor(x), map.steps_per_column];
    if (valueAt(row, column) == null) return "no such step has ended, or it is no longer kept";
    const first = firstStepOf(column);
    const steps =
      width > 1 ? `the longest of steps ${first} to ${first + width - 1}` : `step ${first}`;
    const parts = Object.entries(MEASURES)
      .filter(([, { key }]) => key !== "step" && valueAt(row, column, key))
      .map(([title, { key }]) => ` · ${title} ${time(valueAt(row, column, key))}`);
    return `${steps} took ${time(valueAt(row, column, "step"))}${parts.join("")}`;
  }

  function draw() {
    const valuesOf = (key) =>
      Float64Array.from(map.rows.flatMap((row) => row.cells_us[key] ?? []).filter(Boolean)).sort();
    const [stepsUs, valuesUs] = [valuesOf("step"), valuesOf(measure.key)];
    const usualMs = (stepsUs[stepsUs.length >> 1] ?? 1000) / 1000;
    // Most steps are then pale, and yet a job that has just slowed down shows it.
    zero = measure.key === "step" ? (stepsUs[Math.floor(stepsUs.length / 10)] ?? 0) / 1000 : 0;
    const spanMs = (valuesUs.at(-1) ?? 0) / 1000 - zero;
    range = Math.min(MAX_RANGE_IN_STEPS * usualMs, Math.max(MIN_RANGE_IN_STEPS * usualMs, spanMs));
    fill(
      scale,
      h("span", time(zero), h("i.ramp"), time(zero + range), spanMs > range && " or more"),
    );
    const width = map.steps_per_column;
    const each = width > 1 ? `. A cell has the highest of ${width} steps` : "";
    fill(about, `${measure.about}, as of ${CLOCK.format(map.read_ns / 1e6)}${each}`);
    chart.update(map.rows);
  }

  function makeChart() {
    const painting = heatCells(valueAt, () => ({ zero, range, cellText: time }));
    const plot = { title: "Heat map", extent: [0, map.columns], tickLabel, describe, ...painting };
    chart = new Chart(plot, suspects);
    fill(body, chart.element, h(".row", chart.readout, scale));
    fill(chartTools, choice("Measure", Object.keys(MEASURES), choose), chart.tools);
  }

  function choose(title) {
    measure = MEASURES[title];
    draw();
  }

  /** @param {Api.HeatMap} latest */
  function showMap(latest) {
    const isNew = latest.read_ns !== map?.read_ns;
    map = latest;
    body.hidden = chartTools.hidden = !map.rows.length;
    body.classList.toggle("stale", Boolean(map.put_off));
    const key = [map.put_off, map.missing, map.row_count, map.first_step == null, !map.read_ns];
    refill(notes, JSON.stringify(key), () => notesOn(map));
    if (!map.rows.length) return fill(about);
    if (!chart) makeChart();
    if (isNew) draw();
  }

  /** @param {Api.LiveJob} job */
  function show({ positions }) {
    suspects.clear();
    for (const each of positions.filter((position) => position.is_suspect))
      for (const name of each.sources.first) suspects.add(name);
  }

  const element = card({ title: "Ranks by step", about, tools: chartTools }, body, notes);
  return Object.assign(element, { show, showMap });
}

/** @param {Api.HeatMap} map */
function notesOn({ read_ns, put_off, rows, row_count, first_step, missing }) {
  const lines = [
    put_off && sentence(put_off),
    !put_off && !read_ns && "Asking the agents…",
    read_ns && !rows.length && !missing.length && "No watched process has counted a step.",
    row_count > rows.length &&
      `Of ${plural(row_count, "rank")}, these are the ${count(rows.length)} whose steps are least like the others’. Any that stand out come first.`,
    rows.length > 0 &&
      first_step == null &&
      "The ranks number their steps differently, so each row ends at its own last.",
  ];
  return [
    lines.map((line) => line && h("p.soft", line)),
    missing.length > 0 && notice("warning", "Some hosts gave no steps.", ...missing.map(gapLine)),
  ];
}
