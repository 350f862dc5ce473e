"""Aligning the past with a coordinator's clock.

A session measures clocks only now, and over ten minutes a clock may have drifted by 300 ms. But a
daemon probes each agent several times a minute, and each probe tells when it was sent and when the
last answer arrived. We answered in between, so each pair of probes is a reading of that clock.
"""

from bisect import bisect_left
from collections import deque
from dataclasses import dataclass
from itertools import pairwise

from xbaton_core.clock.offsets import MAX_DRIFT_PPM, Reading

_SPACING_NS = 4 * 10**9
_MAX_CLOCKS = 4


@dataclass(frozen=True, slots=True)
class Past:
    """Maps our monotonic instants to what they would be, had our clock kept the other's pace."""

    readings: list[Reading]

    def corrected(self, instant_ns: int, now_ns: int) -> int:
        return instant_ns + self._offset_ns(instant_ns) - self._offset_ns(now_ns)

    def bound_ns(self, start_ns: int, now_ns: int) -> int:
        """How far a corrected instant between these two can be from the truth."""
        unaided_ns = _drift_ns(now_ns - start_ns)
        if not (readings := self.readings):
            return unaided_ns
        first = max(0, bisect_left(readings, start_ns, key=_taken_ns) - 1)
        # Between two readings, the truth strays from their line by at most half of the drift.
        gaps_ns = [(b.taken_ns - a.taken_ns) // 2 for a, b in pairwise(readings[first:])]
        stale_ns = max(0, now_ns - readings[-1].taken_ns)
        gap_ns = max([*gaps_ns, readings[0].taken_ns - start_ns, 0])
        widest_ns = max(each.width_ns for each in readings[first:])
        noise_ns = (widest_ns + readings[-1].width_ns) // 2 + 2
        jump_ns = max((_jump_ns(a, b) for a, b in pairwise(readings[first:])), default=0)
        return _drift_ns(gap_ns + stale_ns) + noise_ns + jump_ns

    def _offset_ns(self, instant_ns: int) -> int:
        if not (readings := self.readings):
            return 0
        index = bisect_left(readings, instant_ns, key=_taken_ns)
        before, after = readings[max(0, index - 1)], readings[min(index, len(readings) - 1)]
        share = (instant_ns - before.taken_ns) / (after.taken_ns - before.taken_ns or 1)
        return before.middle_ns + round(share * (after.middle_ns - before.middle_ns))


class ClockLog:
    def __init__(self, keep_ns: int) -> None:
        self._capacity = keep_ns // _SPACING_NS + 2
        self._readings: dict[str, deque[Reading]] = {}
        """By the clock's id, the least recently read first."""

    def add(self, clock_id: str, sent_ns: int, answered_ns: int, received_ns: int) -> None:
        """`answered_ns` is on our clock, and the other two on the coordinator's."""
        if not (clock_id and sent_ns <= received_ns):
            return
        reading = Reading(sent_ns - answered_ns, received_ns - answered_ns, answered_ns)
        if (known := self._readings.get(clock_id)) and answered_ns < known[-1].taken_ns:
            return  # Another stream's probes have overtaken it.
        readings = self._readings.pop(clock_id, None) or deque(maxlen=self._capacity)
        if readings and readings[-1].taken_ns // _SPACING_NS == answered_ns // _SPACING_NS:
            reading = readings.pop().combined(reading, answered_ns) or reading
        readings.append(reading)
        if len(self._readings) >= _MAX_CLOCKS:  # A command's few readings go before a daemon's.
            del self._readings[min(self._readings, key=lambda each: self._rank(each, answered_ns))]
        self._readings[clock_id] = readings

    def past(self, clock_id: str) -> Past:
        return Past(list(self._readings.get(clock_id, ())))

    def _rank(self, clock_id: str, now_ns: int) -> int:
        """How long a clock has been read for, less how long ago that ended."""
        readings = self._readings[clock_id]
        return readings[-1].taken_ns - readings[0].taken_ns - (now_ns - readings[-1].taken_ns)


def _taken_ns(reading: Reading) -> int:
    return reading.taken_ns


def _jump_ns(earlier: Reading, later: Reading) -> int:
    """How far the offset moved, if drift cannot explain that: a frozen machine's clock stands."""
    moved_ns = abs(later.middle_ns - earlier.middle_ns)
    slack_ns = _drift_ns(later.taken_ns - earlier.taken_ns) + earlier.width_ns + later.width_ns
    return moved_ns + slack_ns if moved_ns > slack_ns else 0


def _drift_ns(duration_ns: int) -> int:
    return max(0, duration_ns) * MAX_DRIFT_PPM // 10**6
