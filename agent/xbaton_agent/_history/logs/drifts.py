"""Deciding when slower steps or rising memory have lasted long enough to be an incident."""

from bisect import bisect_left
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import groupby
from statistics import median

from xbaton_agent._history.logs.incident import Incident
from xbaton_agent._history.logs.steps import S, StepLog
from xbaton_core.history.trends import Change, find_growth, find_slowdown

_MIN_DRIFT_NS = 30 * S
_RECOVERED, _RECOVERED_RUNS = 1.05, 8
# Once a slowdown has passed, another must be this many times as long, or as bad, to be news.
_NEWS_FACTOR = 2
# But a few bursts say little of how long or bad the next may be, so there are these floors.
_MIN_PATIENCE_NS, _MAX_PATIENCE_NS, _MIN_URGENT_EXCESS = 600 * S, 1800 * S, 1.0
_FORGET_AFTER_NS = 86400 * S
_BURST, _ONE_RUN_BURST, _MIN_BURST_NS = 1.08, 1.15, 8 * S
_CALM_RUNS, _SEARCHED_RUNS = 5, 60
_REGROWTH_FACTOR, _REGROWTH_RISES = 1.5, 2
_MAX_SAMPLING_NS = 40 * S


@dataclass(slots=True)
class _Slowdown:
    start_ns: int
    """From when the job's own pace shows it."""
    began_ns: int
    """Earlier than that, if it began during a capture."""
    before_ns: float
    excess: float
    """How much longer the steps are, as a share."""
    patience_ns: int
    urgent_excess: float
    """With this excess it is an incident without waiting for `patience_ns`."""
    incident: Incident | None = None


class SlowdownWatch:
    """A slowdown that passes, as a busy neighbour's does, is learnt as a pause is.

    Until it ends, a neighbour's burst looks just like a lasting slowdown. So a job that has always
    kept its pace reports one promptly, and a job that has seen one pass waits to see if this does.
    """

    def __init__(self, incidents: deque[Incident], steps: StepLog) -> None:
        self._incidents, self._steps = incidents, steps
        self._open: list[_Slowdown] = []
        """Each came on top of the one before."""
        self._longest_ns = 0
        self._worst_excess = 0.0
        self._passed_ns = 0

    def is_new(self, now_ns: int) -> bool:
        """Whether steps have only just become slower. More samples now help to say why."""
        return bool(self._open) and now_ns < self._open[-1].start_ns + _MAX_SAMPLING_NS

    def check(self, starts_ns: Sequence[int], medians_ns: Sequence[int]) -> None:
        """`starts_ns` and `medians_ns` describe the runs of steps."""
        if not starts_ns:
            return
        now_ns, level_ns = starts_ns[-1], median(medians_ns[-_RECOVERED_RUNS:])
        if now_ns - self._passed_ns > _FORGET_AFTER_NS:
            self._longest_ns, self._worst_excess = 0, 0.0
        while self._open and level_ns < _RECOVERED * self._open[-1].before_ns:
            passed = self._open.pop()
            self._learn(now_ns - passed.start_ns, passed.excess, now_ns)
            _close(passed.incident, now_ns)
        if self._open and self._open[0].start_ns < starts_ns[0] and self._open[0].incident:
            _close(self._open.pop(0).incident, now_ns)  # It has become the usual pace.
        if not self._open and _has_burst(starts_ns[-_SEARCHED_RUNS:], medians_ns[-_SEARCHED_RUNS:]):
            self._learn(_MIN_BURST_NS, 0, now_ns)
        first = bisect_left(starts_ns, self._open[-1].start_ns) if self._open else 0
        if change := find_slowdown(medians_ns[first:]):
            self._begin(starts_ns[first + change.index], change)
        for each in self._open:
            age_ns, excess = now_ns - each.start_ns, level_ns / each.before_ns - 1
            each.excess = max(each.excess, excess)
            is_news = age_ns >= each.patience_ns or excess > each.urgent_excess
            if age_ns >= _MIN_DRIFT_NS and is_news and not each.incident:
                each.incident = Incident("slowdown", each.began_ns)
                self._incidents.append(each.incident)

    def end(self, now_ns: int) -> None:
        while self._open:
            _close(self._open.pop().incident, now_ns)

    def _begin(self, start_ns: int, change: Change) -> None:
        longer_ns = min(max(_NEWS_FACTOR * self._longest_ns, _MIN_PATIENCE_NS), _MAX_PATIENCE_NS)
        patience_ns = longer_ns if self._longest_ns else 0
        urgent_excess = max(_NEWS_FACTOR * self._worst_excess, _MIN_URGENT_EXCESS)
        excess = change.after / change.before - 1
        began_ns = self._steps.slow_since_ns(change, start_ns)
        self._open.append(
            _Slowdown(start_ns, began_ns, change.before, excess, patience_ns, urgent_excess)
        )

    def _learn(self, length_ns: int, excess: float, now_ns: int) -> None:
        self._longest_ns, self._passed_ns = max(self._longest_ns, length_ns), now_ns
        self._worst_excess = max(self._worst_excess, excess)


def _has_burst(starts_ns: Sequence[int], medians_ns: Sequence[int]) -> bool:
    """Whether steps were slower for a while, however briefly or slightly for an incident."""
    slow_ns = _BURST * median(medians_ns[-_RECOVERED_RUNS:])
    for is_slow, stretch in groupby(range(len(medians_ns)), lambda i: medians_ns[i] > slow_ns):
        indexes = list(stretch)
        first, end = indexes[0], indexes[-1] + 1
        factor = _BURST if indexes[1:] else _ONE_RUN_BURST
        if (
            is_slow
            and _CALM_RUNS <= first < end <= len(medians_ns) - _CALM_RUNS
            and starts_ns[end] - starts_ns[first] >= _MIN_BURST_NS
            and median(medians_ns[first:end]) > factor * median(medians_ns[:first][-_CALM_RUNS:])
        ):
            return True
    return False


class GrowthWatch:
    """Memory that has been reported is news again once it has risen twice as far, or by half."""

    def __init__(self, incidents: deque[Incident]) -> None:
        self._incidents = incidents
        self._incident: Incident | None = None
        self._news_bytes = 0.0

    def check(self, instants_ns: Sequence[int], sizes_bytes: Sequence[int]) -> None:
        if not instants_ns:
            return
        now_ns = instants_ns[-1]
        too_recent = len(instants_ns) - bisect_left(instants_ns, now_ns - _MIN_DRIFT_NS)
        if not (change := find_growth(sizes_bytes, too_recent + 1)):
            self.end(now_ns)
            return
        is_news = not self._incident and change.after > self._news_bytes
        if is_news and not _levels_off(sizes_bytes[change.index :]):
            self._incident = Incident("memory_growth", instants_ns[change.index])
            self._incidents.append(self._incident)
        if self._incident:
            further = change.after + _REGROWTH_RISES * (change.after - change.before)
            self._news_bytes = max(self._news_bytes, min(further, _REGROWTH_FACTOR * change.after))

    def end(self, now_ns: int) -> None:
        _close(self._incident, now_ns)
        self._incident = None


def _levels_off(sizes_bytes: Sequence[int]) -> bool:
    """Whether a rise has lost half its pace, as that of caches does when they are nearly full."""
    fifth = len(sizes_bytes) // 5
    first, middle, last = (median(sizes_bytes[n * fifth : (n + 1) * fifth]) for n in (0, 2, 4))
    return 2 * (last - middle) < middle - first


def _close(incident: Incident | None, now_ns: int) -> None:
    if incident:
        incident.end_ns = now_ns
