// A canvas with a row for each source and a zoomable axis, for the heat map and the timeline.
//
// Only visible rows are drawn. With "Fit all", adjacent rows share a band of a few pixels. The plot
// picks the source that a band shows, so one slow source among a thousand is not averaged away.

import { fill, h } from "./dom.js";
import { clamp, niceStep } from "./format.js";
import { choice } from "./widgets.js";

const AXIS_PX = 22;
const MAX_HEIGHT_PX = 396;
const MIN_BAND_PX = 3;
const TICK_SPACING_PX = 80;
const CSS_COLOURS = "card well ink soft accent bad compute scope wait hatch hot cold".split(" ");
const KEYS = "Arrows move, plus and minus zoom, A and D pan, and 0 shows everything.";

export class Chart {
  #plot;
  /** @type {Api.SourceReport[]} */
  #sources = [];
  #stragglers;
  #view;
  #cursor = null;
  #drag = null;
  #fitsAll = false;
  #labelsPx = 0;
  #canvas = h("canvas");
  #spacer = h("");
  readout = h("p.readout", { "aria-live": "polite" });
  #scroller;
  #fitChoice = choice("Rows", ["Scroll", "Fit all"], (title) => {
    this.#fitsAll = title === "Fit all";
    this.#setCursor(null);
  });

  /** @param {Plot} plot @param {Set<string>} stragglers */
  constructor(plot, stragglers) {
    this.#plot = plot;
    this.#stragglers = stragglers;
    this.#view = plot.extent;
    const role = { tabindex: 0, role: "application", "aria-label": `${plot.title}. ${KEYS}` };
    this.#scroller = h(".rows", role, this.#canvas, this.#spacer);
    const button = (label, text, onclick) =>
      h("button", { "aria-label": label, title: label, onclick }, text);
    const zoom = h(
      ".joined",
      button("Pan left", "‹", () => this.#pan(-0.25)),
      button("Zoom out", "−", () => this.#zoom(2)),
      button("Zoom in", "+", () => this.#zoom(0.5)),
      button("Pan right", "›", () => this.#pan(0.25)),
    );
    this.tools = [this.#fitChoice, zoom];
    this.element = h(".chart", this.#scroller);
    this.#listen();
  }

  show(sources) {
    this.#sources = sources;
    this.#scroller.scrollTop = 0;
    this.#fitChoice.hidden = sources.length * this.#readablePx <= MAX_HEIGHT_PX;
    this.#setCursor(null);
  }

  get #readablePx() {
    return this.#sources.length > 8 ? 18 : 30;
  }

  get #rowPx() {
    return this.#fitsAll
      ? Math.min(this.#readablePx, MAX_HEIGHT_PX / this.#sources.length)
      : this.#readablePx;
  }

  get #bandSize() {
    return Math.ceil(MIN_BAND_PX / this.#rowPx);
  }

  get #span() {
    return this.#view[1] - this.#view[0];
  }

  get #plotPx() {
    return this.#scroller.clientWidth - this.#labelsPx;
  }

  #listen() {
    const on = (name, handler) => this.#canvas.addEventListener(name, handler, { passive: false });
    on("repaint", () => this.draw());
    on("dblclick", () => this.#setView(...this.#plot.extent));
    on("pointerleave", (event) => event.pointerType === "mouse" && this.#setCursor(null));
    on("pointercancel", () => (this.#drag = null));
    on("pointerdown", (event) => {
      if (event.button !== 0) return;
      this.#drag = [this.#xAt(event), this.#xAt(event)];
      this.#canvas.setPointerCapture(event.pointerId);
      this.#hover(event);
    });
    on("pointermove", (event) => {
      if (this.#drag) this.#drag[1] = this.#xAt(event);
      this.#hover(event);
    });
    on("pointerup", () => {
      const [from, to] = this.#drag?.sort((a, b) => a - b) ?? [];
      this.#drag = null;
      if (((to - from) / this.#span) * this.#plotPx > 5) this.#setView(from, to);
    });
    on("wheel", (event) => {
      const sideways = event.shiftKey ? event.deltaX || event.deltaY : event.deltaX;
      if (event.ctrlKey || event.metaKey)
        this.#zoom(1.01 ** clamp(event.deltaY, -40, 40), this.#xAt(event));
      else if (event.shiftKey || Math.abs(sideways) > Math.abs(event.deltaY))
        this.#pan(sideways / this.#plotPx);
      else return;
      event.preventDefault();
    });
    this.#scroller.addEventListener("scroll", () => this.draw());
    this.#scroller.addEventListener("keydown", (event) => this.#onKey(event));
    this.#scroller.addEventListener("focus", () => this.#cursor || this.#move(0, 0));
    this.#scroller.addEventListener("blur", () => this.#setCursor(null));
    new ResizeObserver(() => requestAnimationFrame(() => this.draw())).observe(this.element);
  }

  #onKey(event) {
    const { resolution, isDiscrete, extent } = this.#plot;
    const stride = isDiscrete ? resolution : Math.max(resolution, this.#span / 50);
    const [page, whole] = [Math.floor(MAX_HEIGHT_PX / this.#readablePx), extent[1] - extent[0]];
    const [zoomIn, zoomOut] = [() => this.#zoom(0.5), () => this.#zoom(2)];
    const action = {
      arrowleft: () => this.#move(0, -stride),
      arrowright: () => this.#move(0, stride),
      arrowup: () => this.#move(-1, 0),
      arrowdown: () => this.#move(1, 0),
      pageup: () => this.#move(-page, 0),
      pagedown: () => this.#move(page, 0),
      home: () => this.#move(0, -whole),
      end: () => this.#move(0, whole),
      "+": zoomIn,
      "=": zoomIn,
      w: zoomIn,
      "-": zoomOut,
      s: zoomOut,
      a: () => this.#pan(-0.25),
      d: () => this.#pan(0.25),
      0: () => this.#setView(...extent),
    }[event.key.toLowerCase()];
    if (!action || event.ctrlKey || event.metaKey || event.altKey) return;
    event.preventDefault();
    action();
  }

  #xAt(event) {
    const share = clamp((event.offsetX - this.#labelsPx) / this.#plotPx, 0, 1 - 1e-9);
    return this.#view[0] + share * this.#span;
  }

  #hover(event) {
    const row = Math.floor((event.offsetY - AXIS_PX + this.#scroller.scrollTop) / this.#rowPx);
    const [first, x] = [row - (row % this.#bandSize), this.#xAt(event)];
    const band = event.offsetY < AXIS_PX ? [] : this.#sources.slice(first, first + this.#bandSize);
    this.#setCursor(
      band.length ? { row: first + band.indexOf(this.#plot.pick(band, x)), x } : null,
    );
  }

  /** Move the cursor, and scroll to keep it in view. */
  #move(rows, along) {
    if (!this.#sources.length) return;
    const { extent, resolution } = this.#plot;
    const from = this.#cursor ?? {
      row: Math.ceil(this.#scroller.scrollTop / this.#rowPx),
      x: this.#view[0],
    };
    const row = clamp(from.row + rows, 0, this.#sources.length - 1);
    const x = clamp(from.x + along, extent[0] + resolution / 2, extent[1] - resolution / 2);
    const top = row * this.#rowPx;
    const minScrollTop = top + this.#rowPx - MAX_HEIGHT_PX;
    this.#scroller.scrollTop = clamp(this.#scroller.scrollTop, minScrollTop, top);
    const start = clamp(this.#view[0], x + resolution / 2 - this.#span, x - resolution / 2);
    this.#view = [start, start + this.#span];
    this.#setCursor({ row, x });
  }

  #zoom(factor, around = this.#cursor?.x ?? this.#view[0] + this.#span / 2) {
    this.#setView(...this.#view.map((edge) => around + (edge - around) * factor));
  }

  #pan(share) {
    const before = this.#view[0];
    this.#setView(...this.#view.map((edge) => edge + share * this.#span));
    if (this.#cursor) this.#move(0, this.#view[0] - before);
  }

  #setView(from, to) {
    const [min, max] = this.#plot.extent;
    const span = Math.min(max - min, Math.max(to - from, 8 * this.#plot.resolution));
    const start = clamp((from + to - span) / 2, min, max - span);
    this.#view = [start, start + span];
    this.#setCursor(this.#cursor);
  }

  #setCursor(cursor) {
    this.#cursor = cursor;
    const source = cursor && this.#sources[cursor.row];
    const key = (text) => [" ", h("kbd", text)];
    const help = [
      "Drag to zoom, double-click to reset. ",
      h("span.keys", "Keys:", ["←↑↓→", "+", "−", "0"].map(key)),
    ];
    const idle = this.#sources.length ? help : "No source matches the filter.";
    const text = source && [h("b", source.name), ` · ${this.#plot.describe(source, cursor.x)}`];
    fill(this.readout, text || idle);
    this.draw();
  }

  draw() {
    if (!this.#scroller.clientWidth) return;
    const allPx = this.#sources.length * this.#rowPx;
    const height = AXIS_PX + Math.min(MAX_HEIGHT_PX, Math.ceil(allPx));
    this.#scroller.style.height = this.#canvas.style.height = `${height}px`;
    this.#spacer.style.height = `${Math.max(0, Math.floor(allPx - MAX_HEIGHT_PX))}px`;
    const pen = this.#pen(this.#scroller.clientWidth, height);
    const topOf = (row) => AXIS_PX + row * this.#rowPx - this.#scroller.scrollTop;
    clipped(pen.context, [this.#labelsPx, AXIS_PX, this.#plotPx, height], () => {
      const first = Math.floor(this.#scroller.scrollTop / this.#rowPx);
      const isVisible = (row) => row < this.#sources.length && topOf(row) < height;
      for (let row = first; isVisible(row); row += this.#bandSize) {
        const band = this.#sources.slice(row, row + this.#bandSize);
        const top = Math.round(topOf(row));
        this.#plot.paint(pen, band, top, Math.round(topOf(row + band.length)) - top);
      }
      this.#drawPointer(pen, topOf, height);
    });
    clipped(pen.context, [0, AXIS_PX, this.#labelsPx, height], () =>
      this.#drawNames(pen, topOf, height),
    );
    this.#drawAxis(pen);
  }

  /** Resize the canvas, and return what a plot draws with. `px` maps the axis to pixels. */
  #pen(width, height) {
    const context = this.#canvas.getContext("2d");
    this.#canvas.width = width * devicePixelRatio;
    this.#canvas.height = height * devicePixelRatio;
    context.scale(devicePixelRatio, devicePixelRatio);
    const style = getComputedStyle(this.#canvas);
    const resolved = (name) => {
      this.#canvas.style.color = `var(--${name})`;
      return [name, style.color];
    };
    const font = (size, weight = 400) => (context.font = `${weight} ${size}px ${style.fontFamily}`);
    font(12, 600);
    context.textBaseline = "middle";
    const names = this.#sources.map((source) => source.name);
    const longest = names.reduce((a, b) => (b.length > a.length ? b : a), "");
    this.#labelsPx = Math.round(Math.min(context.measureText(longest).width + 34, 240, width / 3));
    const [[from, to], left, scale] = [this.#view, this.#labelsPx, this.#plotPx / this.#span];
    const colours = Object.fromEntries(CSS_COLOURS.map(resolved));
    return { context, colours, font, from, to, scale, px: (x) => left + (x - from) * scale };
  }

  /** Label the rows. If the rows are too thin for every label, stragglers have priority. */
  #drawNames({ context, colours, font }, topOf, height) {
    const isStraggler = (row) => this.#stragglers.has(this.#sources[row].name);
    const visible = [...this.#sources.keys()].filter(
      (row) => topOf(row + 1) > AXIS_PX && topOf(row) < height,
    );
    const [isThin, taken] = [this.#rowPx < 14, []];
    const others = visible.filter((row) => !isStraggler(row));
    for (const row of [...visible.filter(isStraggler), ...others]) {
      const middle = topOf(row + 0.5);
      const y = isThin ? clamp(middle, AXIS_PX + 7, height - 7) : middle;
      if (isThin && taken.some((other) => Math.abs(other - y) < (isStraggler(row) ? 13 : 26)))
        continue;
      taken.push(y);
      font(12, isStraggler(row) ? 600 : 400);
      const usual = row === this.#cursor?.row ? colours.ink : colours.soft;
      context.fillStyle = isStraggler(row) ? colours.bad : usual;
      context.textAlign = "left";
      context.fillText(shortened(context, this.#sources[row].name, this.#labelsPx - 26), 0, y);
      font(10);
      if (isStraggler(row)) context.fillText("▲", this.#labelsPx - 18, y);
    }
  }

  #drawAxis({ context, colours, font, from, to, scale, px }) {
    const { isDiscrete, tickLabel } = this.#plot;
    const step = isDiscrete
      ? Math.max(1, niceStep(TICK_SPACING_PX / 2 / scale))
      : niceStep(TICK_SPACING_PX / scale);
    font(11);
    context.fillStyle = colours.soft;
    context.textAlign = isDiscrete ? "center" : "left";
    for (let index = Math.ceil(from / step); index * step < to; index++) {
      const x = Math.round(px(index * step + (isDiscrete ? 0.5 : 0)));
      const label = tickLabel(index * step, step);
      const rightPx = context.measureText(label).width / (isDiscrete ? 2 : 1);
      if (x + rightPx + 4 <= px(to)) context.fillText(label, isDiscrete ? x : x + 4, 10);
      if (!isDiscrete) context.fillRect(x, 6, 0.5, AXIS_PX - 8);
    }
  }

  #drawPointer({ context, colours, scale, px }, topOf, height) {
    context.fillStyle = context.strokeStyle = colours.ink;
    if (this.#cursor) {
      const { row, x } = this.#cursor;
      const [top, tall] = [topOf(row), Math.max(this.#rowPx, MIN_BAND_PX)];
      context.lineWidth = 2;
      if (this.#plot.isDiscrete)
        context.strokeRect(px(Math.floor(x)) + 1, top + 1, scale - 2, tall - 2);
      else {
        context.fillRect(px(x), AXIS_PX, 1, height);
        context.strokeRect(px(x) - 1.5, top + 1, 4, tall - 2);
      }
    }
    if (this.#drag) {
      context.globalAlpha = 0.2;
      context.fillStyle = colours.accent;
      context.fillRect(px(this.#drag[0]), AXIS_PX, px(this.#drag[1]) - px(this.#drag[0]), height);
    }
  }
}

function clipped(context, rectangle, draw) {
  context.save();
  context.beginPath();
  context.rect(...rectangle);
  context.clip();
  draw();
  context.restore();
}

/** Shorten a name to fit `width`, by cutting its middle: sources' names differ at their ends. */
function shortened(context, name, width) {
  let text = name;
  const isTooWide = () => context.measureText(text).width > width;
  for (let kept = Math.min(name.length, 60); kept > 2 && isTooWide(); kept--) {
    text = `${name.slice(0, Math.floor(kept / 3))}…${name.slice(-Math.ceil((kept * 2) / 3))}`;
  }
  return text;
}
