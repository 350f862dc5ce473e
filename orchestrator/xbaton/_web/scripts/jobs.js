// Every job that the daemon has found, those in trouble first, and the nodes that findings blame.

import { fill, h, refill } from "./dom.js";
import { count, plural, sentence, shortList } from "./format.js";
import { isTrouble, stateStatus, stateText } from "./group_state.js";
import { ENDED_COLUMNS, JOB_COLUMNS, jobText, NODE_COLUMNS, nodeText } from "./job_tables.js";
import { folded } from "./messages.js";
import { table } from "./table.js";
import { card, empty, withCode } from "./widgets.js";
import { hasWords, wordFilter } from "./word_filter.js";

const [JOBS_MS, NODES_MS] = [3000, 15_000];
const [FEW_ENDED, MAX_ENDED] = [100, 2000];
const RECENT_NS = 3600e9;
const EXAMPLES = `groups:
  all: {kubernetes: {namespace_selector: xbaton/inject=true}, per_job: true}
  hpc: {slurm: {}, per_job: true}`;

/** @param {Page} page */
export async function jobsPage(page, { query }) {
  /** @type {Api.JobList} */
  let list = await page.get("jobs", { ended: FEW_ENDED });
  /** @type {Api.NodeView[]} */
  let nodes = [];
  let maxEnded = FEW_ENDED;
  const filter = wordFilter(query, () => render({ rewind: true }));
  const [tally, days, warnings, placeholder] = [
    h("span.row.tally"),
    h("span"),
    h(".stack"),
    h(".stack"),
  ];
  const older = h("button", { onclick: () => page.runAction(showOlder) }, "Show older");
  const current = listCard({ title: "Now", about: tally }, JOB_COLUMNS, 15);
  const blamed = listCard({ title: "Nodes blamed", about: days }, NODE_COLUMNS, 5);
  const ended = listCard({ title: "Ended", tools: older }, ENDED_COLUMNS, 10);

  function render(options) {
    const jobs = list.jobs.filter((job) => hasWords(jobText(job), filter.value));
    const { past = [], present = [] } = Object.groupBy(jobs, (job) =>
      job.state === "ended" ? "past" : "present",
    );
    present.sort((a, b) => urgency(b) - urgency(a));
    current.show(present, options);
    ended.show(past, options);
    const matching = nodes.filter((node) => hasWords(nodeText(node), filter.value));
    blamed.show(matching, options);
    fill(tally, tallyOf(present));
    const allEnded = list.jobs.filter((job) => job.state === "ended").length;
    older.hidden = maxEnded === MAX_ENDED || allEnded < FEW_ENDED;
    ended.hidden &&= older.hidden; // An older job may be the one that the filter is for.
    filter.hidden = !list.jobs.length && !nodes.length && !filter.value;
    const lines = warningsOf(list).filter((line) => !page.daemon.warnings.includes(line));
    refill(warnings, lines.join(), () => folded("error", lines.map(sentence).map(withCode)));
    const reason = !present.length && whyNoJobs(list, filter.value, past.length);
    refill(placeholder, reason, () => reason && PLACEHOLDERS[reason](list));
  }

  async function showOlder() {
    maxEnded = MAX_ENDED;
    await refreshJobs();
  }

  async function refreshJobs() {
    list = await page.get("jobs", { ended: maxEnded });
    render();
  }

  async function followJobs() {
    for (;;) await page.pause(JOBS_MS).then(refreshJobs);
  }

  /** Apart from the jobs, which are known even while the database is not. */
  async function followNodes() {
    for (; ; await page.pause(NODES_MS)) {
      const reply = await page.get("nodes");
      nodes = reply.nodes;
      fill(
        days,
        `In the last ${plural(reply.days, "day")}. One that several jobs blame may be bad`,
      );
      render();
    }
  }

  const heading = h(".row", h("h1", "Jobs"), h(".row.end", filter));
  page.show("Jobs", heading, warnings, placeholder, current, blamed, ended);
  render();
  await Promise.all([followJobs(), followNodes()]);
}

/** A card with a table, which is hidden while it has no rows. */
function listCard(heading, columns, pageSize) {
  const rows = table(columns, [], { pageSize });
  const element = card(heading, rows);
  function show(items, options) {
    element.hidden = rows.hidden = !items.length;
    rows.show(items, options);
  }
  return Object.assign(element, { show });
}

/**
 * An overdue step does not count: it soon ends or becomes a hang, and the rows would keep jumping.
 * @param {Api.JobView} job
 */
function urgency({ state, gist, last_finding: finding }) {
  if (isTrouble(state)) return 3;
  if (finding?.time_ns > Date.now() * 1e6 - RECENT_NS) return 2;
  return state === "unknown" || gist?.unwatched_hosts ? 1 : 0;
}

/** @param {Api.JobView[]} jobs */
function tallyOf(jobs) {
  const part = ([state, some]) => stateStatus(state, `${stateText(state)} ${count(some.length)}`);
  return [...Map.groupBy(jobs, (job) => job.state)].map(part);
}

/** The list's warnings, and why any job's state is unknown unless they say so. @param {Api.JobList} list */
function warningsOf({ warnings, jobs }) {
  const isNews = (error) => error && !warnings.some((warning) => warning.startsWith(error));
  return [...warnings, ...new Set(jobs.map((job) => job.error).filter(isNews))];
}

/** Return a key of PLACEHOLDERS, or null if the page says enough. @param {Api.JobList} list */
function whyNoJobs({ parents, warnings }, words, endedShown) {
  if (words) return endedShown ? null : "filtered";
  if (!parents.length) return "unconfigured";
  return warnings.length ? null : "idle";
}

/** @type {Record<string, (list: Api.JobList) => Element>} */
const PLACEHOLDERS = {
  filtered: () => empty("No job matches", "Try a name, a namespace or user, a state or a node."),
  unconfigured: () =>
    empty(
      "The daemon does not look for jobs",
      "A group with per_job finds every job in Kubernetes or Slurm, and watches each one. Add one of these to the daemon’s configuration.",
      h("pre", h("code", EXAMPLES)),
    ),
  idle: ({ parents }) =>
    empty(
      "No job is running",
      withCode(
        `None that you may see was found by ${shortList(parents.map((each) => `\`${each}\``))}. In Kubernetes, a job shows once its pods have the sidecar, as those do that start in a namespace with the label \`xbaton/inject=true\`. In Slurm, it shows once it runs.`,
      ),
    ),
};
