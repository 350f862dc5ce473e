// The schedules: when each fires next, and the step time over its past runs.

import { fill, h, svg } from "./dom.js";
import { count, fromNow, instant, maxOf, niceStep, plural, time } from "./format.js";
import { sessionHref, sessionLink, verdictCell } from "./session_list.js";
import { table } from "./table.js";
import { card, empty, figures, soft, status } from "./widgets.js";

const MAX_RUNS = 100;
const [TOP_PX, BOTTOM_PX] = [10, 150];
const MARKS = {
  healthy: { glyph: "●", title: "No straggler", colour: "compute" },
  straggler: { glyph: "▲", title: "Straggler", colour: "hot" },
  finding: { glyph: "■", title: "Another finding", colour: "hot" },
  unknown: { glyph: "○", title: "Cannot tell", colour: "soft" },
  none: { glyph: "×", title: "No step time", colour: "soft" },
};

/** @param {Page} page */
export async function schedulesPage(page) {
  async function withRuns(schedule) {
    const query = { schedule: schedule.name, limit: MAX_RUNS, hosts: false };
    return { ...schedule, runs: (await page.get("sessions", query)).sessions };
  }
  await page.pollCards({
    title: "Schedules",
    placeholder: empty(
      "No schedules",
      "A schedule captures a group again and again, to show when its steps slow down. Add one under schedules in the daemon’s configuration.",
    ),
    everyMs: 10_000,
    load: async () => Promise.all((await page.get("schedules")).schedules.map(withRuns)),
    view: scheduleCard,
  });
}

/** @param {Api.ScheduleView} schedule */
function scheduleCard({ name, group }) {
  const summary = h(".stack");
  /** @type {Column<Api.FiringRecord & { run: Api.Manifest }>[]} */
  const columns = [
    { title: "Due", cell: (firing) => instant(firing.slot_ns) },
    {
      title: "State",
      cell: ({ run, skipped }) => (run ? status(run.state) : skipped && status("skipped")),
    },
    {
      title: "Session",
      kind: "prose",
      cell: (firing) => (firing.session_id ? sessionLink(firing.session_id) : soft(firing.skipped)),
    },
    { title: "Verdict", cell: ({ run }) => run && verdictCell(run) },
    { title: "Step", kind: "number", cell: ({ run }) => time(run?.summary?.step_ms) },
  ];
  const rows = table(columns, [], { pageSize: 5 });

  /** @param {Api.ScheduleView & { runs: Api.Manifest[] }} schedule */
  function show({ next_ns, firings, runs }) {
    const times = runs.map((run) => run.summary?.step_ms).filter(Boolean);
    const median = times.toSorted((a, b) => a - b)[Math.floor(times.length / 2)];
    const judged = runs.filter((run) => run.summary);
    const slow = judged.filter((run) => run.summary.straggler);
    const facts = figures(
      ["Next run", next_ns ? fromNow(next_ns) : "none", next_ns && `· ${instant(next_ns)}`],
      ["Latest step time", time(times[0])],
      ["Median", time(median), `of ${plural(times.length, "run")}`],
      ["With a straggler", judged.length > 0 && count(slow.length), `of ${count(judged.length)}`],
    );
    const chart = times.length > 0 && trend(runs.toReversed());
    fill(summary, facts, chart || h("p.soft", "No run has given a step time yet."));
    rows.hidden = !firings.length;
    const runOf = (firing) => runs.find((run) => run.id === firing.session_id);
    rows.show(firings.map((firing) => ({ ...firing, run: runOf(firing) })));
  }

  const href = `#/sessions?${new URLSearchParams({ schedule: name })}`;
  const tools = h("a.button", { href }, "Sessions");
  const heading = { title: name, about: `group ${group}`, tools };
  return Object.assign(card(heading, summary, rows), { show });
}

/**
 * Plot each run's step time. The axis starts at zero, so noise does not look like a regression.
 * @param {Api.Manifest[]} allRuns
 */
function trend(allRuns) {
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
  const outcome = ({ kind, verdict }) => (kind && verdict !== "straggler" ? "finding" : verdict);
  function point(run) {
    const { glyph, colour } = MARKS[stepMs(run) ? outcome(run.summary) : "none"];
    const title = [instant(run.created_ns), time(stepMs(run)), run.summary?.headline ?? run.state]
      .filter(Boolean)
      .join("\n");
    const centred = { "text-anchor": "middle", "dominant-baseline": "central" };
    const mark = { x: x(run), y: y(stepMs(run)), ...centred, style: { fill: `var(--${colour})` } };
    const link = { href: sessionHref(run.id), tabindex: -1 };
    return svg("a", link, svg("title", title), svg("text", mark, glyph));
  }
  const label = `Step time over ${plural(runs.length, "run")}. The table below has the same values.`;
  const chart = svg(
    "svg",
    { class: "trend", role: "img", "aria-label": label },
    Array.from({ length: lines + 1 }, (_, index) => gridLine(index * gridMs)),
    timed.slice(1).map((run, index) => segment(timed[index], run)),
    runs.map(point),
    svg("text", { y: BOTTOM_PX + 20 }, fromNow(firstNs)),
    svg("text", { x: "100%", y: BOTTOM_PX + 20, "text-anchor": "end" }, fromNow(lastNs)),
  );
  const key = ({ glyph, title, colour }) =>
    h("span", h("span", { style: { color: `var(--${colour})` } }, glyph), title);
  const legend = h(".legend.end", Object.values(MARKS).map(key));
  return h(".stack.tight", h(".row", h("h3", "Step time"), legend), chart);
}
