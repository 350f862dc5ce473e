// Several sources' events on one axis of time, and reading them by pointer or by keys.

import { coloursOf } from "./canvas.js";
import { fill, h } from "./dom.js";
import { clamp, maxOf, minOf } from "./format.js";
import { Axis } from "./timeline_axis.js";
import { describeMark, KINDS } from "./timeline_marks.js";
import { Viewport } from "./viewport.js";
import { soft } from "./widgets.js";

const MIN_SPAN_MS = 0.002;
// The share of a stretch that is shown before and after it.
const MARGIN = 0.05;
const REACH_PX = 4;
const KIND_COLOURS = Object.values(KINDS).map((kind) => kind.colour);
const CSS_COLOURS = [..."well edge ink soft accent".split(" "), ...KIND_COLOURS];

/** @typedef {import("./timeline_pane.js").Pane} Pane */
/** @typedef {{ pane: Pane, address: any, mark: import("./timeline_marks.js").Mark }} Spot */

export class TimelineChart {
  /** @type {Pane[]} */
  panes = [];
  view = new Viewport([0, 1], MIN_SPAN_MS, () => this.#onViewChange());
  readout = h("p.readout", { "aria-live": "polite" });
  #axis = new Axis(this.view);
  #list = h(".panes");
  #plot = h("", this.#axis.element, this.#list);
  #tooltip = h(".tooltip", { hidden: true, "aria-hidden": "true" });
  element = h(".timeline", this.#axis.overview, this.#plot, this.#tooltip);
  /** @type {Spot} */
  #hovered = null;
  /** @type {Spot} */
  #chosen = null;
  #colours = null;
  #isInSight = false;
  #frame = 0;
  #onDraw;

  constructor(onDraw) {
    this.#onDraw = onDraw;
    this.#listen();
    this.#choose(null);
  }

  /** @param {Pane[]} panes */
  show(panes) {
    this.panes = panes;
    this.#list.style.setProperty("--panes", String(panes.length));
    const elements = panes.map((pane) => pane.element);
    fill(this.#list, elements);
    this.#choose(null);
    this.refresh();
  }

  /** Fit the axis to the sources' events, which are only known exactly once some have loaded. */
  refresh() {
    const { view } = this;
    const ends = this.panes.flatMap((pane) => pane.extentMs);
    const wasWhole = view.span >= (view.extent[1] - view.extent[0]) * (1 - 1e-9);
    if (ends.length) view.extent = [minOf(ends), Math.max(maxOf(ends), minOf(ends) + MIN_SPAN_MS)];
    if (wasWhole) view.showAll();
    else view.set(view.from, view.to);
  }

  showStretch(fromMs, ms) {
    this.view.set(fromMs - MARGIN * ms, fromMs + (1 + MARGIN) * ms);
  }

  #listen() {
    const on = (name, handler) => this.#plot.addEventListener(name, handler, { capture: true });
    this.view.listen(this.#plot, {
      box: () => this.#axis.ruler.getBoundingClientRect(),
      dragSelects: (event) => event.shiftKey || event.target === this.#axis.ruler,
      onHover: (event, ms) => this.#hover(this.#spotAt(event, ms), event, ms),
      onClick: (event, ms) => this.#choose(this.#spotAt(event, ms)),
    });
    on("pointerleave", () => this.#hover(null));
    on("dblclick", ({ target }) => target.localName === "canvas" && this.#zoomToChosen());
    on("scroll", () => this.#redraw());
    on("keydown", (event) => this.#onKey(event));
    this.#axis.ruler.addEventListener("repaint", () => {
      this.#colours = null;
      this.#redraw();
    });
    new ResizeObserver(() => this.#redraw()).observe(this.#plot);
    // The daemon reads a whole trace for its first window, so nothing is asked for unseen.
    const onSight = (entries) => {
      this.#isInSight ||= entries.some((entry) => entry.isIntersecting);
      this.#redraw();
    };
    new IntersectionObserver(onSight, { rootMargin: "400px" }).observe(this.element);
  }

  #onKey(event) {
    const pane = this.panes.find((each) => each.rows === event.target);
    if (!pane) return;
    this.view.onKey(event, {
      arrowleft: () => this.#move(pane, 0, -1),
      arrowright: () => this.#move(pane, 0, 1),
      arrowup: () => this.#move(pane, -1, 0),
      arrowdown: () => this.#move(pane, 1, 0),
      enter: () => this.#zoomToChosen(),
      escape: () => this.#choose(null),
    });
  }

  /** @returns {Spot} */
  #spotAt(event, ms) {
    const reachMs = (REACH_PX * this.view.span) / this.#axis.ruler.clientWidth;
    const pane = this.panes.find((each) => each.addressAt(event));
    const address = pane?.addressAt(event);
    const mark = pane?.markNear(address, ms, reachMs);
    return mark ? { pane, address, mark } : null;
  }

  /** Choose the next mark along the row, or the nearest in the next row that has one in view. */
  #move(pane, down, along) {
    const { view } = this;
    const from = this.#chosen?.pane === pane ? this.#chosen : null;
    let spot;
    if (from && along) spot = { ...from, mark: pane.markBeside(from.address, from.mark, along) };
    else {
      const isFrom = ({ track, depth }) =>
        track === from?.address.track && depth === from.address.depth;
      const addresses = down < 0 && from ? pane.addresses.reverse() : pane.addresses;
      const ms = from ? this.#middleOf(from) : view.from;
      spot = addresses
        .slice(addresses.findIndex(isFrom) + 1)
        .map((address) => ({ pane, address, mark: pane.markNear(address, ms, view.span) }))
        .find((each) => each.mark && this.#isInView(each));
    }
    if (!spot?.mark) return;
    this.#choose(spot);
    pane.scrollTo(spot.address);
    const startMs = spot.mark.startMs + pane.shiftMs;
    const marginMs = MARGIN * view.span;
    if (!this.#isInView(spot)) {
      const shownMs = Math.min(spot.mark.ms, view.span / 2);
      const firstMs = along > 0 ? startMs : startMs + spot.mark.ms - shownMs;
      view.reveal(firstMs - marginMs, firstMs + shownMs + marginMs);
    }
  }

  /** @param {Spot} spot */
  #isInView({ pane, mark }) {
    const startMs = mark.startMs + pane.shiftMs;
    return startMs < this.view.to && startMs + mark.ms > this.view.from;
  }

  /** Return the middle of as much of a mark as is in view. @param {Spot} spot */
  #middleOf({ pane, mark }) {
    const shown = (ms) => clamp(ms + pane.shiftMs, this.view.from, this.view.to);
    return (shown(mark.startMs) + shown(mark.startMs + mark.ms)) / 2;
  }

  #zoomToChosen() {
    const { pane, mark } = this.#chosen ?? {};
    if (mark) this.showStretch(mark.startMs + pane.shiftMs, mark.ms);
    else this.view.zoom(2);
  }

  /** @param {Spot} spot */
  #choose(spot) {
    this.#chosen = spot;
    this.view.anchor = spot && this.#middleOf(spot);
    this.#redraw();
    if (!spot) {
      const keys = ["←↑↓→", "Enter", "W", "A", "S", "D", "0"].map((key) => [" ", h("kbd", key)]);
      const more = h("span.keys", "Double-click to zoom to it, or Ctrl and the wheel. Keys:", keys);
      return fill(this.readout, "Drag to pan. Choose an event to read it. ", more);
    }
    const [title, length, more] = describeMark(spot.mark, spot.pane.trackAt(spot.address));
    const where = `${spot.pane.source.name}, ${spot.pane.trackAt(spot.address).name}`;
    fill(this.readout, h("b", title), " · ", h("b", length), ` · ${more} · ${where}`);
  }

  /** @param {Spot} spot */
  #hover(spot, event = null, ms = null) {
    if (spot?.mark.startMs !== this.#hovered?.mark.startMs || spot) this.#redraw();
    this.#hovered = spot;
    this.view.anchor = ms ?? (this.#chosen && this.#middleOf(this.#chosen));
    this.#tooltip.hidden = !spot;
    if (!spot) return;
    const [title, length, more] = describeMark(spot.mark, spot.pane.trackAt(spot.address));
    fill(this.#tooltip, h("b", title), h("", h("b", length), soft(` · ${more}`)));
    const box = this.element.getBoundingClientRect();
    const left = clamp(event.clientX - box.left + 12, 0, box.width - this.#tooltip.offsetWidth);
    const top = event.clientY - box.top + 18;
    this.#tooltip.style.transform = `translate(${Math.round(left)}px, ${Math.round(top)}px)`;
  }

  #onViewChange() {
    this.#hovered = null;
    this.#tooltip.hidden = true;
    this.#redraw();
  }

  #redraw() {
    this.#frame ||= requestAnimationFrame(() => {
      this.#frame = 0;
      this.#draw();
    });
  }

  #draw() {
    const widthPx = this.#axis.ruler.clientWidth;
    if (!widthPx || !(this.#isInSight || this.panes.every((pane) => pane.events.cuts.length)))
      return;
    this.#colours ??= coloursOf(this.#axis.ruler, CSS_COLOURS);
    const { mark } = this.#chosen ?? {};
    const look = {
      ...{ widthPx, colours: this.#colours },
      chosenName: mark?.count === 1 && mark.kind !== "t" ? mark.name : null,
      outlined: [this.#hovered, this.#chosen].filter(Boolean),
    };
    this.#axis.draw(look, this.panes[0]?.source.steps ?? []);
    for (const pane of this.panes) pane.draw(this.view, look);
    this.#onDraw();
  }
}
