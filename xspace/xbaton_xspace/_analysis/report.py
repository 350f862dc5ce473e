"""What an analysis finds, as `analyze --json` prints it. docs/analysis.md describes each field.

Daemons store these, and every later release must read them: add fields with defaults, change none.
"""

from dataclasses import dataclass
from typing import Any, Literal

FORMAT = 1

Verdict = Literal["straggler", "healthy", "unknown"]
CostKind = Literal["op", "scope", "gap"]


@dataclass(frozen=True, slots=True)
class StepCost:
    """Time in each step that is not spent waiting in a collective."""

    kind: CostKind
    name: str
    """For a gap, that of the event which ends it. Empty if that is a collective, or nothing."""
    ms: float
    deviation_ms: float
    """From step to step."""


@dataclass(frozen=True, slots=True)
class ActivityBins:
    start_ms: float
    bin_ms: float
    bins: str
    """What took most of each: `c` compute, `w` waiting, `s` a scope, `.` nothing traced."""


@dataclass(frozen=True, slots=True)
class StepReport:
    number: int
    start_ms: float
    ms: float
    compute_ms: float
    wait_ms: float
    excess_ms: float | None
    """Its time outside collectives, less its peers' median. None if no peer has this step."""


@dataclass(frozen=True, slots=True)
class SourceReport:
    """Times are means for a step, and None without steps."""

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
    """The first of them, if they are many."""
    costs: list[StepCost]
    """The largest first. Without steps, they are for the whole trace."""
    activity: ActivityBins | None


@dataclass(frozen=True, slots=True)
class Difference:
    """Between a straggler and its peers' median."""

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
    """How many times it was seen on at least two sources."""
    ms: float
    last: str | None
    """Who arrived last most often. None if the clocks' error hides that."""
    last_times: int
    late_ms: float
    """By how much then, after the median of the others."""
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
