"""Deciding whether a job became slower, by its steps, its spans or a server's work."""

from collections.abc import Iterator, Sequence
from functools import partial
from statistics import fmean
from typing import NamedTuple

from xbaton_core.text import plural, printable
from xbaton_xspace._analysis.compare.causes import in_ms
from xbaton_xspace._analysis.diff import parts, serving
from xbaton_xspace._analysis.diff.changes import Diff, Period, SourceChange
from xbaton_xspace._analysis.diff.pairs import Pair, is_clear, pair_up
from xbaton_xspace._analysis.report import Report

_MAX_SPANS = 200
_STEP, _WORK, _TRACE = "a step", "a step's work", "the traced time"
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

    def exceeds(self, threshold: float) -> bool:
        return self.after_ms > (1 + threshold) * self.before_ms


def compare(before: Report, after: Report, threshold: float) -> Diff:
    """Compare reports. A regression must exceed both the noise and the fraction `threshold`."""
    period, pairs, notes = pair_up(before, after)
    in_lockstep = period == "step" and bool(before.collectives or after.collectives)
    steps = [_step_change(pair, in_lockstep=in_lockstep) for pair in pairs if period == "step"]
    measures = [each for pair in pairs for each in _measures(pair, period, in_lockstep=in_lockstep)]
    grown = [each for each in measures if each.exceeds(threshold)]
    clear = [each for each in grown if each.is_clear]
    doubts = [_TOTALS] * (period == "trace")
    if grown and not clear and not doubts:
        doubts.append(
            f"the growth is within the {period}-to-{period} noise; capture more {period}s"
        )
    servers = [pair for pair, step in zip(pairs, steps, strict=False) if step.is_traffic]
    if any(serving.assumed_idle_growth_ms(it) > threshold * it.old.period_ms for it in servers):
        doubts.append(_ASSUMED_IDLE)
    opening = "Slower" if clear else "No clear regression" if doubts else "No regression"
    notes += doubts
    if clear and period == "step" and all(map(_lacks_spans_for_its_growth, pairs)):
        notes.append(_MAYBE_IDLE)
    if any(source.history for pair in pairs for source in pair.sources):
        notes.append("a diagnosis does not time collectives, so they count as a source's own time")
    if servers:  # Where traffic changed, a span says more than the step of any replica does.
        measures.sort(key=lambda each: each.subject == _STEP)
    spans = [change for pair in pairs for change, _ in serving.span_changes(pair)]
    spans.sort(key=lambda each: (not each.is_clear, each.before_ms - each.after_ms))
    detailed = [pair for pair in pairs if not any(each.is_brief for each in pair.sources)]
    changed = partial(parts.changed_parts, has_steps=period == "step")
    return Diff(
        regressed=bool(clear),
        headline=f"{opening}: {_describe(measures, threshold)}.",
        before_ms=round(fmean(pair.old.period_ms for pair in pairs), 4),
        after_ms=round(fmean(pair.new.period_ms for pair in pairs), 4),
        sources=sorted(steps, key=lambda each: -each.own_change_ms),
        ops=changed(detailed, parts.ops_of),
        # A caveat on either report, such as a missing rank or a hang, applies to the diff too.
        notes=notes + _caveats(before, after),
        per=period,
        spans=spans[:_MAX_SPANS],
        kernels=changed(detailed, parts.kernels_of),
        lines=changed(detailed, parts.lines_of),
        device=changed(pairs, parts.device_times_of),
    )


def _lacks_spans_for_its_growth(pair: Pair) -> bool:
    is_bare = not any(each.spans or each.wait_ms or each.history for each in pair.sources)
    return is_bare and serving.has_changed_outside_work(pair)


def _step_change(pair: Pair, *, in_lockstep: bool) -> SourceChange:
    old, new = pair.sources
    old_ms, new_ms = pair.old.period_ms, pair.new.period_ms
    own_ms = round(new_ms - (new.wait_ms or 0) - old_ms + (old.wait_ms or 0), 4)
    deviations_ms = old.step_deviation_ms or 0, new.step_deviation_ms or 0
    is_real = is_clear(new_ms - old_ms, deviations_ms, (old.step_count, new.step_count))
    is_traffic = not in_lockstep and serving.is_traffic(pair)
    return SourceChange(pair.name, old_ms, new_ms, own_ms, is_real, is_traffic)


def _measures(pair: Pair, period: Period, *, in_lockstep: bool) -> Iterator[_Measure]:
    """Yield the times that say how fast a source is, the most telling first."""
    if period == "trace":
        yield _Measure(_TRACE, pair.old.period_ms, pair.new.period_ms, is_clear=False)
        return
    step = _step_change(pair, in_lockstep=in_lockstep) if period == "step" else None
    # Few requests make a replica's steps too noisy to show that traffic changed them.
    has_spans = not in_lockstep and serving.may_serve(pair) and any(serving.span_changes(pair))
    if step and not step.is_traffic and (step.is_clear or not has_spans):
        yield _Measure(_STEP, step.before_ms, step.after_ms, step.is_clear)
    if not step or (not in_lockstep and serving.may_serve(pair)):
        for span, is_major in serving.span_changes(pair):
            if is_major:
                subject = f"a call of {printable(span.name)}"
                yield _Measure(subject, span.before_ms, span.after_ms, span.is_clear)
    if step and step.is_traffic and not any(serving.span_changes(pair)):
        old_ms, new_ms = map(serving.work_ms, pair.sources)
        yield _Measure(_WORK, old_ms, new_ms, serving.has_work_clearly_changed(pair))


def _describe(measures: Sequence[_Measure], threshold: float) -> str:
    """Describe the first measure that clearly grew, or else the first that grew, or the first."""
    grown = [each for each in measures if each.exceeds(threshold)]
    subject = max(grown, key=lambda each: each.is_clear, default=measures[0]).subject
    alike = [each for each in measures if each.subject == subject]
    clear = [each for each in grown if each.subject == subject and each.is_clear]
    # With a few slow sources among many, the mean over all would hide the regression.
    is_hidden = subject != _STEP or not _mean(alike).exceeds(threshold)
    is_local = is_hidden and 0 < len(clear) < len(alike)
    where = f" on {plural(len(clear), 'source')}" if is_local else ""
    _, old_ms, new_ms, _ = _mean(clear if is_local else alike)
    return (
        f"{subject}{where} went from {in_ms(old_ms)} to {in_ms(new_ms)} "
        f"({new_ms / old_ms - 1:+.1%}, and the threshold is {threshold * 100:g}%)"
    )


def _mean(measures: Sequence[_Measure]) -> _Measure:
    return measures[0]._replace(
        before_ms=fmean(each.before_ms for each in measures),
        after_ms=fmean(each.after_ms for each in measures),
    )


def _limits(report: Report) -> list[str]:
    """Return the notes, and whatever else makes the report's means a poor measure."""
    is_in_doubt = report.verdict == "unknown" and len(report.sources) > 1 and not report.findings
    pauses = [each.text for each in report.findings if each.kind in ("hang", "died", "stall")]
    return report.notes + [report.headline] * is_in_doubt + pauses[:1]


def _caveats(before: Report, after: Report) -> list[str]:
    old, new = map(_limits, (before, after))
    only_before = [f"before: {text}" for text in old if text not in new]
    return only_before + [text if text in old else f"after: {text}" for text in new]
