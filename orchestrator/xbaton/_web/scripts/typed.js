// Reads what people type into a field. Each reader returns the value, or throws a TypedError.

export class TypedError extends Error {}

const NAME = String.raw`[A-Za-z0-9][\w.-]*`;
// A label ends only where the next one's `name=` begins, so a value may hold spaces and commas.
const LABEL = new RegExp(
  String.raw`(${NAME})\s*=\s*?(?:\s*"(.*?)"|\s*'(.*?)'|(.*?))(?:[\s,]+(?=${NAME}\s*=)|$)`,
  "gy",
);

/** The API takes a bare number as milliseconds, and zero as no limit, which nobody means here. */
export function readDuration(text) {
  if (!/\d/.test(text)) throw new TypedError("Write a time, such as 500ms or 2s.");
  if (!/[1-9]/.test(text))
    throw new TypedError("Must be more than 0. To record with no limit, choose Until stopped.");
  if (/^[\d.]+$/.test(text)) throw new TypedError(`Add a unit: ${text}s, or ${text}ms?`);
  if (!/[a-z]$/i.test(text)) throw new TypedError("End with a unit, as in 500ms, 2s or 1m30s.");
  return text;
}

/** Return the digits, since a Number would round a large one. */
export function readCount(text) {
  if (!/^\d+$/.test(text) || !Number(text))
    throw new TypedError("Write a whole number from 1 up, in digits only.");
  return text;
}

/** @returns {[name: string, value: string][]} */
export function readLabels(text) {
  const matches = [...text.matchAll(LABEL)];
  if (text && !matches.length)
    throw new TypedError("Write each label as name=value. A name has letters, digits and ._-");
  const names = matches.map(([, name]) => name);
  const repeated = names.find((name, index) => names.indexOf(name) < index);
  if (repeated) throw new TypedError(`${repeated} is given twice; a label has one value.`);
  const unquoted = matches.find((match) => /^["']/.test(match[4] ?? ""));
  if (unquoted) throw new TypedError(`The quotes must enclose the whole value of ${unquoted[1]}.`);
  return matches.map(([, name, double, single, plain]) => [name, double ?? single ?? plain.trim()]);
}

/** Write a `name=value` so that `readLabels` reads it back. */
export function writeLabel(label) {
  const [, name, value] = label.match(/^([^=]*)=(.*)$/s) ?? [];
  const quote = value?.includes('"') ? "'" : '"';
  return value && /^["']|[\s,]/.test(value) ? `${name}=${quote}${value}${quote}` : label;
}
