"""A client for the profiler server in JAX and TensorFlow, which is easy to harm.

The server holds the process's only profiler lock while it waits for a start time, and cancelling
does not free it. With `version` 0 it ignores the start time. It returns at once from a duration of
0, forgets the data of a cancelled call, and remembers a `Terminate` for ever.
"""

import asyncio
import time
import uuid
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from itertools import repeat

import grpc

from xbaton_core.address import Address
from xbaton_core.clock.probing import Stamps
from xbaton_core.clock.window import Window
from xbaton_core.problems import Code, problem
from xbaton_core.retry import retry
from xbaton_core.rpc.channels import CONNECTION_ERRORS, connection_fault
from xbaton_core.status import CaptureError, Status, failure
from xbaton_core.tasks import in_thread, with_helpers
from xbaton_protos import profiler_pb2 as pb
from xbaton_protos.profiler_pb2 import ProfileOptions, ProfileRequest, ProfileResponse
from xbaton_stock.http2 import Http2Client, WaitForSlot
from xbaton_xspace._errors import TraceError
from xbaton_xspace._format.outline import Outline, read_outline
from xbaton_xspace._format.wire import MAX_MESSAGE_BYTES, MemoryData, Span, fields

SERVICE = "tensorflow.ProfilerService"
_PROFILE, _MONITOR, _TERMINATE = (f"/{SERVICE}/{m}" for m in ("Profile", "Monitor", "Terminate"))

# How long before the start the Profile call is sent, on top of the round trip.
_CALL_AHEAD_NS = 50_000_000
# How long after the window's end a server that is still recording is told to stop.
_TERMINATE_AFTER_NS = 1_000_000_000
_HEARTBEAT_S = 0.5
# With more of the window left than this, the trace is given up so that the job can exit.
_MAX_EXIT_DELAY_NS = 2_000_000_000
_BUSY_RETRY_S = (0.01, 0.04)

# A server too old for `emit_xspace` writes files instead. Nothing can be created under this path.
_NOWHERE = "/dev/null"
_TRACE_NOTHING = ProfileOptions(version=1, device_type=ProfileOptions.CPU)
_EMPTY_REPLY = ProfileResponse(empty_trace=True).SerializeToString()


@dataclass(frozen=True, slots=True)
class Trace:
    content: memoryview
    outline: Outline


class StockProfiler:
    """Each method raises CaptureError, also if the server answers nothing for `timeout_s`."""

    def __init__(
        self,
        address: Address,
        timeout_s: float,
        max_reply_bytes: int = MAX_MESSAGE_BYTES,
        if_too_large: Code = Code.OVER_MESSAGE_LIMIT,
        *,
        use_proxy: bool = False,
    ) -> None:
        self.hostname = ""
        """What the server calls its machine; known after a probe."""
        self._timeout_s = timeout_s
        self._too_large = problem(if_too_large, limit_bytes=max_reply_bytes)
        self._client = Http2Client(address, max_reply_bytes, use_proxy=use_proxy)

    async def aclose(self) -> None:
        await self._client.aclose()

    async def probe(self) -> Stamps:
        """Read the server's clock by recording nothing, which takes its lock for a millisecond."""
        began_ns, request = time.monotonic_ns(), _request(_TRACE_NOTHING).SerializeToString()
        try:
            reply = await self._client.call(_PROFILE, request, self._timeout_s)
        except grpc.aio.AioRpcError as error:
            raise self._translate(error, Status.UNREACHABLE) from None
        before_ns, after_ns = reply.sent_ns - began_ns, time.monotonic_ns() - reply.received_ns

        def read_stamps() -> tuple[int, int]:
            outline = _read_trace(reply.content).outline
            start_ns, stop_ns = outline.environment.start_ns, outline.environment.stop_ns
            if not start_ns or not stop_ns:
                raise failure(Code.SERVER_TOO_OLD)
            self.hostname = next(iter(outline.header.hostnames), "")
            # Count our encoding and decoding as the server's time, so as not to widen the reading.
            return start_ns - before_ns, stop_ns + after_ns

        return read_stamps

    async def check(self) -> None:
        """Make sure that the server could record. If busy, retry: it may be just another probe."""
        read_stamps = await retry(
            self.probe, CaptureError, _BUSY_RETRY_S, lambda error: error.status is Status.BUSY
        )
        read_stamps()

    async def may_deadlock(self) -> bool:
        """Whether the server is of a JAX release that deadlock.py describes. No method is run."""
        # GetSnapshot came with the fix. A server that has it rejects this unparsable request.
        if await self._why_unimplemented(f"/{SERVICE}/GetSnapshot", b"\xff") is None:
            return False
        # These are XLA's words. Other implementations of the protocol do not have the fault.
        return await self._why_unimplemented(_MONITOR, b"") == "unimplemented."

    async def record(
        self,
        options: ProfileOptions,
        window: Window,
        server_now_ns: Callable[[], int],
        *,
        round_trip_ns: int = 0,
        wait_for_slot: WaitForSlot | None = None,
    ) -> Trace:
        """Record the window, and wait for the export for as long as the server answers calls.

        The reply stays on the server until `wait_for_slot` returns.
        """
        await window.wait_until(window.start_ns - _CALL_AHEAD_NS - round_trip_ns)
        if window.was_stopped:
            raise failure(Code.STOPPED_BEFORE_START, Status.EMPTY)
        request = _request(options)
        server_ns, now_ns = server_now_ns(), time.monotonic_ns()
        start_ns = max(window.start_ns, now_ns)
        if start_ns >= window.end_ns:
            raise failure(Code.WINDOW_MISSED, Status.TIMED_OUT)
        request.opts.start_timestamp_ns = server_ns + start_ns - now_ns
        request.opts.duration_ms = request.duration_ms = -(-(window.end_ns - start_ns) // 10**6)
        try:
            reply = await with_helpers(
                self._client.call(_PROFILE, request.SerializeToString(), None, wait_for_slot),
                self._terminate_when_due(request.session_id, window),
                self._watch_heartbeat(window),
            )
        except grpc.aio.AioRpcError as error:
            raise self._translate(error, Status.LOST) from None
        trace = await in_thread(_read_trace, reply.content)
        if not trace.outline.has_events:
            header = trace.outline.header
            said = "; ".join([*header.errors, *header.warnings]) or None
            raise failure(Code.SERVER_RECORDED_NOTHING, Status.EMPTY, profiler_said=said)
        return trace

    async def _why_unimplemented(self, path: str, request: bytes) -> str | None:
        """Return the server's message if it lacks the method, and None if it has it."""
        try:
            await self._client.call(path, request, self._timeout_s)
        except grpc.aio.AioRpcError as error:
            if error.code() in CONNECTION_ERRORS:
                raise self._translate(error, Status.UNREACHABLE) from None
            if error.code() is grpc.StatusCode.UNIMPLEMENTED:
                return error.details() or ""
        return None

    async def _terminate_when_due(self, session_id: str, window: Window) -> None:
        # The server times itself by its wall clock, which may step back.
        await window.wait_until(window.end_ns + _TERMINATE_AFTER_NS)
        request = pb.TerminateRequest(session_id=session_id).SerializeToString()
        terminate = partial(self._client.call, _TERMINATE, request, self._timeout_s)
        await retry(terminate, grpc.aio.AioRpcError, repeat(_HEARTBEAT_S))

    async def _watch_heartbeat(self, window: Window) -> None:
        """Raise if the server is frozen, or is waiting for our call to end so that it can close.

        This makes calls rather than HTTP/2 pings, since a server hangs up on frequent pings.
        """
        heard_at = time.monotonic()
        while True:
            await asyncio.sleep(_HEARTBEAT_S)
            overdue_at = time.monotonic() + self._timeout_s + _HEARTBEAT_S
            try:
                await self._client.call(_MONITOR, b"", self._timeout_s)
            except grpc.aio.AioRpcError as error:
                if error.code() is grpc.StatusCode.DEADLINE_EXCEEDED:
                    if time.monotonic() > overdue_at:  # This process was frozen, not the server.
                        continue
                    raise
                if error.code() in CONNECTION_ERRORS:
                    # A closing server refuses even Terminate. Only hanging up lets it exit.
                    is_far_from_end = window.end_ns - time.monotonic_ns() > _MAX_EXIT_DELAY_NS
                    if is_far_from_end or time.monotonic() - heard_at > self._timeout_s:
                        raise failure(Code.SERVER_CLOSED, Status.LOST) from None
                    continue
            heard_at = time.monotonic()

    def _translate(self, error: grpc.aio.AioRpcError, if_gone: Status) -> CaptureError:
        details = error.details() or error.code().name
        match error.code():
            case grpc.StatusCode.UNIMPLEMENTED:
                return failure(Code.NOT_A_PROFILER)
            case grpc.StatusCode.RESOURCE_EXHAUSTED if "larger than max" in details:
                return CaptureError(Status.FAILED, self._too_large)
            case code if code in CONNECTION_ERRORS:
                reason = Code.SERVER_LOST if if_gone is Status.LOST else Code.SERVER_UNREACHABLE
                return failure(reason, if_gone, cause=connection_fault(error))
        if "session active" in details or "already running" in details:
            return failure(Code.PROFILER_BUSY, Status.BUSY)
        if _NOWHERE in details:
            return failure(Code.SERVER_TOO_OLD)
        return failure(Code.PROFILER_FAILED, cause=details)


def _read_trace(reply: memoryview) -> Trace:
    """Find the XSpace in a reply without parsing or copying it."""
    try:
        for field in fields(MemoryData(reply), Span(0, len(reply))):
            if field.number == ProfileResponse.XSPACE_FIELD_NUMBER:
                content = reply[field.body.start : field.end]
                return Trace(content, read_outline(MemoryData(content), allow_empty=True))
    except TraceError as error:
        raise failure(Code.SERVER_TRACE_DAMAGED, cause=str(error)) from None
    if reply == _EMPTY_REPLY:
        return Trace(memoryview(b""), read_outline(MemoryData(b""), allow_empty=True))
    raise failure(Code.SERVER_TOO_OLD)


def _request(options: ProfileOptions) -> ProfileRequest:
    request = ProfileRequest(opts=options, repository_root=_NOWHERE, emit_xspace=True)
    request.session_id = f"xbaton-{uuid.uuid4().hex}"
    request.opts.version = max(1, options.version)
    return request
