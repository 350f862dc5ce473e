"""Recording one window from every source, into the spool. It needs no coordinator to finish."""

import asyncio
import time
from collections.abc import Awaitable, Sequence
from contextlib import ExitStack
from functools import partial

from xbaton_agent._capture.capture import SessionState
from xbaton_agent._capture.spool import KINETO
from xbaton_agent._capture.stamps import write_stamp
from xbaton_agent._capture.trouble import TroubleWatch
from xbaton_agent._counters.window import CounterSampler, HostCounters
from xbaton_agent._hook.wire import DEFAULT_BUDGET_BYTES, ENDED_BY_DEFAULT_BUDGET
from xbaton_agent._sources.source import (
    Content,
    RecordedTrace,
    RecordRequest,
    TraceSource,
    as_capture_error,
    attach_problem,
    set_failure,
    size_of_content,
)
from xbaton_core.clock.window import Window
from xbaton_core.logs import log
from xbaton_core.problems import Code
from xbaton_core.status import CaptureError, SourceKind, Status, advice_for, failure
from xbaton_core.tasks import in_thread, with_helpers
from xbaton_core.text import format_ns
from xbaton_protos.agent_pb2 import ArmRequest, SourceReport

# The agent is busy until every source has ended, so none may take for ever.
_MAX_EXPORT_NS = 3600 * 10**9

_Counters = HostCounters | CaptureError


class Recorder:
    def __init__(
        self, capture: SessionState, arm: ArmRequest, sources: Sequence[TraceSource], start_ns: int
    ) -> None:
        """`start_ns` is on the monotonic clock."""
        self.window = capture.window = Window(start_ns, arm.duration_ms)
        self._capture = capture
        self._arm = arm
        self._armed_ns = time.monotonic_ns()
        self._counters_stored = False
        self._has_budget = arm.HasField("job_budget_bytes")
        """False for a coordinator too old to know budgets. The default one then applies."""
        self._reports: list[tuple[TraceSource, SourceReport]] = []
        for source in sources:
            if not (report := source.blank_report()).is_tentative:
                capture.report.sources.append(report)
                report = capture.report.sources[-1]
            self._reports.append((source, report))
        self._stopped = {report.key: asyncio.Event() for _, report in self._reports if report.step}
        """By key, for each source that counts steps: set once that source stops recording."""

    async def run(self, sample: CounterSampler, trouble: TroubleWatch | None) -> None:
        log.info("Armed.", duration_ms=self._arm.duration_ms)
        await self._capture.publish()
        async with asyncio.TaskGroup() as group:
            group.create_task(self._close_window(trouble))
            counters = group.create_task(self._sample(sample))
            for source, report in self._reports:
                group.create_task(self._record(source, report, counters))
        # Report the possible workers that recorded nothing only if no other profiler is reported.
        listed = self._capture.report.sources
        if not any(report.kind == SourceKind.PROFILER for report in listed):
            listed.extend(report for _, report in self._reports if report.is_tentative)
        if not self._counters_stored:
            await self._store_counters_alone(counters.result())
        if trouble:
            await trouble.add_histories()

    async def _close_window(self, trouble: TroubleWatch | None) -> None:
        helpers = [self._stamp_on_time(), self._enforce_lease(), self._report_overruns()]
        helpers += [trouble.stop_if_hung()] if trouble and self._arm.steps else []
        await with_helpers(self._wait_for_steps(), *helpers)
        if trouble:
            trouble.note_window_closed()
        if not self._capture.report.HasField("closed"):
            write_stamp(self._capture.report.closed)
        self._capture.report.window_closed = True
        await self._capture.publish()

    async def _stamp_on_time(self) -> None:
        """Use timers, which run ahead of the sources' work: a late stamp widens the bound."""
        report, loop = self._capture.report, asyncio.get_running_loop()
        due = [(self.window.start_ns, report.opened)]
        if not self._stopped:  # Otherwise the last step closes the window.
            due.append((self.window.end_ns, report.closed))
        with ExitStack() as timers:
            for instant_ns, stamp in due:
                left_s = (instant_ns - time.monotonic_ns()) / 1e9
                timers.callback(loop.call_later(left_s, write_stamp, stamp).cancel)
            await loop.create_future()

    async def _wait_for_steps(self) -> None:
        """Wait until the step-counting sources have stopped and the window has closed."""
        for stopped in self._stopped.values():
            await stopped.wait()
        if self._arm.steps and self._stopped:
            self.window.stop()
        await with_helpers(self.window.wait_closed(), self._stop_at_early_end())

    async def _stop_at_early_end(self) -> None:
        """Stop the window once a budget has ended the capture early.

        A host that counts no steps leaves the stop to any coordinator that knows budgets.
        """
        await self._capture.early_end.next_after(None)
        if self._stopped or not self._has_budget:
            self.window.stop()

    async def _report_overruns(self) -> None:
        async for _ in self._capture.early_end.changes():
            if self._capture.report.HasField("overrun"):
                await self._capture.publish()

    def _propose_end(self, key: str, end_step: int) -> None:
        report = self._capture.report
        if not self._capture.early_end.lower_to(end_step):
            return
        if not (self._has_budget or report.HasField("overrun")):
            report.warnings.append(ENDED_BY_DEFAULT_BUDGET)
        if report.overrun.end_step or not report.overrun.source:  # Else keep the first source.
            report.overrun.source = key
        report.overrun.end_step = end_step

    async def _enforce_lease(self) -> None:
        lease_ns = self._arm.lease_ms * 10**6
        while lease_ns and not self.window.is_closed:
            expires_ns = (self._capture.asked_at_ns or self._armed_ns) + lease_ns
            if time.monotonic_ns() >= expires_ns:
                reason = f"it heard nothing from the coordinator for {format_ns(lease_ns)}"
                self._capture.stop(reason)
            await self.window.wait_until(min(self.window.end_ns, expires_ns))

    async def _sample(self, sample: CounterSampler) -> _Counters:
        try:
            counters = await sample(self.window)
        except Exception as error:  # noqa: BLE001  The job's traces do not need the counters.
            advice = advice_for(error, "check that /proc is mounted")
            message = f"the agent cannot read the host's counters ({error}); {advice}"
            self._capture.report.warnings.append(message)
            return CaptureError(Status.FAILED, message)
        if counters:
            self._capture.report.warnings.extend(counters.warnings)
        return counters or failure(Code.STOPPED_BEFORE_START, Status.EMPTY)

    async def _record(
        self, source: TraceSource, report: SourceReport, counters: Awaitable[_Counters]
    ) -> None:
        arm, stopped = self._arm, self._stopped.get(report.key, asyncio.Event())
        steps = range(arm.first_step, arm.first_step + arm.steps)
        try:
            with as_capture_error(), ExitStack() as files:
                request = RecordRequest(
                    arm.options,
                    self.window,
                    steps,
                    files,
                    partial(self._capture.spool.receive, self._capture.session_id, files),
                    stopped.set,
                    arm.job_budget_bytes if self._has_budget else DEFAULT_BUDGET_BYTES,
                    self._capture.early_end,
                    partial(self._propose_end, report.key),
                    stack_samples=not arm.no_stack_samples,
                )
                recorded = await with_helpers(source.record(request), self._limit_export())
                _fill_report(recorded, report)
                outlined_bytes = size_of_content(recorded.parts[0])
                self._capture.outlines[report.key] = recorded.outline, outlined_bytes
                await self._store_job(recorded, report, await counters)
        except CaptureError as error:
            _fail(report, error)
        finally:
            stopped.set()
        if report.is_tentative and report.status != Status.EMPTY:
            self._capture.report.sources.append(report)
        await self._capture.publish()

    async def _limit_export(self) -> None:
        await self.window.wait_closed()
        await asyncio.sleep(_MAX_EXPORT_NS / 1e9)
        cause = f"it gave no trace within {format_ns(_MAX_EXPORT_NS)} of the window's end"
        raise CaptureError(Status.TIMED_OUT, f"{cause}; check whether the job is hung")

    async def _store_job(
        self, recorded: RecordedTrace, report: SourceReport, counters: _Counters
    ) -> None:
        """Spool a job's trace. The first one also carries the host's counters.

        In a file of their own they would count as a host without steps, and XProf's overview of a
        job without accelerators shows only the steps that all hosts have.
        """
        can_hold_counters = report.kind == SourceKind.PROFILER and report.start_ns
        if self._counters_stored or not can_hold_counters or isinstance(counters, CaptureError):
            await self._store(report, recorded.parts, recorded.kineto)
            return
        self._counters_stored = True
        try:
            addition = await in_thread(counters.as_addition, report.start_ns)
            await self._store(report, [*recorded.parts, addition], recorded.kineto)
        except Exception:
            self._counters_stored = False
            raise

    async def _store_counters_alone(self, counters: _Counters) -> None:
        sources = self._capture.report.sources
        if sources and isinstance(counters, CaptureError):
            return
        report = sources.add(key="counters", suffix="counters", kind=SourceKind.COUNTERS)
        try:
            if isinstance(counters, CaptureError):
                raise counters
            report.start_ns, report.stop_ns = counters.start_ns, counters.stop_ns
            with as_capture_error():
                await self._store(report, [await in_thread(counters.as_trace)])
        except CaptureError as error:
            _fail(report, error)

    async def _store(
        self, report: SourceReport, parts: Sequence[Content], kineto: Content | None = None
    ) -> None:
        save = partial(self._capture.spool.save_trace, self._capture.session_id, report.key)
        size = await in_thread(save, parts)
        try:
            if kineto:
                report.kineto_bytes = await in_thread(save, [kineto], KINETO)
        except CaptureError as error:
            report.warnings.append(f"PyTorch's own file was not kept: {error}")
        report.size_bytes, report.status = size, Status.OK
        log.info("Spooled a trace.", source=report.key, size_bytes=size)


def _fill_report(recorded: RecordedTrace, report: SourceReport) -> None:
    environment = recorded.outline.environment
    if recorded.own_clock:
        clock = recorded.own_clock.at(time.time_ns())
        report.clock_offset_ns = clock.middle_ns
        report.clock_bound_ns = clock.distance_ns(clock.middle_ns)
    report.clock_bound_ns += recorded.uncertainty_ns
    if environment.start_ns and environment.stop_ns:
        report.start_ns = environment.start_ns - report.clock_offset_ns
        stop_ns = min(environment.stop_ns, recorded.stop_ns or environment.stop_ns)
        report.stop_ns = stop_ns - report.clock_offset_ns
    report.first_step, report.steps = recorded.steps.start, len(recorded.steps)
    report.warnings.extend(attach_problem(report, each) for each in recorded.warnings)
    if recorded.cost:
        report.cost.CopyFrom(recorded.cost)


def _fail(report: SourceReport, error: CaptureError) -> None:
    set_failure(report, error)
    log.warning("A source gave no data.", source=report.key, status=report.status, cause=str(error))
