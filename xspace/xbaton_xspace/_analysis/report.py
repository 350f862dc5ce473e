"""The result of an analysis, as `analyze --json` prints it. docs/output.md describes each field.

Daemons store reports, and later releases must read them: add fields with defaults, change none.
"""

from dataclasses import dataclass, field
from typing import Any, Literal

FORMAT = 1

Verdict = Literal["straggler", "healthy", "unknown"]
CostKind = Literal["op", "scope", "gap"]


@dataclass(frozen=True, slots=True)
class Place:
    function: str
    file: str
    line: int

    def __str__(self) -> str:
        return f"{self.function}, {self.file}:{self.line}"


@dataclass(frozen=True, slots=True)
class Finding:
    """One thing that is wrong with a job."""

    kind: str
    """Such as "hang". It is no enum, so that a program can read a newer daemon's reports."""
    sources: list[str]
    """Those at fault, never those that only wait. Empty if nobody in particular is."""
    cost_ms: float
    """The time lost to it in each step. For a stall, and in a diagnosis, the time lost in all."""
    steps: list[int]
    where: list[Place]
    """Where those sources were in the job's own code. A single place is followed by its callers."""
    text: str
    advice: str
    gain_ms: float | None = None
    """How much shorter a capture's mean step would be without it. None in a diagnosis."""
    evidence: list[str] = field(default_factory=list)
    """The observations that it rests on, as sentences."""


@dataclass(frozen=True, slots=True)
class StackGroup:
    """The sources that are at the same place, and in the same state."""

    sources: list[str]
    text: str
    """Such as "ranks 0-6 wait in all_reduce"."""
    is_waiting: bool
    stack: list[Place]
    """Innermost first, libraries included."""


@dataclass(frozen=True, slots=True)
class HistoryReport:
    """What a diagnosis adds to a source's figures. Times are means per step."""

    state: str
    """running, paused, hung, exited or died; or unknown for a process that counts no steps."""
    step: int
    memory_bytes: int | None
    loader_ms: float | None
    gc_ms: float | None
    compile_ms: float | None
    step_times: list[tuple[float, float]]
    """At most a few hundred pairs of a start and a step time, in ms. Long steps are all there."""


@dataclass(frozen=True, slots=True)
class StepCost:
    """The mean and deviation of the time per step in one op, scope or gap, outside collectives."""

    kind: CostKind
    name: str
    """For a gap, the name of the next event. Empty if that is a collective, or there is none."""
    ms: float
    deviation_ms: float


@dataclass(frozen=True, slots=True)
class LineCost:
    """The time per step in which one line was the innermost of the job's own code."""

    place: Place
    ms: float
    """Outside collectives. With a device, only while the device does not compute."""
    wait_ms: float


@dataclass(frozen=True, slots=True)
class SpanLatency:
    """How long the whole calls of one span or annotation took."""

    name: str
    count: int
    mean_ms: float
    deviation_ms: float
    p50_ms: float
    p90_ms: float
    p99_ms: float
    max_ms: float


@dataclass(frozen=True, slots=True)
class IdleCauses:
    """Why a device had nothing to do. The times add up to its `idle_ms`."""

    input_ms: float
    launch_ms: float
    synchronisation_ms: float
    compilation_ms: float
    other_ms: float


@dataclass(frozen=True, slots=True)
class DeviceReport:
    """One device's mean step, whose four times add up to `step_ms`. Without steps, its totals."""

    name: str
    compute_ms: float
    exposed_communication_ms: float
    copy_ms: float
    idle_ms: float
    overlap_percent: float | None
    """The share of the time in communication during which it also computed. None without any."""
    idle: IdleCauses
    memory_bytes: int | None
    """The most that was allocated, if the trace says."""


@dataclass(frozen=True, slots=True)
class KernelCost:
    """The calls per step, and their time, of one kernel that one op launched with equal shapes."""

    name: str
    op: str | None
    shapes: str | None
    calls: float
    ms: float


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
    """All steps, or if there are many, the slowest of each `step_stride` in a row."""
    costs: list[StepCost]
    """Largest first. For a source without steps, these are totals for the whole trace."""
    activity: ActivityBins | None
    history: HistoryReport | None = None
    stage: int | None = None
    """Its place in a pipeline, from 0."""
    device: DeviceReport | None = None
    """Of `devices`, the one that waits least, and so delays the others."""
    devices: list[DeviceReport] = field(default_factory=list)
    kernels: list[KernelCost] = field(default_factory=list)
    """Those of `device`, largest first."""
    spans: list[SpanLatency] = field(default_factory=list)
    """Largest total first."""
    lines: list[LineCost] = field(default_factory=list)
    """Largest first. Empty without sampled stacks or Python tracing."""
    memory_bytes: int | None = None
    """The process's resident memory as the capture began."""
    device_memory_bytes: int | None = None
    step_stride: int = 1
    """How many steps each of `steps` stands for. Older releases kept the first steps instead."""

    @property
    def is_brief(self) -> bool:
        """Whether the report of a large job leaves out this source's activity and times by name."""
        return bool(self.step_count) and not (self.activity or self.costs or self.history)

    @classmethod
    def without_steps(cls, name: str, rank: int | None) -> "SourceReport":
        return cls(name, None, rank, None, 0, 0, None, None, None, None, None, None, [], [], None)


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
    transfer_ms: float | None = None
    """The mean of each call's shortest duration on any member, which holds no waiting."""
    wait_ms: float | None = None
    """The rest of `ms`."""
    size_bytes: int | None = None
    bus_gb_s: float | None = None
    """The bus bandwidth during the transfer, as nccl-tests defines it."""
    where: Place | None = None
    """The line of the job's own code at which the members waited most."""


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
    findings: list[Finding] = field(default_factory=list)
    """Worst first."""
    stacks: list[StackGroup] = field(default_factory=list)
    """Where the processes of a diagnosis are now, those that do not wait first."""
    format: int = FORMAT
