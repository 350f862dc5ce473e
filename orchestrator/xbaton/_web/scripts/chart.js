// A canvas with a row for each source and a zoomable axis of cells, for heat maps.
//
// Only visible rows are drawn. With "Fit all", adjacent rows share a band of a few pixels. The plot
// picks the source that a band shows, so one slow source among a thousand is not averaged away.

import { cleared, clipped, coloursOf } from "./canvas.js";
import { fill, h } from "./dom.js";
import { clamp, fitName, niceStep } from "./format.js";
import { Viewport } from "./viewport.js";
import { choice } from "./widgets.js";

const AXIS_PX = 22;
const MAX_HEIGHT_PX = 396;
const MIN_BAND_PX = 3;
const MIN_CELLS = 8;
const TICK_SPACING_PX = 40;
const CSS_COLOURS = "card well ink soft accent bad compute scope wait hatch hot cold".split(" ");
const KEYS = "Arrows move, plus and minus zoom, A and D pan, and 0 shows everything.";

export class Chart {
  #plot;
  /** @type {any[]} Each has a `name`. */
  #sources = [];
  #stragglers;
  #view;
  #cursor = null;
  #longestName = "";
  #fitsAll = false;
  #labelsPx = 0;
  #canvas = h("canvas");
  #spacer = h("");
  readout = h("p.readout", { "aria-live": "polite" });
  #scroller;
  #allButton = h("button", { hidden: true, onclick: () => this.#view.showAll() }, "Show all");
  #fitChoice = choice("Rows", ["Scroll", "Fit all"], (title) => {
    this.#fitsAll = title === "Fit all";
    this.#setCursor(null);
  });

  /** @param {Plot} plot @param {Set<string>} stragglers */
  constructor(plot, stragglers) {
    this.#plot = plot;
    this.#stragglers = stragglers;
    this.#view = new Viewport(plot.extent, MIN_CELLS, () => this.#onViewChange());
    const role = { tabindex: 0, role: "application", "aria-label": `${plot.title}. ${KEYS}` };
    this.#scroller = h(".rows", role, this.#canvas, this.#spacer);
    this.tools = [this.#fitChoice, this.#allButton, this.#view.buttons()];
    this.element = h(".chart", this.#scroller);
    this.#listen();
  }

  show(sources) {
    this.#scroller.scrollTop = 0;
    this.#cursor = null;
    this.update(sources);
  }

  /** Replace the rows, and keep the scrolling, the zoom and the cursor. */
  update(sources) {
    this.#sources = sources;
    this.#longestName = sources.reduce((a, { name }) => (name.length > a.length ? name : a), "");
    this.#fitChoice.hidden = sources.length * this.#readablePx <= MAX_HEIGHT_PX;
    this.#setCursor(this.#cursor?.row < sources.length ? this.#cursor : null);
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

  get #plotPx() {
    return this.#scroller.clientWidth - this.#labelsPx;
  }

  #listen() {
    const on = (name, handler) => this.#canvas.addEventListener(name, handler);
    on("repaint", () => this.draw());
    on("pointerleave", (event) => event.pointerType === "mouse" && this.#setCursor(null));
    this.#view.listen(this.#canvas, {
      box: () => ({
        left: this.#canvas.getBoundingClientRect().left + this.#labelsPx,
        width: this.#plotPx,
      }),
      dragSelects: () => true,
      onHover: (event, x) => this.#hover(event, x),
      onClick: (event, x) => {
        this.#hover(event, x);
        this.#open();
      },
    });
    this.#scroller.addEventListener("scroll", () => this.draw());
    this.#scroller.addEventListener("keydown", (event) => this.#onKey(event));
    this.#scroller.addEventListener("focus", () => this.#cursor || this.#move(0, 0));
    this.#scroller.addEventListener("blur", () => this.#setCursor(null));
    new ResizeObserver(() => requestAnimationFrame(() => this.draw())).observe(this.element);
  }

  #onKey(event) {
    const page = Math.floor(MAX_HEIGHT_PX / this.#readablePx);
    this.#view.onKey(event, {
      arrowleft: () => this.#move(0, -1),
      arrowright: () => this.#move(0, 1),
      arrowup: () => this.#move(-1, 0),
      arrowdown: () => this.#move(1, 0),
      pageup: () => this.#move(-page, 0),
      pagedown: () => this.#move(page, 0),
      home: () => this.#move(0, -Infinity),
      end: () => this.#move(0, Infinity),
      enter: () => this.#open(),
    });
  }

  #open() {
    if (this.#cursor) this.#plot.open?.(this.#sources[this.#cursor.row], this.#cursor.x);
  }

  #hover(event, pointed) {
    const row = Math.floor((event.offsetY - AXIS_PX + this.#scroller.scrollTop) / this.#rowPx);
    const first = row - (row % this.#bandSize);
    const band = event.offsetY < AXIS_PX ? [] : this.#sources.slice(first, first + this.#bandSize);
    if (!band.length) return this.#setCursor(null);
    const x = this.#plot.snap?.(band, pointed, this.#plotPx / this.#view.span) ?? pointed;
    this.#setCursor({ row: first + band.indexOf(this.#plot.pick(band, x)), x });
  }

  /** Move the cursor, and scroll to keep it in view. */
  #move(rows, cells) {
    if (!this.#sources.length) return;
    const { extent } = this.#view;
    const from = this.#cursor ?? {
      row: Math.ceil(this.#scroller.scrollTop / this.#rowPx),
      x: this.#view.from,
    };
    const row = clamp(from.row + rows, 0, this.#sources.length - 1);
    const x = clamp(from.x + cells, extent[0] + 0.5, extent[1] - 0.5);
    const top = row * this.#rowPx;
    const minScrollTop = top + this.#rowPx - MAX_HEIGHT_PX;
    this.#scroller.scrollTop = clamp(this.#scroller.scrollTop, minScrollTop, top);
    this.#cursor = { row, x };
    this.#view.reveal(x - 0.5, x + 0.5);
  }

  /** Keep the cursor in view. */
  #onViewChange() {
    const [cursor, { from, to, span, extent }] = [this.#cursor, this.#view];
    this.#allButton.hidden = span >= extent[1] - extent[0] - 1e-6;
    this.#setCursor(cursor && { row: cursor.row, x: clamp(cursor.x, from, to - 1e-9) });
  }

  #setCursor(cursor) {
    this.#cursor = cursor;
    this.#view.anchor = cursor?.x;
    const source = cursor && this.#sources[cursor.row];
    const key = (text) => [" ", h("kbd", text)];
    const help = [
      this.#plot.open && "Choose a cell to open it. ",
      h("span.keys", "Drag to zoom. "),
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
    const [rowPx, { scrollTop }] = [this.#rowPx, this.#scroller];
    const topOf = (row) => AXIS_PX + row * rowPx - scrollTop;
    clipped(pen.context, [this.#labelsPx, AXIS_PX, this.#plotPx, height], () => {
      const first = Math.floor(scrollTop / rowPx);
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
    const { context, font } = cleared(this.#canvas, width, height);
    font(12, 600);
    const namePx = context.measureText(this.#longestName).width;
    this.#labelsPx = Math.round(Math.min(namePx + 34, 240, width / 3));
    const [{ from, to, span }, left] = [this.#view, this.#labelsPx];
    const [scale, colours] = [this.#plotPx / span, coloursOf(this.#canvas, CSS_COLOURS)];
    return { context, colours, font, from, to, scale, px: (x) => left + (x - from) * scale };
  }

  /** Label the rows. If the rows are too thin for every label, stragglers have priority. */
  #drawNames({ context, colours, font }, topOf, height) {
    const isStraggler = (row) => this.#stragglers.has(this.#sources[row].name);
    const visible = [...this.#sources.keys()].filter(
      (row) => topOf(row + 1) > AXIS_PX && topOf(row) < height,
    );
    const [isThin, taken] = [this.#rowPx < 14, []];
    const fits = (text) => context.measureText(text).width <= this.#labelsPx - 26;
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
      const neighbours = this.#sources.slice(Math.max(0, row - 2), row + 3).map(({ name }) => name);
      context.fillText(fitName(this.#sources[row].name, fits, neighbours), 0, y);
      font(10);
      if (isStraggler(row)) context.fillText("▲", this.#labelsPx - 18, y);
    }
  }

  #drawAxis({ context, colours, font, from, to, scale, px }) {
    const { tickLabel } = this.#plot;
    font(11);
    const labelPx = context.measureText(tickLabel(Math.ceil(to) - 1, 1)).width;
    const step = Math.max(1, niceStep(Math.max(TICK_SPACING_PX, labelPx + 12) / scale));
    context.fillStyle = colours.soft;
    context.textAlign = "center";
    for (let index = Math.ceil(from / step); index * step < to; index++) {
      const [x, label] = [Math.round(px(index * step + 0.5)), tickLabel(index * step, step)];
      if (x + context.measureText(label).width / 2 + 4 <= px(to)) context.fillText(label, x, 10);
    }
  }

  #drawPointer(pen, topOf, height) {
    const { context, colours, scale, px } = pen;
    this.#view.paintSelection(pen, AXIS_PX, height);
    if (!this.#cursor) return;
    const { row, x } = this.#cursor;
    const tall = Math.max(this.#rowPx, MIN_BAND_PX);
    context.strokeStyle = colours.ink;
    context.lineWidth = 2;
    context.strokeRect(px(Math.floor(x)) + 1, topOf(row) + 1, scale - 2, tall - 2);
  }
}
