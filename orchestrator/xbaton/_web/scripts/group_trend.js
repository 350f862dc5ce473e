// A group's step time over the last hours, with its incidents.
//
// The daemon stores a sample each minute. The page adds each value that it sees while it is open.

import { fill, h, svg } from "./dom.js";
import { minOf, time } from "./format.js";
import { incidentText } from "./group_incidents.js";
import { sessionHref } from "./starting.js";
import { BOTTOM_PX, CLOCK, TOP_PX, ticksMs, verticalAxis } from "./step_times.js";
import { card, choice, findingTone } from "./widgets.js";

const RANGES_MS = { "15 min": 900e3, "1 h": 3600e3, "6 h": 21_600e3, "24 h": 86_400e3 };
const MIN_SPAN_MS = 60_000;
// Points that are further apart are not joined: nothing is known of the time between them.
const MAX_GAP_MS = 90_000;
const MAX_SEEN = 1000;
const WIDTH = 1000;
const STRETCHED = { viewBox: `0 0 ${WIDTH} ${BOTTOM_PX}`, preserveAspectRatio: "none" };
const MINUTES = new Intl.DateTimeFormat(undefined, { timeStyle: "short", hourCycle: "h23" });
const HELP = "Point at the line to read it. A flag marks an incident.";

/** @typedef {{ atMs: number, ms: number | null }} Point `ms` is null while no steps were made. */

export function trendCard() {
  const [about, plot, readout] = [h("span"), h(""), h("p.readout", HELP)];
  /** @type {Point[][]} */
  let [stored, seen] = [[], []];
  /** @type {Api.LiveJob} */
  let job;
  let range = "6 h";

  function draw() {
    if (plot.matches(":active")) return; // A flag that is replaced now would miss its click.
    const toMs = job.time_ns / 1e6;
    const earliestMs = toMs - RANGES_MS[range];
    const marks = job.incidents.filter((each) => endMs(each) > earliestMs);
    // Until a step is known to be overdue, agents still report the pace from before it.
    const isHalted = ({ atMs }) =>
      marks.some(
        (each) => each.kind === "hang" && each.began_ns / 1e6 < atMs && atMs < endMs(each),
      );
    const points = [...stored, ...seen]
      .filter((point) => point.atMs >= earliestMs)
      .map((point) => (isHalted(point) ? { ...point, ms: null } : point))
      .sort((a, b) => a.atMs - b.atMs);
    const known = points.filter((point) => point.ms);
    readout.hidden = !known.length && !marks.length;
    if (readout.hidden)
      return fill(plot, h("p.soft", `No step time is known from the last ${range}.`));
    const firstMs = minOf([known[0]?.atMs ?? toMs, ...marks.map((each) => each.began_ns / 1e6)]);
    const fromMs = Math.max(earliestMs, Math.min(firstMs, toMs - MIN_SPAN_MS));
    fill(
      plot,
      chart(points, marks, [fromMs, toMs], (text) => fill(readout, text ?? HELP)),
    );
  }

  /** @param {Api.LiveJob} latest */
  function show(latest) {
    job = latest;
    const ms = job.gist.state === "running" ? job.gist.step_ms : null;
    seen = [...seen.slice(-MAX_SEEN), { atMs: job.time_ns / 1e6, ms }];
    draw();
  }

  /** @param {Api.StepTimes} times */
  function showSamples({ samples, yesterday_step_ms: yesterday }) {
    stored = samples
      .filter((each) => each.span_s === 60)
      .map((each) => ({ atMs: each.time_ns / 1e6, ms: each.steps_per_second && each.step_ms }));
    fill(about, "The median rank’s", yesterday && `. At this time yesterday, ${time(yesterday)}`);
    draw();
  }

  function choose(title) {
    range = title;
    draw();
  }

  const tools = choice("Range", Object.keys(RANGES_MS), choose, range);
  const element = card({ title: "Step time", about, tools }, plot, readout);
  return Object.assign(element, { show, showSamples });
}

/** @param {Api.IncidentMark} mark */
const endMs = (mark) => (mark.goes_on ? Infinity : mark.began_ns / 1e6 + (mark.length_ms ?? 0));

/** @param {Point[]} points @param {Api.IncidentMark[]} marks */
function chart(points, marks, [fromMs, toMs], say) {
  const known = points.filter((point) => point.ms);
  const share = (ms) => (Math.min(toMs, Math.max(fromMs, ms)) - fromMs) / (toMs - fromMs);
  const percent = (ms) => `${100 * share(ms)}%`;
  const { gridMs, y } = verticalAxis(known.length ? known.map((point) => point.ms) : [1]);
  /** @param {Point} point */
  function segment({ atMs, ms }, index) {
    const before = points[index - 1];
    const isJoined = before?.ms && atMs - before.atMs <= MAX_GAP_MS;
    const place = ms && `${WIDTH * share(atMs)} ${y(ms)}`;
    return place ? (isJoined ? `L${place}` : `M${place}h0`) : "";
  }
  const gridLine = (ms) => [
    svg("line", { x2: "100%", y1: y(ms), y2: y(ms) }),
    known.length > 0 && svg("text", { x: -8, y: y(ms) + 4, "text-anchor": "end" }, time(ms)),
  ];
  const ticks = ticksMs(fromMs, toMs);
  const clock = ticks.some((ms) => ms % 60_000) ? CLOCK : MINUTES;
  const tick = (ms, index) =>
    svg(
      "g",
      { class: index % 2 && clock === CLOCK ? "optional" : null },
      svg("line", { x1: percent(ms), x2: percent(ms), y1: BOTTOM_PX, y2: BOTTOM_PX + 5 }),
      svg("text", { x: percent(ms), y: BOTTOM_PX + 20, "text-anchor": "middle" }, clock.format(ms)),
    );
  /** @param {Api.IncidentMark} mark */
  function band(mark) {
    const beganMs = mark.began_ns / 1e6;
    const width = `${100 * (share(endMs(mark)) - share(beganMs))}%`;
    const box = { x: percent(beganMs), width, y: TOP_PX, height: BOTTOM_PX - TOP_PX };
    return svg("rect", { ...box, class: `band ${findingTone(mark.kind)}` });
  }
  /** @param {Api.IncidentMark} mark */
  function flag(mark) {
    const text = `${incidentText(mark)}${mark.session ? ". Click for its diagnosis" : ""}`;
    const onpointermove = (event) => {
      event.stopPropagation();
      say(text);
    };
    const link = { href: mark.session && sessionHref(mark.session.id), tabindex: -1 };
    return svg(
      "a",
      { ...link, class: `flag ${findingTone(mark.kind)}`, "aria-label": text, onpointermove },
      svg(
        "svg",
        { x: percent(mark.began_ns / 1e6) },
        svg("path", { class: "pole", d: `M0 0V${BOTTOM_PX}` }),
        svg("path", { class: mark.session ? "solid" : "hollow", d: "M-6 -2h12l-6 11z" }),
        svg("path", { class: "target", d: `M0 -4V${BOTTOM_PX}` }),
      ),
    );
  }

  const cursor = svg("circle", { class: "cursor", r: 4, visibility: "hidden" });
  function onpointermove({ clientX, currentTarget }) {
    const { left, width } = currentTarget.getBoundingClientRect();
    const distances = known.map(({ atMs }) => Math.abs(left + share(atMs) * width - clientX));
    const point = known[distances.indexOf(minOf(distances))];
    if (!point) return;
    const place = { cx: percent(point.atMs), cy: y(point.ms), visibility: "visible" };
    for (const [name, value] of Object.entries(place)) cursor.setAttribute(name, value);
    say([h("b", time(point.ms)), ` a step, at ${CLOCK.format(point.atMs)}`]);
  }
  function onpointerleave() {
    cursor.setAttribute("visibility", "hidden");
    say(null);
  }

  const label = "Step time over time. The table of incidents has each one that is marked here.";
  return svg(
    "svg",
    {
      class: "trend steps hours",
      role: "group",
      "aria-label": label,
      onpointermove,
      onpointerleave,
    },
    marks.map(band),
    gridMs.map(gridLine),
    ticks.map(tick),
    svg(
      "svg",
      { ...STRETCHED, height: BOTTOM_PX, class: "marks" },
      svg("path", { class: "pace", d: points.map(segment).join("") }),
    ),
    cursor,
    marks.toReversed().map(flag),
  );
}
