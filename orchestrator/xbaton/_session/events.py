"""The events that go into the state machine, and the instructions that come out.

Instants are on the coordinator's clock, unless a class says otherwise.
"""

from dataclasses import dataclass

from xbaton._model.manifest import Cost, HostKind, Summary
from xbaton_core.clock.offsets import Reading
from xbaton_core.problems import Problem
from xbaton_core.status import SourceKind, Status


@dataclass(frozen=True, slots=True)
class SourceUpdate:
    """A host's report on one of its sources. Instants are on the host's clock."""

    key: str
    suffix: str = ""
    kind: SourceKind = SourceKind.PROFILER
    status: Status | None = None
    """None while the source is ready, recording or exporting. OK once its trace can be fetched."""
    errors: tuple[Problem, ...] = ()
    warnings: tuple[Problem, ...] = ()
    size_bytes: int = 0
    start_ns: int = 0
    stop_ns: int = 0
    own_clock_offset_ns: int = 0
    own_clock_bound_ns: int = 0
    is_tentative: bool = False
    """The process may be a helper rather than a worker. A helper is left out of the manifest."""
    framework: str | None = None
    rank: int | None = None
    world_size: int | None = None
    local_world_size: int | None = None
    step: int = 0
    """The step under way when the host was prepared; 0 if the source counts no steps."""
    step_ns: int = 0
    steps: range = range(0)
    """The steps recorded, if the recording started and stopped between steps."""
    kineto_bytes: int = 0
    cost: Cost | None = None


@dataclass(frozen=True, slots=True)
class Prepared:
    address: str
    name: str
    kind: HostKind
    instance: str
    clock: Reading
    sources: tuple[SourceUpdate, ...]
    warnings: tuple[Problem, ...] = ()
    version: str = ""
    protocol: int = 0
    """The protocol version agreed with an agent."""


@dataclass(frozen=True, slots=True)
class HostFailed:
    address: str
    status: Status
    cause: Problem


@dataclass(frozen=True, slots=True)
class WindowClosed:
    """The host has stopped recording, and its clock was measured again if that was possible."""

    address: str
    clock: Reading | None
    clock_before: Reading | None = None
    """If set, this is now a better reading from before the window than the one in Prepared."""


@dataclass(frozen=True, slots=True)
class Reported:
    address: str
    sources: tuple[SourceUpdate, ...]
    finished: bool
    warnings: tuple[Problem, ...] = ()


@dataclass(frozen=True, slots=True)
class BudgetReached:
    """A source would exceed its memory budget before the window ends."""

    address: str
    key: str
    end_step: int
    """The first step not to record, or 0 if the source has stopped without counting steps."""


@dataclass(frozen=True, slots=True)
class Contents:
    """What one trace holds."""

    planes: int
    devices: int
    errors: tuple[Problem, ...] = ()
    warnings: tuple[Problem, ...] = ()


@dataclass(frozen=True, slots=True)
class Summarised:
    address: str
    results: dict[str, Contents | Problem]
    """By key: what a trace holds, now that its summary is saved, or why it has no summary."""


@dataclass(frozen=True, slots=True)
class Stored:
    address: str
    key: str
    file: str
    size_bytes: int
    contents: Contents
    kineto_file: str | None = None
    location: str | None = None
    """The URL of the bucket that holds the file, or None if the folder does."""


@dataclass(frozen=True, slots=True)
class FetchFailed:
    address: str
    key: str
    status: Status
    cause: Problem


@dataclass(frozen=True, slots=True)
class Analysed:
    summary: Summary
    report_file: str
    suspects: tuple[str, ...]


@dataclass(frozen=True, slots=True)
class AnalysisFailed:
    cause: str


@dataclass(frozen=True, slots=True)
class StopRequested:
    """End the window now, and gather as usual."""


@dataclass(frozen=True, slots=True)
class AbandonRequested:
    """Wait for no more hosts, and finish with what has arrived."""


@dataclass(frozen=True, slots=True)
class Tick:
    """Time has passed."""


HostEvent = (
    Prepared
    | HostFailed
    | WindowClosed
    | Reported
    | BudgetReached
    | Summarised
    | Stored
    | FetchFailed
)
Event = HostEvent | Analysed | AnalysisFailed | StopRequested | AbandonRequested | Tick


@dataclass(frozen=True, slots=True)
class Prepare:
    address: str


@dataclass(frozen=True, slots=True)
class Record:
    """Have the host record the session's window, and follow it until its sources are ready."""

    address: str
    offset_ns: int
    """How far the host's clock is taken to be ahead."""
    round_trip_ns: int


@dataclass(frozen=True, slots=True)
class StopRecording:
    pass


@dataclass(frozen=True, slots=True)
class EndAtStep:
    end_step: int
    """As in BudgetReached."""


@dataclass(frozen=True, slots=True)
class ReadyTrace:
    key: str
    name: str
    stop_ns: int


@dataclass(frozen=True, slots=True)
class Summarise:
    """Have the host's agent summarise these traces, and save the summaries for the analysis."""

    address: str
    traces: tuple[ReadyTrace, ...]
    offset_ns: int
    bound_ns: int
    origin_ns: int
    session_sources: int


@dataclass(frozen=True, slots=True)
class Analyse:
    """Analyse the summaries, and the traces that have none, and store the report."""


@dataclass(frozen=True, slots=True)
class Fetch:
    address: str
    key: str
    name: str
    size_bytes: int
    offset_ns: int
    bound_ns: int
    origin_ns: int
    kineto_bytes: int = 0
    """If not 0, PyTorch's own trace is to be fetched too."""
    kineto_rank: int | None = None


@dataclass(frozen=True, slots=True)
class Drop:
    """Cancel whatever is still under way for the host."""

    address: str


@dataclass(frozen=True, slots=True)
class Save:
    """Save the manifest: it has changed in a way that a successor would need to know."""


Instruction = (
    Prepare | Record | StopRecording | EndAtStep | Summarise | Analyse | Fetch | Drop | Save
)
