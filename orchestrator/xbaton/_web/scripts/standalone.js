// The entry point of the file that `xbaton analyze --html` writes.

import { fill, h } from "./dom.js";
import { instant, plural } from "./format.js";
import { main, showHeader } from "./header.js";
import { heading, sessionBody, sessionTitle } from "./session_report.js";
import { soft } from "./widgets.js";

/** @type {{ manifest: Api.Manifest, report: Api.Report, windows: any[], left_out: string[] }} */
const data = JSON.parse(document.getElementById("data").textContent);
const { manifest, report, windows, left_out: leftOut } = data;
const title = manifest
  ? sessionTitle(manifest)
  : `Analysis of ${plural(report.sources.length, "source")}`;
const plainHeading = () =>
  h("", h("h1", title), report.origin_ns && soft(instant(report.origin_ns)));

document.title = `${title} · xbaton`;
showHeader();
fill(
  main,
  manifest ? heading(manifest) : plainHeading(),
  sessionBody({ manifest, report, windows, leftOut }),
);
