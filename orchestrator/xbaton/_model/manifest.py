"""A session's record, as stored in session.json. docs/output.md describes each field.

Every later release must read what this one wrote: add fields with defaults, and change none.
"""

from collections.abc import Mapping, Sequence
from enum import StrEnum
from itertools import chain
from typing import Any, Literal

from pydantic import BaseModel, Field

from xbaton._model.problem_records import ProblemLists, ProblemRecord, Severity
from xbaton._model.selection import matches
from xbaton_core.clock.offsets import Reading
from xbaton_core.problem_codes import DAEMON_TERMS
from xbaton_core.problems import Code, Problem, problem, relayed
from xbaton_core.status import SourceKind, Status

FORMAT = 1


class State(StrEnum):
    PENDING = "pending"
    RUNNING = "running"
    COMPLETE = "complete"
    PARTIAL = "partial"
    FAILED = "failed"
    CANCELLED = "cancelled"


class HostKind(StrEnum):
    AGENT = "agent"
    SERVER = "server"


class FetchMode(StrEnum):
    """Which traces leave their agents. The findings cover all sources in any case."""

    ALL = "all"
    SUSPECTS = "suspects"
    NONE = "none"

    @classmethod
    def _missing_(cls, value: object) -> "FetchMode | None":
        return cls.__members__.get(value.upper()) if isinstance(value, str) else None


class Policy(BaseModel, frozen=True):
    """What a user can ask of a session beyond TensorFlow's options."""

    wait_ms: int = 0
    min_hosts: int = 0
    expected_sources: int = 0
    trust_clocks: bool = False
    cap_ms: int = 600_000
    merge: bool = True
    merge_only: tuple[str, ...] = ()
    verify: bool = False
    steps: int = 0
    first_step: int = 0
    """The first of those steps, or 0 for the next that all ranks can record."""
    job_budget_bytes: int | None = None
    """None for the default, and 0 for no limit."""
    stack_samples: bool = True
    since_ms: int | None = None
    """If set, the session is a diagnosis: it gathers this much of each history."""
    fetch: FetchMode = FetchMode.ALL


class Cost(BaseModel, frozen=True):
    """What a capture cost one process with the hook."""

    stall_ns: int
    peak_bytes: int
    kept_bytes: int
    step_before_ns: int | None = None
    step_after_ns: int | None = None


class SourceRecord(BaseModel, ProblemLists):
    name: str
    rank: int | None = None
    status: Status | None = None
    errors: list[str] = Field(default_factory=list)
    warnings: list[str] = Field(default_factory=list)
    file: str | None = None
    kind: SourceKind = SourceKind.PROFILER
    key: str = ""
    size_bytes: int = 0
    planes: int = 0
    devices: int = 0
    start_ns: int | None = None
    stop_ns: int | None = None
    own_clock_bound_ns: int = 0
    framework: str | None = None
    world_size: int | None = None
    local_world_size: int | None = None
    first_step: int | None = None
    steps: int | None = None
    kineto_file: str | None = None
    kineto_rank: int | None = None
    location: str | None = None
    cost: Cost | None = None
    left_on_agent: bool = False
    in_report: bool = False
    """Whether the session's `report_file` covers it."""
    problems: list[ProblemRecord] = Field(default_factory=list)

    @property
    def has_trace(self) -> bool:
        return bool(self.file) or self.left_on_agent

    @property
    def files(self) -> list[str]:
        return [name for name in (self.file, self.kineto_file) if name]


class HostRecord(BaseModel, ProblemLists):
    address: str
    name: str
    status: Status | None = None
    errors: list[str] = Field(default_factory=list)
    warnings: list[str] = Field(default_factory=list)
    clock_offset_ns: int | None = None
    clock_bound_ns: int | None = None
    sources: list[SourceRecord] = Field(default_factory=list)
    kind: HostKind | None = None
    clock_before: Reading | None = None
    clock_after: Reading | None = None
    holds_more: bool = False
    pod: str | None = None
    node: str | None = None
    rank: int | None = None
    namespace: str | None = None
    pod_uid: str | None = None
    token_of: str | None = None
    """The tenant whose token its agent demands, or None for the token that all agents share."""
    problems: list[ProblemRecord] = Field(default_factory=list)

    @property
    def placement(self) -> dict[str, Any]:
        """The fields that come from a look-up, and that a session only passes on."""
        names = "pod", "node", "rank", "namespace", "pod_uid", "token_of"
        return {name: getattr(self, name) for name in names}


class PlaceSummary(BaseModel, frozen=True):
    function: str
    file: str
    line: int


class FindingSummary(BaseModel, frozen=True):
    """One of a report's findings, with its lists and texts cut to a bounded size."""

    kind: str
    sources: tuple[str, ...]
    cost_ms: float
    gain_ms: float | None
    where: tuple[PlaceSummary, ...]
    text: str
    advice: str


class Summary(BaseModel, frozen=True):
    """The gist of a session's analysis."""

    verdict: Literal["straggler", "healthy", "unknown"]
    headline: str
    step_ms: float | None = None
    straggler: str | None = None
    excess_ms: float | None = None
    kind: str | None = None
    """The kind of the worst finding."""
    sources: tuple[str, ...] = ()
    """The first of the sources that it blames."""
    findings: tuple[FindingSummary, ...] = ()
    """The worst few, worst first."""


class Manifest(BaseModel, ProblemLists):
    format: Literal[1] = 1
    id: str
    state: State = State.PENDING
    options: dict[str, Any] = Field(default_factory=dict)
    merged: list[str] = Field(default_factory=list)
    errors: list[str] = Field(default_factory=list)
    warnings: list[str] = Field(default_factory=list)
    notes: list[str] = Field(default_factory=list)
    problems: list[ProblemRecord] = Field(default_factory=list)
    start_ns: int | None = None
    stop_ns: int | None = None
    origin_ns: int | None = None
    first_step: int | None = None
    own_clock_bound_ns: int = 0
    created_ns: int | None = None
    group: str | None = None
    tenant: str | None = None
    """Whose job it is, if the group says: a namespace's or a Slurm user's."""
    found_by: list[str] = Field(default_factory=list)
    sample: int = 0
    schedule: str | None = None
    trigger: str | None = None
    labels: dict[str, str] = Field(default_factory=dict)
    requested_by: str | None = None
    pinned: bool = False
    expired: bool = False
    summary: Summary | None = None
    report_file: str | None = None
    chosen: list[str] | None = None
    """The names of the sources to fetch, of those in the report. None until that is decided."""
    location: str | None = None
    policy: Policy = Field(default_factory=Policy)
    hosts: list[HostRecord] = Field(default_factory=list)

    @property
    def sources(self) -> list[SourceRecord]:
        return [source for host in self.hosts for source in host.sources]

    @property
    def stored_sources(self) -> list[SourceRecord]:
        return [source for source in self.sources if source.file]

    @property
    def recorded_sources(self) -> list[SourceRecord]:
        """The sources that are stored, and those that were left on their agents on purpose."""
        return [source for source in self.sources if source.has_trace]

    @property
    def has_data(self) -> bool:
        """Whether there is anything to report on. A report outlives traces that agents dropped."""
        return bool(self.report_file or self.recorded_sources)

    @property
    def derived_files(self) -> list[str]:
        return self.merged + ([self.report_file] if self.report_file else [])

    @property
    def files(self) -> list[str]:
        traces = [name for source in self.stored_sources for name in source.files]
        return traces + self.derived_files

    @property
    def recorded_ns(self) -> int:
        """From the sources' first start to their last stop, or else the session's span."""
        spans = [(s.start_ns, s.stop_ns) for s in self.recorded_sources if s.start_ns and s.stop_ns]
        starts, stops = zip(*spans or [(self.start_ns or 0, self.stop_ns or 0)], strict=True)
        return int(max(stops) - min(starts))

    @property
    def has_ended(self) -> bool:
        return self.state not in (State.PENDING, State.RUNNING)

    def stored_matching(self, patterns: Sequence[str]) -> list[tuple[HostRecord, SourceRecord]]:
        return [(host, source) for host, source in self.matching(patterns) if source.file]

    def matching(self, patterns: Sequence[str]) -> list[tuple[HostRecord, SourceRecord]]:
        return [
            (host, source)
            for host in self.hosts
            for source in host.sources
            if matches(patterns, source.name, host.name, host.address)
        ]

    def location_of(self, name: str) -> str | None:
        """Return the URL of the bucket that holds a file, or None if the folder holds it."""
        places = (source.location for source in self.stored_sources if name in source.files)
        return self.location or next(places, None)

    def set_location(self, url: str | None) -> None:
        """Record that all the session's files are in this bucket or, for None, in the folder."""
        self.location = url
        for source in self.stored_sources:
            source.location = None

    def reopen(self, *, merge: bool, merge_only: Sequence[str], only: Sequence[str] = ()) -> None:
        """Mark a session as running, to be gathered again. Its traces are not moved.

        Of the traces that were left on their agents, `only` picks the ones to fetch.
        """
        if self.policy.fetch is not FetchMode.ALL and (self.has_ended or only):
            self.chosen = [source.name for _, source in self.matching(only)]
        self.state, self.summary = State.RUNNING, None
        if merge or merge_only:
            changes = {"merge": True, "merge_only": tuple(merge_only)}
            self.policy = self.policy.model_copy(update=changes)
        if self.location:
            for source in self.stored_sources:
                source.location = self.location
            self.location, self.merged = None, []

    def expire(self) -> None:
        """Record that the session's files have been deleted."""
        self.set_location(None)
        self.expired, self.merged, self.report_file = True, [], None
        for source in self.stored_sources:
            source.file = source.kineto_file = None

    def unfinished(self) -> "Manifest":
        """Return a shallow copy whose state shows no end, as while its files are being stored."""
        state = State.RUNNING if self.start_ns else State.PENDING
        return self.model_copy(update={"state": state} if self.has_ended else {})

    def forget_report(self) -> None:
        self.report_file = None
        for source in self.sources:
            source.in_report = False

    def add_error(self, cause: str | Problem) -> None:
        """Record an error, such as a failed upload. A complete session becomes partial."""
        self.report(Severity.ERROR, relayed(cause))
        if self.state is State.COMPLETE:
            self.state = State.PARTIAL

    def abort(self, state: State, reason: str | Problem) -> None:
        """End a session that the engine will not finish, and fail each host that has not ended."""
        self.state, cause = state, relayed(reason)
        self.report(Severity.ERROR, cause)
        for host in self.hosts:
            if host.status is None:
                host.status = Status.EMPTY if self.start_ns is None else Status.LOST
                host.report(Severity.ERROR, problem(Code.NOT_CAPTURED, cause=cause))
            for source in host.sources:
                source.status = source.status or host.status

    def word_all_for_daemon(self) -> None:
        self.reword_all(DAEMON_TERMS)

    def reword_all(self, terms: Mapping[str, str]) -> None:
        for record in chain[ProblemLists]([self], self.hosts, self.sources):
            if record.problems:
                record.reword(terms)

    def copied(self) -> "Manifest":
        """Copy through JSON, which is several times as quick as `copy.deepcopy`."""
        return Manifest.model_validate_json(self.model_dump_json())

    def to_json(self) -> str:
        return self.model_dump_json(indent=2)
