"""One host within a session: its phase, its sources, and how it ends."""

import math
from collections.abc import Callable, Container, Iterator
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Any, Self

from xbaton._model.manifest import HostKind, HostRecord, SourceRecord
from xbaton._model.problem_records import ProblemRecord, Severity
from xbaton._session.clocks import Correction
from xbaton._session.events import Contents, SourceUpdate, Stored
from xbaton._session.timing import MS
from xbaton_core.clock.offsets import Reading
from xbaton_core.problems import Code, Problem, problem
from xbaton_core.status import SourceKind, Status

# A start or a stop that misses its instant by more than this is worth a warning.
_LATE_START_NS = 20 * MS
_LATE_STEP_NS = 200 * MS
_EARLY_STOP_NS = 100 * MS
_RANK_FIELDS = {"rank", "kineto_rank", "world_size", "local_world_size"}
# The fields of a source that survive when its trace must be fetched anew.
_IDENTITY = {"name", "key", "kind", "first_step", "in_report", "planes", "devices", *_RANK_FIELDS}


class Phase(StrEnum):
    WAITING = "waiting"
    CONNECTING = "connecting"
    READY = "ready"
    RECORDING = "recording"
    GATHERING = "gathering"
    DONE = "done"


_NEXT_PHASES = {
    Phase.WAITING: {Phase.CONNECTING, Phase.READY, Phase.DONE},
    Phase.CONNECTING: {Phase.WAITING, Phase.READY, Phase.DONE},
    Phase.READY: {Phase.WAITING, Phase.CONNECTING, Phase.RECORDING, Phase.DONE},
    Phase.RECORDING: {Phase.GATHERING, Phase.DONE},
    Phase.GATHERING: {Phase.DONE},
    Phase.DONE: set(),
}


@dataclass(slots=True)
class SourceState:
    record: SourceRecord
    offer: SourceUpdate | None = None
    """The report in which the host said that the trace is ready to fetch."""
    summarising: bool = False
    summary: Contents | Problem | None = None
    """Once the agent has answered: what the trace holds, or why it has no summary."""
    fetching: bool = False

    @property
    def has_ended(self) -> bool:
        return self.record.status is not None

    @property
    def is_summarised(self) -> bool:
        return isinstance(self.summary, Contents)

    def identify(self, news: SourceUpdate) -> None:
        record = self.record
        record.framework, record.rank = news.framework, news.rank
        record.world_size, record.local_world_size = news.world_size, news.local_world_size

    def apply_update(self, news: SourceUpdate) -> None:
        if self.has_ended or self.offer or news.status is None:
            return
        self.identify(news)
        self.record.report(Severity.ERROR, *news.errors)
        self.record.warn(*news.warnings)
        if news.status is Status.OK:
            self.offer = news
        else:
            self.record.status = news.status

    def fail(self, status: Status, *causes: Problem) -> None:
        self.record.status = status
        self.record.report(Severity.ERROR, *causes)

    def store(self, stored: Stored, offset_ns: int) -> None:
        record = self.record
        self._succeed(stored.contents, offset_ns)
        record.file, record.size_bytes = stored.file, stored.size_bytes
        record.kineto_file, record.location = stored.kineto_file, stored.location

    def leave(self, offset_ns: int) -> None:
        """End a source whose trace stays on its agent."""
        known = Contents(self.record.planes, self.record.devices)  # From an earlier coordinator.
        self._succeed(self.summary if isinstance(self.summary, Contents) else known, offset_ns)
        self.record.left_on_agent = True

    def _succeed(self, contents: Contents, offset_ns: int) -> None:
        record, offer = self.record, self.offer or SourceUpdate(self.record.key)
        record.status, record.size_bytes = Status.OK, offer.size_bytes
        record.planes, record.devices = contents.planes, contents.devices
        record.report(Severity.ERROR, *contents.errors)
        record.warn(*contents.warnings)
        record.own_clock_bound_ns, record.cost = offer.own_clock_bound_ns, offer.cost
        if abs(own_ns := offer.own_clock_offset_ns) > (bound_ns := offer.own_clock_bound_ns):
            record.warn(problem(Code.OWN_CLOCK, offset_ns=own_ns, bound_ns=bound_ns))
        if offer.start_ns and offer.stop_ns:
            record.start_ns, record.stop_ns = offer.start_ns - offset_ns, offer.stop_ns - offset_ns
        if offer.steps.start:
            record.first_step, record.steps = offer.steps.start, len(offer.steps)

    def compare_with_steps(self, asked: int) -> None:
        record = self.record
        if record.steps is None and record.kind is SourceKind.PROFILER:
            record.warn(problem(Code.COUNTS_NO_STEPS))
        elif record.steps is not None and record.steps < asked:
            record.warn(problem(Code.STEPS_MISSING, steps=record.steps, asked_steps=asked))

    def compare_with_window(self, start_ns: int, stop_ns: int | None) -> None:
        record = self.record
        if not (record.start_ns and record.stop_ns):
            return
        late_ns = record.start_ns - start_ns
        if record.steps is not None:
            # A recording of whole steps always starts a little late, and ends as much later.
            if late_ns > max(_LATE_STEP_NS, ((stop_ns or record.stop_ns) - start_ns) // 4):
                record.warn(problem(Code.STARTED_AT_NEXT_STEP, late_ns=late_ns))
        elif late_ns > (_LATE_STEP_NS if record.kind is SourceKind.STACKS else _LATE_START_NS):
            record.warn(problem(Code.STARTED_LATE, late_ns=late_ns))
        if stop_ns and (early_ns := stop_ns - record.stop_ns) > _EARLY_STOP_NS:
            record.warn(problem(Code.STOPPED_EARLY, early_ns=early_ns))


@dataclass(slots=True)
class Host:
    address: str
    name: str
    phase: Phase = Phase.WAITING
    due_ns: int = 0
    """When a waiting host is tried next."""
    asked_ns: int = 0
    """When the host was last asked to prepare."""
    kind: HostKind | None = None
    instance: str = ""
    expected: tuple[SourceUpdate, ...] = ()
    """The sources that the host had when it was prepared."""
    sources: dict[str, SourceState] = field(default_factory=dict)
    was_armed: bool = False
    reported_all: bool = False
    before: Reading | None = None
    after: Reading | None = None
    correction: Correction | None = None
    failure: tuple[Status, Problem] | None = None
    on_move: Callable[["Host", Phase], None] | None = None
    """Called after each change of phase, with the previous phase."""
    warnings: list[Problem] = field(default_factory=list)
    placement: dict[str, Any] = field(default_factory=dict)

    @classmethod
    def awaited(cls, record: HostRecord, due_ns: int) -> Self:
        """Make a new session's host. A host that discovery found to be absent starts as done."""
        host = cls.restored(record)
        if record.status is None:
            host.phase, host.was_armed, host.due_ns = Phase.WAITING, False, due_ns
        return host

    @classmethod
    def restored(cls, record: HostRecord, staying: Container[str] = ()) -> Self:
        """Rebuild a host from a manifest.

        Sources that its agent may still hold are reset, but for those named in `staying`.
        """
        settled = {each.key for each in record.sources if each.file or each.name in staying}
        is_settled = record.status is Status.OK and len(settled) == len(record.sources)
        retry = (record.holds_more and not is_settled) or record.status is None
        from_sources = {each.text for each in _source_problems(record)}
        own = [each for each in record.records() if each.text not in from_sources]
        host = cls(record.address, record.name, Phase.RECORDING if retry else Phase.DONE)
        host.kind, host.before, host.after = record.kind, record.clock_before, record.clock_after
        host.placement = record.placement
        host.was_armed = retry
        host.warnings = [each.problem for each in own if each.severity is Severity.WARNING]
        if retry:  # The agent will now confirm the stop, or else the host gets an error.
            host.warnings = [w for w in host.warnings if not w.has_code(Code.STOP_UNCONFIRMED)]
        for source in record.sources:
            is_reset = retry and source.key not in settled
            kept = SourceRecord(**source.model_dump(include=_IDENTITY if is_reset else None))
            host.sources[source.key] = SourceState(kept)
        own_errors = [each.problem for each in own if each.severity is Severity.ERROR]
        if own_errors and record.status and not retry:
            host.failure = (record.status, own_errors[0])
        return host

    @property
    def round_trip_ns(self) -> int:
        return self.before.width_ns if self.before else 0

    @property
    def lowest_rank(self) -> float:
        """The lowest rank among the host's processes, or infinity if none has a rank."""
        ranks = (source.record.rank for source in self.sources.values())
        return min((rank for rank in ranks if rank is not None), default=math.inf)

    @property
    def history_start_ns(self) -> int:
        """When the host's history begins, on the coordinator's clock, or 0 if that is unknown."""
        start_ns = min((news.start_ns for news in self.expected if news.start_ns), default=0)
        return start_ns - self.before.middle_ns if start_ns and self.before else 0

    @property
    def can_record(self) -> bool:
        return not self.expected or any(news.status is None for news in self.expected)

    @property
    def counts_steps(self) -> bool:
        """Whether the host was ordered to record a range of steps."""
        return any(source.record.first_step for source in self.sources.values())

    @property
    def has_steps(self) -> bool:
        return any(news.step for news in self.expected)

    def awaits_job(self, *, with_steps: bool) -> bool:
        """Whether more of the host's processes may yet start, so that waiting could help."""
        jobs = [news for news in self.expected if news.kind is SourceKind.PROFILER]
        if not jobs or any(news.status is Status.UNREACHABLE for news in jobs):
            return True
        workers = [news for news in jobs if not news.is_tentative]
        if with_steps and any(n.framework == "pytorch" and not n.step for n in workers or jobs):
            return True
        return len(workers) < max(news.local_world_size or 0 for news in jobs)

    @property
    def status(self) -> Status | None:
        if self.phase is not Phase.DONE:
            return None
        statuses = [source.record.status or Status.FAILED for source in self.sources.values()]
        statuses += [self.failure[0]] if self.failure else []
        return max(statuses, key=list(Status).index, default=Status.EMPTY)

    @property
    def holds_more(self) -> bool:
        """Whether the agent may hold a trace that has not been fetched."""
        if self.leaves_traces:
            return True
        was_refused = self.failure is not None and self.failure[0] is Status.BUSY
        if self.kind is not HostKind.AGENT or not self.was_armed or was_refused:
            return False
        unfetched = any(source.offer and not source.record.file for source in self.sources.values())
        return unfetched or not self.reported_all

    @property
    def leaves_traces(self) -> bool:
        return any(source.record.left_on_agent for source in self.sources.values())

    @property
    def job_traces(self) -> list[SourceRecord]:
        records = (source.record for source in self.sources.values())
        jobs = (each for each in records if each.kind is SourceKind.PROFILER)
        return [each for each in jobs if each.has_trace or each.in_report]

    def move_to(self, phase: Phase) -> None:
        if phase not in _NEXT_PHASES[self.phase]:
            raise AssertionError(f"{self.address} cannot go from {self.phase} to {phase}")
        left, self.phase = self.phase, phase
        if self.on_move:
            self.on_move(self, left)

    def fail(self, status: Status, cause: Problem) -> None:
        self.failure = (status, cause)
        for source in self.sources.values():
            if not source.has_ended:
                source.fail(status)
        self.move_to(Phase.DONE)

    def record(self) -> HostRecord:
        # Copy shallowly: deep-copying 1,000 hosts would delay arming.
        sources = [source.record.model_copy() for source in self.sources.values()]
        record = HostRecord(
            address=self.address,
            name=self.name,
            status=self.status,
            sources=sources,
            kind=self.kind,
            clock_before=self.before,
            clock_after=self.after,
            holds_more=self.holds_more,
            **self.placement,
        )
        if self.failure and self.phase is Phase.DONE:
            record.report(Severity.ERROR, self.failure[1])
        record.warn(*self.warnings)
        if self.correction:
            clocks = (each for each in sources if each.kind is not SourceKind.STACKS)
            own_bound_ns = max((source.own_clock_bound_ns for source in clocks), default=0)
            record.clock_offset_ns = self.correction.offset_ns
            record.clock_bound_ns = self.correction.bound_ns + own_bound_ns
            record.warn(*self.correction.warnings)
        record.add_records(_source_problems(record))
        return record


def _source_problems(host: HostRecord) -> Iterator[ProblemRecord]:
    """Yield each source's problems under its name, so that the host's lists include them too."""
    for source in host.sources:
        prefix = "" if source.name == host.name else f"{source.name}: "
        for each in source.records() if source.errors or source.warnings else ():
            yield each.model_copy(update={"subject": source.name, "text": prefix + each.text})
