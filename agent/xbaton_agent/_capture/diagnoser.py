"""What an agent does with its history for others: diagnoses, and reports to those who follow it."""

import asyncio
import time
from collections.abc import AsyncGenerator, Sequence
from contextlib import suppress

from xbaton_agent._capture.capture import SessionState
from xbaton_agent._capture.diagnosis import Diagnosis
from xbaton_agent._capture.stamps import write_stamp
from xbaton_agent._history.historian import TICK_S, Historian
from xbaton_agent._history.logs.steps import S
from xbaton_agent._sources.registry import SourceRegistry
from xbaton_core.failpoints import failpoint
from xbaton_core.status import SourceKind
from xbaton_core.text import format_ns
from xbaton_protos.agent_pb2 import DiagnoseRequest, FollowRequest, HostStatus, SourceReport

_MIN_EVERY_MS = 100
_BEAT_MS, _MIN_EVERY_MS_FOR_BEAT = 500, 2000
_MAX_WAIT_FOR_START_NS = 60 * S
# Trouble that is older than this has been diagnosed, or never will be.
_HANDOVER_NS = 60 * S
_NO_JOB = (
    "the agent knows of no job, running or ended lately; start the job with `xbaton run`, or "
    "use `xbaton diagnose --pid` on its host"
)
_TARGETS = "its --target processes have no hook, and so no history"


class Diagnoser:
    def __init__(self, registry: SourceRegistry, keep_ns: int, pids: Sequence[int]) -> None:
        self.historian = Historian(registry.hooks, keep_ns)
        self._has_targets, self._pids = registry.has_targets, pids
        self._diagnosed_ns = self._daemons = 0
        self._is_leaving = self._is_closed = False

    def list_sources(self) -> list[SourceReport]:
        """List a diagnosis's sources. They are tentative, as it may reach less far back."""
        diagnosis = Diagnosis(self.historian, 0, self._pids)
        wall_offset_ns = time.time_ns() - time.monotonic_ns()
        for each in diagnosis.subjects:
            each.report.start_ns, each.report.is_tentative = each.began_ns + wall_offset_ns, True
        return [each.report for each in diagnosis.subjects]

    async def diagnose(
        self, session: SessionState, request: DiagnoseRequest, start_ns: int
    ) -> None:
        """Spool the histories, as they are at the monotonic instant `start_ns`."""
        failpoint("agent.diagnose")
        await asyncio.sleep(min(start_ns - time.monotonic_ns(), _MAX_WAIT_FOR_START_NS) / S)
        historian, report, now_ns = self.historian, session.report, time.monotonic_ns()
        since_ns = now_ns - min(request.since_ms * 10**6, historian.keep_ns)
        diagnosis, past = (
            Diagnosis(historian, since_ns, self._pids),
            historian.clocks.past(request.clock_id),
        )
        self._diagnosed_ns = now_ns
        wall_offset_ns = request.start_ns - start_ns
        write_stamp(report.opened, lambda: time.monotonic_ns() + wall_offset_ns)
        await diagnosis.spool(session, past, wall_offset_ns, since_ns)
        write_stamp(report.closed, lambda: time.monotonic_ns() + wall_offset_ns)
        report.sources.extend(each.report for each in diagnosis.subjects)
        if self._has_targets:
            report.warnings.append(_TARGETS)
        elif all(each.kind == SourceKind.COUNTERS for each in report.sources):
            report.warnings.append(_NO_JOB)
        if request.since_ms * 10**6 > historian.keep_ns < now_ns - historian.began_ns:
            report.warnings.append(
                f"it keeps only {format_ns(historian.keep_ns)}; see its --history"
            )
        report.window_closed = True

    async def follow(self, request: FollowRequest) -> AsyncGenerator[HostStatus, None]:
        self._daemons += request.diagnoses
        try:
            while not self._is_closed:
                news = self.historian.news  # Taken first, so that none is missed while we write.
                status = self.historian.status()
                status.is_leaving = self._is_leaving
                yield status
                with suppress(TimeoutError):
                    async with asyncio.timeout(_pause_s(request.every_ms)):
                        await news.wait()
        finally:
            self._daemons -= request.diagnoses

    async def leave(self) -> None:
        """If a daemon is watching and the job is in trouble, wait until a diagnosis has begun.

        A sidecar is told to exit as soon as its job has died, and the history would go with it.
        """
        historian = self.historian
        if self._daemons:
            await asyncio.gather(*map(historian.wait_for_ending, historian.watched))
            historian.tick()
        self._is_leaving = True
        historian.wake_followers()
        trouble_ns = historian.last_trouble_ns()
        is_recent = trouble_ns > time.monotonic_ns() - _HANDOVER_NS
        while self._daemons and is_recent and self._diagnosed_ns < trouble_ns:  # noqa: ASYNC110
            await asyncio.sleep(TICK_S)

    def close(self) -> None:
        self._is_closed = True
        self.historian.wake_followers()


def _pause_s(every_ms: int) -> float:
    """Time a rare report to the wall clock's beat, so that one wake-up of a daemon takes many."""
    if every_ms < _MIN_EVERY_MS_FOR_BEAT:
        return max(_MIN_EVERY_MS, every_ms) / 1000
    return (every_ms - (time.time() * 1000 + every_ms) % _BEAT_MS) / 1000
