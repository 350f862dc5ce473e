// What every source was doing, over the whole window.

import { Chart } from "./chart.js";
import { h } from "./dom.js";
import { maxOf, minOf, time } from "./format.js";
import { card, legend } from "./widgets.js";

const ACTIVITIES = { c: "computing", w: "waiting in a collective", s: "in a scope" };
const KINDS = { compute: "Compute", scope: "Scopes", wait: "Waiting" };

/** @param {Api.Report} report */
export function timeline(report, stragglers) {
  const sources = report.sources.filter((source) => source.activity?.bins);
  if (!sources.length) return null;
  const length = ({ activity }) => activity.bin_ms * activity.bins.length;
  const starts = sources.map((source) => source.activity.start_ms);
  const isMeasured =
    sources.length === 1 || sources.every((source) => source.clock_bound_ns != null);
  const isScattered = !isMeasured && maxOf(starts) - minOf(starts) > maxOf(sources.map(length));
  const zero = (source) => (isScattered ? source.activity.start_ms : 0);
  const start = (source) => source.activity.start_ms - zero(source);
  const extent = [
    minOf(sources.map(start)),
    maxOf(sources.map((source) => start(source) + length(source))),
  ];
  const resolution = minOf(sources.map((source) => source.activity.bin_ms));
  const binAt = (source, x) => (x - start(source)) / source.activity.bin_ms;
  /** @type {Plot["pick"]} */
  const pick = (band) =>
    band.reduce((a, b) => ((b.excess_ms ?? -Infinity) > (a.excess_ms ?? -Infinity) ? b : a));

  /** @type {Plot["paint"]} */
  function paint(pen, band, top, height) {
    const { context, colours, from, to, scale, px } = pen;
    const [source, pad] = [pick(band, from), height < 8 ? 0 : height < 24 ? 2 : 4];
    const inset = pad && Math.round(height / 8);
    pen.hatch ??= hatch(pen);
    const styles = { c: colours.compute, s: colours.scope, w: pen.hatch };
    const [left, width] = [px(from), Math.ceil((to - from) * scale)];
    const binOf = (pixel) => binAt(source, from + pixel / scale);
    const letterAt = (pixel) => mostCommon(source.activity.bins, binOf(pixel), binOf(pixel + 1));
    for (let [pixel, since, letter] = [1, 0, letterAt(0)]; pixel <= width; pixel++) {
      const next = pixel < width ? letterAt(pixel) : null;
      if (next === letter) continue;
      const margin = pad + (letter === "s" ? inset : 0);
      context.fillStyle = styles[letter];
      if (styles[letter])
        context.fillRect(left + since, top + margin, pixel - since, height - 2 * margin);
      [since, letter] = [pixel, next];
    }
    context.fillStyle = colours.soft;
    if (!pad || source.step_ms * scale < 12) return;
    for (const step of source.steps)
      context.fillRect(Math.round(px(step.start_ms - zero(source))), top, 1, pad);
  }

  /** @type {Plot["describe"]} */
  function describe(source, x) {
    const at = x + zero(source);
    const step = source.steps.find(({ start_ms, ms }) => start_ms <= at && at < start_ms + ms);
    const letter = source.activity.bins[Math.floor(binAt(source, x))];
    const doing = letter ? (ACTIVITIES[letter] ?? "nothing traced") : "outside its trace";
    return `at ${tickLabel(x, resolution)} · ${doing}${step ? ` · step ${step.number}, which took ${time(step.ms)}` : ""}`;
  }

  const plot = { title: "Timeline", extent, resolution, tickLabel, paint, pick, describe };
  const chart = new Chart(plot, stragglers);
  const boundMs = maxOf(sources.map((source) => source.clock_bound_ns ?? 0)) / 1e6;
  const caveat = isScattered ? "each row starts at its own beginning" : "rows may be out of line";
  const clocks = isMeasured
    ? boundMs > 0 && `Each row is placed to within ${time(boundMs)}`
    : `Clocks were not measured, so ${caveat}`;
  const element = card(
    { title: "Timeline", about: clocks, tools: chart.tools },
    chart.element,
    h(".row", chart.readout, legend(KINDS, "levels.end")),
  );
  const show = (shown) => chart.show(shown.filter((source) => source.activity?.bins));
  return Object.assign(element, { show });
}

function tickLabel(ms, step) {
  const [unit, scale] = step >= 500 ? ["s", 1000] : ["ms", 1];
  const digits = Math.min(6, Math.max(0, Math.ceil(-Math.log10(step / scale))));
  return `${(ms / scale).toLocaleString("en", { maximumFractionDigits: digits })} ${unit}`;
}

/** Return the most common letter in a range of `bins`: a key of ACTIVITIES, or `.` for none. */
function mostCommon(bins, from, to) {
  if (to - from <= 1) return bins[Math.floor((from + to) / 2)];
  const counts = { c: 0, w: 0, s: 0, ".": 0 };
  let best = ".";
  for (let index = Math.max(0, Math.floor(from)); index < Math.min(to, bins.length); index++) {
    if (++counts[bins[index]] > counts[best]) best = bins[index];
  }
  return best;
}

function hatch({ context, colours }) {
  const tile = h("canvas", { width: 6, height: 6 });
  const pen = tile.getContext("2d");
  pen.fillStyle = colours.wait;
  pen.fillRect(0, 0, 6, 6);
  pen.strokeStyle = colours.hatch;
  pen.stroke(new Path2D("M-1 7L7-1M-1 1L1-1M5 7L7 5"));
  return context.createPattern(tile, "repeat");
}
