// The drawings of a comparison. Each has a bounded number of elements, however large the job.

import { SIDE_TITLES } from "./compare_sides.js";
import { h, svg } from "./dom.js";
import { byName, maxOf, niceStep, plural, signed, time } from "./format.js";
import { name, soft } from "./widgets.js";

const MAX_BARS = 200;
const TICKS = 4;
// Multiples of this number, modulo 1, spread evenly.
const GOLDEN_RATIO = 0.618;

const asPercent = (share) => `${100 * share}%`;
const toneFor = (change) => (change > 0 ? "bad" : "good");

/** A bar that grows right from the middle for a loss, and left for a gain. `share` is -1 to 1. */
export function changeBar(share, isClear = true) {
  const style = { width: asPercent(Math.abs(share) / 2), [share > 0 ? "left" : "right"]: "50%" };
  const bar = h(`i.${isClear ? toneFor(share) : "plain"}`, { style });
  return h(".change-bar", { "aria-hidden": "true" }, bar);
}

/**
 * A dot for each step, before and after on one axis, which shows the change beside the noise.
 * @param {Api.SingleSteps} steps
 */
export function stepsChart({ source, before_ms, after_ms, is_thinned }) {
  const longestMs = maxOf([...before_ms, ...after_ms, 0.001]);
  const tickMs = niceStep(longestMs / TICKS);
  const tickCount = Math.floor(longestMs / tickMs) + 1;
  const endMs = tickCount * tickMs;

  function strip(side, timesMs) {
    const dot = (ms, index) => `M${ms / endMs} ${(0.5 + index * GOLDEN_RATIO) % 1}h0`;
    const box = { viewBox: "0 0 1 1", preserveAspectRatio: "none", class: side };
    const label = `${SIDE_TITLES[side]}: the longest step took ${time(maxOf(timesMs))}`;
    const dots = svg("path", { d: timesMs.map(dot).join("") });
    return [
      soft(SIDE_TITLES[side]),
      svg("svg", { ...box, role: "img", "aria-label": label }, dots),
    ];
  }

  const tick = (_, index) =>
    h("span", { style: { left: asPercent(index / tickCount) } }, time(index * tickMs));
  const what = is_thinned ? "The slowest of every few steps on" : "Each step on";
  return h(
    "figure.strips",
    h("figcaption.row.whole", soft(what), name(source, "soft")),
    strip("before", before_ms),
    strip("after", after_ms),
    h(".ticks", { "aria-hidden": "true" }, Array.from({ length: tickCount + 1 }, tick)),
  );
}

/**
 * The change outside collectives, by rank. Sources that share a bar show their largest each way.
 * @param {Api.SourceChange[]} sources
 */
export function sourcesChart(sources, widestMs) {
  const hasRanks = sources.every((each) => each.rank != null);
  const ordered = sources.toSorted((a, b) =>
    hasRanks ? a.rank - b.rank : byName(a.source, b.source),
  );
  const size = Math.ceil(ordered.length / MAX_BARS);

  function bar(_, index) {
    const members = ordered.slice(index * size, (index + 1) * size);
    members.sort((a, b) => a.own_change_ms - b.own_change_ms);
    const extremes = new Set([members.at(-1), members[0]]);
    const title = [...extremes].map((each) => `${each.source}: ${signed(each.own_change_ms)}`);
    const half = ({ own_change_ms: ms }) => {
      const style = { height: asPercent(Math.abs(ms) / widestMs / 2) };
      return h(`i.${toneFor(ms)}`, { style });
    };
    return h("span", { title: title.join("\n") }, [...extremes].map(half));
  }

  const end = (each) => (hasRanks ? soft(`Rank ${each.rank}`) : name(each.source, "soft"));
  const sharing = size > 1 && soft(`Each bar: the largest of ${plural(size, "source")}`);
  const label = { role: "img", "aria-label": "The change outside collectives, by rank" };
  return h(
    "figure.by-rank",
    h(".scale", soft(signed(widestMs)), soft("0"), soft(signed(-widestMs))),
    h(".bars", label, Array.from({ length: Math.ceil(ordered.length / size) }, bar)),
    h("figcaption", end(ordered[0]), sharing, end(ordered.at(-1))),
  );
}
