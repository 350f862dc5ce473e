// The schedules: when each fires next, and what came of its past runs.

import { cardsPage } from "./cards.js";
import { fill, h } from "./dom.js";
import { count, fromNow, instant, plural, sentence, time } from "./format.js";
import { sessionStatus } from "./outcome.js";
import { trend } from "./schedule_trend.js";
import { listHref } from "./session_filters.js";
import { sessionLink, verdictCell } from "./session_list.js";
import { sessionStarter } from "./starting.js";
import { table } from "./table.js";
import { card, empty, figures, notice, soft, status, tag } from "./widgets.js";

const MAX_RUNS = 100;

/** @typedef {Api.ScheduleView & { runs: Api.Manifest[] }} Schedule */
/** @typedef {Partial<Api.FiringRecord> & { run?: Api.Manifest }} Firing */

/** @param {Page} page */
export async function schedulesPage(page, { query }) {
  async function withRuns(schedule) {
    const wanted = { schedule: schedule.name, limit: MAX_RUNS, hosts: false };
    return { ...schedule, runs: (await page.get("sessions", wanted)).sessions };
  }
  await cardsPage(page, query, {
    title: "Schedules",
    placeholder: empty(
      "No schedules",
      "A schedule captures a group again and again, to show when its steps slow down. Add one under schedules in the daemon’s configuration.",
    ),
    everyMs: 10_000,
    load: async () => (await page.get("schedules")).schedules,
    searchText: ({ name, group }) => `${name} ${group}`,
    complete: withRuns,
    view: (schedule) => scheduleCard(page, schedule),
  });
}

/** @type {Column<Firing>[]} */
const COLUMNS = [
  { title: "When", cell: (firing) => instant(firing.slot_ns) },
  {
    title: "State",
    cell: ({ run, skipped }) => (run ? sessionStatus(run) : skipped && status("skipped")),
  },
  { title: "Session", kind: "prose", cell: sessionCell },
  { title: "Verdict", cell: ({ run }) => run && verdictCell(run) },
  { title: "Step time", kind: "number", cell: ({ run }) => time(run?.summary?.step_ms) },
];

/** @param {Page} page @param {Api.ScheduleView} schedule */
function scheduleCard(page, { name }) {
  const [about, summary] = [h("span"), h(".stack")];
  const rows = table(COLUMNS, [], { pageSize: 5 });

  /** @param {Schedule} schedule */
  function show(schedule) {
    const { group, every_steps, waiting, runs } = schedule;
    const times = runs.map((run) => run.summary?.step_ms).filter(Boolean);
    const median = times.toSorted((a, b) => a - b)[Math.floor(times.length / 2)];
    const judged = runs.filter((run) => run.summary);
    const slow = judged.filter((run) => run.summary.straggler);
    const facts = figures(
      ["Next run", ...nextRun(schedule)],
      ["Latest step time", time(times[0])],
      ["Median", time(median), `of ${plural(times.length, "run")}`],
      ["With a straggler", judged.length > 0 && count(slow.length), `of ${count(judged.length)}`],
    );
    const chart = times.length > 0 && trend(runs.toReversed());
    fill(about, `group ${group}`, every_steps ? ` · every ${plural(every_steps, "step")}` : "");
    fill(
      summary,
      facts,
      waiting && notice("warning", sentence(waiting)),
      chart || h("p.soft", "No run has given a step time yet."),
    );
    const firings = firingsOf(schedule);
    rows.hidden = !firings.length;
    rows.show(firings);
  }

  const start = sessionStarter(page);
  const onclick = () => page.runAction(() => start(`schedules/${encodeURIComponent(name)}/run`));
  const tools = [
    h("a.button", { href: listHref([["schedule", name]]) }, "Sessions"),
    page.mayChange && h("button", { onclick }, "Run now"),
  ];
  return Object.assign(card({ title: name, about, tools }, summary, rows), { show });
}

/** Return a figure's value and remark. @param {Api.ScheduleView} schedule */
function nextRun({ next_ns, next_step, waiting }) {
  if (next_step) return [`step ${count(next_step)}`, next_ns && `· ${fromNow(next_ns)}`];
  if (next_ns) return [fromNow(next_ns), `· ${instant(next_ns)}`];
  return [waiting ? "waiting" : "none"];
}

/** The firings, and among them the runs that somebody asked for. @param {Schedule} schedule */
function firingsOf({ firings, runs }) {
  const runOf = (firing) => runs.find((run) => run.id === firing.session_id);
  const asked = (run) => ({ slot_ns: run.created_ns, session_id: run.id, run });
  return [
    ...firings.map((firing) => ({ ...firing, run: runOf(firing) })),
    ...runs.filter(isOnRequest).map(asked),
  ].sort((a, b) => b.slot_ns - a.slot_ns);
}

/** @param {Api.Manifest} run */
const isOnRequest = (run) => run.requested_by !== `schedule ${run.schedule}`;

/** @param {Firing} firing */
function sessionCell({ session_id, skipped, run }) {
  if (!session_id) return soft(skipped);
  const step = run?.policy.first_step;
  const remark = (run && isOnRequest(run) && "on request") || (step && `step ${count(step)}`);
  return h(".row", sessionLink(session_id), remark ? tag(remark) : null);
}
