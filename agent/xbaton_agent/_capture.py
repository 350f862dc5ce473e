"""One session as an agent sees it: recording every source, and the report on them."""

import asyncio
import time
from collections.abc import Sequence
from contextlib import suppress

import structlog

from xbaton_agent._counters import Counters, sample_counters
from xbaton_agent._spool import Spool
from xbaton_agent._status import CaptureError, SourceKind, Status
from xbaton_agent._stock import STOPPED_BEFORE_START
from xbaton_agent._target import Recorded, Target
from xbaton_agent._tasks import in_thread
from xbaton_agent._window import Window
from xbaton_protos.agent_pb2 import ArmRequest, CaptureReport, SourceReport
from xbaton_protos.profiler_pb2 import ProfileOptions
from xbaton_xspace._text import format_ns

log = structlog.get_logger()

_ATTENTION_NS = 5_000_000_000
_ONLY_COUNTERS = (
    "the agent has no job to profile, so it gave only the host's counters; "
    "start it with --target HOST:PORT to trace a process"
)
_RESTARTED = "the agent was restarted during the capture; see its log, and capture again"


class Capture:
    """A report that others can wait on, kept in step with its copy in the spool."""

    def __init__(self, session_id: str, report: CaptureReport, spool: Spool) -> None:
        self.session_id = session_id
        self.report = report
        self.spool = spool
        self.recorder: Recorder | None = None
        self._changed = asyncio.Event()
        self._saving = asyncio.Lock()
        self.asked_at_ns: int | None = None
        """When a coordinator last asked about it, on the monotonic clock."""
        self.handed_over = asyncio.Event()

    @property
    def is_wanted(self) -> bool:
        """Whether it is still recording, or a coordinator seems to be gathering it."""
        asked = self.asked_at_ns and time.monotonic_ns() - self.asked_at_ns < _ATTENTION_NS
        return not self.report.finished or bool(asked)

    def source(self, key: str) -> SourceReport | None:
        return next((source for source in self.report.sources if source.key == key), None)

    async def publish(self) -> None:
        """Save the report, and wake those who wait for a change."""
        async with self._saving:
            self.report.revision += 1
            copy = CaptureReport()
            copy.CopyFrom(self.report)
            self._changed.set()
            self._changed = asyncio.Event()
            try:
                await in_thread(self.spool.save_report, self.session_id, copy)
            except OSError as error:
                log.warning("The report would not survive a restart.", error=str(error))

    async def wait_for_news(self, revision: int, timeout_s: float) -> None:
        if revision == self.report.revision:
            with suppress(TimeoutError):
                async with asyncio.timeout(timeout_s):
                    await self._changed.wait()

    def close_unfinished(self, message: str = _RESTARTED, status: Status = Status.LOST) -> None:
        for source in self.report.sources:
            if not source.status:
                source.status = status
                source.errors.append(message)
        self.report.window_closed = self.report.finished = True


class Recorder:
    """Records a window from every source. It needs no coordinator to finish."""

    def __init__(self, capture: Capture, request: ArmRequest, targets: Sequence[Target]) -> None:
        start_ns = time.monotonic_ns() + request.start_ns - time.time_ns()
        self.window = Window(start_ns, request.duration_ms)
        self._capture = capture
        self._options: ProfileOptions = request.options
        self._targets = targets
        self._lease_ns = request.lease_ms * 10**6
        self._armed_ns = time.monotonic_ns()
        self._counters_taken = False
        capture.report.sources.extend(target.blank_report() for target in targets)
        if not targets:
            capture.report.sources.append(_counters_report())
            capture.report.warnings.append(_ONLY_COUNTERS)

    def stop(self, reason: str | None = None) -> None:
        if reason and not self.window.is_closed:
            log.warning("Stopping early.", session=self._capture.session_id, reason=reason)
            self._capture.report.warnings.append(f"it stopped recording early: {reason}")
        self.window.stop()

    async def run(self) -> None:
        await self._capture.publish()
        async with asyncio.TaskGroup() as group:
            group.create_task(self._close_window())
            counters = group.create_task(self._sample())
            for target, report in zip(self._targets, self._capture.report.sources, strict=False):
                group.create_task(self._record(target, report, counters))
        if not self._counters_taken:
            await self._store_alone(counters.result())
        self._capture.report.finished = True
        await self._capture.publish()

    async def _close_window(self) -> None:
        while self._lease_ns and not self.window.is_closed:
            lapses_ns = (self._capture.asked_at_ns or self._armed_ns) + self._lease_ns
            if time.monotonic_ns() >= lapses_ns:
                self.stop(f"it heard nothing from the coordinator for {format_ns(self._lease_ns)}")
            await self.window.wait_until(min(self.window.end_ns, lapses_ns))
        await self.window.wait_closed()
        self._capture.report.window_closed = True
        await self._capture.publish()

    async def _sample(self) -> Counters | CaptureError:
        try:
            counters = await sample_counters(self.window)
        except OSError as error:
            message = f"the host's counters cannot be read ({error}); check that /proc is mounted"
            self._capture.report.warnings.append(message)
            return CaptureError(Status.FAILED, message)
        return counters or CaptureError(Status.EMPTY, STOPPED_BEFORE_START)

    async def _record(
        self, target: Target, report: SourceReport, counters: asyncio.Task[Counters | CaptureError]
    ) -> None:
        try:
            recorded = await target.record(self._options, self.window)
            await self._store_job(recorded, report, await counters)
        except CaptureError as error:
            self._fail(report, CaptureError(error.status, f"{target.address}: {error}"))
        await self._capture.publish()

    async def _store_job(
        self, recorded: Recorded, report: SourceReport, counters: Counters | CaptureError
    ) -> None:
        """Spool a job's trace. The first one also carries the host's counters.

        In a file of their own they would count as a host without steps, and XProf's overview of a
        job without accelerators shows only the steps that all hosts have.
        """
        environment = recorded.trace.outline.environment
        if recorded.own_clock:
            clock = recorded.own_clock.at(time.time_ns())
            report.clock_offset_ns = clock.middle_ns
            report.clock_bound_ns = clock.distance_ns(clock.middle_ns)
        if environment.start_ns and environment.stop_ns:
            report.start_ns = environment.start_ns - report.clock_offset_ns
            report.stop_ns = environment.stop_ns - report.clock_offset_ns
        if self._counters_taken or not report.start_ns or isinstance(counters, CaptureError):
            await self._store(report, [recorded.trace.content])
            return
        self._counters_taken = True
        try:
            addition = await in_thread(counters.as_addition, report.start_ns)
            await self._store(report, [recorded.trace.content, addition])
        except CaptureError:
            self._counters_taken = False
            raise

    async def _store_alone(self, counters: Counters | CaptureError) -> None:
        sources = self._capture.report.sources
        if self._targets:
            if isinstance(counters, CaptureError):
                return
            sources.append(_counters_report())
        if isinstance(counters, CaptureError):
            self._fail(sources[-1], counters)
            return
        sources[-1].start_ns, sources[-1].stop_ns = counters.start_ns, counters.stop_ns
        try:
            await self._store(sources[-1], [await in_thread(counters.as_trace)])
        except CaptureError as error:
            self._fail(sources[-1], error)

    async def _store(self, report: SourceReport, parts: list[bytes | memoryview]) -> None:
        capture = self._capture
        size = await in_thread(capture.spool.save_trace, capture.session_id, report.key, parts)
        report.size_bytes, report.status = size, Status.OK
        log.info("Spooled a trace.", source=report.key, size_bytes=size)

    def _fail(self, report: SourceReport, error: CaptureError) -> None:
        report.status = error.status
        report.errors.append(str(error))
        log.warning("A source gave no data.", status=report.status, cause=str(error))


def _counters_report() -> SourceReport:
    return SourceReport(key="counters", suffix="counters", kind=SourceKind.COUNTERS)
