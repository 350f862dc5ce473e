"""Telling a clock's steering apart from its oscillator.

A time service slews and steps a clock whenever it likes, so the drift of a clock says nothing about
its next second. But the kernel also shows the counter underneath, which nobody steers. Each machine
can read both at no cost, and so knows its own steering exactly.
"""

import time
from bisect import bisect_left
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from xbaton_core.clock.offsets import Reading

STAMP_ERROR_NS = 10_000
_MAX_ATTEMPTS = 100
_CLOCK_SOURCE = Path("/sys/devices/system/clocksource/clocksource0/current_clocksource")


@dataclass(frozen=True, slots=True)
class Stamp:
    """A clock and the raw counter under it, read within STAMP_ERROR_NS of each other."""

    raw_ns: int
    shown_ns: int

    @property
    def steering_ns(self) -> int:
        return self.shown_ns - self.raw_ns


def read_raw_ns() -> int:
    return time.clock_gettime_ns(time.CLOCK_MONOTONIC_RAW)


@cache
def has_raw_clock() -> bool:
    """False in a sandbox that has no counter of its own, and shows a steered clock in its place."""
    stamp = take_stamp(time.monotonic_ns)
    if stamp is None:
        return False
    return abs(stamp.steering_ns) > STAMP_ERROR_NS or _CLOCK_SOURCE.exists()


def take_stamp(now_ns: Callable[[], int], raw_ns: Callable[[], int] = read_raw_ns) -> Stamp | None:
    """Read both clocks, again if we were interrupted. Return None if they are too slow to read."""
    for _ in range(_MAX_ATTEMPTS):
        first_ns, shown_ns, last_ns = raw_ns(), now_ns(), raw_ns()
        if last_ns - first_ns <= STAMP_ERROR_NS:
            return Stamp(first_ns, shown_ns)
    return None


class SteeringLog:
    """How far a clock of this machine has been ahead of the raw counter, at each `note`."""

    def __init__(
        self, now_ns: Callable[[], int], raw_ns: Callable[[], int], capacity: int | None = None
    ) -> None:
        self._now_ns, self._raw_ns = now_ns, raw_ns
        self._notes: deque[tuple[int, int, int]] = deque(maxlen=capacity)
        """The counter, the clock, and the counter again."""

    def note(self) -> None:
        self._notes.append((self._raw_ns(), self._now_ns(), self._raw_ns()))

    def at(self, raw_ns: int) -> Reading:
        """Return the clock minus the counter, at an instant on the counter."""
        notes = self._notes
        if not notes or notes[-1][0] < raw_ns:
            self.note()
        index = bisect_left(notes, (raw_ns,))
        nearest = notes[max(0, index - 1)], notes[min(index, len(notes) - 1)]
        before, after = (
            Reading(shown - last, shown - first, first) for first, shown, last in nearest
        )
        if between := before.combined(after, raw_ns):
            return between
        # It was slewed faster than drift allows, as chrony may.
        return Reading(min(before.low_ns, after.low_ns), max(before.high_ns, after.high_ns), raw_ns)
