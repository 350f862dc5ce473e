// Step times over a diagnosis's history. Each mark is as wide as its step was long.
//
// All marks of one colour are one path. In a large job, marks that would lie on top of each other
// are drawn once.

import { fill, h, svg } from "./dom.js";
import { findingsOf, sourcesAtFault } from "./findings.js";
import { byName, clamp, maxOf, minOf, niceStep, shortList, time } from "./format.js";
import { card, legend } from "./widgets.js";

export const TOP_PX = 10;
export const BOTTOM_PX = 150;
const WIDTH = 1000;
const STRETCHED = { viewBox: `0 0 ${WIDTH} ${BOTTOM_PX}`, preserveAspectRatio: "none" };
// Beyond this ratio of the longest step to the median, a linear axis would flatten the rest.
const MAX_LINEAR_RATIO = 10;
const [MAX_MARKS, CELL_PX] = [4000, 3];
const MIN_STEP_MS = 0.001;
const TICK_SPACINGS_S = [1, 2, 5, 10, 15, 30, 60, 120, 300, 600, 900, 1800, 3600, 7200, 21_600];
const MAX_TICKS = 5;
export const CLOCK = new Intl.DateTimeFormat(undefined, { timeStyle: "medium", hourCycle: "h23" });
const HELP = "Point at a mark to read it, or use the arrow keys.";

/** @typedef {{ source: string, startMs: number, ms: number }} Mark */
/** @typedef {ReturnType<typeof stepPlot>} StepPlot */

/**
 * Return the steps of all sources, with the axes that the chart and each source's sparkline share.
 * Return null if no history has a step.
 * @param {Api.Report} report @param {Api.Manifest} manifest May be absent.
 */
export function stepPlot(report, manifest) {
  const originMs = report.origin_ns / 1e6;
  /** @type {(source: Api.SourceReport) => Mark[]} */
  const marksOf = ({ name, history }) =>
    (history?.step_times ?? []).map(([at, ms]) => ({ source: name, startMs: originMs + at, ms }));
  const marks = report.sources.flatMap(marksOf);
  if (!marks.length) return null;
  const lastMs = maxOf(marks.map((mark) => mark.startMs + mark.ms));
  const halt = haltOf(report, manifest, lastMs);
  const [fromMs, toMs] = [minOf(marks.map((mark) => mark.startMs)), halt?.toMs ?? lastMs];
  const x = (ms) => (WIDTH * (ms - fromMs)) / (toMs - fromMs || 1);
  const { gridMs, y, isLogarithmic } = verticalAxis(marks.map((mark) => mark.ms));
  /** @param {Mark[]} some */
  const outline = (some) =>
    some.map(({ startMs, ms }) => `M${x(startMs)} ${y(ms)}H${x(startMs + ms)}`).join("");
  const atFault = sourcesAtFault(report);
  return { marks, marksOf, atFault, halt, fromMs, toMs, x, y, gridMs, isLogarithmic, outline };
}

/** Of the marks that begin in one small cell of the chart, keep the longest. @param {Mark[]} marks */
function thinned(marks, { x, y }) {
  if (marks.length <= MAX_MARKS) return marks;
  /** @type {Map<number, Mark>} */
  const longest = new Map();
  for (const mark of marks) {
    const cell = Math.round(x(mark.startMs) / CELL_PX) + WIDTH * Math.round(y(mark.ms) / CELL_PX);
    if (!(longest.get(cell)?.ms >= mark.ms)) longest.set(cell, mark);
  }
  return [...longest.values()];
}

/** @param {StepPlot} plot @param {Api.SourceReport} source */
export function sparkline({ marksOf, atFault, halt, x, outline }, source) {
  const own = marksOf(source);
  if (!own.length) return null;
  return svg(
    "svg",
    { ...STRETCHED, class: "marks sparkline", "aria-hidden": "true" },
    halt && svg("rect", { x: x(halt.fromMs), width: WIDTH - x(halt.fromMs), height: BOTTOM_PX }),
    svg("path", { class: atFault.has(source.name) ? "blamed" : "others", d: outline(own) }),
  );
}

/** @param {StepPlot} plot */
export function stepTimesCard(plot) {
  const { atFault, halt, fromMs, toMs, x, y, gridMs, isLogarithmic, outline } = plot;
  const percent = (ms) => `${(100 * x(ms)) / WIDTH}%`;
  const allBlamed = plot.marks.filter((mark) => atFault.has(mark.source));
  const allOthers = plot.marks.filter((mark) => !atFault.has(mark.source));
  const [blamed, others] = [thinned(allBlamed, plot), thinned(allOthers, plot)];
  const marks = [...blamed, ...others].sort(
    (a, b) => a.startMs - b.startMs || byName(a.source, b.source),
  );
  const cursor = svg("path", { class: "cursor" });
  const paths = svg(
    "svg",
    { ...STRETCHED, height: BOTTOM_PX, class: "marks" },
    svg("path", { class: "others", d: outline(others) }),
    svg("path", { class: "blamed", d: outline(blamed) }),
    cursor,
  );
  const gridLine = (ms) => [
    svg("line", { x2: "100%", y1: y(ms), y2: y(ms) }),
    svg("text", { x: -8, y: y(ms) + 4, "text-anchor": "end" }, time(ms)),
  ];
  const tick = (ms) => [
    svg("line", { x1: percent(ms), x2: percent(ms), y1: BOTTOM_PX, y2: BOTTOM_PX + 5 }),
    svg("text", { x: percent(ms), y: BOTTOM_PX + 20, "text-anchor": "middle" }, CLOCK.format(ms)),
  ];
  const band = halt && { x: percent(halt.fromMs), width: percent(fromMs + toMs - halt.fromMs) };
  const readout = h("p.readout", { "aria-live": "polite" }, HELP);
  let chosen = -1;

  function choose(index) {
    chosen = index;
    const mark = marks[index];
    cursor.setAttribute("d", mark ? outline([mark]) : "");
    const text = mark && ` · at ${CLOCK.format(mark.startMs)} · a step took ${time(mark.ms)}`;
    fill(readout, mark ? [h("b", mark.source), text] : HELP);
  }

  function onpointermove({ clientX, clientY }) {
    const box = chart.getBoundingClientRect();
    const pxOf = (ms) => box.left + (x(ms) * box.width) / WIDTH;
    const distances = marks.map(({ startMs, ms }) => {
      const nearestX = clamp(clientX, pxOf(startMs), pxOf(startMs + ms));
      return Math.hypot(nearestX - clientX, box.top + y(ms) - clientY);
    });
    choose(distances.indexOf(minOf(distances)));
  }

  function onkeydown(event) {
    const longest = () => marks.indexOf(marks.reduce((a, b) => (b.ms > a.ms ? b : a)));
    const moves = { ArrowLeft: chosen - 1, ArrowRight: chosen + 1, Home: 0, End: Infinity };
    const index = event.key === "ArrowUp" ? longest() : moves[event.key];
    if (index === undefined || event.ctrlKey || event.metaKey || event.altKey) return;
    event.preventDefault();
    choose(clamp(index, 0, marks.length - 1));
  }

  const label = "Step times. Left and right move, and up goes to the longest step.";
  const chart = svg(
    "svg",
    {
      ...{ class: "trend steps", tabindex: 0, role: "application", "aria-label": label },
      ...{ onpointermove, onkeydown, onpointerleave: () => choose(-1), onblur: () => choose(-1) },
    },
    band && svg("rect", { ...band, y: TOP_PX, height: BOTTOM_PX - TOP_PX }),
    gridMs.map(gridLine),
    ticksMs(fromMs, toMs).map(tick),
    paths,
  );
  const key = {
    ...(blamed.length && { own: shortList([...new Set(allBlamed.map((mark) => mark.source))], 2) }),
    ...(others.length && { compute: blamed.length ? "The others" : "All ranks" }),
    ...(halt && { halt: "No steps" }),
  };
  const about = `Medians over time, and the longest steps${isLogarithmic ? ". The scale is logarithmic" : ""}`;
  return card({ title: "Step times", about }, chart, h(".row", readout, legend(key, "end")));
}

/**
 * Return the stretch from the job's last step until its diagnosis, if it had hung or died by then.
 * The step that never ended is in no source's list, so the chart would otherwise look healthy.
 * @param {Api.Report} report @param {Api.Manifest} manifest
 */
function haltOf(report, manifest, lastMs) {
  const states = new Set(report.sources.map((source) => source.history?.state));
  const hasHalted = ["hung", "paused", "died"].some((state) => states.has(state));
  const finding = findingsOf(report).find(({ kind }) => ["hang", "died", "stall"].includes(kind));
  if (!finding || !hasHalted || states.has("running")) return null;
  const toMs = manifest?.stop_ns ? manifest.stop_ns / 1e6 : lastMs + finding.cost_ms;
  const fromMs = Math.max(lastMs, toMs - finding.cost_ms);
  return toMs > fromMs ? { fromMs, toMs } : null;
}

/** A linear axis starts at zero, so that noise does not look like a slowdown. */
export function verticalAxis(timesMs) {
  const sorted = new Float64Array(timesMs).map((ms) => Math.max(MIN_STEP_MS, ms)).sort();
  const [minMs, medianMs, maxMs] = [sorted[0], sorted[sorted.length >> 1], sorted.at(-1)];
  const isLogarithmic = maxMs > MAX_LINEAR_RATIO * medianMs;
  const scaled = isLogarithmic ? (ms) => Math.log10(Math.max(MIN_STEP_MS, ms)) : (ms) => ms;
  const spacing = isLogarithmic ? 1 : niceStep(maxMs / 4);
  const low = isLogarithmic ? Math.floor(scaled(minMs)) : 0;
  const lines = Math.floor((scaled(maxMs) - low) / spacing) + 1;
  const grid = Array.from({ length: lines + 1 }, (_, index) => low + index * spacing);
  return {
    isLogarithmic,
    gridMs: isLogarithmic ? grid.map((power) => 10 ** power) : grid,
    y: (ms) => BOTTOM_PX - ((BOTTOM_PX - TOP_PX) * (scaled(ms) - low)) / (lines * spacing),
  };
}

export function ticksMs(fromMs, toMs) {
  const minSpacingS = (toMs - fromMs) / 1000 / MAX_TICKS;
  const spacingMs = 1000 * (TICK_SPACINGS_S.find((s) => s >= minSpacingS) ?? niceStep(minSpacingS));
  const [first, last] = [Math.ceil(fromMs / spacingMs), Math.floor(toMs / spacingMs)];
  return Array.from({ length: last - first + 1 }, (_, index) => (first + index) * spacingMs);
}
