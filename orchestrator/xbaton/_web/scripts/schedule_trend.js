// The step time over a schedule's past runs.

import { h, svg } from "./dom.js";
import { fromNow, instant, maxOf, niceStep, plural, time } from "./format.js";
import { isIncomplete } from "./outcome.js";
import { sessionHref } from "./starting.js";

const [TOP_PX, BOTTOM_PX] = [10, 150];
const MARKS = {
  healthy: { glyph: "●", title: "No straggler", colour: "compute" },
  straggler: { glyph: "▲", title: "Straggler", colour: "hot" },
  finding: { glyph: "■", title: "Another finding", colour: "hot" },
  unknown: { glyph: "○", title: "Cannot tell", colour: "soft" },
  none: { glyph: "×", title: "No step time", colour: "soft" },
};

/** @param {Api.Manifest} run */
function outcome(run) {
  const { kind, verdict } = run.summary;
  if (kind && verdict !== "straggler") return "finding";
  return verdict === "healthy" && isIncomplete(run) ? "unknown" : verdict;
}

/**
 * Plot each run's step time. The axis starts at zero, so noise does not look like a regression.
 * @param {Api.Manifest[]} allRuns
 */
export function trend(allRuns) {
  const runs = allRuns.filter(
    (run) => run.summary || !["pending", "running", "complete"].includes(run.state),
  );
  const stepMs = (run) => run.summary?.step_ms;
  const timed = runs.filter(stepMs);
  const gridMs = niceStep(maxOf(timed.map(stepMs)) / 4);
  const lines = Math.floor(maxOf(timed.map(stepMs)) / gridMs) + 1;
  const [firstNs, lastNs] = [runs[0].created_ns, runs.at(-1).created_ns];
  const x = (run) =>
    `${lastNs > firstNs ? 1 + (98 * (run.created_ns - firstNs)) / (lastNs - firstNs) : 50}%`;
  const y = (ms) => BOTTOM_PX - ((BOTTOM_PX - TOP_PX) * (ms ?? 0)) / (lines * gridMs);
  const gridLine = (ms) => [
    svg("line", { x2: "100%", y1: y(ms), y2: y(ms), style: { stroke: "var(--line)" } }),
    svg("text", { x: -8, y: y(ms) + 4, "text-anchor": "end" }, time(ms)),
  ];
  const stroke = { stroke: "var(--cold)", strokeWidth: 2 };
  const segment = (a, b) =>
    svg("line", { x1: x(a), x2: x(b), y1: y(stepMs(a)), y2: y(stepMs(b)), style: stroke });
  function point(run) {
    const { glyph, colour } = MARKS[stepMs(run) ? outcome(run) : "none"];
    const title = [instant(run.created_ns), time(stepMs(run)), run.summary?.headline ?? run.state]
      .filter(Boolean)
      .join("\n");
    const centred = { "text-anchor": "middle", "dominant-baseline": "central" };
    const mark = { x: x(run), y: y(stepMs(run)), ...centred, style: { fill: `var(--${colour})` } };
    const link = { href: sessionHref(run.id), tabindex: -1 };
    return svg("a", link, svg("title", title), svg("text", mark, glyph));
  }
  const age = (ns, x, anchor) =>
    svg("text", { x, y: BOTTOM_PX + 20, "text-anchor": anchor }, fromNow(ns));
  const label = `Step time over ${plural(runs.length, "run")}. The table below has the same values.`;
  const chart = svg(
    "svg",
    { class: "trend", role: "img", "aria-label": label },
    Array.from({ length: lines + 1 }, (_, index) => gridLine(index * gridMs)),
    timed.slice(1).map((run, index) => segment(timed[index], run)),
    runs.map(point),
    lastNs > firstNs
      ? [age(firstNs, "0%", "start"), age(lastNs, "100%", "end")]
      : age(firstNs, "50%", "middle"),
  );
  const key = ({ glyph, title, colour }) =>
    h("span", h("span", { style: { color: `var(--${colour})` } }, glyph), title);
  const legend = h(".legend.end", Object.values(MARKS).map(key));
  return h(".stack.tight", h(".row", h("h3", "Step time"), legend), chart);
}
