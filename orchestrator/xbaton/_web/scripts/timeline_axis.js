// Above the timeline's sources: a strip of the whole capture that shows what is in view, and a ruler.

import { cleared } from "./canvas.js";
import { h } from "./dom.js";
import { clamp, maxOf, niceStep } from "./format.js";
import { duration, instantLabel } from "./timeline_marks.js";

const [STRIP_PX, RULER_PX] = [30, 20];
const TICK_SPACING_PX = 96;

export class Axis {
  #view;
  #strip = h("canvas.strip", { style: { height: `${STRIP_PX}px` } });
  #span = h("span");
  ruler = h("canvas.ruler", { style: { height: `${RULER_PX}px` } });
  /** The strip is not to the view's scale, so the view's gestures do not apply to it. */
  overview = h(".axis", h(".lane", h("", h("span", "Whole capture")), this.#strip));
  element = h(".axis", h(".lane", h("", this.#span), this.ruler));

  /** @param {import("./viewport.js").Viewport} view */
  constructor(view) {
    this.#view = view;
    const centre = ({ offsetX, buttons }) => {
      const [{ extent, span }, share] = [view, offsetX / this.#strip.clientWidth];
      const ms = extent[0] + share * (extent[1] - extent[0]);
      if (buttons === 1) view.set(ms - span / 2, ms + span / 2);
    };
    this.#strip.addEventListener("pointermove", centre);
    this.#strip.addEventListener("pointerdown", (event) => {
      this.#strip.setPointerCapture(event.pointerId);
      centre(event);
    });
  }

  /** The strip has a bar for each of `steps`, as high as it was long. */
  draw({ widthPx, colours }, steps) {
    this.#drawStrip(cleared(this.#strip, widthPx, STRIP_PX).context, colours, widthPx, steps);
    this.#drawRuler(cleared(this.ruler, widthPx, RULER_PX), colours, widthPx);
    this.#span.textContent = `${duration(this.#view.span)} in view`;
  }

  /** @param {Api.StepReport[]} steps */
  #drawStrip(context, colours, widthPx, steps) {
    const { extent, from, to } = this.#view;
    const px = (ms) => (widthPx * (ms - extent[0])) / (extent[1] - extent[0]);
    context.fillStyle = colours.well;
    context.fillRect(0, 0, widthPx, STRIP_PX);
    const longestMs = maxOf(steps.map((step) => step.ms));
    context.fillStyle = colours.edge;
    for (const { start_ms, ms } of steps) {
      const width = px(start_ms + ms) - px(start_ms);
      const height = Math.max(1, ((STRIP_PX - 6) * ms) / longestMs);
      const drawnPx = width > 4 ? width - 1 : Math.ceil(width) + 1;
      context.fillRect(Math.floor(px(start_ms)), STRIP_PX - height, drawnPx, height);
    }
    const width = Math.max(3, px(to) - px(from));
    const left = clamp(px(from), 0, widthPx - width);
    context.fillStyle = context.strokeStyle = colours.accent;
    context.strokeRect(left + 0.5, 0.5, width - 1, STRIP_PX - 1);
    context.globalAlpha = 0.18;
    context.fillRect(left, 0, width, STRIP_PX);
  }

  #drawRuler({ context, font }, colours, widthPx) {
    const { from, to, span } = this.#view;
    const px = (ms) => (widthPx * (ms - from)) / span;
    font(11);
    const widestPx = context.measureText(instantLabel(to, span / 10)).width;
    const stepMs = niceStep((span * Math.max(TICK_SPACING_PX, widestPx + 16)) / widthPx);
    context.fillStyle = colours.soft;
    const first = Math.ceil(from / stepMs);
    for (let tick = 0; tick <= span / stepMs; tick++) {
      const ms = (first + tick) * stepMs;
      const [x, label] = [Math.round(px(ms)), instantLabel(ms, stepMs)];
      context.fillRect(x, 5, 0.5, RULER_PX - 5);
      if (x + 4 + context.measureText(label).width <= widthPx) context.fillText(label, x + 4, 11);
    }
    this.#view.paintSelection({ context, colours, px }, 0, RULER_PX);
  }
}
