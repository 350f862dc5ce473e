// One source in the timeline: a heading, and a canvas for each of its tracks.

import { cleared } from "./canvas.js";
import { fill, h } from "./dom.js";
import { clamp, plural, sentence, time } from "./format.js";
import { firstAfter, MIN_MARK_PX, markAt, paintRow, ROW_PX } from "./timeline_marks.js";
import { bestFirst, partsOf } from "./timeline_windows.js";
import { name, soft, status, tag, withCode } from "./widgets.js";

const KEYS =
  "Arrows go from event to event, Enter zooms to one, W and S zoom, A and D pan, and 0 shows everything.";
// Marks are stored to the nanosecond, so a point this far inside one belongs to no other.
const INSIDE_MS = 4e-7;

/** @typedef {{ track: number, depth: number }} RowAddress */

export class Pane {
  /** What is added to the source's times to place it. It is 0 unless its clock is unknown. */
  shiftMs = 0;
  #heading = h("span.row");
  #figures = h("span.soft.figures-line");
  #message = h("p.soft.message");
  #notes = h("p.soft.notes");
  #unfold = h("button.link", { hidden: true, onclick: () => this.#toggleRows() });
  /** @type {HTMLCanvasElement[]} */
  #canvases = [];
  #said = null;

  /**
   * @param {Api.SourceReport} source
   * @param {import("./timeline_windows.js").Events} events
   */
  constructor(source, events, onRemove) {
    this.source = source;
    this.events = events;
    const label = `Events of ${source.name}. ${KEYS}`;
    this.rows = h(".tracks", { tabindex: 0, role: "application", "aria-label": label });
    const title = `Remove ${source.name}`;
    const remove = h("button.quiet.remove", { title, "aria-label": title, onclick: onRemove }, "×");
    const heading = h(
      ".row.whole",
      h(".row", this.#heading, this.#figures),
      h(".row.whole.end", this.#unfold, remove),
    );
    this.element = h(".pane", heading, this.#message, this.rows, this.#notes);
  }

  /** Say what the source is to the others that are shown. */
  introduce({ isAtFault, role, peers }) {
    const title = h("b", name(this.source.name, "", peers));
    const { stage } = this.source;
    fill(
      this.#heading,
      isAtFault ? status("straggler", title) : title,
      role && tag(role),
      stage != null && tag(`stage ${stage}`),
      this.shiftMs !== 0 && soft(`moved by ${time(this.shiftMs)} to line up`),
    );
  }

  /** @param {Api.StepReport} step May be absent. */
  showFigures(step) {
    const text =
      step &&
      `step ${step.number} took ${time(step.ms)} · compute ${time(step.compute_ms)} · waiting ${time(step.wait_ms)}`;
    if (this.#figures.textContent !== (text ?? "")) fill(this.#figures, text);
  }

  /** Where its events lie on the shared axis. Until some are loaded, the report's idea of that. */
  get extentMs() {
    const { activity, steps } = this.source;
    const own =
      this.events.cuts[0]?.source.extent_ms ??
      (activity && [activity.start_ms, activity.start_ms + activity.bin_ms * activity.bins.length]);
    const stepped = steps.length
      ? [steps[0].start_ms, steps.at(-1).start_ms + steps.at(-1).ms]
      : [];
    return (own ?? stepped).map((ms) => ms + this.shiftMs);
  }

  get #tracks() {
    return this.events.cuts[0]?.source.tracks ?? [];
  }

  /** @returns {RowAddress[]} From the top down. */
  get addresses() {
    return this.#tracks.flatMap(({ rows }, track) => rows.map((_, depth) => ({ track, depth })));
  }

  /** Return the row under a pointer, or null if it is not on one of this pane's canvases. */
  addressAt({ target, offsetY }) {
    const track = this.#canvases.indexOf(target);
    if (track < 0) return null;
    const deepest = this.#tracks[track].rows.length - 1;
    return { track, depth: clamp(Math.floor(offsetY / ROW_PX), 0, deepest) };
  }

  /** @param {RowAddress} address */
  trackAt({ track }) {
    return this.#tracks[track];
  }

  /** Return the mark nearest to a time on the shared axis, if it is within `reachMs`. */
  markNear(address, axisMs, reachMs) {
    const ms = axisMs - this.shiftMs;
    const distance = (mark) => Math.max(0, mark.startMs - ms, ms - mark.startMs - mark.ms);
    const cut = this.events.cuts.find((each) => each.fromMs <= ms && ms <= each.toMs);
    const around = this.#marksAround(cut ? [cut] : [], address, ms, [0, -1]);
    const [nearest] = around.sort((a, b) => distance(a) - distance(b));
    return nearest && distance(nearest) <= reachMs ? nearest : null;
  }

  /** Return the mark after `mark` in its row, or for a `direction` of -1 the one before. */
  markBeside(address, mark, direction) {
    const edgeMs = mark.startMs + (direction > 0 ? mark.ms : 0);
    const isBeyond = (other) => direction * (other.startMs - mark.startMs) > 0;
    const cuts = this.events.cuts.filter(
      (cut) => cut.fromMs < mark.startMs + mark.ms && cut.toMs > mark.startMs,
    );
    const offsets = direction > 0 ? [0] : [-1, -2];
    return this.#marksAround(cuts, address, edgeMs + INSIDE_MS, offsets).find(isBeyond);
  }

  /** Return each cut's marks at these offsets from its first that ends after `ms`. */
  #marksAround(cuts, { track, depth }, ms, offsets) {
    return cuts.flatMap(({ source }) => {
      const row = source.tracks[track]?.rows[depth];
      const indexes = row ? offsets.map((offset) => firstAfter(row, ms) + offset) : [];
      return indexes.filter((at) => at in row.ms).map((at) => markAt(row, source.names, at));
    });
  }

  /** @param {RowAddress} address */
  scrollTo({ track, depth }) {
    const top = this.#canvases[track].offsetTop + depth * ROW_PX;
    const { scrollTop, clientHeight } = this.rows;
    this.rows.scrollTop = clamp(scrollTop, top + 2 * ROW_PX - clientHeight, top - ROW_PX);
  }

  /**
   * Draw the tracks that are scrolled into view, and ask for any events that the view lacks.
   * @param {import("./viewport.js").Viewport} view
   */
  draw(view, { widthPx, colours, chosenName, outlined }) {
    const [fromMs, toMs] = [view.from - this.shiftMs, view.to - this.shiftMs];
    this.events.want(fromMs, toMs, widthPx);
    if (this.#canvases.length !== this.#tracks.length) this.#layOut();
    const [firstMs, lastMs] = this.events.cuts[0]?.source.extent_ms ?? [fromMs, toMs];
    const cuts = bestFirst(this.events.cuts, view.span / widthPx);
    const parts = partsOf(cuts, Math.max(fromMs, firstMs), Math.min(toMs, lastMs));
    const scale = widthPx / view.span;
    const px = (ms) => (ms - fromMs) * scale;
    const { scrollTop, clientHeight } = this.rows;
    const isInView = ({ offsetTop, offsetHeight }) =>
      offsetTop < scrollTop + 2 * clientHeight &&
      offsetTop + offsetHeight > scrollTop - clientHeight;
    let mergedMs = 0;
    for (const canvas of this.#canvases.filter(isInView)) {
      const track = this.#canvases.indexOf(canvas);
      const height = this.#tracks[track].rows.length * ROW_PX;
      const pen = { ...cleared(canvas, widthPx, height), colours, chosenName, widthPx, px, scale };
      paintGap(pen, { fromMs, toMs: Math.min(firstMs, toMs) }, height, !track && "Not recorded");
      paintGap(pen, { fromMs: Math.max(lastMs, fromMs), toMs }, height, !track && "Not recorded");
      for (const gap of parts.filter((part) => !part.cut))
        paintGap(pen, gap, height, !track && this.events.gapText);
      for (const depth of this.#tracks[track].rows.keys()) {
        const pieces = parts.flatMap(({ cut, fromMs, toMs }) => {
          const row = cut?.source.tracks[track]?.rows[depth];
          return row ? [{ row, names: cut.source.names, fromMs, toMs, pixelMs: cut.pixelMs }] : [];
        });
        for (const { pixelMs } of paintRow(pen, pieces, depth * ROW_PX))
          mergedMs = Math.max(mergedMs, pixelMs);
      }
      for (const each of outlined)
        if (each.pane === this && each.address.track === track) paintOutline(pen, each);
      view.paintSelection({ ...pen, px: (ms) => px(ms - this.shiftMs) }, 0, height);
    }
    this.#explain(mergedMs);
    this.#offerRows();
  }

  #layOut() {
    const heightOf = (track) => ({ height: `${track.rows.length * ROW_PX}px` });
    this.#canvases = this.#tracks.map((track) => h("canvas", { style: heightOf(track) }));
    const label = ({ name, rows, depth }) => {
      const hidden = depth > rows.length && soft(`${plural(depth - rows.length, "row")} left out`);
      return h("", { title: name }, h("span", name), hidden);
    };
    const lines = this.#tracks.map((track, at) => h(".lane", label(track), this.#canvases[at]));
    fill(this.rows, lines);
  }

  /** A scroll bar may be invisible, so a button says that there are more rows. */
  #offerRows() {
    const isUnfolded = this.rows.classList.contains("unfolded");
    const text = isUnfolded ? "Fewer rows" : `All ${this.addresses.length} rows`;
    if (this.#unfold.textContent !== text) fill(this.#unfold, text);
    this.#unfold.hidden = !isUnfolded && this.rows.scrollHeight <= this.rows.clientHeight + 2;
  }

  #toggleRows() {
    this.rows.classList.toggle("unfolded");
    this.#offerRows();
  }

  /** Say why there are no events, or fewer than the trace has. */
  #explain(mergedMs) {
    const { events } = this;
    const blocks = mergedMs > 0 && !events.isLoading && events.explainBlocks(mergedMs);
    const notes = [blocks, ...(events.cuts[0]?.source.notes ?? [])].filter(Boolean).join(" ");
    const waiting = !events.cuts.length && "Reading its trace…";
    const message = events.error ? sentence(events.error.message) : (events.absence ?? waiting);
    this.element.setAttribute("aria-busy", events.isLoading);
    if (this.#said === `${message} ${notes}`) return;
    this.#said = `${message} ${notes}`;
    const retry = "retry" in events && events.error && (() => events.retry());
    const button = retry && h("button.link", { onclick: retry }, "Try again");
    fill(this.#message, message && withCode(message), button && [" ", button]);
    fill(this.#notes, notes);
  }
}

/** Shade a stretch of which nothing is known, so that it does not pass for idle time. */
function paintGap({ context, colours, font, px }, { fromMs, toMs }, height, text) {
  const [left, width] = [px(fromMs), px(toMs) - px(fromMs)];
  if (width < 1) return;
  context.fillStyle = colours.well;
  context.fillRect(left, 0, width, height);
  font(11);
  context.fillStyle = colours.soft;
  const textPx = text ? context.measureText(text).width : Infinity;
  if (textPx + 8 < width) context.fillText(text, left + (width - textPx) / 2, ROW_PX / 2);
}

function paintOutline({ context, colours, px, widthPx }, { address, mark }) {
  const left = clamp(px(mark.startMs), -4, widthPx + 4);
  const width = Math.max(MIN_MARK_PX, clamp(px(mark.startMs + mark.ms), -4, widthPx + 4) - left);
  context.strokeStyle = colours.ink;
  context.lineWidth = 1.5;
  context.strokeRect(left + 0.75, address.depth * ROW_PX + 0.75, width - 2, ROW_PX - 2.5);
}
