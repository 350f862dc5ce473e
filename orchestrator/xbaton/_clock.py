"""The clocks that the engine and the daemon are handed, so that tests can run on virtual time."""

import time
from collections.abc import Callable
from dataclasses import dataclass

from xbaton_core.clock.offsets import Reading
from xbaton_core.clock.steering import read_raw_ns


@dataclass(slots=True)
class Clock:
    """Unix time: this machine's, or after `follow` that of the database which replicas share."""

    wall_ns: Callable[[], int] = time.time_ns
    monotonic_ns: Callable[[], int] = time.monotonic_ns
    raw_ns: Callable[[], int] = read_raw_ns
    _followed: Reading | None = None

    def now_ns(self) -> int:
        return self.monotonic_ns() + self._followed.middle_ns if self._followed else self.wall_ns()

    def bound_ns(self) -> int:
        """How far `now_ns` may be from the followed clock."""
        known = self._followed
        return known.at(self.monotonic_ns()).distance_ns(known.middle_ns) if known else 0

    def follow(self, reading: Reading) -> None:
        """Tell the time of another clock, given a reading of it against our monotonic clock."""
        known = self._followed
        self._followed = (known and known.combined(reading, reading.taken_ns)) or reading


class SteadyClock:
    """A clock's time at creation, carried on by the monotonic clock, so that it cannot step."""

    def __init__(self, base: Clock | None = None) -> None:
        self.base = base or Clock()
        self._anchor_ns = self._base_minus_monotonic_ns()

    def now_ns(self) -> int:
        return self.base.monotonic_ns() + self._anchor_ns

    def to_monotonic_ns(self, instant_ns: int) -> int:
        return instant_ns - self._anchor_ns

    def ahead_of_ns(self, other: "SteadyClock") -> int:
        return other.to_monotonic_ns(0) - self.to_monotonic_ns(0)

    def wall_step_ns(self) -> int:
        """How far the base clock has jumped since this clock was created."""
        return self._base_minus_monotonic_ns() - self._anchor_ns

    def _base_minus_monotonic_ns(self) -> int:
        # Being descheduled between the two reads can only lower the difference.
        return max(self.base.now_ns() - self.base.monotonic_ns() for _ in range(5))
