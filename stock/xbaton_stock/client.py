"""A client for the profiler server in JAX and TensorFlow, which is easy to harm.

The server holds the process's only profiler lock while it waits for a start time, and cancelling
does not free it. With `version` 0 it ignores the start time. It returns at once from a duration of
0, forgets the data of a cancelled call, and remembers a `Terminate` for ever.
"""

import asyncio
import time
import uuid
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial

import grpc

from xbaton_core.address import Address
from xbaton_core.clock.probing import Stamps
from xbaton_core.clock.window import STOPPED_BEFORE_START, Window
from xbaton_core.rpc.channels import GONE, call_bytes, connection_fault, open_channel
from xbaton_core.status import CaptureError, Status
from xbaton_core.tasks import in_thread, with_helpers
from xbaton_core.text import format_bytes
from xbaton_protos.profiler_pb2 import (
    ProfileOptions,
    ProfileRequest,
    ProfileResponse,
    TerminateRequest,
)
from xbaton_stock.deadlock import may_deadlock
from xbaton_xspace._errors import TraceError
from xbaton_xspace._format.outline import Outline, read_outline
from xbaton_xspace._format.wire import MAX_MESSAGE_BYTES, MemoryData, Span, fields

SERVICE = "tensorflow.ProfilerService"

# How long before the start we call, on top of the round trip.
CALL_AHEAD_NS = 50_000_000
_OVERRUN_NS = 1_000_000_000
_HEARTBEAT_S = 0.5
# A process that wants to exit is kept waiting for no more of the window than this.
_MAX_HOLD_NS = 2_000_000_000
_BUSY_RETRY_S = (0.01, 0.04)

# A server too old for `emit_xspace` writes files instead. Nothing can be created under this path.
_NOWHERE = "/dev/null"
_TRACE_NOTHING = ProfileOptions(version=1, device_type=ProfileOptions.CPU)
_SAYS_EMPTY = ProfileResponse(empty_trace=True).SerializeToString()

_BUSY = (
    "another profiling session is active, perhaps the job's own; "
    "wait for it to end, then capture again"
)
_EMPTY = (
    "the process recorded no events; check that it was working during the window, "
    "capture for longer, or raise host_tracer_level"
)
_TOO_OLD = "the profiler server is too old to send its trace back; upgrade JAX or TensorFlow"
_UNREACHABLE = (
    "cannot reach the profiler server ({}); check that the job is running and has called "
    "jax.profiler.start_server or tf.profiler.experimental.server.start"
)
_LOST = "the process was lost during the capture ({}); check whether the job died or is frozen"
_EXITING = (
    "the process closed its profiler server during the capture, as it does when it exits; the "
    "trace was given up so as not to hold it back"
)
_NOT_A_PROFILER = (
    "a gRPC server answers, but it is neither a profiler server nor an agent; check the port"
)


@dataclass(frozen=True, slots=True)
class Trace:
    content: memoryview
    outline: Outline


@dataclass(frozen=True, slots=True)
class Terms:
    silence_s: float
    """A server that answers nothing for this long is given up."""
    max_reply_bytes: int = MAX_MESSAGE_BYTES
    if_too_large: str = "the most that a protobuf message can hold; capture for less time"
    use_proxy: bool = False


class StockProfiler:
    def __init__(self, address: Address, terms: Terms) -> None:
        self._address, self._terms = address, terms
        self._channel = open_channel(
            address,
            {
                "grpc.max_receive_message_length": terms.max_reply_bytes,
                "grpc.enable_http_proxy": int(terms.use_proxy),
            },
        )
        self.hostname = ""
        """What the server calls its machine; known after a probe."""

    async def aclose(self) -> None:
        await self._channel.close()

    async def probe(self) -> Stamps:
        """Read the server's clock by recording nothing, which takes its lock for a millisecond."""
        return partial(self._read_stamps, await self._record_nothing())

    async def _record_nothing(self) -> bytes:
        try:
            return await self._call("Profile", _request(_TRACE_NOTHING).SerializeToString())
        except grpc.aio.AioRpcError as error:
            raise self._translate(error, Status.UNREACHABLE) from None

    def _read_stamps(self, reply: bytes) -> tuple[int, int]:
        outline = _read_trace(reply).outline
        start_ns, stop_ns = outline.environment.start_ns, outline.environment.stop_ns
        if not start_ns or not stop_ns:
            raise CaptureError(Status.FAILED, _TOO_OLD)
        self.hostname = next(iter(outline.header.hostnames), "")
        return start_ns, stop_ns

    async def check(self) -> None:
        """Connect, and make sure that the server could record."""
        for pause_s in _BUSY_RETRY_S:
            try:
                self._read_stamps(await self._record_nothing())
            except CaptureError as error:
                if error.status is not Status.BUSY:
                    raise
                await asyncio.sleep(pause_s)  # It may have been only somebody else's probe.
            else:
                return
        self._read_stamps(await self._record_nothing())

    async def may_deadlock(self) -> bool:
        """Whether recording could deadlock its job. _deadlock.py explains."""
        try:
            return await may_deadlock(self._channel, SERVICE, self._terms.silence_s)
        except grpc.aio.AioRpcError as error:
            raise self._translate(error, Status.UNREACHABLE) from None

    async def record(
        self,
        options: ProfileOptions,
        window: Window,
        server_now_ns: Callable[[], int],
        *,
        round_trip_ns: int = 0,
        turn_to_read: Callable[[], Awaitable[object]] | None = None,
    ) -> Trace:
        """Record the window, and wait for the export for as long as the server shows life.

        The reply stays with the server until `turn_to_read` returns.
        """
        await window.wait_until(window.start_ns - CALL_AHEAD_NS - round_trip_ns)
        if window.was_stopped:
            raise CaptureError(Status.EMPTY, STOPPED_BEFORE_START)
        request = _request(options)
        server_ns, now_ns = server_now_ns(), time.monotonic_ns()
        start_ns = max(window.start_ns, now_ns)
        if start_ns >= window.end_ns:
            raise CaptureError(Status.TIMED_OUT, "the window was over before it could be started")
        request.opts.start_timestamp_ns = server_ns + start_ns - now_ns
        request.opts.duration_ms = request.duration_ms = -(-(window.end_ns - start_ns) // 10**6)
        reply = await with_helpers(
            self._profile(request, turn_to_read),
            self._terminate_when_due(request.session_id, window),
            self._expect_heartbeat(window),
        )
        trace = await in_thread(_read_trace, reply)
        if not trace.outline.has_events:
            header = trace.outline.header
            raise CaptureError(Status.EMPTY, "; ".join([*header.errors, *header.warnings, _EMPTY]))
        return trace

    async def _profile(
        self, request: ProfileRequest, turn_to_read: Callable[[], Awaitable[object]] | None
    ) -> bytes | memoryview:
        path, encoded = f"/{SERVICE}/Profile", request.SerializeToString()
        try:
            if turn_to_read:
                return await self._read_in_turn(path, encoded, turn_to_read)
            from xbaton_stock.large_reply import call_for_large_reply

            most_bytes = self._terms.max_reply_bytes
            return await call_for_large_reply(self._address, path, encoded, most_bytes)
        except grpc.aio.AioRpcError as error:
            raise self._translate(error, Status.LOST) from None

    async def _read_in_turn(
        self, path: str, request: bytes, turn_to_read: Callable[[], Awaitable[object]]
    ) -> bytes:
        # Called as a stream, since gRPC then leaves the one reply alone until we read it.
        method: grpc.aio.UnaryStreamMultiCallable[bytes, bytes]
        method = self._channel.unary_stream(path)
        call = method(request)
        try:
            await call.initial_metadata()  # The server sends it once the export is done.
            await turn_to_read()
            reply = await call.read()
        finally:
            call.cancel()
        return reply if isinstance(reply, bytes) else b""

    async def _terminate_when_due(self, session_id: str, window: Window) -> None:
        # The server times itself by its wall clock, which may step back.
        await window.wait_until(window.end_ns + _OVERRUN_NS)
        while True:
            with suppress(grpc.aio.AioRpcError):
                request = TerminateRequest(session_id=session_id)
                await self._call("Terminate", request.SerializeToString())
                return
            await asyncio.sleep(_HEARTBEAT_S)

    async def _expect_heartbeat(self, window: Window) -> None:
        """Raise if the server is frozen, or is waiting for our call to end so that it can close.

        gRPC's own keepalive would make the server hang up on us, for pinging too often.
        """
        heard_at = time.monotonic()
        while True:
            await asyncio.sleep(_HEARTBEAT_S)
            overdue_at = time.monotonic() + self._terms.silence_s + _HEARTBEAT_S
            try:
                await self._call("Monitor", b"")
            except grpc.aio.AioRpcError as error:
                if error.code() is grpc.StatusCode.DEADLINE_EXCEEDED:
                    if time.monotonic() > overdue_at:  # It is we who were frozen.
                        continue
                    raise self._translate(error, Status.LOST) from None
                if error.code() in GONE:
                    # It takes no more calls, not even Terminate. Only hanging up releases it.
                    is_long_hold = window.end_ns - time.monotonic_ns() > _MAX_HOLD_NS
                    if is_long_hold or time.monotonic() - heard_at > self._terms.silence_s:
                        raise CaptureError(Status.LOST, _EXITING) from None
                    continue
            heard_at = time.monotonic()

    async def _call(self, name: str, request: bytes) -> bytes:
        return await call_bytes(self._channel, f"/{SERVICE}/{name}", request, self._terms.silence_s)

    def _translate(self, error: grpc.aio.AioRpcError, if_gone: Status) -> CaptureError:
        details = error.details() or error.code().name
        match error.code():
            case grpc.StatusCode.UNIMPLEMENTED:
                return CaptureError(Status.FAILED, _NOT_A_PROFILER)
            case grpc.StatusCode.RESOURCE_EXHAUSTED if "larger than max" in details:
                limit = format_bytes(self._terms.max_reply_bytes)
                message = f"its trace is larger than {limit}, {self._terms.if_too_large}"
                return CaptureError(Status.FAILED, message)
            case code if code in GONE:
                message = _LOST if if_gone is Status.LOST else _UNREACHABLE
                return CaptureError(if_gone, message.format(connection_fault(error)))
        if "session active" in details or "already running" in details:
            return CaptureError(Status.BUSY, _BUSY)
        if _NOWHERE in details:
            return CaptureError(Status.FAILED, _TOO_OLD)
        return CaptureError(Status.FAILED, f"the profiler failed: {details}; see the job's log")


def _read_trace(reply: bytes | memoryview) -> Trace:
    """Find the XSpace in a reply without parsing or copying it."""
    try:
        for field in fields(MemoryData(reply), Span(0, len(reply))):
            if field.number == ProfileResponse.XSPACE_FIELD_NUMBER:
                content = memoryview(reply)[field.body.start : field.end]
                return Trace(content, read_outline(MemoryData(content), allow_empty=True))
    except TraceError as error:
        message = f"the profiler sent a damaged trace ({error}); capture again"
        raise CaptureError(Status.FAILED, message) from None
    if reply == _SAYS_EMPTY:
        return Trace(memoryview(b""), read_outline(MemoryData(b""), allow_empty=True))
    raise CaptureError(Status.FAILED, _TOO_OLD)


def _request(options: ProfileOptions) -> ProfileRequest:
    request = ProfileRequest(
        opts=options,
        session_id=f"xbaton-{uuid.uuid4().hex}",
        repository_root=_NOWHERE,
        emit_xspace=True,
    )
    request.opts.version = max(1, options.version)
    return request
