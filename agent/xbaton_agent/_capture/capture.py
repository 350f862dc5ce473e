"""One session on an agent: the report on its sources."""

import asyncio
import time
from contextlib import suppress

from xbaton_agent._capture.spool import Spool
from xbaton_core.clock.window import Window
from xbaton_core.early_end import EarlyEnd
from xbaton_core.failpoints import failpoint
from xbaton_core.logs import log
from xbaton_core.status import SourceKind, Status
from xbaton_core.tasks import in_thread
from xbaton_protos.agent_pb2 import CaptureReport
from xbaton_xspace._format.outline import Outline

# A coordinator that has asked within this time counts as still gathering.
_RECENTLY_NS = 5_000_000_000
# More than the revisions that a killed agent can have announced without saving them.
_REVISIONS_TO_SKIP = 2**32
_RESTARTED = "the agent was restarted during the capture; see its log, and capture again"


class SessionState:
    """A report that callers can wait on for changes. Each change is also saved in the spool."""

    def __init__(self, session_id: str, report: CaptureReport, spool: Spool) -> None:
        self.session_id = session_id
        self.report = report
        self.spool = spool
        self.window: Window | None = None
        """None for a session that was recorded before the agent restarted."""
        self.is_diagnosis = False
        self.early_end = EarlyEnd()
        self.outlines: dict[str, tuple[Outline, int]] = {}
        """By source key: the outline and size of its trace's first part, to avoid rereading."""
        self._changed = asyncio.Event()
        self._milestone = _milestone_of(report)
        self._milestone_revision = report.revision
        self._saving = asyncio.Lock()
        self._saved_revision: int | None = None
        self.asked_at_ns: int | None = None
        """When a coordinator last made a call for this session, on the monotonic clock."""
        self.released = asyncio.Event()
        """Set once its traces are fetched, or their room is needed."""

    @property
    def held_bytes(self) -> int:
        return sum(each.size_bytes + each.kineto_bytes for each in self.report.sources)

    @property
    def is_wanted(self) -> bool:
        """Whether the session is still recording, or a coordinator seems to be gathering it."""
        asked = self.asked_at_ns and time.monotonic_ns() - self.asked_at_ns < _RECENTLY_NS
        return not self.report.finished or bool(asked and not self.report.rest_is_optional)

    def stop(self, reason: str | None = None) -> None:
        if self.window and not self.window.is_closed:
            if reason:
                log.warning("Stopping early.", session=self.session_id, reason=reason)
                self.report.warnings.append(f"it stopped recording early: {reason}")
            self.window.stop()

    async def publish(self) -> None:
        """Wake those who wait for a change, and save the report."""
        self.report.revision += 1
        if (milestone := _milestone_of(self.report)) != self._milestone:
            self._milestone, self._milestone_revision = milestone, self.report.revision
        self._changed.set()
        self._changed = asyncio.Event()
        async with self._saving:
            if self._saved_revision == self.report.revision:  # The save before ours had it all.
                return
            copy = CaptureReport()
            copy.CopyFrom(self.report)
            self._saved_revision = copy.revision
            try:
                await in_thread(self.spool.save_report, self.session_id, copy)
            except OSError as error:
                log.warning("The report would not survive a restart.", error=str(error))

    async def wait_for_change(
        self, revision: int, timeout_s: float, *, only_milestones: bool = False
    ) -> None:
        """Wait until the report differs from the one that had `revision`, or for the timeout."""

        def has_news() -> bool:
            if only_milestones and revision < self.report.revision and not self.report.finished:
                return revision < self._milestone_revision
            return revision != self.report.revision

        failpoint("agent.watch")
        with suppress(TimeoutError):
            async with asyncio.timeout(timeout_s):
                while not has_news():
                    await self._changed.wait()

    def close_unfinished(self, message: str = _RESTARTED, status: Status = Status.LOST) -> None:
        """Fail the unfinished sources and end the report, under a revision no watcher has seen."""
        if self.report.finished:
            return
        if not self.report.sources:
            self.report.sources.add(key="counters", suffix="counters", kind=SourceKind.COUNTERS)
        for source in self.report.sources:
            if not source.status:
                source.status = status
                source.errors.append(message)
        self.report.window_closed = self.report.finished = True
        self.report.revision += _REVISIONS_TO_SKIP


def _milestone_of(report: CaptureReport) -> tuple[bool, str, int]:
    """The parts of an unfinished report on which a coordinator must act at once."""
    return report.window_closed, report.overrun.source, report.overrun.end_step
