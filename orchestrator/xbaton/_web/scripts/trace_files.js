// A session's files, and the commands that open them.

import { h } from "./dom.js";
import { bytes, plural, sentence, shellQuote } from "./format.js";
import { perfettoButton } from "./perfetto.js";
import { table } from "./table.js";
import { card, command, name, soft } from "./widgets.js";

/** Say what was left on the agents on purpose, or return null. @param {Api.Manifest} manifest */
export function leftOnAgents({ hosts }) {
  const left = hosts.flatMap((host) => host.sources).filter((source) => source.left_on_agent);
  const size = bytes(left.reduce((sum, source) => sum + source.size_bytes, 0));
  return left.length ? `${plural(left.length, "source")} (${size})` : null;
}

/** The ways to take an analysed session elsewhere. @param {Api.Manifest} manifest */
export function exportButtons({ id, expired, hosts, policy }, daemon) {
  const isStored = hosts.some((host) => host.sources.some((source) => source.file));
  const title = "This page as one file, which opens with no daemon and no network";
  return [
    isStored && !expired && !policy.since_ms && perfettoButton(daemon, "Open in Perfetto", id),
    h("button", { title, onclick: () => daemon.download("page") }, "Download report"),
  ];
}

/** @param {Api.Manifest} manifest @param daemon Null in a standalone file: it has no downloads. */
export function filesCard(manifest, daemon) {
  const title = "The full traces";
  const sources = manifest.hosts.flatMap((host) => host.sources).filter((source) => source.file);
  const removed = "Retention has removed them. Pin a session to keep its traces.";
  if (manifest.expired) return card({ title }, h("p.soft", removed));
  const left = leftOnAgents(manifest);
  const rest = left && h("p.soft", `Agents keep ${left} for a while. Gathering fetches them.`);
  if (!sources.length) return rest && card({ title }, rest);
  const { id } = manifest;
  const [folder, run] = daemon
    ? ["traces", `traces/plugins/profile/${id}`]
    : [".", `plugins/profile/${id}`];
  const download = () =>
    `xbaton sessions download ${shellQuote(id)} --out traces --coordinator ${shellQuote(daemon.url)}`;
  const tokenHint = ["It reads your token from ", h("code", "$XBATON_API_TOKEN"), "."];
  const href = daemon?.page.daemon.perfetto_url ?? "https://ui.perfetto.dev";
  const perfetto = h("a", { href, target: "_blank", rel: "noreferrer" }, new URL(href).host);
  const notes = manifest.notes.map((note) => ` ${sentence(note)}`);
  const runs = manifest.merged.length
    ? ["Open the run ", h("code", `${id}-merged`), " in the Trace Viewer."]
    : "It has a run with each source.";
  const step = (heading, line, ...hint) =>
    h(".stack.tight", h("h3", heading), command(line), h("p.soft", hint));
  const convert = `xbaton convert ${shellQuote(run)} -o session.pftrace`;
  const viewers = h(
    ".stack",
    daemon && step("Fetch the session", download(), daemon.needsToken && tokenHint),
    step("View it in XProf", `xprof --logdir ${folder}`, runs, notes),
    step("Or in Perfetto", convert, "Open that file at ", perfetto, "."),
  );
  const about =
    !daemon && "They are not in this file. Run these in the folder that the session was saved to";
  const files = daemon && downloads(manifest, sources, daemon);
  return card({ title, about }, rest, h(".columns", viewers, files));
}

/** @param {Api.Manifest} manifest @param {Api.SourceRecord[]} sources */
function downloads(manifest, sources, daemon) {
  const ofSources = sources.flatMap((source) => {
    const route = `sources/${encodeURIComponent(source.name)}`;
    const kind = source.kind === "profiler" ? "XSpace" : source.kind;
    return [
      { path: source.file, route, kind, size: source.size_bytes },
      { path: source.kineto_file, route, query: { kineto: true }, kind: "PyTorch’s own" },
    ].flatMap((file) => (file.path ? { ...file, source: source.name } : []));
  });
  const merged = manifest.merged.map((path, index) => ({
    path,
    route: "merged",
    query: { part: index + 1 },
    kind: "One timeline",
  }));
  const fileName = (file) => file.path.split("/").pop();
  const save = (file) => daemon.download(file.route, file.query);
  // A long file name would lose its rank to make room for its suffix, which the kind stands for.
  const button = (file) =>
    h("button.link", { onclick: () => save(file) }, name(file.source ?? fileName(file)));
  const columns = [
    { title: "Download", cell: button },
    { title: "Kind", cell: (file) => soft(file.kind) },
    { title: "Size", kind: "number", cell: (file) => file.size && bytes(file.size) },
  ];
  return table(columns, [...merged, ...ofSources], { pageSize: 8, searchText: fileName });
}
