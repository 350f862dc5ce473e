// Choosing what the timeline shows: which step of which source, and beside which peer.

import { sourcesAtFault } from "./findings.js";

const MAX_AT_FAULT = 2;

/**
 * Sources to show, the last of which may be a peer. Without a `step`, of the first, show everything.
 * @typedef {{ sources: Api.SourceReport[], step?: Api.StepReport, peer?: Api.SourceReport }} Subject
 */

const medianBy = (items, key) => items.toSorted((a, b) => key(a) - key(b))[(items.length - 1) >> 1];
const largestBy = (items, key) => items.reduce((a, b) => (key(b) > key(a) ? b : a), items[0]);
const excess = (sourceOrStep) => sourceOrStep.excess_ms ?? 0;
const typicalStep = (source) => medianBy(sharedSteps(source), (step) => step.ms);
const slowestStep = (source) => largestBy(sharedSteps(source), (step) => step.excess_ms ?? step.ms);
/** @param {Api.SourceReport} source */
export const stepNumbered = (source, number) => source.steps.find((it) => it.number === number);

/** Return the steps that a peer recorded too, or else all. @param {Api.SourceReport} source */
function sharedSteps({ steps }) {
  const shared = steps.filter((step) => step.excess_ms != null);
  return shared.length ? shared : steps;
}

/**
 * Return the median of the steps in which a source is later than on average. Its very
 * slowest step may be a hiccup with another cause.
 * @param {Api.SourceReport} source
 */
function typicalLateStep(source) {
  const late = sharedSteps(source).filter((step) => step.excess_ms > excess(source));
  return medianBy(late, excess) ?? typicalStep(source);
}

/** @param {Api.SourceReport[]} sources */
function typical(sources) {
  const stepping = sources.filter((source) => source.step_count);
  return medianBy(stepping.length ? stepping : sources, excess);
}

export class Subjects {
  #report;
  #traced;
  #atFault;

  /** @param {Api.Report} report @param {Api.SourceReport[]} traced Those whose events are at hand. */
  constructor(report, traced) {
    this.#report = report;
    this.#traced = traced;
    this.#atFault = sourcesAtFault(report);
  }

  /**
   * Add a typical source that is not at fault, from the same stage if there is one.
   * @param {Api.SourceReport[]} leads @returns {Subject}
   */
  withPeer(leads, step) {
    const healthy = this.#traced.filter((it) => !this.#atFault.has(it.name) && !leads.includes(it));
    const alike = healthy.filter((each) => each.stage === leads[0].stage);
    const peer = typical(alike.length ? alike : healthy);
    return { sources: peer ? [...leads, peer] : leads, step, peer };
  }

  ofTypicalStep() {
    const lead = typical(this.#traced);
    return this.withPeer([lead], typicalStep(lead));
  }

  /** @param {Api.Finding} finding */
  ofFinding({ kind, sources, steps }) {
    const named = new Set(sources);
    const own = (all) => all.filter((source) => named.has(source.name)).slice(0, MAX_AT_FAULT);
    const leads = [own(this.#traced), own(this.#report.sources)].find((some) => some.length) ?? [
      // Nobody in particular is at fault, but one source may be late in some step.
      kind === "uneven_work"
        ? largestBy(this.#traced, (source) => excess(slowestStep(source) ?? source))
        : typical(this.#traced),
    ];
    const [lead] = leads;
    const listed = steps.map((number) => stepNumbered(lead, number)).find(Boolean);
    const isOccasional = steps.length > 0 || kind === "uneven_work";
    const choose = isOccasional ? slowestStep : named.size ? typicalLateStep : typicalStep;
    const step = listed ?? choose(lead);
    // A hang begins where the steps end.
    return this.withPeer(leads, kind === "hang" ? null : step);
  }
}
