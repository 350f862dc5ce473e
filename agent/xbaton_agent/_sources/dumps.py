"""A TensorFlow debugger dump as a source, which gives the part that falls in the window."""

import os
import time
from collections.abc import Awaitable, Callable
from dataclasses import dataclass

from xbaton_agent._conversions.runner import convert, outline_of
from xbaton_agent._sources.source import RecordedTrace, RecordRequest
from xbaton_core.status import CaptureError, Status
from xbaton_core.tasks import in_thread
from xbaton_protos.agent_pb2 import SourceReport

_FLUSH_EVERY_NS = 250_000_000
_EMPTY = (
    "the dump holds nothing from the window; a job without the hook must flush it, or pass "
    "circular_buffer_size=0 to enable_dump_debug_info"
)


@dataclass(frozen=True, slots=True)
class DebuggerDump:
    folder: str
    report: SourceReport
    flush: Callable[[], Awaitable[object]] | None = None
    buffer_size: int = 0
    """The size of the job's circular buffer, or 0 if none is known."""

    def blank_report(self) -> SourceReport:
        return SourceReport.FromString(self.report.SerializeToString())

    async def check(self, timeout_s: float) -> None:  # noqa: ARG002
        if not await in_thread(os.access, self.folder, os.R_OK | os.X_OK):
            message = f"the agent cannot read {self.folder}; share it with the agent, at that path"
            raise CaptureError(Status.FAILED, message)

    async def record(self, request: RecordRequest) -> RecordedTrace:
        await self.check(0)
        window, warnings = request.window, []
        await request.wait_for_start()
        start_ns = window.start_ns - time.monotonic_ns() + time.time_ns()
        is_last = False
        while not is_last:
            await window.wait_until(min(window.end_ns, time.monotonic_ns() + _FLUSH_EVERY_NS))
            stop_ns, is_last = time.time_ns(), window.is_closed
            try:
                if self.flush:
                    await self.flush()
            except CaptureError as error:
                warnings = [f"its newest traces may be missing, as it was not flushed: {error}"]
        if self.buffer_size:
            warnings.append(
                f"the job keeps only its last {self.buffer_size:,} traces between two of our "
                "flushes, which came four times a second; circular_buffer_size=0 keeps all"
            )
        arguments = {"folder": self.folder, "window_ns": (start_ns, stop_ns)}
        content = await convert("dump", {}, request.receive, **arguments)
        if not (outline := await outline_of(content)).has_events:
            raise CaptureError(Status.EMPTY, _EMPTY)
        return RecordedTrace([content], outline, warnings=warnings)
