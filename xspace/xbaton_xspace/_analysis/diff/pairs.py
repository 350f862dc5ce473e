"""Pairing the sources of two reports, and finding a period over which their times compare.

Without steps a report holds totals, which grow with the capture's length and with the traffic. So
they are divided by the calls of the largest span that both sides have.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from operator import attrgetter

from xbaton_core.text import plural
from xbaton_xspace._analysis.diff.changes import Period
from xbaton_xspace._analysis.reduce.spans import may_wait_for_requests
from xbaton_xspace._analysis.report import Report, SourceReport, SpanLatency
from xbaton_xspace._analysis.significance import student_tail

_SIGNIFICANCE = 0.05


class IncomparableError(Exception):
    """Two reports cannot be compared."""


@dataclass(frozen=True, slots=True)
class Side:
    source: SourceReport
    scale: float
    """The factor that turns the source's costs into times for one period."""
    period_ms: float


@dataclass(frozen=True, slots=True)
class Pair:
    old: Side
    new: Side

    @property
    def name(self) -> str:
        return self.new.source.name

    @property
    def sources(self) -> tuple[SourceReport, SourceReport]:
        return self.old.source, self.new.source


def pair_up(before: Report, after: Report) -> tuple[Period, list[Pair], list[str]]:
    """Return the period, the pairs, and notes on how they were found."""
    stepping = [[each for each in report.sources if each.step_ms] for report in (before, after)]
    if all(stepping):
        matches, notes = _match(*stepping)
        return "step", [Pair(*map(_per_step, each)) for each in matches], notes
    traced = [[each for each in report.sources if each.costs] for report in (before, after)]
    matches, notes = _match(*traced) if all(traced) else ([], [])
    if pairs := [_per_call(*each) for each in matches if shared_spans(*each)]:
        if lacking := len(matches) - len(pairs):
            notes.append(f"left out: {plural(lacking, 'source')} without a span on both sides")
        return "call", pairs, notes
    if matches and not any(stepping):
        return "trace", [Pair(*map(_in_all, each)) for each in matches], notes
    is_first = bool(stepping[1]) or not traced[0]
    which = "the first" if is_first and not stepping[0] else "the second"
    raise IncomparableError(f"{which} has no steps; capture for longer, or mark them")


def shared_spans(old: SourceReport, new: SourceReport) -> list[tuple[SpanLatency, SpanLatency]]:
    """Return the spans of work that both sides have, largest first."""
    later = {span.name: span for span in new.spans if not may_wait_for_requests(span.name)}
    return [(span, later[span.name]) for span in old.spans if span.name in later and span.mean_ms]


def is_clear(change_ms: float, deviations_ms: Sequence[float], counts: Sequence[int]) -> bool:
    """Whether the difference of two means is beyond the noise of their samples."""
    if (degrees := min(counts) - 1) < 1:
        return False
    variances = (each**2 / (count - 1) for each, count in zip(deviations_ms, counts, strict=True))
    return student_tail(abs(change_ms), math.sqrt(sum(variances)), degrees) < _SIGNIFICANCE / 2


def _match(
    before: list[SourceReport], after: list[SourceReport]
) -> tuple[list[tuple[SourceReport, SourceReport]], list[str]]:
    """Match sources by rank, since a job's next run may get other hosts; else by name or order."""
    for key in attrgetter("rank"), attrgetter("name"):
        old, new = ({key(source): source for source in side} for side in (before, after))
        is_unique = (len(old), len(new)) == (len(before), len(after)) and None not in old | new
        if is_unique and (pairs := [(old[each], new[each]) for each in new if each in old]):
            alone = len(before) + len(after) - 2 * len(pairs)
            note = f"left out: {plural(alone, 'source')} that only one side has"
            return pairs, [note] if alone else []
    if len(before) != len(after):
        raise IncomparableError("their sources differ in number, and share no rank or name")
    note = "the sources share no rank or name, so they are paired in order"
    return list(zip(before, after, strict=True)), [note] * (len(before) > 1)


def _per_step(source: SourceReport) -> Side:
    return Side(source, 1, source.step_ms or 0)


def _per_call(old: SourceReport, new: SourceReport) -> Pair:
    spans = zip((old, new), shared_spans(old, new)[0], strict=True)
    return Pair(*(Side(it, (it.step_count or 1) / span.count, span.mean_ms) for it, span in spans))


def _in_all(source: SourceReport) -> Side:
    return Side(source, 1, sum(cost.ms for cost in source.costs))
