"""The edits that a merge can make to events, and the counts that it reports afterwards."""

from dataclasses import dataclass
from decimal import Decimal

from xbaton_core.text import format_ns, plural


@dataclass(frozen=True, slots=True)
class Edits:
    """What to cut, drop or correct. Any edited merge also keeps the arrows between events."""

    from_ns: int | None = None
    to_ns: int | None = None
    """`from_ns` and `to_ns` count from the start of the timeline."""
    min_duration_ns: int = 0
    correct_drift: bool = False

    @property
    def cuts(self) -> bool:
        return self.from_ns is not None or self.to_ns is not None

    @property
    def range(self) -> str:
        end = "the end" if self.to_ns is None else _exact(self.to_ns)
        return f"{_exact(self.from_ns or 0)} to {end}"


@dataclass(frozen=True, slots=True)
class Drift:
    """A linear model of the error in a source's recorded times."""

    at_ns: int
    ahead_ns: int
    """How far the recorded time is ahead at the true Unix time `at_ns`."""
    rate: float
    bound_ns: int
    """The error that remains after correction, if the drift was steady."""

    @property
    def excess(self) -> float:
        """The fraction of a recorded duration that the drift added."""
        return self.rate / (1 + self.rate)

    def true_ns(self, recorded_ns: int) -> int:
        shifted_ns = recorded_ns - self.ahead_ns
        return shifted_ns - round((shifted_ns - self.at_ns) * self.excess)


@dataclass(slots=True)
class EditCounts:
    """How many of one source's events were seen, removed, or kept across the cut."""

    events: int = 0
    outside: int = 0
    short: int = 0
    straddling: int = 0
    last_ns: int = 0
    """The end of the last event, from the start of the timeline."""

    def warnings(self, edits: Edits, drift: Drift | str) -> list[str]:
        texts = []
        if edits.correct_drift and isinstance(drift, str):
            texts.append(f"its drift is not corrected: {drift}")
        elif edits.correct_drift and isinstance(drift, Drift):
            texts.append(
                f"corrected for a drift of {drift.rate * 1e6:+.1f} µs a second; if that was "
                f"steady, its times are within {format_ns(drift.bound_ns)}"
            )
        of_all = f"of its {plural(self.events, 'event')}"
        if edits.cuts:
            whole = f", and kept whole {self.straddling:,} partly outside" * bool(self.straddling)
            texts.append(f"cut to {edits.range}: removed {self.outside:,} {of_all}{whole}")
        if edits.min_duration_ns:
            minimum = _exact(edits.min_duration_ns)
            texts.append(f"removed {self.short:,} {of_all} for lasting under {minimum}")
        return texts


def _exact(time_ns: int) -> str:
    units = ("s", 10**9), ("ms", 10**6), ("µs", 10**3)
    unit, scale = next((each for each in units if time_ns >= each[1]), ("ns", 1))
    return f"{Decimal(time_ns) / scale:f} {unit}" if time_ns else "0"
