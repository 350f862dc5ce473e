"""The coordinator's clock: this machine's, or among replicas their database's."""

import time

from xbaton_core.clock.offsets import Reading

# The database's clock, against our monotonic one. A process has only one notion of the time.
_followed: Reading | None = None


def now_ns() -> int:
    return time.monotonic_ns() + _followed.middle_ns if _followed else time.time_ns()


def bound_ns() -> int:
    """How far `now_ns` may be from the clock that it follows."""
    return _followed.at(time.monotonic_ns()).distance_ns(_followed.middle_ns) if _followed else 0


def follow(reading: Reading) -> None:
    global _followed  # noqa: PLW0603
    _followed = (_followed and _followed.combined(reading, reading.taken_ns)) or reading


class SteadyClock:
    """Unix time as it stood at creation, carried on by the monotonic clock: it cannot step."""

    def __init__(self) -> None:
        self._anchor_ns = _wall_minus_monotonic_ns()

    def now_ns(self) -> int:
        return time.monotonic_ns() + self._anchor_ns

    def to_monotonic_ns(self, instant_ns: int) -> int:
        return instant_ns - self._anchor_ns

    def ahead_of_ns(self, other: "SteadyClock") -> int:
        return other.to_monotonic_ns(0) - self.to_monotonic_ns(0)

    def wall_step_ns(self) -> int:
        """How far the wall clock has jumped since."""
        return _wall_minus_monotonic_ns() - self._anchor_ns


def _wall_minus_monotonic_ns() -> int:
    # Being descheduled between the two reads can only lower the difference.
    return max(now_ns() - time.monotonic_ns() for _ in range(5))
