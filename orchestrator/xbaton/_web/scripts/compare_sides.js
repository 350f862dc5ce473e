// The two cards that say what is being compared.

import { h } from "./dom.js";
import { instant } from "./format.js";
import { labels, soft, status } from "./widgets.js";

/** @typedef {Pick<Api.Manifest, "state" | "start_ns" | "created_ns" | "group" | "labels">} Shown */

export const SIDE_TITLES = { before: "Before", after: "After" };

export const sidesRow = (before, between, after) => h(".sides", before, between, after);

/**
 * @param {"before" | "after"} side
 * @param {Shown} manifest Null for a side that is no session.
 */
export function sideCard(side, title, manifest, tool = null) {
  const label = h("span.soft", h(`i.dot.${side}`), SIDE_TITLES[side]);
  return h(
    "section.card.side",
    { "aria-label": SIDE_TITLES[side] },
    h(".row", label, manifest && manifest.state !== "complete" && status(manifest.state), tool),
    h("h2", title),
    manifest && h(".row", soft(facts(manifest)), h("span", labels(manifest.labels, 4))),
  );
}

/** @param {Shown} manifest */
function facts({ start_ns, created_ns, group }) {
  const whenNs = start_ns ?? created_ns;
  const texts = [whenNs && instant(whenNs), group && `group ${group}`];
  return texts.filter(Boolean).join(" · ");
}
