// What all canvases share: sharp pixels, the theme's colours, and clipping.

/** Look up CSS colours, such as `ink` for `--ink`. A canvas cannot use the variables itself. */
export function coloursOf(canvas, names) {
  const style = getComputedStyle(canvas);
  const resolved = (name) => {
    canvas.style.color = `var(--${name})`;
    return [name, style.color];
  };
  return Object.fromEntries(names.map(resolved));
}

/** Clear a canvas and give it a size in CSS pixels. Return its context, and a way to set a font. */
export function cleared(canvas, width, height) {
  /** @type {CanvasRenderingContext2D} */
  const context = canvas.getContext("2d");
  canvas.width = Math.round(width * devicePixelRatio);
  canvas.height = Math.round(height * devicePixelRatio);
  context.scale(devicePixelRatio, devicePixelRatio);
  context.textBaseline = "middle";
  const { fontFamily } = getComputedStyle(canvas);
  const font = (size, weight = 400) => (context.font = `${weight} ${size}px ${fontFamily}`);
  return { context, font };
}

export function clipped(context, rectangle, draw) {
  context.save();
  context.beginPath();
  context.rect(...rectangle);
  context.clip();
  draw();
  context.restore();
}
