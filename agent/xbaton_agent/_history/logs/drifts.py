"""Deciding when slower steps or rising memory have lasted long enough to be an incident."""

from bisect import bisect_left
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import median

from xbaton_agent._history.logs.incident import Incident
from xbaton_agent._history.logs.steps import S
from xbaton_core.history.trends import find_growth, find_slowdown

_MIN_DRIFT_NS = 30 * S
_RECOVERED, _RECOVERED_RUNS = 1.05, 8
# How much longer, or worse, than the earlier ones a slowdown must be.
_NEWS_FACTOR = 2
_REGROWTH_FACTOR = 1.5
_MAX_SAMPLING_NS = 40 * S


@dataclass(slots=True)
class _Slowdown:
    start_ns: int
    before_ns: float
    excess: float
    """How much longer the steps are, as a share."""
    incident: Incident | None = None


class SlowdownWatch:
    """A slowdown that passes, as a busy neighbour's does, is learnt as a pause is."""

    def __init__(self, incidents: deque[Incident]) -> None:
        self._incidents = incidents
        self._open: list[_Slowdown] = []
        """Each came on top of the one before."""
        self._longest_ns = 0
        self._worst_excess = 0.0

    def is_new(self, now_ns: int) -> bool:
        """Whether steps have only just become slower. More samples now help to say why."""
        return bool(self._open) and now_ns < self._open[-1].start_ns + _MAX_SAMPLING_NS

    def check(self, starts_ns: Sequence[int], medians_ns: Sequence[int]) -> None:
        """`starts_ns` and `medians_ns` describe the runs of steps."""
        if not starts_ns:
            return
        now_ns, level_ns = starts_ns[-1], median(medians_ns[-_RECOVERED_RUNS:])
        while self._open and level_ns < _RECOVERED * self._open[-1].before_ns:
            passed = self._open.pop()
            self._longest_ns = max(self._longest_ns, now_ns - passed.start_ns)
            self._worst_excess = max(self._worst_excess, passed.excess)
            _close(passed.incident, now_ns)
        if self._open and self._open[0].start_ns < starts_ns[0]:  # It has become the usual pace.
            _close(self._open.pop(0).incident, now_ns)
        first = bisect_left(starts_ns, self._open[-1].start_ns) if self._open else 0
        if change := find_slowdown(medians_ns[first:]):
            excess = change.after / change.before - 1
            self._open.append(_Slowdown(starts_ns[first + change.index], change.before, excess))
        for each in self._open[-1:]:
            age_ns, excess = now_ns - each.start_ns, level_ns / each.before_ns - 1
            each.excess = max(each.excess, excess)
            is_longer = age_ns > _NEWS_FACTOR * self._longest_ns
            is_news = is_longer or excess > _NEWS_FACTOR * self._worst_excess
            if age_ns >= _MIN_DRIFT_NS and is_news and not each.incident:
                each.incident = Incident("slowdown", each.start_ns)
                self._incidents.append(each.incident)

    def end(self, now_ns: int) -> None:
        while self._open:
            _close(self._open.pop().incident, now_ns)


class GrowthWatch:
    """Memory that has been reported is reported again only once it has grown by half."""

    def __init__(self, incidents: deque[Incident]) -> None:
        self._incidents = incidents
        self._incident: Incident | None = None
        self._reported_bytes = 0

    def check(self, instants_ns: Sequence[int], sizes_bytes: Sequence[int]) -> None:
        if not instants_ns:
            return
        now_ns = instants_ns[-1]
        too_recent = len(instants_ns) - bisect_left(instants_ns, now_ns - _MIN_DRIFT_NS)
        if not (change := find_growth(sizes_bytes, too_recent + 1)):
            self.end(now_ns)
        elif not self._incident and change.after > _REGROWTH_FACTOR * self._reported_bytes:
            self._incident = Incident("memory_growth", instants_ns[change.index])
            self._incidents.append(self._incident)
            self._reported_bytes = sizes_bytes[-1]

    def end(self, now_ns: int) -> None:
        _close(self._incident, now_ns)
        self._incident = None


def _close(incident: Incident | None, now_ns: int) -> None:
    if incident:
        incident.end_ns = now_ns
