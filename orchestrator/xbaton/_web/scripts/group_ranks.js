// The memory and the GPUs of a running job, and the table of its ranks.

import { fill, h, refill } from "./dom.js";
import { bytes, count, time } from "./format.js";
import { subjectsText } from "./group_incidents.js";
import { shownState, stateStatus } from "./group_state.js";
import { numberColumn, table } from "./table.js";
import { card, findingStatus, name, soft, status, tag } from "./widgets.js";

const ALARMS = ["memory_growth", "slow_device"];
const LAG = ". Hosts report at different moments, so running ranks’ steps may differ a little";
const percent = (value) => `${Math.round(value)}%`;

export function healthCard() {
  const [gauges, alarms] = [h(".gauges"), h(".stack.tight")];
  const about = "The median rank, and those at either end";
  const element = card({ title: "Memory and GPUs", about }, gauges, alarms);

  /** @param {Api.LiveJob} job */
  function show({ memory_bytes, gpu_percent, gpu_memory_bytes, incidents }) {
    element.hidden = !memory_bytes && !gpu_percent;
    fill(
      gauges,
      gauge("Process memory", memory_bytes, bytes),
      gauge("GPU memory", gpu_memory_bytes, bytes),
      gauge("GPU use", gpu_percent, percent, 100),
    );
    const open = incidents.filter((each) => each.goes_on && ALARMS.includes(each.kind));
    const lines = open.map((each) => h(".row", findingStatus(each.kind), subjectsText(each)));
    const calm = `No ${gpu_percent ? "faulty GPU or " : ""}growing memory is reported`;
    const noGpu = !gpu_percent && soft("No rank is known to use a GPU.");
    fill(alarms, lines.length ? lines : h(".row", status("ok", calm), noGpu));
  }

  return Object.assign(element, { show });
}

/**
 * A bar from zero to `full`, on which the ranks' range and median are marked.
 * @param {Api.Spread} spread
 */
function gauge(title, spread, format, full = 1.25 * spread?.high) {
  if (!spread) return null;
  const { low, median, high, lowest, highest } = spread;
  const at = (value) => `${(100 * value) / (full || 1)}%`;
  const end = (word, value, source) => [h("span", word), h("b", format(value)), name(source)];
  return h(
    ".gauge",
    h("dl.figures", h("", h("dt", title), h("dd", format(median)))),
    h(
      ".span",
      { "aria-hidden": "true" },
      h("i.range", { style: { left: at(low), width: at(high - low) } }),
      h("i.median", { style: { left: at(median) } }),
    ),
    format(low) !== format(high) &&
      h(".ends", end("Lowest", low, lowest), end("Highest", high, highest)),
  );
}

/**
 * A large job's table has only the odd ranks, until the user asks for all.
 * @param {() => Promise<Api.RankTable>} loadAll
 */
export function ranksCard(loadAll) {
  const [about, body] = [h("span"), h("")];
  const button = h("button", { onclick: () => setWantsAll(!wantsAll) });
  const element = card({ title: "Ranks", about, tools: button }, body);
  let [rows, wantsAll, total] = [null, false, 0];

  /** @param {Api.RankStatus[]} ranks */
  function showRanks(ranks) {
    const hasGpus = ranks.some((rank) => rank.gpu_percent != null);
    refill(body, hasGpus, () => (rows = table(columns(hasGpus), [], { searchText })));
    rows.show(ranks);
    const some = `The ${count(ranks.length)} oddest of ${count(total)}`;
    fill(about, ranks.length < total ? some : "The odd ones first", LAG);
  }

  function setWantsAll(value) {
    wantsAll = value;
    refill(button, wantsAll ? "Only the oddest" : "Show all");
  }

  /** @param {Api.LiveJob} job */
  function show({ ranks, gist }) {
    total = gist.processes;
    element.hidden = !total;
    button.hidden = ranks.length === total;
    setWantsAll(wantsAll && !button.hidden);
    if (!wantsAll) showRanks(ranks);
  }

  async function refresh() {
    if (wantsAll) showRanks((await loadAll()).ranks);
  }

  return Object.assign(element, { show, refresh });
}

/** @param {Api.RankStatus} rank */
const searchText = (rank) => [rank.source, rank.address, shownState(rank), rank.detail].join(" ");

/** @returns {Column<Api.RankStatus>[]} */
function columns(hasGpus) {
  /** @param {(rank: Api.RankStatus) => number} key */
  const measured = (title, key, format) =>
    numberColumn(title, (rank) => key(rank) != null && format(key(rank)), key);
  /** @param {Api.RankStatus} rank */
  const stateCell = (rank) => [stateStatus(shownState(rank)), rank.lag && [" ", tag(rank.lag)]];
  return [
    { title: "Source", key: (rank) => rank.source, cell: (rank) => name(rank.source) },
    { title: "State", key: shownState, cell: stateCell },
    measured("Step", (rank) => rank.step || null, count),
    measured("Step time", (rank) => rank.step_ms, time),
    measured("Memory", (rank) => rank.memory_bytes || null, bytes),
    hasGpus && measured("GPU", (rank) => rank.gpu_percent, percent),
    hasGpus && measured("GPU memory", (rank) => rank.gpu_memory_bytes, bytes),
    { title: "", kind: "prose", cell: (rank) => rank.detail },
  ];
}
