"""The result of an analysis, as `analyze --json` prints it. docs/analysis.md describes each field.

Daemons store reports, and later releases must read them: add fields with defaults, change none.
"""

from dataclasses import dataclass
from typing import Any, Literal

FORMAT = 1

Verdict = Literal["straggler", "healthy", "unknown"]
CostKind = Literal["op", "scope", "gap"]


@dataclass(frozen=True, slots=True)
class StepCost:
    """The mean and deviation of the time per step in one op, scope or gap, outside collectives."""

    kind: CostKind
    name: str
    """For a gap, the name of the next event. Empty if that is a collective, or there is none."""
    ms: float
    deviation_ms: float


@dataclass(frozen=True, slots=True)
class ActivityBins:
    start_ms: float
    bin_ms: float
    bins: str
    """Each bin's main activity: `c` compute, `w` waiting, `s` a scope, `.` nothing traced."""


@dataclass(frozen=True, slots=True)
class StepReport:
    number: int
    start_ms: float
    ms: float
    compute_ms: float
    wait_ms: float
    excess_ms: float | None
    """The time outside collectives, minus the peers' median. None if no peer has this step."""


@dataclass(frozen=True, slots=True)
class SourceReport:
    """One source's figures. Times are means per step, and None for a source without steps."""

    name: str
    host: str | None
    rank: int | None
    clock_bound_ns: int | None
    events: int
    step_count: int
    step_ms: float | None
    step_deviation_ms: float | None
    compute_ms: float | None
    wait_ms: float | None
    rest_ms: float | None
    excess_ms: float | None
    steps: list[StepReport]
    """Only the first steps, if there are many."""
    costs: list[StepCost]
    """Largest first. For a source without steps, these are totals for the whole trace."""
    activity: ActivityBins | None


@dataclass(frozen=True, slots=True)
class Difference:
    """One figure of a straggler, beside the median of its peers."""

    name: str
    unit: str
    own: float
    peers: float


@dataclass(frozen=True, slots=True)
class Straggler:
    source: str
    excess_ms: float
    cause: str
    host: str | None
    rank: int | None
    step_ms: float
    slow_steps: int
    compared_steps: int
    costs: list[Difference]
    counters: list[Difference]


@dataclass(frozen=True, slots=True)
class Collective:
    name: str
    group: str | None
    sources: int
    matched: int
    """How many of its calls were seen on at least two sources."""
    ms: float
    last: str | None
    """The source that most often arrived last. None if the clocks' error hides the order."""
    last_times: int
    late_ms: float
    """How long after the others' median that source arrived, on average, when it was last."""
    measured_by: Literal["clocks", "durations"]


@dataclass(frozen=True, slots=True)
class Report:
    verdict: Verdict
    headline: str
    stragglers: list[Straggler]
    notes: list[str]
    step_ms: float | None
    origin_ns: int | None
    """The Unix time from which each `start_ms` counts."""
    sources: list[SourceReport]
    collectives: list[Collective]
    inf_or_nan: dict[str, Any] | None = None
    format: int = FORMAT
