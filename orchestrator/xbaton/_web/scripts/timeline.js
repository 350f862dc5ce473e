// The timeline's card: which sources and which step it shows, and the ways to change them.

import { fill, h } from "./dom.js";
import { findingsOf, sourcesAtFault } from "./findings.js";
import { maxOf, time } from "./format.js";
import { perfettoButton } from "./perfetto.js";
import { TimelineChart } from "./timeline_chart.js";
import { KINDS } from "./timeline_marks.js";
import { Pane } from "./timeline_pane.js";
import { Subjects, stepNumbered } from "./timeline_subjects.js";
import { EmbeddedEvents, OverviewEvents, ServedEvents } from "./timeline_windows.js";
import { leftOnAgents } from "./trace_files.js";
import { card, legend, withCode } from "./widgets.js";

const MAX_PANES = 8;
const MAX_SUGGESTIONS = 50;
// A view of up to this many steps is about the one in its middle.
const MAX_STEPS_IN_VIEW = 3;

/** @typedef {import("./timeline_subjects.js").Subject} Subject */

/**
 * Without any trace at hand, as after retention, it has the report's overview. A diagnosis has none.
 * @param {Api.Report} report @param {Api.Manifest} manifest
 * @param {{ daemon: any, windows: Api.TimelineWindow[], leftOut: string[] }} origin A file has no
 *   daemon, but windows and sentences on what those leave out.
 */
export function timelineOf(report, manifest, origin) {
  const stored = manifest?.expired ? [] : (manifest?.hosts ?? []).flatMap((host) => host.sources);
  const atHand = origin.daemon
    ? stored.filter((source) => source.file)
    : origin.windows.flatMap((window) => window.sources).filter((source) => !source.absence);
  const names = new Set(atHand.map((source) => source.name));
  const traced = report.sources.filter((it) => names.has(it.name) && it.events && !it.history);
  if (traced.length) return new Timeline(report, traced, { ...origin, id: manifest?.id });
  const outlined = report.sources.filter((it) => it.activity && !it.history);
  const leftOut = origin.leftOut.length ? origin.leftOut : [whyUnnamed(manifest)];
  return outlined.length ? new Timeline(report, outlined, { windows: [], leftOut }) : null;
}

/** @param {Api.Manifest} manifest */
function whyUnnamed(manifest) {
  const need = "Named events need the traces, which";
  if (manifest?.expired) return `${need} retention has removed.`;
  if (manifest && leftOnAgents(manifest))
    return `${need} stayed on the agents. Gathering again fetches them.`;
  return `${need} are not at hand.`;
}

const caveats = (sentences) => sentences.map((each) => h("p.soft", withCode(each)));

/** Say why a one-file report has no timeline. */
export const absentTimeline = (leftOut) =>
  leftOut.length > 0 && card({ title: "Timeline" }, caveats(leftOut));

export class Timeline {
  #report;
  #origin;
  #subjects;
  #atFault;
  /** @type {Map<string, Api.SourceReport>} */
  #sources;
  /** @type {Subject} */
  #subject;
  #chart = new TimelineChart(() => this.#showFigures());
  #about = h("span");
  #stepButton = h("button.step", { onclick: () => this.#turn(0), title: "Show one step" });
  #stepButtons = h(
    ".joined",
    h("button", { "aria-label": "Previous step", onclick: () => this.#turn(-1) }, "‹"),
    this.#stepButton,
    h("button", { "aria-label": "Next step", onclick: () => this.#turn(1) }, "›"),
  );

  /** @param {Api.Report} report @param {Api.SourceReport[]} traced */
  constructor(report, traced, origin) {
    this.#report = report;
    this.#origin = origin;
    this.#subjects = new Subjects(report, traced);
    this.#atFault = sourcesAtFault(report);
    this.#sources = new Map(report.sources.map((source) => [source.name, source]));
    const { view, element, readout } = this.#chart;
    const all = h("button", { onclick: () => view.showAll() }, "Show all");
    const kinds = Object.values(KINDS).map(({ colour, title }) => [colour, title]);
    const shown = () => this.#subject.sources.map((source) => source.name);
    const picker = traced.length > 1 && this.#picker(traced);
    const perfetto =
      picker &&
      origin.daemon &&
      perfettoButton(origin.daemon, "These in Perfetto", origin.id, shown);
    this.element = card(
      { title: "Timeline", about: this.#about, tools: [this.#stepButtons, all, view.buttons()] },
      origin.windows.length > 0 && this.#windowList(),
      element,
      readout,
      h(".row", picker, perfetto, legend(Object.fromEntries(kinds), "end")),
      caveats(origin.leftOut),
    );
    const [worst] = findingsOf(report);
    if (origin.windows.length) this.#show(this.#subjectOfWindow(origin.windows[0]));
    else this.#show(worst ? this.#subjects.ofFinding(worst) : this.#subjects.ofTypicalStep());
  }

  /** Return a button that leads to a finding, unless a file lacks it. @param {Api.Finding} finding */
  linkTo(finding) {
    const { windows } = this.#origin;
    const position = findingsOf(this.#report).indexOf(finding);
    const window = windows.find((each) => each.findings.includes(position));
    const subject = () =>
      window ? this.#subjectOfWindow(window) : this.#subjects.ofFinding(finding);
    const onclick = () => this.#goTo(subject());
    return (window || !windows.length) && h("button", { onclick }, "Show on the timeline");
  }

  /** @param {Api.SourceReport} source @param {Api.StepReport} step */
  showStep(source, step) {
    this.#goTo(this.#subjects.withPeer([source], step));
  }

  #goTo(subject) {
    this.#show(subject);
    this.element.scrollIntoView({ block: "start" });
    this.#chart.panes[0].rows.focus({ preventScroll: true });
  }

  /** @param {Subject} subject */
  #show(subject) {
    this.#showSources(subject);
    if (subject.step) this.#chart.showStretch(subject.step.start_ms, subject.step.ms);
    else this.#chart.view.showAll();
  }

  /** @param {Subject} subject */
  #showSources(subject) {
    this.#subject = subject;
    const { sources, step, peer } = subject;
    const peers = sources.map((source) => source.name);
    const isMeasured = sources.every((source) => source.clock_bound_ns != null);
    const panes = sources.map((source) => {
      const pane = this.#chart.panes.find((it) => it.source === source) ?? this.#newPane(source);
      const isAtFault = this.#atFault.has(source.name);
      const peerRole = this.#atFault.has(peers[0]) ? "healthy peer" : "typical peer";
      pane.shiftMs = isMeasured ? 0 : shiftMs(source, sources[0], step);
      pane.introduce({
        isAtFault,
        peers,
        role: isAtFault ? "at fault" : source === peer && peerRole,
      });
      return pane;
    });
    this.#chart.show(panes);
    this.#stepButtons.hidden = !sources[0].steps.length;
    const boundMs = maxOf(sources.map((source) => source.clock_bound_ns ?? 0)) / 1e6;
    const clocks = isMeasured
      ? boundMs > 0 && `The sources are aligned to within ${time(boundMs)}`
      : "Clocks were not measured, so the sources may be out of line";
    fill(this.#about, sources.length > 1 && clocks);
  }

  /** @param {Api.SourceReport} source */
  #newPane(source) {
    return new Pane(source, this.#eventsOf(source), () => {
      this.#change(this.#subject.sources.filter((each) => each !== source));
      this.#chart.panes[0].rows.focus({ preventScroll: true });
    });
  }

  /** @param {Api.SourceReport} source */
  #eventsOf(source) {
    const { daemon, windows } = this.#origin;
    if (daemon) return new ServedEvents(daemon, source.name, () => this.#chart.refresh());
    const isOverview = !windows.length && source.activity;
    return isOverview ? new OverviewEvents(source) : new EmbeddedEvents(windows, source.name);
  }

  /** Show other sources. The view stays, unless the axis was a source's own and that is gone. */
  #change(sources) {
    const [{ view, panes }, number] = [this.#chart, this.#stepInView()?.number];
    const movedMs = panes.find((pane) => pane.source === sources[0]).shiftMs;
    const [from, to] = [view.from - movedMs, view.to - movedMs];
    this.#showSources({ ...this.#subject, sources, step: stepNumbered(sources[0], number) });
    view.set(from, to);
  }

  /** @param {Api.SourceReport[]} traced */
  #picker(traced) {
    const suggestions = h("datalist", { id: "timeline-sources" });
    const isAbsent = (source) => !this.#subject.sources.includes(source);
    const suggest = () => {
      const text = input.value.trim().toLowerCase();
      const found = traced.filter((it) => isAbsent(it) && it.name.toLowerCase().includes(text));
      const options = found.slice(0, MAX_SUGGESTIONS).map(({ name }) => h("option", name));
      input.setCustomValidity("");
      fill(suggestions, options);
    };
    const onchange = () => {
      const [source, { sources }] = [this.#sources.get(input.value.trim()), this.#subject];
      if (input.value && (!source || sources.length >= MAX_PANES)) {
        const full = `The timeline shows at most ${MAX_PANES} sources. Remove one first.`;
        input.setCustomValidity(source ? full : "No source has this name.");
        return input.reportValidity();
      }
      if (source && isAbsent(source)) this.#change([...sources, source]);
      input.value = "";
      suggest();
    };
    const label = { placeholder: "Add a source", "aria-label": "Add a source" };
    const listeners = { onfocus: suggest, oninput: suggest, onchange };
    const input = h("input", { ...label, ...listeners, list: suggestions.id, autocomplete: "off" });
    return [input, suggestions];
  }

  /** Say what a one-file report holds, with a way to each part. */
  #windowList() {
    const firsts = this.#origin.windows.filter((each) => this.#windowsLike(each)[0] === each);
    const links = firsts.map((window) => {
      const onclick = () => this.#show(this.#subjectOfWindow(window));
      return h("button.link", { onclick }, window.title);
    });
    return h(".row.soft.windows", "In this file:", links);
  }

  /** Sources whose clocks lie far apart have a window each. @param {Api.TimelineWindow} window */
  #windowsLike({ step, findings }) {
    return this.#origin.windows.filter(
      (it) => it.step === step && `${it.findings}` === `${findings}`,
    );
  }

  /** @param {Api.TimelineWindow} window @returns {Subject} */
  #subjectOfWindow(window) {
    const { step: number, from_ms, to_ms } = window;
    const names = this.#windowsLike(window).flatMap((it) => it.sources.map(({ name }) => name));
    const sources = [...new Set(names)].map((name) => this.#sources.get(name));
    const inWindow = (it) => it.number === number && it.start_ms < to_ms && it.start_ms >= from_ms;
    const unlisted = number != null && { number, start_ms: from_ms, ms: to_ms - from_ms };
    const step = /** @type {any} */ (sources[0].steps.find(inWindow) ?? unlisted);
    return { sources, step, peer: number != null && sources.length > 1 && sources.at(-1) };
  }

  /** Return the first source's step in the middle of the view, unless the view holds many. */
  #stepInView() {
    const { middle, span } = this.#chart.view;
    const step = stepAt(this.#subject.sources[0], middle);
    return step && span <= MAX_STEPS_IN_VIEW * step.ms ? step : null;
  }

  /** Show the next step that the report lists, the one before, or for 0 the nearest. */
  #turn(by) {
    const { steps } = this.#subject.sources[0];
    const begun = steps.findLastIndex((step) => step.start_ms <= this.#chart.view.middle);
    const step = steps[Math.max(0, begun + by)] ?? steps.at(-1);
    this.#show({ ...this.#subject, step });
  }

  #showFigures() {
    const step = this.#stepInView();
    this.#stepButton.textContent = step ? `Step ${step.number}` : "One step";
    for (const pane of this.#chart.panes)
      pane.showFigures(step && stepAt(pane.source, step.start_ms + step.ms / 2 - pane.shiftMs));
  }
}

/** @param {Api.SourceReport} source */
const stepAt = ({ steps }, ms) => steps.find((it) => it.start_ms <= ms && ms < it.start_ms + it.ms);

/**
 * Return how far to move a source whose clock was not measured, if it lies far from `lead`.
 * @param {Api.SourceReport} source @param {Api.SourceReport} lead @param {Api.StepReport} step
 */
function shiftMs(source, lead, step) {
  const own = step && stepNumbered(source, step.number);
  if (own)
    return Math.abs(step.start_ms - own.start_ms) > step.ms ? step.start_ms - own.start_ms : 0;
  const startOf = (each) => each.activity?.start_ms ?? each.steps[0]?.start_ms ?? 0;
  const lengthMs = lead.activity
    ? lead.activity.bin_ms * lead.activity.bins.length
    : lead.step_count * lead.step_ms;
  const apartMs = startOf(lead) - startOf(source);
  return Math.abs(apartMs) > lengthMs ? apartMs : 0;
}
