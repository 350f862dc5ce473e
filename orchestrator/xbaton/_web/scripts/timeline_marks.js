// The marks of a timeline: finding them, describing them, and painting a row of them.
//
// An event that is too short to see is neither dropped nor rounded up to a pixel. Each pixel's
// column is filled to the share of its time that each kind takes, which is true at every zoom.

import { count, time } from "./format.js";

export const ROW_PX = 19;
const MARK_PX = ROW_PX - 1;
// A narrower event is only a share of its pixels.
export const MIN_MARK_PX = 3;
const MIN_LABEL_PX = 26;
const PADDING_PX = 4;
const DIMMED = 0.45;

/** By each kind's letter, in the order in which a pixel's column stacks them from the bottom. */
export const KINDS = {
  w: { colour: "mark-wait", title: "Collective" },
  c: { colour: "mark-compute", title: "Compute" },
  s: { colour: "mark-scope", title: "Scope" },
  p: { colour: "mark-python", title: "Python" },
  t: { colour: "mark-step", title: "Step" },
};

// On these kinds of track, a mark's length is not simply its event's.
const CAVEATS = {
  activity: " (own time only)",
  stack: " (sampled, so its ends are approximate)",
};

/** @typedef {ReturnType<typeof markAt>} Mark */

/** @param {Api.TimelineRow} row @param {string[]} names */
export const markAt = (row, names, index) => ({
  name: names[row.name[index]],
  kind: row.kinds[index],
  startMs: row.start_ms[index],
  ms: row.ms[index],
  count: row.count[index],
  busyMs: row.busy_ms[index],
  computeMs: row.compute_ms[index],
  waitMs: row.wait_ms[index],
});

/** Return the index of the first mark that ends after `ms`. @param {Api.TimelineRow} row */
export function firstAfter(row, ms) {
  let [low, high] = [0, row.ms.length];
  while (low < high) {
    const middle = (low + high) >> 1;
    if (row.start_ms[middle] + row.ms[middle] > ms) high = middle;
    else low = middle + 1;
  }
  return low;
}

/** Write an event's length. Unlike a step's, it may be nanoseconds. */
export function duration(ms) {
  if (ms >= 0.1) return time(ms);
  return ms >= 0.001 ? `${Number((ms * 1e3).toPrecision(3))} µs` : `${Math.round(ms * 1e6)} ns`;
}

/** Write a time on the axis, with enough digits to tell it from one `stepMs` away. */
export function instantLabel(ms, stepMs) {
  const [unit, scale] = stepMs >= 500 ? ["s", 1000] : ["ms", 1];
  const digits = Math.min(6, Math.max(0, Math.ceil(-Math.log10(stepMs / scale))));
  const number = (ms / scale || 0).toLocaleString("en", { maximumFractionDigits: digits });
  return `${number} ${unit}`;
}

/**
 * Return a mark's title, its length, and what else there is to say of it.
 * @param {Mark} mark @param {Api.TimelineTrack} track
 */
export function describeMark(mark, track) {
  const at = `at ${instantLabel(mark.startMs, Math.min(1, mark.ms / 10))}`;
  const what = `${KINDS[mark.kind]?.title ?? "Event"} ${at}${CAVEATS[track.kind] ?? ""}`;
  if (mark.count === 1) return [mark.name, duration(mark.ms), what];
  const { computeMs, waitMs, busyMs } = mark;
  const shares = { compute: computeMs, collectives: waitMs, other: busyMs - computeMs - waitMs };
  const parts = Object.entries(shares)
    .filter(([, ms]) => ms > 5e-7)
    .map(([what, ms]) => `${what} ${duration(ms)}`);
  const title = `${count(mark.count)} events, such as ${mark.name}`;
  return [title, duration(mark.ms), `${parts.join(", ")}, ${at}`];
}

/**
 * Paint a row, and return those of its pieces that have a block too wide to pass for a pixel.
 * @param pen Its `px` maps a time to a pixel, and `chosenName` dims the events of other names.
 * @template {{ row: Api.TimelineRow, names: string[], fromMs: number, toMs: number }} Piece
 * @param {Piece[]} pieces The stretches of the view, which come from different windows.
 */
export function paintRow(pen, pieces, top) {
  const { px, scale } = pen;
  /** @type {Set<Piece>} */
  const blurred = new Set();
  /** By their starts, since an event may reach into several pieces. */
  const wide = new Map();
  for (const piece of pieces) {
    const { row, names, fromMs, toMs } = piece;
    const shares = new PixelShares(Math.round(px(fromMs)), Math.round(px(toMs)));
    for (let index = firstAfter(row, fromMs); row.start_ms[index] < toMs; index++) {
      const mark = markAt(row, names, index);
      if (mark.count === 1 && mark.ms * scale >= MIN_MARK_PX) wide.set(mark.startMs, mark);
      else {
        shares.add(mark, px(mark.startMs), px(mark.startMs + mark.ms));
        if (Math.min(mark.ms, toMs - fromMs) * scale >= MIN_MARK_PX) blurred.add(piece);
      }
    }
    shares.paint(pen, top);
  }
  for (const mark of wide.values()) paintEvent(pen, mark, top);
  return [...blurred];
}

/** @param {Mark} mark */
function paintEvent({ context, colours, font, px, widthPx, chosenName }, mark, top) {
  const from = Math.max(-PADDING_PX, px(mark.startMs));
  const width = Math.min(widthPx + PADDING_PX, px(mark.startMs + mark.ms)) - from;
  const isDimmed = chosenName && mark.name !== chosenName && mark.kind !== "t";
  context.globalAlpha = isDimmed ? DIMMED : 1;
  context.fillStyle = colours[(KINDS[mark.kind] ?? KINDS.s).colour];
  context.beginPath();
  context.roundRect(from, top, width - (width > 2 * MIN_MARK_PX ? 1 : 0.5), MARK_PX, 2);
  context.fill();
  context.globalAlpha = isDimmed ? 2 * DIMMED : 1;
  if (width >= MIN_LABEL_PX) {
    const [x, y] = [Math.max(from, 0) + PADDING_PX, top + MARK_PX / 2 + 0.5];
    const roomPx = Math.min(from + width, widthPx) - PADDING_PX - x;
    const widthOf = (text) => context.measureText(text).width;
    font(11);
    const length = duration(mark.ms);
    // The length gives way to the first letters of the name, but not to all of a long one.
    const restPx = roomPx - widthOf(length) - 2 * PADDING_PX;
    const hasLength = restPx >= Math.min(widthOf(mark.name), 3 * MIN_LABEL_PX);
    const name = ellipsised(mark.name, hasLength ? restPx : roomPx, widthOf);
    context.fillStyle = colours.ink;
    context.fillText(name, x, y);
    context.globalAlpha *= 0.75;
    if (hasLength) context.fillText(length, x + widthOf(name) + 2 * PADDING_PX, y);
  }
  context.globalAlpha = 1;
}

function ellipsised(text, roomPx, widthOf) {
  const wholePx = widthOf(text);
  if (wholePx <= roomPx) return text;
  for (let letters = Math.floor((text.length * roomPx) / wholePx); letters > 1; letters--) {
    const cut = `${text.slice(0, letters)}…`;
    if (widthOf(cut) <= roomPx) return cut;
  }
  return "";
}

/** For each pixel of a row, the share of its time that each kind of event takes. */
class PixelShares {
  #left;
  #width;
  /** @type {Record<string, Float32Array>} */
  #byKind = {};

  constructor(left, right) {
    this.#left = left;
    this.#width = Math.max(0, right - left);
  }

  /** @param {Mark} mark */
  add({ kind, ms, busyMs, computeMs, waitMs }, fromPx, toPx) {
    const [from, to] = [fromPx - this.#left, toPx - this.#left];
    this.#spread("c", computeMs / ms, from, to);
    this.#spread("w", waitMs / ms, from, to);
    this.#spread("pt".includes(kind) ? kind : "s", (busyMs - computeMs - waitMs) / ms, from, to);
  }

  #spread(kind, density, from, to) {
    if (!(density > 1e-6)) return;
    this.#byKind[kind] ??= new Float32Array(this.#width);
    for (let x = Math.max(0, Math.floor(from)); x < Math.min(to, this.#width); x++)
      this.#byKind[kind][x] += density * (Math.min(to, x + 1) - Math.max(from, x));
  }

  paint({ context, colours, chosenName }, top) {
    const floors = new Float32Array(this.#width).fill(top + MARK_PX);
    context.globalAlpha = chosenName ? DIMMED : 1;
    for (const [kind, { colour }] of Object.entries(KINDS)) {
      context.fillStyle = colours[colour];
      this.#byKind[kind]?.forEach((share, x) => {
        if (!share) return;
        // At least a pixel, so that a lone short event can be found.
        const height = Math.min(floors[x] - top, Math.max(1, share * MARK_PX));
        floors[x] -= height;
        context.fillRect(this.#left + x, floors[x], 1, height);
      });
    }
    context.globalAlpha = 1;
  }
}
