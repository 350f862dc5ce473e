// Groups the messages of many hosts that differ only in their figures, as the command line does.

// Up to this many variants of a message are each shown as they are.
const MAX_VARIANTS = 3;
const SECONDS = { µs: 1e-6, ms: 1e-3, s: 1, min: 60, h: 3600, days: 86_400 };
const UNITS = { ...SECONDS, B: 1, kB: 1e3, MB: 1e6, GB: 1e9 };
const UNIT = `(?: (?:${Object.keys(UNITS).join("|")})\\b)?`;
const FIGURE = new RegExp(`((?<![\\w.-])[+-]?\\d(?:[\\d.,:]*\\d)?${UNIT})`);

/** @typedef {{ owner: string, text: string }} Message */

/**
 * Return each group's text, which has a range where figures differ, and its messages.
 * @param {Message[]} messages
 * @returns {{ text: string, messages: Message[] }[]}
 */
export function groupVariants(messages) {
  const wording = ({ text }) => text.split(FIGURE).filter((_, index) => index % 2 === 0);
  return groupBy(messages, (each) => wording(each).join("\0")).flatMap((alike) => {
    const variants = groupBy(alike, (each) => each.text);
    if (variants.length <= MAX_VARIANTS)
      return variants.map((same) => ({ text: same[0].text, messages: same }));
    const rows = variants.map(([each]) => each.text.split(FIGURE));
    const columns = rows[0].map((_, index) => [...new Set(rows.map((row) => row[index]))]);
    return { text: columns.map(rangeOf).join(""), messages: alike };
  });
}

/** Return the one variant, or the range of quantities. Addresses and the like have no range. */
function rangeOf(figures) {
  if (figures.length === 1) return figures[0];
  function size(figure) {
    const [number, unit] = figure.split(" ");
    return Number(number.replaceAll(",", "")) * (UNITS[unit] ?? 1);
  }
  if (figures.map(size).some(Number.isNaN)) return "…";
  const sorted = figures.toSorted((a, b) => size(a) - size(b));
  return `${sorted[0]} to ${sorted.at(-1)}`;
}

/** @template Item @param {Item[]} items @param {(item: Item) => string} keyOf @returns {Item[][]} */
function groupBy(items, keyOf) {
  const groups = new Map();
  for (const item of items) {
    const key = keyOf(item);
    if (!groups.has(key)) groups.set(key, []);
    groups.get(key).push(item);
  }
  return [...groups.values()];
}
