// The capture form's menu of groups. Among many, a filter narrows it.

import { fill, h } from "./dom.js";
import { count, plural } from "./format.js";
import { TypedError } from "./typed.js";
import { searchBox } from "./widgets.js";
import { hasWords } from "./word_filter.js";

const MAX_UNFILTERED = 12;
// No group has this name.
const UNCHOSEN = "?";

/**
 * Return the menu, whose value is empty for "Other addresses", and its filter if it needs one.
 * It chooses for the user only among few: the first of many is probably somebody else's job.
 * @param {Api.GroupView[]} groups @param {string | null} wanted
 */
export function groupChooser(groups, wanted, onchange) {
  const group = h("select", { onchange });
  const finder = groups.length > MAX_UNFILTERED ? searchBox("Filter the groups", narrow) : null;

  /** @param {Api.GroupView[]} offered @param {string | null} chosen */
  function offer(offered, chosen) {
    const isUnknown = chosen && !offered.some(({ name }) => name === chosen);
    const prompt = offered.length ? `Choose among ${count(offered.length)}` : "No group matches";
    fill(
      group,
      finder && !chosen && h("option", { value: UNCHOSEN }, prompt),
      // The daemon refuses this one at the field. Choosing another for the user would be worse.
      isUnknown && h("option", { value: chosen }, `${chosen} (no such group)`),
      offered.map((each) => groupOption(each, each.name === chosen)),
      h("option", { value: "" }, "Other addresses…"),
    );
  }

  function narrow() {
    const found = groups.filter(({ name }) => hasWords(name, finder.value));
    offer(found, found.length === 1 ? found[0].name : null);
    onchange();
  }

  offer(groups, wanted);
  return { group, finder };
}

export function readGroup(value) {
  if (value === UNCHOSEN) throw new TypedError("Choose a group.");
  return value || undefined;
}

/** @param {Api.GroupView} group */
function groupOption({ name, hosts }, isSelected) {
  const ready = hosts.filter((host) => host.status === "ok").length;
  const text = `${name} (${count(ready)} of ${plural(hosts.length, "host")} ready)`;
  return h("option", { value: name, selected: isSelected }, text);
}
