// The stretch of an axis that a chart shows, and the buttons, keys and gestures that move it.

import { h } from "./dom.js";
import { clamp } from "./format.js";

// A pointer that moves no further than this has clicked, not dragged.
const CLICK_PX = 5;

export class Viewport {
  /** The place at which keys and buttons zoom, or null for the middle. */
  anchor = null;
  /** The two ends of the stretch that is being dragged over, or null. */
  selection = null;
  #minSpan;
  #onChange;

  constructor(extent, minSpan, onChange) {
    this.extent = extent;
    this.from = extent[0];
    this.to = extent[1];
    this.#minSpan = minSpan;
    this.#onChange = onChange;
  }

  get span() {
    return this.to - this.from;
  }

  get middle() {
    return this.from + this.span / 2;
  }

  set(from, to) {
    const [min, max] = this.extent;
    const span = Math.min(max - min, Math.max(to - from, this.#minSpan));
    this.from = clamp((from + to - span) / 2, min, max - span);
    this.to = this.from + span;
    this.#onChange();
  }

  showAll() {
    this.set(this.extent[0], this.extent[1]);
  }

  zoom(factor, around = this.anchor ?? this.middle) {
    const limited = Math.max(factor, Math.min(1, this.#minSpan / this.span));
    const x = clamp(around, this.from, this.to);
    this.set(x + (this.from - x) * limited, x + (this.to - x) * limited);
  }

  pan(share) {
    this.set(this.from + share * this.span, this.to + share * this.span);
  }

  /** Pan as little as possible to bring a stretch into view. */
  reveal(from, to) {
    const start = clamp(this.from, to - this.span, from);
    this.set(start, start + this.span);
  }

  buttons() {
    const button = (label, text, onclick) =>
      h("button", { "aria-label": label, title: label, onclick }, text);
    return h(
      ".joined",
      button("Pan left", "‹", () => this.pan(-0.25)),
      button("Zoom out", "−", () => this.zoom(2)),
      button("Zoom in", "+", () => this.zoom(0.5)),
      button("Pan right", "›", () => this.pan(0.25)),
    );
  }

  /** Act on a key. `own` maps a chart's further keys, in lower case, to their actions. */
  onKey(event, own) {
    const [zoomIn, zoomOut] = [() => this.zoom(0.5), () => this.zoom(2)];
    const action = {
      ...{ "+": zoomIn, "=": zoomIn, w: zoomIn, "-": zoomOut, s: zoomOut },
      ...{ a: () => this.pan(-0.25), d: () => this.pan(0.25), 0: () => this.showAll() },
      ...own,
    }[event.key.toLowerCase()];
    if (!action || event.ctrlKey || event.metaKey || event.altKey) return;
    event.preventDefault();
    action();
  }

  /**
   * Follow the wheel, the mouse and fingers on the canvases in `element`. A finger pans and two
   * pinch. The mouse pans too, unless `dragSelects` says that it chooses a stretch to zoom to.
   * @param {HTMLElement} element
   * @param {object} chart
   * @param {() => { left: number, width: number }} chart.box Where the axis is, in the window.
   * @param {(event: PointerEvent) => boolean} chart.dragSelects
   * @param {(event: PointerEvent, x: number) => void} chart.onHover
   * @param {(event: PointerEvent, x: number) => void} chart.onClick
   */
  listen(element, { box, dragSelects, onHover, onClick }) {
    /** Where each pointer that is down was last, by its id. */
    const pointers = new Map();
    let [downPx, hasMoved] = [0, false];
    const xAt = (clientX) => {
      const { left, width } = box();
      return this.from + clamp((clientX - left) / width, 0, 1 - 1e-9) * this.span;
    };
    function on(name, handler) {
      const listener = (event) => event.target.localName === "canvas" && handler(event);
      element.addEventListener(name, listener, { passive: false });
    }

    on("pointerdown", (event) => {
      if (event.button !== 0) return;
      if (event.isPrimary) pointers.clear();
      pointers.set(event.pointerId, event.clientX);
      [downPx, hasMoved] = [event.clientX, pointers.size > 1];
      const selects = event.pointerType !== "touch" && dragSelects(event);
      this.selection = selects ? [xAt(downPx), xAt(downPx)] : null;
      event.target.setPointerCapture(event.pointerId);
    });
    on("pointermove", (event) => {
      const { pointerId, clientX } = event;
      if (!pointers.has(pointerId)) return onHover(event, xAt(clientX));
      hasMoved ||= Math.abs(clientX - downPx) > CLICK_PX;
      if (!hasMoved) return;
      const lastPx = pointers.get(pointerId);
      const [, otherPx] = [...pointers].find(([id]) => id !== pointerId) ?? [];
      pointers.set(pointerId, clientX);
      if (this.selection) {
        this.selection[1] = xAt(clientX);
        this.#onChange();
      } else if (otherPx === undefined) this.pan((lastPx - clientX) / box().width);
      else {
        const apart = (px) => Math.max(4 * CLICK_PX, Math.abs(px - otherPx));
        this.zoom(apart(lastPx) / apart(clientX), xAt(otherPx));
      }
    });
    on("pointerup", (event) => {
      if (!pointers.delete(event.pointerId)) return;
      const { selection } = this;
      this.selection = null;
      if (!hasMoved) onClick(event, xAt(event.clientX));
      else if (selection) this.set(Math.min(...selection), Math.max(...selection));
    });
    on("pointercancel", (event) => {
      pointers.delete(event.pointerId);
      this.selection = null;
    });
    on("wheel", (event) => {
      const sideways = event.shiftKey ? event.deltaX || event.deltaY : event.deltaX;
      if (event.ctrlKey || event.metaKey)
        this.zoom(1.01 ** clamp(event.deltaY, -40, 40), xAt(event.clientX));
      else if (event.shiftKey || Math.abs(sideways) > Math.abs(event.deltaY))
        this.pan(sideways / box().width);
      else return;
      event.preventDefault();
    });
  }

  /** Tint the stretch that is being dragged over. */
  paintSelection({ context, colours, px }, top, height) {
    if (!this.selection) return;
    const [left, right] = this.selection.map(px);
    context.globalAlpha = 0.2;
    context.fillStyle = colours.accent;
    context.fillRect(left, top, right - left, height);
    context.globalAlpha = 1;
  }
}
