// The filters above the list of sessions. They are kept in the URL, under the API's names.

import { h } from "./dom.js";
import { checkbox, field, hasErrors, textInput } from "./forms.js";
import { readLabels, TypedError, writeLabel } from "./typed.js";

const NAMES = ["state", "group", "schedule", "trigger", "id", "label", "pinned"];
const STATES = ["pending", "running", "complete", "partial", "failed", "cancelled"];

/** @typedef {[name: string, value: string][]} Filters A name may repeat. */

/** @param {URLSearchParams} query @returns {Filters} */
export const filtersIn = (query) =>
  [...query].filter(([name, value]) => NAMES.includes(name) && value);

/** @param {Filters} filters */
export const listHref = (filters) => `#/sessions?${new URLSearchParams(filters)}`;

/** @param {Filters} filters */
export function filterForm(filters) {
  const wanted = new URLSearchParams(filters);
  const option = (each) => h("option", { selected: each === wanted.get("state") }, each);
  const state = h(
    "select",
    { "aria-label": "State", onchange: apply },
    h("option", { value: "" }, "Any state"),
    STATES.map(option),
  );
  const words = [wanted.get("id"), ...wanted.getAll("label").map(writeLabel)].filter(Boolean);
  const search = field(
    "Id or labels",
    textInput({ value: words.join(" "), placeholder: "An id, or labels: run=137 lr=0.1" }),
  );
  const group = field("Group", textInput({ value: wanted.get("group"), placeholder: "Group" }));
  const pinned = checkbox("Pinned", wanted.get("pinned") === "true");
  pinned.addEventListener("change", apply);
  search.classList.add("search");
  const fromLinks = filters.filter(([name]) => name === "schedule" || name === "trigger");

  function apply(event) {
    event.preventDefault();
    const chosen = [
      ...fromLinks,
      ...(search.read(readSearch) ?? []),
      ["group", group.read(readName)],
      ["state", state.value],
      ["pinned", pinned.control.checked && "true"],
    ];
    if (!hasErrors(element)) location.hash = listHref(chosen.filter(([, value]) => value));
  }

  function chip([name, value]) {
    const href = listHref(filters.filter(([other]) => other !== name));
    const text = `${name[0].toUpperCase()}${name.slice(1)} ${value} ×`;
    return h("a.button", { href, title: "Remove this filter" }, text);
  }

  const element = h(
    "form.filters",
    { onsubmit: apply, role: "search" },
    fromLinks.map(chip),
    search,
    group,
    state,
    pinned,
    h("button", "Filter"),
  );
  return element;
}

function readName(text) {
  if (!/^[\w.-]{0,100}$/.test(text)) throw new TypedError("A name has letters, digits and ._-");
  return text;
}

/** Read any part of an id, or labels, or the one before the other. */
function readSearch(text) {
  const [, id, rest] = text.match(/^(?:([\w.-]{1,100})(?:$|\s+(?![\s=])))?(.*)$/s);
  if (rest && !rest.includes("="))
    throw new TypedError("Write one id or a part of it, or labels as name=value.");
  return [["id", id], ...readLabels(rest).map((pair) => ["label", pair.join("=")])];
}
