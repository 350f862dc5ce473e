"""A TensorFlow debugger dump as a source, which gives the part that falls in the window."""

import os
import time
from collections.abc import Awaitable, Callable

from xbaton_agent._conversions.runner import convert, outline_of
from xbaton_agent._sources.source import RecordedTrace, RecordRequest
from xbaton_core.clock.window import STOPPED_BEFORE_START
from xbaton_core.status import CaptureError, Status
from xbaton_core.tasks import in_thread
from xbaton_protos.agent_pb2 import SourceReport

_FLUSH_EVERY_NS = 250_000_000
_EMPTY = (
    "the dump holds nothing from the window; a job without the hook must flush it, or pass "
    "circular_buffer_size=0 to enable_dump_debug_info"
)


class DebuggerDump:
    def __init__(
        self,
        folder: str,
        report: SourceReport,
        flush: Callable[[], Awaitable[object]] | None = None,
        buffer_size: int = 0,
    ) -> None:
        """`buffer_size` is that of the job's circular buffer, or 0 if none is known."""
        self._folder, self._report, self._flush = folder, report, flush
        self._buffer_size = buffer_size

    def blank_report(self) -> SourceReport:
        return SourceReport.FromString(self._report.SerializeToString())

    async def check(self, timeout_s: float) -> None:  # noqa: ARG002
        if not await in_thread(os.access, self._folder, os.R_OK | os.X_OK):
            message = f"the agent cannot read {self._folder}; share it with the agent, at that path"
            raise CaptureError(Status.FAILED, message)

    async def record(self, request: RecordRequest) -> RecordedTrace:
        await self.check(0)
        window, warnings = request.window, []
        await window.wait_until(window.start_ns)
        if window.was_stopped:
            raise CaptureError(Status.EMPTY, STOPPED_BEFORE_START)
        start_ns = window.start_ns - time.monotonic_ns() + time.time_ns()
        while True:
            await window.wait_until(min(window.end_ns, time.monotonic_ns() + _FLUSH_EVERY_NS))
            stop_ns, is_last = time.time_ns(), window.is_closed
            try:
                if self._flush:
                    await self._flush()
            except CaptureError as error:
                warnings = [f"its newest traces may be missing, as it was not flushed: {error}"]
            if is_last:
                break
        if self._buffer_size:
            warnings.append(
                f"the job keeps only its last {self._buffer_size:,} traces between two of our "
                "flushes, which came four times a second; circular_buffer_size=0 keeps all"
            )
        arguments = {"folder": self._folder, "window_ns": (start_ns, stop_ns)}
        content = await convert("dump", {}, request.receive, **arguments)
        if not (outline := await outline_of(content)).has_events:
            raise CaptureError(Status.EMPTY, _EMPTY)
        return RecordedTrace([content], outline, warnings=warnings)
