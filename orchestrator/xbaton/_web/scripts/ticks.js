// Ticking two sessions in the list, to compare them.

import { fill, h } from "./dom.js";
import { isDiagnosis } from "./session_report.js";
import { soft } from "./widgets.js";

/** The sessions that are ticked. They stay so while the user filters, or turns a page. */
let ticked = /** @type {Api.Manifest[]} */ ([]);

/** Return `box(manifest)`, which makes a session's checkbox, and the `bar` that leads on. */
export function ticks() {
  const bar = h(".ticked", { role: "status" });
  /** @type {Map<string, HTMLInputElement>} Reused, so that a refresh can keep the focus. */
  const boxes = new Map();

  /** @param {Api.Manifest} manifest */
  function box(manifest) {
    const { id } = manifest;
    if (!manifest.summary || isDiagnosis(manifest)) return null;
    function onchange(event) {
      const others = ticked.filter((each) => each.id !== id);
      show(event.target.checked ? [...others.slice(-1), manifest] : others);
    }
    const checked = ticked.some((each) => each.id === id);
    const attributes = { type: "checkbox", checked, onchange, "aria-label": `Compare ${id}` };
    if (!boxes.has(id)) boxes.set(id, h("input", { ...attributes, title: "Tick two to compare" }));
    return boxes.get(id);
  }

  function show(manifests) {
    ticked = manifests;
    for (const [id, each] of boxes) each.checked = ticked.some((other) => other.id === id);
    const [before, after] = ticked.toSorted((a, b) => a.created_ns - b.created_ns).map((m) => m.id);
    const href = `#/compare?${new URLSearchParams({ before, after })}`;
    bar.hidden = !before;
    fill(
      bar,
      after
        ? h("span", h("code", before), soft(" → "), h("code", after))
        : h("span", h("code", before), soft(" Tick another to compare it with.")),
      h(
        ".row.whole.end",
        h("button.quiet", { onclick: () => show([]) }, "Clear"),
        after && h("a.button.primary", { href }, "Compare"),
      ),
    );
  }

  show(ticked);
  return { box, bar };
}
