"""One host within a session: its phase, its sources, and how it ends."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Self

from xbaton._model.manifest import HostKind, HostRecord, SourceRecord
from xbaton._session.clocks import Correction, format_offset
from xbaton._session.events import SourceNews, Stored
from xbaton._session.timing import MS
from xbaton_core.clock.offsets import Reading
from xbaton_core.status import SourceKind, Status
from xbaton_core.text import distinct, format_ns

# A start or a stop that misses its instant by more than this is worth a warning.
_LATE_START_NS = 20 * MS
_LATE_STEP_NS = 200 * MS
_EARLY_STOP_NS = 100 * MS
_IDENTITY = {
    "name",
    "key",
    "kind",
    "rank",
    "kineto_rank",
    "world_size",
    "local_world_size",
    "first_step",
}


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
    Phase.READY: {Phase.CONNECTING, Phase.RECORDING, Phase.DONE},
    Phase.RECORDING: {Phase.GATHERING, Phase.DONE},
    Phase.GATHERING: {Phase.DONE},
    Phase.DONE: set(),
}


@dataclass(slots=True)
class Source:
    record: SourceRecord
    offer: SourceNews | None = None
    """The host's word that the trace can be fetched."""
    fetching: bool = False

    @property
    def has_ended(self) -> bool:
        return self.record.status is not None

    def snapshot(self) -> SourceRecord:
        """A deep copy of a thousand would hold the orders to record up."""
        lists = {"errors": list(self.record.errors), "warnings": list(self.record.warnings)}
        return self.record.model_copy(update=lists)

    def identify(self, news: SourceNews) -> None:
        record = self.record
        record.framework, record.rank = news.framework, news.rank
        record.world_size, record.local_world_size = news.world_size, news.local_world_size

    def take_news(self, news: SourceNews) -> None:
        if self.has_ended or self.offer or news.status is None:
            return
        self.identify(news)
        self.record.errors += news.errors
        self.record.warnings += news.warnings
        if news.status is Status.OK:
            self.offer = news
        else:
            self.record.status = news.status

    def fail(self, status: Status, message: str | None) -> None:
        self.record.status = status
        self.record.errors += [message] if message else []

    def store(self, stored: Stored, offset_ns: int) -> None:
        record, offer = self.record, self.offer or SourceNews(stored.key)
        record.status, record.file, record.size_bytes = Status.OK, stored.file, stored.size_bytes
        record.planes, record.devices = stored.planes, stored.devices
        record.kineto_file, record.location = stored.kineto_file, stored.location
        record.errors += stored.errors
        record.warnings += stored.warnings
        record.own_clock_bound_ns, record.cost = offer.own_clock_bound_ns, offer.cost
        if abs(offer.own_clock_offset_ns) > offer.own_clock_bound_ns:
            offset = format_offset(offer.own_clock_offset_ns, offer.own_clock_bound_ns)
            record.warnings.append(f"its clock is {offset} from its agent's; that is corrected too")
        if offer.start_ns and offer.stop_ns:
            record.start_ns, record.stop_ns = offer.start_ns - offset_ns, offer.stop_ns - offset_ns
        if offer.steps.start:
            record.first_step, record.steps = offer.steps.start, len(offer.steps)

    def compare_with_steps(self, asked: int) -> None:
        record = self.record
        if record.steps is None and record.kind is SourceKind.PROFILER:
            record.warnings.append("it counts no steps, so it recorded while others made theirs")
        elif record.steps is not None and record.steps < asked:
            record.warnings.append(f"it recorded only {record.steps} of the {asked} steps")

    def compare_with_window(self, start_ns: int, stop_ns: int | None) -> None:
        record = self.record
        if not (record.start_ns and record.stop_ns):
            return
        late_ns = record.start_ns - start_ns
        if record.steps is not None:
            # It is always late by part of a step, and makes up for that at the end.
            if late_ns > max(_LATE_STEP_NS, ((stop_ns or record.stop_ns) - start_ns) // 4):
                record.warnings.append(
                    f"it started {format_ns(late_ns)} late, as PyTorch is recorded in whole steps"
                )
        elif late_ns > (_LATE_STEP_NS if record.kind is SourceKind.STACKS else _LATE_START_NS):
            record.warnings.append(f"it started {format_ns(late_ns)} late, and lacks that stretch")
        if stop_ns and (early_ns := stop_ns - record.stop_ns) > _EARLY_STOP_NS:
            record.warnings.append(
                f"it stopped {format_ns(early_ns)} early, and lacks that stretch"
            )


@dataclass(slots=True)
class Host:
    address: str
    name: str
    phase: Phase = Phase.WAITING
    due_ns: int = 0
    """When a waiting host is tried next."""
    asked_ns: int = 0
    """When it was last asked to prepare."""
    kind: HostKind | None = None
    instance: str = ""
    expected: tuple[SourceNews, ...] = ()
    """Its sources as they were when it was prepared."""
    sources: dict[str, Source] = field(default_factory=dict)
    was_armed: bool = False
    reported_all: bool = False
    before: Reading | None = None
    after: Reading | None = None
    correction: Correction | None = None
    failure: tuple[Status, str] | None = None
    on_move: Callable[["Host", Phase], None] | None = None
    """Told of each change of phase, with the one that was left."""
    warnings: list[str] = field(default_factory=list)
    pod: str | None = None
    node: str | None = None
    rank: int | None = None

    @classmethod
    def awaited(cls, record: HostRecord, due_ns: int) -> Self:
        """A new session's host. One that was found to be absent has ended already."""
        host = cls.restored(record)
        if record.status is None:
            host.phase, host.was_armed, host.due_ns = Phase.WAITING, False, due_ns
        return host

    @classmethod
    def restored(cls, record: HostRecord) -> Self:
        """Rebuild a host from the manifest. If it may hold more, keep only its stored traces."""
        retry = record.holds_more or record.status is None
        errors, warnings = _passed_up(record.name, record.sources)
        host = cls(record.address, record.name, Phase.RECORDING if retry else Phase.DONE)
        host.kind, host.before, host.after = record.kind, record.clock_before, record.clock_after
        host.pod, host.node, host.rank = record.pod, record.node, record.rank
        host.was_armed = retry
        host.warnings = [text for text in record.warnings if text not in warnings]
        for source in record.sources:
            blank = SourceRecord(**source.model_dump(include=_IDENTITY))
            kept = blank if retry and not source.file else source.model_copy(deep=True)
            host.sources[source.key] = Source(kept)
        own_errors = [text for text in record.errors if text not in errors]
        if own_errors and record.status and not retry:
            host.failure = (record.status, own_errors[0])
        return host

    @property
    def round_trip_ns(self) -> int:
        return self.before.width_ns if self.before else 0

    @property
    def lowest_rank(self) -> float:
        """Among its processes. Infinite if none has told one."""
        ranks = (source.record.rank for source in self.sources.values())
        return min((rank for rank in ranks if rank is not None), default=math.inf)

    @property
    def can_record(self) -> bool:
        return not self.expected or any(news.status is None for news in self.expected)

    @property
    def counts_steps(self) -> bool:
        """Whether it was ordered to record the session's steps."""
        return any(source.record.first_step for source in self.sources.values())

    @property
    def has_steps(self) -> bool:
        return any(news.step for news in self.expected)

    def awaits_job(self, *, with_steps: bool) -> bool:
        """Whether waiting could bring more of the job up."""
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
        """Whether its agent may have a trace that we do not."""
        was_refused = self.failure is not None and self.failure[0] is Status.BUSY
        if self.kind is not HostKind.AGENT or not self.was_armed or was_refused:
            return False
        unfetched = any(source.offer and not source.record.file for source in self.sources.values())
        return unfetched or not self.reported_all

    @property
    def job_traces(self) -> list[SourceRecord]:
        records = (source.record for source in self.sources.values())
        return [record for record in records if record.file and record.kind is SourceKind.PROFILER]

    def move_to(self, phase: Phase) -> None:
        if phase not in _NEXT_PHASES[self.phase]:
            raise AssertionError(f"{self.address} cannot go from {self.phase} to {phase}")
        left, self.phase = self.phase, phase
        if self.on_move:
            self.on_move(self, left)

    def fail(self, status: Status, message: str) -> None:
        self.failure = (status, message)
        for source in self.sources.values():
            if not source.has_ended:
                source.fail(status, None)
        self.move_to(Phase.DONE)

    def record(self) -> HostRecord:
        sources = [source.snapshot() for source in self.sources.values()]
        errors, warnings = _passed_up(self.name, sources)
        failure = [self.failure[1]] if self.failure and self.phase is Phase.DONE else []
        record = HostRecord(
            address=self.address,
            name=self.name,
            status=self.status,
            errors=distinct(failure + errors),
            sources=sources,
            kind=self.kind,
            clock_before=self.before,
            clock_after=self.after,
            holds_more=self.holds_more,
            pod=self.pod,
            node=self.node,
            rank=self.rank,
        )
        clock_warnings: tuple[str, ...] = ()
        if self.correction:
            clocks = (each for each in sources if each.kind is not SourceKind.STACKS)
            own_bound_ns = max((source.own_clock_bound_ns for source in clocks), default=0)
            record.clock_offset_ns = self.correction.offset_ns
            record.clock_bound_ns = self.correction.bound_ns + own_bound_ns
            clock_warnings = self.correction.warnings
        record.warnings = distinct([*self.warnings, *clock_warnings, *warnings])
        return record


def _passed_up(host_name: str, sources: list[SourceRecord]) -> tuple[list[str], list[str]]:
    """A host's errors and warnings include its sources', so that one list tells all."""
    errors, warnings = [], []
    for source in sources:
        prefix = "" if source.name == host_name else f"{source.name}: "
        errors += [prefix + text for text in source.errors]
        warnings += [prefix + text for text in source.warnings]
    return errors, warnings
