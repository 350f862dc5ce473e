"""Giving a capture the answer when its job hangs or dies, since no trace can show that."""

import asyncio
import time

from xbaton_agent._capture.capture import SessionState
from xbaton_agent._capture.diagnosis import Diagnosis
from xbaton_agent._history.historian import TICK_S, Historian
from xbaton_agent._history.logs.clocks import Past
from xbaton_agent._history.logs.steps import S
from xbaton_agent._history.watched import WatchedProcess
from xbaton_core.history.endings import is_death
from xbaton_core.status import HISTORY_SUFFIX, SourceKind, Status
from xbaton_protos.history_pb2 import Pause

_SINCE_NS = 600 * S
# A capture of steps waits this much longer than a trigger, as a first checkpoint may yet end.
_PATIENCE_NS = 10 * S
_MAX_WAIT_NS = 6 * S


class TroubleWatch:
    def __init__(self, historian: Historian, capture: SessionState, start_ns: int) -> None:
        self._historian, self._capture, self._start_ns = historian, capture, start_ns
        self._paused: list[tuple[WatchedProcess, Pause]] = []
        """The pauses that were under way when the window closed, which no export can explain."""

    async def stop_if_hung(self) -> None:
        """Stop the capture once the steps that it waits for are not going to come."""
        while True:
            logs = (each.log for each in self._historian.watched if not each.log.ending)
            instants_ns = [log.pauses.hangs_from_ns() for log in logs if not log.is_pausing_for_us]
            if any(each and time.monotonic_ns() > each + _PATIENCE_NS for each in instants_ns):
                self._capture.stop("the job has stopped making steps")
            await asyncio.sleep(TICK_S)

    def note_window_closed(self) -> None:
        live = (each for each in self._historian.watched if not each.log.ending)
        self._paused = [(each, pause) for each in live if (pause := each.log.pauses.current)]

    async def add_histories(self) -> None:
        """Add each process's history to the capture, if one of them hangs or has died."""
        if not (await self._has_died() or await self._hangs()):
            return
        diagnosis = Diagnosis(self._historian, time.monotonic_ns() - _SINCE_NS)
        wall_offset_ns = time.time_ns() - time.monotonic_ns()
        await diagnosis.spool(self._capture, Past([]), wall_offset_ns, self._start_ns)
        for report in (each.report for each in diagnosis.subjects):
            if report.status == Status.OK:
                # Every release of the coordinator takes this kind for a companion of a process.
                report.kind = SourceKind.STACKS
                report.suffix = (report.suffix + HISTORY_SUFFIX).removeprefix("-")
                report.start_ns = report.stop_ns = 0
                self._capture.report.sources.append(report)

    async def _has_died(self) -> bool:
        historian = self._historian
        await asyncio.gather(*map(historian.wait_for_ending, historian.watched))
        return any(
            ending and is_death(ending) and ending.at_ns > self._start_ns - _SINCE_NS
            for ending in (each.log.ending for each in historian.latest())
        )

    async def _hangs(self) -> bool:
        """Wait briefly for a pause to end, or else to become a hang."""
        deadline_ns = time.monotonic_ns() + _MAX_WAIT_NS
        while instants_ns := [
            instant_ns
            for each, pause in self._paused
            if each.log.pauses.current is pause and not each.log.ending
            if (instant_ns := each.log.pauses.hangs_from_ns() or 0) < deadline_ns
        ]:
            if time.monotonic_ns() >= min(instants_ns):
                return True
            await asyncio.sleep(TICK_S)
        return False
