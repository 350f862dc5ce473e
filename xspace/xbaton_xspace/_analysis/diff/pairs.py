"""Pairing the sources of two reports, and finding a period over which their times compare.

Without steps a report holds totals, which grow with the capture's length and with the traffic. So
they are divided by the calls of the largest span that both sides have.
"""

import math
from collections.abc import Container, Iterator, Sequence
from dataclasses import dataclass
from operator import attrgetter

from xbaton_core.text import plural
from xbaton_xspace._analysis.diff.changes import Period
from xbaton_xspace._analysis.history.jobs import short_list
from xbaton_xspace._analysis.reduce.spans import may_wait_for_requests
from xbaton_xspace._analysis.report import Report, SourceReport, SpanLatency
from xbaton_xspace._analysis.significance import student_tail

_SIGNIFICANCE = 0.05
_OTHER_SIZE = "if the job changed its size, each rank's work may have changed with it"


class IncomparableError(Exception):
    """Two reports cannot be compared."""


@dataclass(frozen=True, slots=True)
class Side:
    source: SourceReport
    scale: float
    """The factor that turns the source's costs into times for one period."""
    period_ms: float

    @property
    def own_ms(self) -> float:
        """A step's time outside collectives."""
        return self.period_ms - (self.source.wait_ms or 0)


@dataclass(frozen=True, slots=True)
class Pair:
    old: Side
    new: Side
    source_count: int
    """How many sources the larger report has. The more it has, the less it lists of each."""

    @property
    def name(self) -> str:
        return self.new.source.name

    @property
    def sources(self) -> tuple[SourceReport, SourceReport]:
        return self.old.source, self.new.source

    @property
    def is_mixed(self) -> bool:
        """Whether one side comes from a diagnosis, and the other from a capture."""
        return bool(self.old.source.history) != bool(self.new.source.history)

    @property
    def has_details(self) -> bool:
        return not any(each.is_brief for each in self.sources)


def pair_up(before: Report, after: Report) -> tuple[Period, list[Pair], list[str]]:
    """Return the period, the pairs, and warnings about sources that have no true counterpart."""
    count = max(len(before.sources), len(after.sources))
    stepping = [[each for each in report.sources if each.step_ms] for report in (before, after)]
    if all(stepping):
        matches, notes = _match(*stepping)
        return "step", [Pair(_per_step(old), _per_step(new), count) for old, new in matches], notes
    traced = [[each for each in report.sources if each.costs] for report in (before, after)]
    matches, notes = _match(*traced) if all(traced) else ([], [])
    if pairs := [Pair(*_per_call(*each), count) for each in matches if shared_spans(*each)]:
        if lacking := len(matches) - len(pairs):
            notes.append(f"left out: {plural(lacking, 'source')} without a span on both sides")
        return "call", pairs, notes
    if matches and not any(stepping):
        return "trace", [Pair(_in_all(old), _in_all(new), count) for old, new in matches], notes
    if not any(stepping) and not any(traced):
        raise IncomparableError("neither has steps or ops; capture for longer, or mark steps")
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
            lone = [*_lone("before", old, new), *_lone("after", new, old)]
            return pairs, [f"left out: {', and '.join(lone)}; {_OTHER_SIZE}"] if lone else []
    if len(before) != len(after):
        raise IncomparableError(
            f"their sources differ in number ({len(before):,} and {len(after):,}), and share no "
            "rank or name"
        )
    notes = ["the sources share no rank or name, so they are paired in order"]
    if len(before) == 1:
        ranks = before[0].rank, after[0].rank
        notes = [] if None in ranks else [f"this compares rank {ranks[0]} with rank {ranks[1]}"]
    return list(zip(before, after, strict=True)), notes


def _lone(side: str, own: dict[object, SourceReport], other: Container[object]) -> Iterator[str]:
    if names := [source.name for key, source in own.items() if key not in other]:
        yield f"{plural(len(names), 'source')} only {side} ({short_list(names)})"


def _per_step(source: SourceReport) -> Side:
    return Side(source, 1, source.step_ms or 0)


def _per_call(old: SourceReport, new: SourceReport) -> tuple[Side, Side]:
    spans = zip((old, new), shared_spans(old, new)[0], strict=True)
    was, now = (Side(it, (it.step_count or 1) / span.count, span.mean_ms) for it, span in spans)
    return was, now


def _in_all(source: SourceReport) -> Side:
    return Side(source, 1, sum(cost.ms for cost in source.costs))
