"""Deciding whether a job became slower, by its steps, its spans or a server's work."""

from collections.abc import Iterator, Sequence
from functools import partial
from statistics import fmean
from typing import NamedTuple

from xbaton_core.text import distinct, plural, printable
from xbaton_xspace._analysis.compare.causes import in_ms
from xbaton_xspace._analysis.diff import parts, serving
from xbaton_xspace._analysis.diff.caveats import caveats_of, mismatches_of, stoppages_of
from xbaton_xspace._analysis.diff.changes import Diff, Outcome, Period, SingleSteps, SourceChange
from xbaton_xspace._analysis.diff.explaining import explain
from xbaton_xspace._analysis.diff.findings import changed_findings
from xbaton_xspace._analysis.diff.pairs import Pair, is_clear, pair_up
from xbaton_xspace._analysis.garbage import without_collection
from xbaton_xspace._analysis.report import Report

_MAX_SPANS = 200
_STEP, _WORK, _TRACE = "a step", "a step's work", "the traced time"
_OPENINGS: dict[Outcome, str] = {
    "slower": "Slower",
    "faster": "No regression",
    "same": "No regression",
    "unclear": "No clear regression",
}
_TOTALS = (
    "without steps or spans these are totals for whole traces, and their noise is unknown; mark "
    "steps with xbaton_agent.step(), or put the work in xbaton_agent.span()"
)
_ASSUMED_IDLE = (
    "steps grew in time that is untraced or named like a wait, which is taken for a server's time "
    "between requests; put it in a span named idle if so, and else in one such as load"
)
_MAYBE_IDLE = (
    "steps grew in untraced time; if this is a server, that may be less traffic, and a span around "
    "each request would tell"
)


class _Measure(NamedTuple):
    """One time on one source, by which the outcome is decided."""

    subject: str
    before_ms: float
    after_ms: float
    is_clear: bool
    source: str

    def exceeds(self, threshold: float) -> bool:
        return self.after_ms > (1 + threshold) * self.before_ms

    def falls_short(self, threshold: float) -> bool:
        return self.after_ms < (1 - threshold) * self.before_ms


@without_collection()
def compare(before: Report, after: Report, threshold: float, warnings: Sequence[str] = ()) -> Diff:
    """Compare reports. A regression must exceed both the noise and the fraction `threshold`.

    `warnings` are the differences between the captures that their reports do not show.
    """
    period, pairs, unpaired = pair_up(before, after)
    in_lockstep = period == "step" and bool(before.collectives or after.collectives)
    steps = [_step_change(pair, in_lockstep=in_lockstep) for pair in pairs if period == "step"]
    servers = [pair for pair, step in zip(pairs, steps, strict=False) if step.is_traffic]
    measures = [each for pair in pairs for each in _measures(pair, period, in_lockstep=in_lockstep)]
    if servers:  # Where traffic changed, a span says more than the step of any replica does.
        measures.sort(key=lambda each: each.subject == _STEP)
    deciding = _deciding(measures, threshold)

    misfits = [*stoppages_of(before, after), *mismatches_of(pairs)]
    doubts = [_TOTALS] if period == "trace" else _noise_doubts(deciding, threshold, period, pairs)
    if any(serving.assumed_idle_growth_ms(it) > threshold * it.old.period_ms for it in servers):
        doubts.append(_ASSUMED_IDLE)
    outcome = _outcome(deciding, threshold, is_in_doubt=bool(doubts or misfits))
    warnings = [*misfits, *warnings, *unpaired]
    notes = warnings + doubts
    if outcome == "slower" and period == "step" and all(map(_lacks_spans_for_its_growth, pairs)):
        notes.append(_MAYBE_IDLE)
    if any(source.history for pair in pairs for source in pair.sources):
        notes.append("a diagnosis does not time collectives, so they count as a source's own time")

    spans = [change for pair in pairs for change, _ in serving.span_changes(pair)]
    spans.sort(key=lambda each: (not each.is_clear, each.before_ms - each.after_ms))
    detailed = [pair for pair in pairs if pair.has_details]
    names = {each.source for each in deciding}
    # In lock-step every rank takes part in each step, whichever of them show the change clearly.
    subjects = pairs if in_lockstep else [pair for pair in pairs if pair.name in names]
    lead, cause = explain(subjects, outcome, period, after if outcome == "slower" else before)
    changed = partial(parts.changed_parts, has_steps=period == "step")
    return Diff(
        regressed=outcome == "slower",
        headline=f"{_OPENINGS[outcome]}: {_describe(deciding, measures, threshold)}.",
        before_ms=round(fmean(pair.old.period_ms for pair in pairs), 4),
        after_ms=round(fmean(pair.new.period_ms for pair in pairs), 4),
        sources=sorted(steps, key=lambda each: -each.own_change_ms),
        ops=changed(detailed, parts.ops_of),
        notes=distinct([*notes, *caveats_of(before, after)]),
        per=period,
        spans=spans[:_MAX_SPANS],
        kernels=changed(detailed, parts.kernels_of),
        lines=changed(detailed, parts.lines_of),
        device=changed(pairs, parts.device_times_of),
        outcome=outcome,
        cause=None if misfits else cause,
        warnings=warnings,
        findings=changed_findings(before, after, pairs),
        steps=_step_times(lead) if period == "step" else None,
    )


def _step_times(pair: Pair) -> SingleSteps | None:
    old_ms, new_ms = ([step.ms for step in source.steps] for source in pair.sources)
    is_thinned = any(source.step_stride > 1 for source in pair.sources)
    return SingleSteps(pair.name, old_ms, new_ms, is_thinned) if old_ms and new_ms else None


def _lacks_spans_for_its_growth(pair: Pair) -> bool:
    is_bare = not any(each.spans or each.wait_ms or each.history for each in pair.sources)
    return is_bare and serving.has_changed_outside_work(pair)


def _step_change(pair: Pair, *, in_lockstep: bool) -> SourceChange:
    old, new = pair.sources
    old_ms, new_ms = pair.old.period_ms, pair.new.period_ms
    own_ms = round(pair.new.own_ms - pair.old.own_ms, 4)
    deviations_ms = old.step_deviation_ms or 0, new.step_deviation_ms or 0
    is_real = is_clear(new_ms - old_ms, deviations_ms, (old.step_count, new.step_count))
    is_traffic = not in_lockstep and serving.is_traffic(pair)
    return SourceChange(pair.name, old_ms, new_ms, own_ms, is_real, is_traffic, new.rank)


def _measures(pair: Pair, period: Period, *, in_lockstep: bool) -> Iterator[_Measure]:
    """Yield the times that say how fast a source is, the most telling first."""
    measure = partial(_Measure, source=pair.name)
    if period == "trace":
        yield measure(_TRACE, pair.old.period_ms, pair.new.period_ms, is_clear=False)
        return
    step = _step_change(pair, in_lockstep=in_lockstep) if period == "step" else None
    # Few requests make a replica's steps too noisy to show that traffic changed them.
    has_spans = not in_lockstep and serving.may_serve(pair) and any(serving.span_changes(pair))
    if step and not step.is_traffic and (step.is_clear or not has_spans):
        yield measure(_STEP, step.before_ms, step.after_ms, step.is_clear)
    if not step or (not in_lockstep and serving.may_serve(pair)):
        for span, is_major in serving.span_changes(pair):
            if is_major:
                subject = f"a call of {printable(span.name)}"
                yield measure(subject, span.before_ms, span.after_ms, span.is_clear)
    if step and step.is_traffic and not any(serving.span_changes(pair)):
        old_ms, new_ms = map(serving.work_ms, pair.sources)
        yield measure(_WORK, old_ms, new_ms, serving.has_work_clearly_changed(pair))


def _deciding(measures: Sequence[_Measure], threshold: float) -> list[_Measure]:
    """Return the measures that the headline is about, which all have the same subject.

    The subject is the first that clearly grew, or else the first that grew, or the first.
    """
    grown = [each for each in measures if each.exceeds(threshold)]
    subject = max(grown, key=lambda each: each.is_clear, default=measures[0]).subject
    alike = [each for each in measures if each.subject == subject]
    clear = [each for each in grown if each.subject == subject and each.is_clear]
    # With a few slow sources among many, the mean over all would hide the regression.
    is_hidden = subject != _STEP or not _mean(alike).exceeds(threshold)
    return clear if is_hidden and clear else alike


def _noise_doubts(
    deciding: Sequence[_Measure], threshold: float, period: Period, pairs: Sequence[Pair]
) -> list[str]:
    """Return a note if a change is beyond the threshold, but may be chance."""
    moved = [each for each in deciding if each.exceeds(threshold)]
    change = "growth" if moved else "fall"
    if not moved and _mean(deciding).falls_short(threshold):
        moved = [each for each in deciding if each.falls_short(threshold)]
    if not moved or any(each.is_clear for each in moved):
        return []
    if period == "step" and all(min(it.step_count for it in pair.sources) < 2 for pair in pairs):
        return [f"one step cannot tell the {change} from noise; capture more steps"]
    return [f"the {change} is within the {period}-to-{period} noise; capture more {period}s"]


def _outcome(deciding: Sequence[_Measure], threshold: float, *, is_in_doubt: bool) -> Outcome:
    if any(each.is_clear and each.exceeds(threshold) for each in deciding):
        return "slower"
    if is_in_doubt:
        return "unclear"
    return "faster" if _mean(deciding).falls_short(threshold) else "same"


def _describe(deciding: Sequence[_Measure], measures: Sequence[_Measure], threshold: float) -> str:
    subject, old_ms, new_ms, *_ = _mean(deciding)
    is_local = len(deciding) < sum(each.subject == subject for each in measures)
    where = f" on {plural(len(deciding), 'source')}" if is_local else ""
    return (
        f"{subject}{where} went from {in_ms(old_ms)} to {in_ms(new_ms)} "
        f"({new_ms / old_ms - 1:+.1%}, and the threshold is {threshold * 100:g}%)"
    )


def _mean(measures: Sequence[_Measure]) -> _Measure:
    return measures[0]._replace(
        before_ms=fmean(each.before_ms for each in measures),
        after_ms=fmean(each.after_ms for each in measures),
    )
