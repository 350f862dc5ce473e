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

export function shellQuote(text) {
  return /^[\w./:@=+-]+$/.test(text) ? text : `'${text.replaceAll("'", "'\\''")}'`;
}

/** Round `size` up to 1, 2 or 5 times a power of ten, for the spacing of an axis. */
export function niceStep(size) {
  const power = 10 ** Math.floor(Math.log10(size));
  return power * [1, 2, 5, 10].find((factor) => factor * power >= size);
}
