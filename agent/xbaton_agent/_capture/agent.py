"""An agent's state: its sources, the capture that is recording, and the results it holds."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial

from xbaton_agent._capture.capture import SessionState
from xbaton_agent._capture.diagnoser import Diagnoser
from xbaton_agent._capture.recorder import Recorder
from xbaton_agent._capture.spool import Spool
from xbaton_agent._capture.trouble import TroubleWatch
from xbaton_agent._sources.registry import SourceRegistry
from xbaton_agent._sources.source import TraceSource, as_capture_error, set_failure
from xbaton_core.failpoints import failpoint
from xbaton_core.heap import trim_heap
from xbaton_core.logs import add_to_log, log
from xbaton_core.problems import Code
from xbaton_core.status import CaptureError, Status, failure
from xbaton_core.tasks import in_thread
from xbaton_protos.agent_pb2 import (
    AcknowledgeRequest,
    ArmRequest,
    CaptureReport,
    DiagnoseRequest,
    SourceReport,
)

_Work = Callable[[], Awaitable[None]]

_CHECK_VALID_S = 60
_MIN_CLOCK_STEP_NS = 50_000_000
_ARMED_MEANWHILE = "the agent has just been armed for another session; wait for that to end"
_ARMED_LATE = "the order to record arrived after the window; check the host's load and network"


class Agent:
    def __init__(
        self,
        registry: SourceRegistry,
        spool: Spool,
        keep_s: float,
        tasks: asyncio.TaskGroup,
        diagnoser: Diagnoser | None = None,
    ) -> None:
        """Without a `diagnoser`, the agent keeps no history."""
        self._diagnoser = diagnoser
        self.captures: dict[str, SessionState] = {}
        self._registry = registry
        self._last_check: tuple[float, list[TraceSource]] | None = None
        """When sources were last checked, and which. The next capture reports on exactly those."""
        self._spool = spool
        self._keep_s = keep_s
        self._tasks = tasks
        self._session_tasks: dict[str, asyncio.Task[None]] = {}
        self._checking = asyncio.Lock()
        self._check_scope: asyncio.Timeout | None = None
        self._wall_offset_ns: int | None = None
        """The wall clock minus the monotonic clock, when a coordinator last read the time."""
        self._draining = False
        for session_id, report, saved_at in spool.recover():
            capture = SessionState(session_id, report, spool)
            capture.close_unfinished()
            self._hold(capture, keep_s - max(0, time.time() - saved_at))
            log.info("Holding a result from before the restart.", session=session_id)

    def list_sources(self) -> list[SourceReport]:
        return [source.blank_report() for source in self._registry.sources()]

    async def check_sources(self, timeout_s: float) -> list[SourceReport]:
        failpoint("agent.prepare")
        async with self._checking:
            self._require_idle()
            try:
                async with asyncio.timeout(None) as self._check_scope:
                    await self._registry.refresh(timeout_s / 4)
                    sources = self._registry.sources()
                    reports = await asyncio.gather(*(_check(each, timeout_s) for each in sources))
            except TimeoutError:
                raise CaptureError(Status.BUSY, _ARMED_MEANWHILE) from None
            finally:
                self._check_scope = None
            self._require_idle()
            self._last_check = time.monotonic(), sources
            return reports

    @property
    def diagnoser(self) -> Diagnoser:
        if not self._diagnoser:
            raise failure(Code.HISTORY_OFF, Status.EMPTY)
        return self._diagnoser

    def note_probes(self, clock_id: str, sent_ns: int, answered_ns: int, received_ns: int) -> None:
        if self._diagnoser:
            self._diagnoser.historian.clocks.add(clock_id, sent_ns, answered_ns, received_ns)

    def diagnose(self, request: DiagnoseRequest) -> SessionState:
        if known := self.captures.get(request.session_id):
            return known
        diagnoser, start_ns = self.diagnoser, self._to_monotonic_ns(request.start_ns)
        session = SessionState(
            request.session_id, CaptureReport(start_ns=request.start_ns), self._spool
        )
        session.is_diagnosis = True
        self._hold(session, self._keep_s, partial(diagnoser.diagnose, session, request, start_ns))
        return session

    def read_clock(self) -> int:
        now_ns = time.time_ns()
        self._wall_offset_ns = now_ns - time.monotonic_ns()
        return now_ns

    def arm(self, request: ArmRequest) -> SessionState:
        failpoint("agent.arm")
        if known := self.captures.get(request.session_id):
            if known.report.start_ns != request.start_ns:
                message = "the agent has recorded this session at another time; capture again"
                raise CaptureError(Status.BUSY, message)
            return known
        self._require_idle()
        report = CaptureReport(start_ns=request.start_ns)
        capture = SessionState(request.session_id, report, self._spool)
        checked_at, sources = self._last_check or (-_CHECK_VALID_S, [])
        if time.monotonic() - checked_at >= _CHECK_VALID_S:
            sources = self._registry.sources()
        if not sources:
            report.warnings.append(self._registry.explain_no_sources())
        recorder = Recorder(capture, request, sources, self._to_monotonic_ns(request.start_ns))
        if recorder.window.is_closed:
            raise CaptureError(Status.TIMED_OUT, _ARMED_LATE)
        self._last_check = None
        if self._check_scope and not self._check_scope.expired():
            self._check_scope.reschedule(0)  # Cancel it: a probe would hold a target's profiler.
        self._hold(capture, self._keep_s, partial(self._record, capture, recorder))
        return capture

    async def acknowledge(self, request: AcknowledgeRequest) -> None:
        failpoint("agent.release")
        if not (capture := self.captures.get(request.session_id)):
            return
        for source in capture.report.sources:
            if source.key in request.sources and source.size_bytes:
                source.size_bytes = source.kineto_bytes = 0
                await in_thread(self._spool.remove_traces, capture.session_id, source.key)
        capture.report.rest_is_optional = request.rest_is_optional
        await capture.publish()
        if capture.report.finished and not capture.held_bytes:
            capture.released.set()

    async def drain(self, grace_s: float) -> None:
        """Stop any recording, and wait up to `grace_s` for coordinators to fetch what they want."""
        self._draining = True
        wanted = [capture for capture in self.captures.values() if capture.is_wanted]
        for capture in wanted:
            capture.stop("the agent was told to exit")
        with suppress(TimeoutError):
            async with asyncio.timeout(grace_s):
                if self._diagnoser:
                    await self._diagnoser.leave()
                ids = {each.session_id for each in wanted}
                ids |= {each.session_id for each in self.captures.values() if each.is_wanted}
                if tasks := [task for key, task in self._session_tasks.items() if key in ids]:
                    await asyncio.wait(tasks)

    def close(self) -> None:
        """Cancel the remaining tasks. Spooled results stay for the next agent."""
        for task in self._session_tasks.values():
            task.cancel()

    def _to_monotonic_ns(self, instant_ns: int) -> int:
        """Convert an instant by the wall clock that the coordinator read, despite a later step."""
        offset_ns, earlier_ns = time.time_ns() - time.monotonic_ns(), self._wall_offset_ns
        if earlier_ns is not None and abs(earlier_ns - offset_ns) > _MIN_CLOCK_STEP_NS:
            offset_ns = earlier_ns
        return instant_ns - offset_ns

    def _make_room(self) -> None:
        """Drop the oldest traces that were left here on purpose, until half the quota is free."""
        held_bytes = sum(each.held_bytes for each in self.captures.values())
        for capture in sorted(self.captures.values(), key=lambda each: each.report.start_ns):
            is_spare = capture.report.rest_is_optional
            if is_spare and held_bytes > self._spool.quota_bytes // 2:
                held_bytes -= capture.held_bytes
                capture.released.set()

    def _require_idle(self) -> None:
        if self._draining:
            raise CaptureError(Status.UNREACHABLE, "the agent is shutting down")
        for capture in self.captures.values():
            if not (capture.report.finished or capture.is_diagnosis):
                message = f"the agent is capturing session {capture.session_id}; wait for it to end"
                raise CaptureError(Status.BUSY, message)

    async def _record(self, capture: SessionState, recorder: Recorder) -> None:
        if not self._diagnoser:
            await recorder.run(self._registry.sample_counters, None)
            return
        historian = self._diagnoser.historian
        trouble = TroubleWatch(historian, capture, recorder.window.start_ns)
        with historian.capturing():
            await recorder.run(self._registry.sample_counters, trouble)

    def _hold(self, capture: SessionState, keep_s: float, work: _Work | None = None) -> None:
        session_id = capture.session_id
        self.captures[session_id] = capture
        task = self._work_and_hold(capture, keep_s, work)
        self._session_tasks[session_id] = self._tasks.create_task(task, name=session_id)

    async def _work_and_hold(
        self, capture: SessionState, keep_s: float, work: _Work | None
    ) -> None:
        session_id = capture.session_id
        add_to_log(session=session_id)
        if work:
            self._make_room()
            try:
                await work()
            except Exception as error:  # A fault in one session must not end the agent.
                log.exception("The capture failed.")
                capture.close_unfinished(
                    f"the agent failed ({error!r}); see its log", Status.FAILED
                )
            capture.report.finished = True
            await capture.publish()
        try:
            async with asyncio.timeout(keep_s):
                await capture.released.wait()
        except TimeoutError:
            if not capture.report.rest_is_optional:
                log.warning("Nobody fetched the result in time, so it is dropped.")
        if not capture.held_bytes:
            log.info("The coordinator has the result.")
        elif capture.report.rest_is_optional:
            log.info("Dropping the traces that the coordinator left here.")
        del self.captures[session_id]
        try:
            await in_thread(self._spool.remove_session, session_id)
            await in_thread(trim_heap)
        except (OSError, RuntimeError) as error:  # No descriptor or thread is left.
            log.warning("Its folder stays in the spool.", error=str(error))
        if session_id not in self.captures:
            self._session_tasks.pop(session_id, None)


async def _check(source: TraceSource, timeout_s: float) -> SourceReport:
    try:
        with as_capture_error():
            await source.check(timeout_s)
    except CaptureError as error:
        return set_failure(source.blank_report(), error)
    return source.blank_report()
