// Where a timeline's events come from: the daemon, the windows in a one-file report, or else the
// report's own overview.

import { request } from "./api.js";
import { time } from "./format.js";

const ROWS = 100;
const OVERVIEW_PX = 2000;
const MAX_WIDTH_PX = 8000;
// This share of the view is fetched on each side of it, so that a pan seldom waits.
const MARGIN = 0.5;
// A cut is fetched again once its pixels are this much wider than the screen's.
const MAX_BLUR = 1.5;

/**
 * One source's part of a window.
 * @typedef {{ fromMs: number, toMs: number, pixelMs: number, source: Api.TimelineSource }} Cut
 */

/** @typedef {EmbeddedEvents | OverviewEvents | ServedEvents} Events */

/** @type {(window: Api.TimelineWindow, source: Api.TimelineSource) => Cut} */
const cutOf = ({ from_ms, to_ms, pixel_ms }, source) => ({
  ...{ fromMs: from_ms, toMs: to_ms, pixelMs: pixel_ms },
  source,
});

/** A source's events in a one-file report. They are all there from the start, or never. */
export class EmbeddedEvents {
  isLoading = false;
  error = null;
  /** What to say of a stretch that no cut covers. */
  gapText = "Not in this file";

  /** @param {Api.TimelineWindow[]} windows */
  constructor(windows, name) {
    /** The finest first. */
    this.cuts = windows
      .flatMap((it) =>
        it.sources.filter((each) => each.name === name).map((each) => cutOf(it, each)),
      )
      .sort((a, b) => a.pixelMs - b.pixelMs);
    this.absence = this.cuts.length
      ? this.cuts[0].source.absence
      : "Its events are not in this file. The daemon’s page and Perfetto have every source.";
  }

  want() {}

  explainBlocks(pixelMs) {
    return `This file has no more detail here: events under ${time(pixelMs)} are joined.`;
  }
}

const BIN_NAMES = { c: "Mostly compute", w: "Mostly waiting", s: "Mostly a scope" };

/** What a report keeps of a source whose trace is not at hand: the main activity in each bin. */
export class OverviewEvents {
  isLoading = false;
  error = null;
  absence = null;
  gapText = "";

  /** @param {Api.SourceReport} source */
  constructor({ name, activity: { start_ms, bin_ms, bins } }) {
    const runs = [...bins.matchAll(/([cws])\1*/g)];
    const ms = runs.map(([run]) => run.length * bin_ms);
    const msOf = (kind) => runs.map(([, letter], at) => (letter === kind ? ms[at] : 0));
    const row = {
      start_ms: runs.map(({ index }) => start_ms + index * bin_ms),
      name: runs.map(([, letter]) => Object.keys(BIN_NAMES).indexOf(letter)),
      kinds: runs.map(([, letter]) => letter).join(""),
      count: runs.map(() => 1),
      ...{ ms, busy_ms: ms, compute_ms: msOf("c"), wait_ms: msOf("w") },
    };
    const toMs = start_ms + bins.length * bin_ms;
    /** @type {Api.TimelineSource} */
    const source = {
      ...{ name, absence: null, extent_ms: [start_ms, toMs], names: Object.values(BIN_NAMES) },
      tracks: [{ name: "Activity", kind: "activity", depth: 1, rows: [row] }],
      notes: [
        `Only an overview: each ${time(bin_ms)} shows its main activity, and hides the rest.`,
        "A blank is idle time, or Python outside any op.",
      ],
    };
    /** @type {Cut[]} */
    this.cuts = [{ fromMs: start_ms, toMs, pixelMs: bin_ms, source }];
  }

  want() {}

  explainBlocks() {
    return "";
  }
}

/** A source's events on the daemon: a coarse cut of all of them, and the latest finer one. */
export class ServedEvents {
  /** @type {Cut[]} The finest first. */
  cuts = [];
  absence = null;
  isLoading = false;
  error = null;
  #daemon;
  #name;
  #onChange;
  /** What the finest cut was asked to cover. The daemon may have answered with less detail. */
  #asked = null;

  /** @param {{ page: Page, route: string }} daemon */
  constructor(daemon, name, onChange) {
    this.#daemon = daemon;
    this.#name = name;
    this.#onChange = onChange;
  }

  get gapText() {
    return this.isLoading ? "Loading…" : "";
  }

  explainBlocks(pixelMs) {
    return `Events under ${time(pixelMs)} are joined here. Zoom in for them.`;
  }

  /** Fetch what a view lacks. One request runs at a time, and its end asks for the next view. */
  want(fromMs, toMs, widthPx) {
    if (this.isLoading || this.error || this.absence) return;
    if (!this.cuts.length) return this.#fetch({ width: OVERVIEW_PX });
    const [overview, spanMs] = [this.cuts.at(-1), toMs - fromMs];
    if (toMs <= overview.fromMs || fromMs >= overview.toMs) return;
    const isSharp = (pixelMs) => pixelMs <= (MAX_BLUR * spanMs) / widthPx;
    const asked = this.#asked;
    const isCovered = asked && asked.from_ms <= fromMs && toMs <= asked.to_ms;
    if (isSharp(overview.pixelMs) || (isCovered && isSharp(asked.pixelMs))) return;
    const [from_ms, to_ms] = [fromMs - MARGIN * spanMs, toMs + MARGIN * spanMs];
    const width = Math.min(MAX_WIDTH_PX, Math.ceil((1 + 2 * MARGIN) * widthPx));
    this.#asked = { from_ms, to_ms, pixelMs: spanMs / widthPx };
    this.#fetch({ from_ms, to_ms, width });
  }

  retry() {
    this.error = this.#asked = null;
    this.#onChange();
  }

  /** A failure is not retried unasked: the trace may be too large for the daemon's memory. */
  async #fetch(query) {
    this.isLoading = true;
    try {
      const { page, route } = this.#daemon;
      const options = { query: { source: this.#name, rows: ROWS, ...query }, signal: page.signal };
      /** @type {Api.TimelineWindow} */
      const window = await request(`${route}/timeline`, options);
      const cut = cutOf(window, window.sources[0]);
      this.absence = cut.source.absence;
      const [overview] = this.cuts.slice(-1);
      if (!(overview?.pixelMs <= cut.pixelMs)) this.cuts = overview ? [cut, overview] : [cut];
    } catch (error) {
      if (error.name === "AbortError") return;
      this.error = error;
    }
    this.isLoading = false;
    this.#onChange();
  }
}

/**
 * Order the cuts for a view whose pixels are `pixelMs` long. Of those that are sharp enough, the
 * longest comes first, so that an event is not drawn in pieces.
 * @param {Cut[]} cuts The finest first.
 */
export function bestFirst(cuts, pixelMs) {
  const sharp = cuts.filter((cut) => cut.pixelMs <= MAX_BLUR * pixelMs);
  const blurred = cuts.slice(sharp.length);
  return [...sharp.sort((a, b) => b.toMs - b.fromMs - (a.toMs - a.fromMs)), ...blurred];
}

/**
 * Divide a stretch among the cuts, so that each part is shown by the first that covers it.
 * @param {Cut[]} cuts
 * @returns {{ cut: Cut, fromMs: number, toMs: number }[]} In order. `cut` is null in a gap.
 */
export function partsOf(cuts, fromMs, toMs) {
  if (toMs <= fromMs) return [];
  const [cut, ...others] = cuts;
  if (!cut) return [{ cut: null, fromMs, toMs }];
  const [first, last] = [Math.max(fromMs, cut.fromMs), Math.min(toMs, cut.toMs)];
  if (last <= first) return partsOf(others, fromMs, toMs);
  const own = { cut, fromMs: first, toMs: last };
  return [...partsOf(others, fromMs, first), own, ...partsOf(others, last, toMs)];
}
