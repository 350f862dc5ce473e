// Small components that all pages share. A status has an icon and a word, never only a colour.

import { fill, h, svg } from "./dom.js";
import { splitName } from "./format.js";

const RING = "M8 1.5a6.5 6.5 0 1 0 .01 0";
const SHAPES = {
  good: "M2.5 8.5l3.5 3.5 7.5-8",
  warn: "M8 2l6.5 12h-13zM8 7v2.5M8 11.8v.1",
  bad: `${RING}M5.8 5.8l4.4 4.4M10.2 5.8l-4.4 4.4`,
  busy: `${RING}M8 4.8V8l2.2 1.6`,
  plain: `${RING}M5.5 8h5`,
  straggler: "M8 3l5.5 10h-11z",
};
// The states that each tone, which is a CSS class for a colour, stands for.
const TONES = {
  good: "ok complete healthy".split(" "),
  warn: "partial empty busy unknown warning skipped abandoned".split(" "),
  bad: "failed unreachable denied timed_out lost straggler error".split(" "),
  busy: "pending running analysing connecting ready recording exporting fetching".split(" "),
};
const TEXTS = { ok: "OK", healthy: "No straggler", unknown: "Cannot tell", timed_out: "Timed out" };

export const toneOf = (state) =>
  Object.keys(TONES).find((tone) => TONES[tone].includes(state)) ?? "plain";

/** A coloured icon and label for any state, status, activity or verdict. */
export function status(state, text = TEXTS[state] ?? state[0].toUpperCase() + state.slice(1)) {
  const tone = toneOf(state);
  const isSolid = state === "straggler";
  const shape = svg("path", { d: SHAPES[isSolid ? state : tone], fill: isSolid && "currentColor" });
  const icon = svg("svg", { class: "icon", viewBox: "0 0 16 16", "aria-hidden": "true" }, shape);
  return h(`span.status.${tone}`, icon, text);
}

// A job that hangs or has died is down. With any other finding it still works.
const FINDING_STATES = new Map([
  ["hang", "failed"],
  ["died", "failed"],
  ["slow_rank", "straggler"],
]);
const findingState = (kind) => FINDING_STATES.get(kind) ?? "warning";
export const findingTone = (kind) => toneOf(findingState(kind));

/** A status for a kind of finding, which may be one that only a newer release knows. */
export function findingStatus(kind, ...more) {
  const label = kind.replaceAll("_", " ").replace(/^./, (letter) => letter.toUpperCase());
  return status(findingState(kind), [label, more]);
}

/** A name on one line. Where it is too long, the part that tells it from its `peers` stays. */
export function name(text, kind = "", peers = []) {
  return fill(h(`span.name.${kind}`, { title: text }), nameParts(text, peers));
}

/** Cut the names in `elements`, such as a column's cells, so that no two of them read the same. */
export function tellNamesApart(elements) {
  const names = elements.flatMap((element) => [...element.querySelectorAll("span.name")]);
  const peers = names.map((each) => each.title);
  for (const each of names) fill(each, nameParts(each.title, peers));
}

function nameParts(text, peers) {
  const [head, kept, rest] = splitName(String(text ?? ""), peers);
  const maxWidth = `calc(var(--name-width) - ${kept.length + (rest ? 2 : 0)}ch)`;
  return [head && h("span.head", { style: { maxWidth } }, head), kept + rest];
}

/** @param {Api.Place} place */
export function placeName({ function: inside, file, line }) {
  const short = soft(`${file.split("/").at(-1)}:${line}`);
  return h("code.name.long", { title: `${inside}, ${file}:${line}` }, inside, " ", short);
}
export const soft = (...children) => h("span.soft", children);
export const tag = (text) => h("span.tag", { title: text }, text);
export function labels(pairs, max = Infinity) {
  const texts = Object.entries(pairs).map(([key, value]) => `${key}=${value}`);
  if (texts.length > max) texts.splice(max, Infinity, `${texts.length - max} more`);
  return texts.map(tag);
}

export const empty = (title, text, ...more) =>
  h("section.card.empty", h("h2", title), h("p", text), more);

/** Turn each part of a message that is in backticks into a `code` element. */
export const withCode = (text) =>
  text.split(/`([^`]+)`/).map((part, index) => (index % 2 ? h("code", part) : part));

export function notice(kind, ...lines) {
  const paragraph = (line) => (typeof line === "string" ? h("p", withCode(line)) : line);
  return h(`.notice.${toneOf(kind)}`, status(kind), h(".stack", lines.map(paragraph)));
}

export function card({ title, about = null, tools = null }, ...content) {
  const heading = h(".row", h("h2", title), about && soft(about), tools && h(".row.end", tools));
  return h("section.card", { "aria-label": title }, heading, content);
}

/** A row of figures, each `[title, value, remark]`. Those without a value are left out. */
export function figures(...entries) {
  const figure = ([title, value, remark]) =>
    h("", h("dt", title), h("dd", value, remark && soft(` ${remark}`)));
  return h("dl.figures", entries.filter(([, value]) => value).map(figure));
}

/** A stacked bar. `shares` maps each segment's CSS class to its share of the width. */
export function meter(shares, kind = "") {
  const bar = ([part, share]) =>
    share > 0 && h(`i.${part}`, { style: { width: `${share * 100}%` } });
  return h(`.meter.${kind}`, { "aria-hidden": "true" }, Object.entries(shares).map(bar));
}

export function legend(titles, kind = "") {
  const entries = Object.entries(titles).map(([part, title]) => h("span", h(`i.${part}`), title));
  return h(`.legend.${kind}`, entries);
}

export const searchBox = (label, oninput) =>
  h("input", { type: "search", placeholder: label, "aria-label": label, oninput });

/** A group of buttons, of which exactly one is pressed. */
export function choice(label, titles, onChange, initial = titles[0]) {
  const buttons = titles.map((title, index) => {
    function onclick() {
      for (const each of buttons) each.setAttribute("aria-pressed", each === buttons[index]);
      onChange(title);
    }
    const attributes = { type: "button", "aria-pressed": String(title === initial), onclick };
    return h("button", attributes, title);
  });
  return h(".joined", { role: "group", "aria-label": label }, buttons);
}

/** A shell command with a button that copies it. */
export function command(line) {
  const words = line.split(/( )/).map((word) => (word === " " ? word : h("span", word)));
  const code = h("code", words);
  const button = h("button.quiet", { onclick, onblur: () => fill(button, "Copy") }, "Copy");
  function onclick() {
    // The newer clipboard API is absent on plain HTTP.
    getSelection().selectAllChildren(code);
    if (document.execCommand("copy")) fill(button, "Copied");
  }
  return h(".command", code, button);
}
