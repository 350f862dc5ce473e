"""Spooling histories as traces: for a diagnosis, and for a capture that meets a hang or a death."""

import asyncio
import io
import socket
import time
from collections.abc import Awaitable, Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial

from xbaton_agent._attach.names import suffixes
from xbaton_agent._capture.capture import SessionState
from xbaton_agent._history import unhooked
from xbaton_agent._history.historian import Historian
from xbaton_agent._history.logs.clocks import Past
from xbaton_agent._history.watched import WatchedProcess
from xbaton_agent._sources.source import as_capture_error, set_failure
from xbaton_core.problems import Code
from xbaton_core.status import HISTORY_KEY, CaptureError, SourceKind, Status, failure
from xbaton_core.tasks import in_thread
from xbaton_protos.agent_pb2 import SourceReport
from xbaton_protos.history_pb2 import History, Look, ProcessHistory
from xbaton_xspace._format.builder import TraceBuilder
from xbaton_xspace._format.counters import draw_history
from xbaton_xspace._format.history import add_history, move_instants

# Several looks tell a process that stands still from one that works. A silence counts twice.
_LOOKS_IF_PAUSED, _GAP_S = 3, 0.1


@dataclass(frozen=True, slots=True)
class Subject:
    """One source of a diagnosis. Instants are on the monotonic clock."""

    report: SourceReport
    began_ns: int
    take: Callable[[], Awaitable[ProcessHistory]] | None = None
    """None for the host's counters alone, and for a source that has already failed."""


class Diagnosis:
    def __init__(self, historian: Historian, since_ns: int, pids: Sequence[int] = ()) -> None:
        """`since_ns` is a monotonic instant. `pids` are processes without a hook."""
        self._historian, self._since_ns = historian, since_ns
        historian.tick()
        self.subjects = [*self._hooked(), *self._too_old(), *map(_unhooked, pids)]
        if not any(each.take for each in self.subjects):
            report = SourceReport(key=f"host{HISTORY_KEY}", suffix="counters")
            report.kind = SourceKind.COUNTERS
            self.subjects.append(Subject(report, historian.began_ns))
        self.start_ns = max(since_ns, min(each.began_ns for each in self.subjects))

    async def spool(
        self, session: SessionState, past: Past, wall_offset_ns: int, drawn_from_ns: int
    ) -> None:
        """Take each history, and complete its report. The first also holds the host's counters."""
        subjects = [each for each in self.subjects if not each.report.status]
        taken = await asyncio.gather(*map(_take, subjects))
        host = await in_thread(self._historian.devices.log.history, self.start_ns)
        now_ns, has_host = time.monotonic_ns(), False

        def to_unix_ns(instant_ns: int) -> int:
            return past.corrected(instant_ns, now_ns) + wall_offset_ns

        def save(history: History, report: SourceReport) -> None:
            move_instants(history, to_unix_ns)
            content = history_as_trace(history, to_unix_ns(max(drawn_from_ns, self.start_ns)))
            report.size_bytes = session.spool.save_trace(session.session_id, report.key, [content])
            report.start_ns, report.stop_ns = history.start_at_ns, history.taken_at_ns
            report.clock_bound_ns, report.status = past.bound_ns(self.start_ns, now_ns), Status.OK

        for subject, process in zip(subjects, taken, strict=True):
            if subject.report.status:
                continue
            history = History(start_at_ns=self.start_ns, taken_at_ns=now_ns, process=process)
            if not has_host:
                history.host.CopyFrom(host)
                subject.report.warnings.extend(host.warnings)
            try:
                with as_capture_error():
                    await in_thread(save, history, subject.report)
                has_host = True
            except CaptureError as error:
                set_failure(subject.report, error)

    def _hooked(self) -> Iterator[Subject]:
        unwatched = [self._historian.watch(*each) for each in self._historian.candidates()]
        for each in unwatched:
            each.close()  # It is only looked at once.
        for each, suffix in self._historian.named(self._since_ns, unwatched).items():
            info = each.info
            report = _blank_report(each.key, suffix, info.rank, info.world_size)
            report.framework = info.framework
            if info.local_world_size:
                report.local_world_size = info.local_world_size
            report.warnings.extend(filter(None, [each.warning]))
            yield Subject(report, each.log.began_ns, partial(self._history_of, each))

    def _too_old(self) -> Iterator[Subject]:
        workers = self._historian.without_history()
        for (process, info), suffix in zip(workers, suffixes([w[1] for w in workers]), strict=True):
            report = _blank_report(process.key, suffix, info.rank, info.world_size)
            pid = process.visible_pid or info.pid
            set_failure(report, failure(Code.HOOK_WITHOUT_HISTORY, Status.EMPTY, pid=pid))
            yield Subject(report, time.monotonic_ns())

    async def _history_of(self, process: WatchedProcess) -> ProcessHistory:
        log, looks = process.log, list[Look]()
        # Without steps, as without the hook, only the looks can show that it stands still.
        has_steps = log.steps.last is not None
        count, gap_s = (_LOOKS_IF_PAUSED, _GAP_S) if has_steps else (unhooked.LOOKS, unhooked.GAP_S)
        # Only a process that may be stuck is asked about its collectives, which costs it more.
        while not (log.ending or process.process.closed_ns):
            process.read_steps()
            may_be_stuck = log.may_be_stuck(time.monotonic_ns())
            looks.append(await process.look(with_groups=may_be_stuck))
            silences = sum(look.state != Look.ANSWERED for look in looks)
            if not may_be_stuck or len(looks) + silences >= count:
                break
            await asyncio.sleep(gap_s)
        await self._historian.wait_for_ending(process)
        process.read_steps()
        history = process.history(self._since_ns)
        history.present.extend(() if log.ending else looks)
        return history


def _blank_report(key: str, suffix: str, rank: int | None, world_size: int | None) -> SourceReport:
    report = SourceReport(key=key + HISTORY_KEY, suffix=suffix, rank=rank, world_size=world_size)
    report.kind = SourceKind.PROFILER
    return report


def _unhooked(pid: int) -> Subject:
    report = _blank_report(f"pid-{pid}", f"pid{pid}", None, None)
    try:
        history = unhooked.identify(pid)
    except CaptureError as error:
        return Subject(set_failure(report, error), time.monotonic_ns())
    if history.HasField("rank"):
        report.rank, report.suffix = history.rank, f"rank{history.rank}"
    return Subject(report, history.attached_at_ns, partial(unhooked.watch_briefly, history))


async def _take(subject: Subject) -> ProcessHistory | None:
    try:
        with as_capture_error():
            return await subject.take() if subject.take else None
    except CaptureError as error:
        set_failure(subject.report, error)
        return None


def history_as_trace(history: History, drawn_from_ns: int) -> bytes:
    trace, process = TraceBuilder(), history.process
    trace.hostnames = [socket.gethostname()]
    if process.HasField("rank"):
        trace.rank, trace.world_size = process.rank, process.world_size or None
    add_history(trace, history, drawn_from_ns)
    if history.HasField("host"):
        draw_history(history.host, trace, drawn_from_ns)
    trace.write(output := io.BytesIO())
    return output.getvalue()
