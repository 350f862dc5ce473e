// Colouring a chart's cells by their values. Cells that share a few pixels show their highest.

/** Return how many columns are drawn as one, at `scale` pixels for each. */
const strideAt = (scale) => Math.ceil(2 / scale);

/**
 * Return the `paint`, `pick` and `snap` of a Plot.
 * @param {(row: any, column: number) => number | null} cellValue
 * @param colourScale Returns the value that is `zero`, the `range` above it at which the colour is
 *   full, and `cellText(value, isCramped)`.
 */
export function heatCells(cellValue, colourScale) {
  const valueAt = (row, x) => cellValue(row, Math.floor(x)) ?? -Infinity;
  const pick = (band, x) => band.reduce((a, b) => (valueAt(b, x) > valueAt(a, x) ? b : a));
  const highestAt = (band, x) =>
    band.reduce((max, row) => Math.max(max, valueAt(row, x)), -Infinity);

  function snap(band, x, scale) {
    const stride = strideAt(scale);
    const first = Math.floor(x / stride) * stride;
    let highest = first;
    for (let column = first + 1; column < first + stride; column++)
      if (highestAt(band, column) > highestAt(band, highest)) highest = column;
    return highest + 0.5;
  }

  function paint({ context, colours, font, from, to, scale, px }, band, top, height) {
    const { zero, range, cellText } = colourScale();
    const stride = strideAt(scale);
    const gap = scale >= 8 && height >= 8 ? 1 : 0;
    font(11, 500);
    context.textAlign = "center";
    for (let column = Math.floor(from / stride) * stride; column < to; column += stride) {
      const value = highestAt(band, snap(band, column, scale));
      if (value === -Infinity) continue;
      const left = Math.round(px(column));
      const box = [left, top, Math.round(px(column + stride)) - left - gap, height - gap];
      const strength = Math.abs(value - zero) / range;
      context.fillStyle = colours.well;
      context.fillRect(...box);
      // Under text, avoid medium opacity: neither dark nor light text would be readable on it.
      const hasText = scale >= 32 && height >= 16;
      const isStrong = value > zero && strength > 0.62;
      context.globalAlpha = Math.min(1, hasText && isStrong ? Math.max(0.85, strength) : strength);
      context.fillStyle = value < zero ? colours.cold : colours.hot;
      context.fillRect(...box);
      context.globalAlpha = 1;
      context.fillStyle = isStrong ? colours.card : strength > 0.1 ? colours.ink : colours.soft;
      const mark = value > zero && strength > 0.3 && scale >= 10 && height >= 12 ? "+" : "";
      const text = hasText ? cellText(value, scale < 42) : mark;
      context.fillText(text, left + box[2] / 2, top + height / 2);
    }
  }

  return { paint, pick, snap };
}
