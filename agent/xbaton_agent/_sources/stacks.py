"""A process's Python stacks, sampled by py-spy from outside, which works on a hung one too."""

import asyncio
import math
import signal
import tempfile
import time

from xbaton_agent._attach.pyspy import INVISIBLE, py_spy_failure
from xbaton_agent._conversions.runner import convert, outline_of
from xbaton_agent._sources.hooked import HookedProcess
from xbaton_agent._sources.source import RecordedTrace, RecordRequest
from xbaton_core.clock.window import Window
from xbaton_core.status import CaptureError, SourceKind, Status, advice_for
from xbaton_core.tasks import child_process, in_thread, signal_group, with_helpers
from xbaton_protos.agent_pb2 import SourceReport
from xbaton_xspace._format.wire import FileData

# Without --nonblocking, py-spy would pause the job for each sample.
_RECORD = "record --format chrometrace --nonblocking --idle --threads --full-filenames"
_MAX_EXIT_S = 30


class StackSampler:
    def __init__(self, owner: HookedProcess, py_spy: str) -> None:
        self._owner = owner
        self._py_spy = py_spy

    def blank_report(self) -> SourceReport:
        return self._owner.companion_report("stacks", SourceKind.STACKS)

    async def check(self, timeout_s: float) -> None:  # noqa: ARG002
        if not self._owner.process.visible_pid:
            raise CaptureError(Status.DENIED, INVISIBLE)

    async def record(self, request: RecordRequest) -> RecordedTrace:
        await self.check(0)
        await request.wait_for_start()
        try:
            return await self._sample(request)
        except OSError as error:
            advice = advice_for(error, f"check that {self._py_spy} is still installed")
            message = f"the agent cannot run py-spy ({error.strerror}); {advice}"
            raise CaptureError(Status.FAILED, message) from None

    async def _sample(self, request: RecordRequest) -> RecordedTrace:
        window = request.window
        descriptor = request.files.enter_context(await in_thread(tempfile.TemporaryFile)).fileno()
        # With a duration, py-spy exits even if the agent is killed.
        duration_s = math.ceil((window.end_ns - window.start_ns) / 1e9) + 1
        command = [self._py_spy, *_RECORD.split(), f"--pid={self._owner.process.visible_pid}"]
        command += [f"--duration={duration_s}", f"--output=/proc/self/fd/{descriptor}"]
        spawned_ns = time.time_ns()
        async with child_process(command, [descriptor]) as spy:
            assert spy.stdout
            await spy.stdout.readline()
            banner_ns = time.time_ns()
            _, errors = await with_helpers(spy.communicate(), _interrupt(spy, window))
        if spy.returncode:
            raise py_spy_failure(errors.decode(errors="replace"))
        times = {"banner_ns": banner_ns, "done_ns": time.time_ns()}
        inputs, rank = {"samples": FileData(descriptor)}, self._owner.description.rank
        content = await convert("stacks", inputs, request.receive, rank=rank, **times)
        if not (outline := await outline_of(content)).has_events:
            raise CaptureError(Status.EMPTY, "py-spy took no samples; capture for longer")
        return RecordedTrace([content], outline, uncertainty_ns=banner_ns - spawned_ns)


async def _interrupt(spy: asyncio.subprocess.Process, window: Window) -> None:
    await window.wait_closed()
    signal_group(spy, signal.SIGINT)
    await asyncio.sleep(_MAX_EXIT_S)
    raise CaptureError(Status.TIMED_OUT, "py-spy did not finish; capture again")
