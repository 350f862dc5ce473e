"""The coordinator's clock."""

import time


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
    return max(time.time_ns() - time.monotonic_ns() for _ in range(5))
