// The entry point of the file that `xbaton diff --html` writes.

import { comparisonBody } from "./compare_body.js";
import { sideCard, sidesRow } from "./compare_sides.js";
import { fill, h } from "./dom.js";
import { main, showHeader } from "./header.js";

/** @type {{ changes: Api.Diff, sides: { title: string, manifest: Api.Manifest }[] }} */
const { changes, sides } = JSON.parse(document.getElementById("data").textContent);
const [before, after] = sides;

document.title = `${before.title} → ${after.title} · xbaton`;
showHeader();
fill(
  main,
  h("h1", "Comparison"),
  sidesRow(
    sideCard("before", before.title, before.manifest),
    h("span.soft", { "aria-hidden": "true" }, "→"),
    sideCard("after", after.title, after.manifest),
  ),
  comparisonBody(changes),
);
