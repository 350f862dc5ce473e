// Formats numbers and names. Durations are written as the command line writes them.

const NAMES = new Intl.Collator("en", { numeric: true });
const INSTANTS = new Intl.DateTimeFormat(undefined, { dateStyle: "medium", timeStyle: "medium" });
/** @type {[unit: string, ms: number, minCount: number][]} */
const UNITS_MS = [
  ["days", 86_400e3, 2],
  ["h", 3600e3, 2],
  ["min", 60e3, 2],
  ["s", 1e3, 1],
  ["ms", 1, 1],
];

// How much of a long name always stays in view, and the most that a label on a canvas shows.
const [KEPT_LETTERS, MAX_LETTERS] = [16, 120];

export const byName = NAMES.compare;
export const count = (number) => number.toLocaleString("en");
export const plural = (number, noun) => `${count(number)} ${noun}${number === 1 ? "" : "s"}`;
export const instant = (ns) => INSTANTS.format(ns / 1e6);
/** @type {(value: number, min: number, max: number) => number} */
export const clamp = (value, min, max) => Math.max(min, Math.min(max, value));
export const maxOf = (values) => values.reduce((a, b) => Math.max(a, b), -Infinity);
export const minOf = (values) => values.reduce((a, b) => Math.min(a, b), Infinity);
const unitFor = (ms) => UNITS_MS.find(([, scale, min]) => Math.abs(ms) >= min * scale) ?? [];

export function time(ms) {
  if (ms == null) return "";
  const size = Math.abs(ms);
  const [unit, scale] = unitFor(ms);
  const text = unit
    ? `${Number((size / scale).toPrecision(3))} ${unit}`
    : `${Math.round(size * 1e3)} µs`;
  return size < 0.0005 ? "0" : `${ms < 0 ? "−" : ""}${text}`;
}

export const signed = (ms) => `${ms >= 0.0005 ? "+" : ""}${time(ms)}`;

export function bytes(size) {
  const units = Object.entries({ GB: 1e9, MB: 1e6, kB: 1e3 });
  const [unit, scale] = units.find(([, scale]) => size >= scale) ?? [];
  return unit ? `${(size / scale).toFixed(1)} ${unit}` : `${size} B`;
}

export function fromNow(ns) {
  const ms = ns / 1e6 - Date.now();
  const [unit, scale] = unitFor(ms);
  if (!(scale > 1)) return "now";
  const span = `${Math.round(Math.abs(ms) / scale)} ${unit}`;
  return ms > 0 ? `in ${span}` : `${span} ago`;
}

/** Capitalise a daemon's message, unless it opens with a field's name, and add a full stop. */
export function sentence(clause) {
  return `${clause.replace(/^[a-z](?=[a-z]* )/, (letter) => letter.toUpperCase())}.`;
}

export function shortList(names, max = 3) {
  const more = names.length > max ? ` and ${plural(names.length - max, "other")}` : "";
  return names.slice(0, max).join(", ") + more;
}

/**
 * Split a name into its head, the part that must stay in view, and the rest. The names of one job
 * share a long head, so the part is the name's end, unless one of `peers` differs only before that.
 * @param {string} text @param {string[]} peers The names that are shown beside this one.
 */
export function splitName(text, peers = []) {
  const sharedLength = (peer) => text.split("").findIndex((letter, at) => letter !== peer[at]);
  const differsAt = maxOf(peers.map(sharedLength));
  const hasTwin = differsAt >= KEPT_LETTERS / 2;
  // Prose, DNS names and the signatures of kernels say most at their start.
  if (text.length <= KEPT_LETTERS + 4 || (!hasTwin && /[ .<(]/.test(text))) return ["", text, ""];
  const differsEarly = hasTwin && differsAt < text.length - KEPT_LETTERS;
  const [word] = text.slice(differsAt).match(/^[a-z\d]{0,8}/i);
  const end = differsEarly ? differsAt + word.length : text.length;
  const earliest = Math.max(0, end - KEPT_LETTERS);
  const toWord = earliest ? text.slice(earliest - 1, earliest + 8).search(/[^a-z\d]/i) : 0;
  const start = earliest + Math.max(0, toWord);
  return [text.slice(0, start), text.slice(start, end), text.slice(end)];
}

/**
 * Shorten a name until it `fits`, for a canvas, and keep the part that tells it from its `peers`.
 * @param {string} text @param {(text: string) => boolean} fits @param {string[]} peers
 */
export function fitName(text, fits, peers = []) {
  if (fits(text)) return text;
  const [head, kept, rest] = splitName(text, peers);
  const cut = (part, length) => (length < part.length ? `${part.slice(0, length)}…` : part);
  // Each form is shorter than the one before, and takes the number of letters to keep.
  /** @type {[letters: number, form: (length: number) => string][]} */
  const forms = [
    [rest.length, (length) => head + kept + cut(rest, length)],
    [head.length, (length) => cut(head, length) + kept + cut(rest, 0)],
    [kept.length, (length) => (head ? `…${kept.slice(-length - 1)}` : cut(kept, length))],
  ];
  for (const [letters, form] of forms) {
    for (let length = Math.min(letters, MAX_LETTERS) - 1; length >= 0; length--)
      if (fits(form(length))) return form(length);
  }
  return "";
}

export function shellQuote(text) {
  return /^[\w./:@=+-]+$/.test(text) ? text : `'${text.replaceAll("'", "'\\''")}'`;
}

/** Round `size` up to 1, 2 or 5 times a power of ten, for the spacing of an axis. */
export function niceStep(size) {
  const power = 10 ** Math.floor(Math.log10(size));
  return power * [1, 2, 5, 10].find((factor) => factor * power >= size);
}
