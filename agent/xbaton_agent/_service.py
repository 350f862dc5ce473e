"""The agent's gRPC methods. agent.proto describes each."""

import hmac
import time
from collections.abc import Awaitable, Callable, Generator
from contextlib import closing
from pathlib import Path
from typing import Any

import grpc
import structlog

from xbaton_agent._agent import Agent
from xbaton_agent._capture import Capture
from xbaton_agent._protocol import (
    CHUNK_BYTES,
    OLDEST_PROTOCOL,
    PROTOCOL,
    SERVICE,
    STATUS_KEY,
    message_types,
    pack_chunk,
)
from xbaton_agent._spool import SESSION_ID
from xbaton_agent._status import CaptureError, Status
from xbaton_agent._target import CHECK_TIMEOUT_S
from xbaton_agent._tasks import in_thread
from xbaton_protos import agent_pb2 as pb
from xbaton_xspace._errors import TraceError
from xbaton_xspace._outline import read_outline
from xbaton_xspace._pieces import read_blocks, size_of
from xbaton_xspace._rewrite import Alignment, aligned
from xbaton_xspace._wire import open_data

log = structlog.get_logger()

Context = grpc.aio.ServicerContext[Any, Any]

_LONGEST_WAIT_MS = 30_000
_GONE = (
    "the agent holds nothing from this session: it was never armed, it was restarted without its "
    "spool, or the result expired (see `xbaton agent --keep`)"
)


class AgentService:
    def __init__(self, agent: Agent, authorization: str | None) -> None:
        self._agent = agent
        self._authorization = authorization

    def handler(self) -> grpc.GenericRpcHandler:
        unary = grpc.unary_unary_rpc_method_handler
        methods: dict[str, tuple[Any, Callable[[Any, Context], Awaitable[Any]]]] = {
            "Prepare": (unary, self._prepare),
            "ReadClock": (grpc.stream_stream_rpc_method_handler, self._read_clock),
            "Arm": (unary, self._arm),
            "Watch": (unary, self._watch),
            "Stop": (unary, self._stop),
            "Fetch": (grpc.unary_stream_rpc_method_handler, self._fetch),
            "Acknowledge": (unary, self._acknowledge),
        }
        handlers = {}
        for name, (make_handler, method) in methods.items():
            request_type, reply_type = message_types(name)
            guarded = self._guard(method)
            handlers[name] = make_handler(
                guarded, request_type.FromString, reply_type.SerializeToString
            )
        return grpc.method_handlers_generic_handler(SERVICE, handlers)

    def _guard(
        self, method: Callable[[Any, Context], Awaitable[Any]]
    ) -> Callable[[object, Context], Awaitable[object]]:
        """Check the token before a method, and turn its refusals into gRPC's."""

        async def guarded(request: object, context: Context) -> object:
            if not self._admits(context):
                log.warning("Refused a caller without the right token.", peer=context.peer())
                await context.abort(grpc.StatusCode.UNAUTHENTICATED, "wrong or missing token")
            try:
                return await method(request, context)
            except CaptureError as error:
                status = ((STATUS_KEY, error.status.value),)
                await context.abort(grpc.StatusCode.FAILED_PRECONDITION, str(error), status)

        return guarded

    def _admits(self, context: Context) -> bool:
        if self._authorization is None:
            return True
        offered = dict(context.invocation_metadata() or ()).get("authorization", "")
        return hmac.compare_digest(str(offered).encode(), self._authorization.encode())

    async def _prepare(self, request: pb.PrepareRequest, context: Context) -> pb.PrepareReply:
        # A hung target must not make the whole agent look silent.
        timeout_s = min(CHECK_TIMEOUT_S, (context.time_remaining() or 2 * CHECK_TIMEOUT_S) / 2)
        agent = self._agent
        sources = (
            agent.list_sources() if request.identify_only else await agent.check_sources(timeout_s)
        )
        return pb.PrepareReply(
            protocol=PROTOCOL,
            oldest_protocol=OLDEST_PROTOCOL,
            name=agent.name,
            instance=agent.instance,
            sources=sources,
        )

    async def _read_clock(self, _: object, context: Context) -> None:
        while await context.read() is not grpc.aio.EOF:
            await context.write(pb.ClockReply(now_ns=time.time_ns()))

    async def _arm(self, request: pb.ArmRequest, _: Context) -> pb.CaptureReport:
        if not OLDEST_PROTOCOL <= request.protocol <= PROTOCOL:
            message = (
                f"the agent does not speak protocol {request.protocol}; upgrade the older side"
            )
            raise CaptureError(Status.FAILED, message)
        if not SESSION_ID.fullmatch(request.session_id):
            raise CaptureError(Status.FAILED, "a session id may hold only letters, digits and ._-")
        return self._agent.arm(request).report

    async def _watch(self, request: pb.WatchRequest, _: Context) -> pb.CaptureReport:
        capture = self._capture(request.session_id)
        await capture.wait_for_news(request.revision, min(request.wait_ms, _LONGEST_WAIT_MS) / 1000)
        return capture.report

    async def _stop(self, request: pb.StopRequest, _: Context) -> pb.CaptureReport:
        capture = self._capture(request.session_id)
        if capture.recorder:
            capture.recorder.stop()
        return capture.report

    async def _fetch(self, request: pb.FetchRequest, context: Context) -> None:
        capture = self._capture(request.session_id)
        source = capture.source(request.source)
        if not source or not source.size_bytes:
            raise CaptureError(Status.LOST, "the agent no longer holds this trace")
        alignment = Alignment(
            offset_ns=request.clock_offset_ns + source.clock_offset_ns,
            bound_ns=request.clock_bound_ns + source.clock_bound_ns,
            origin_ns=request.origin_ns,
        )
        path = capture.spool.trace_path(capture.session_id, source.key)
        with closing(_chunks(path, source.size_bytes, alignment, request.position)) as chunks:
            while chunk := await in_thread(next, chunks, None):
                capture.asked_at_ns = time.monotonic_ns()
                await context.write(chunk)

    async def _acknowledge(self, request: pb.AcknowledgeRequest, _: Context) -> pb.AcknowledgeReply:
        await self._agent.acknowledge(request.session_id, request.sources)
        return pb.AcknowledgeReply()

    def _capture(self, session_id: str) -> Capture:
        if not (capture := self._agent.captures.get(session_id)):
            raise CaptureError(Status.LOST, _GONE)
        capture.asked_at_ns = time.monotonic_ns()
        return capture


def _chunks(
    path: Path, size_bytes: int, alignment: Alignment, position: int
) -> Generator[pb.Chunk, None, None]:
    """Correct the trace as it is read, so that the spool never holds a second copy."""
    try:
        with open_data(path) as data:
            if data.size != size_bytes:
                raise TraceError("its size has changed")
            pieces = aligned(read_outline(data), alignment)
            total_bytes = size_of(pieces)
            for block in read_blocks(data, pieces, skip=position, block_bytes=CHUNK_BYTES):
                yield pack_chunk(block, position, total_bytes)
                position += len(block)
    except (OSError, TraceError) as error:
        message = f"the agent cannot read its spooled trace ({error}); capture again"
        raise CaptureError(Status.FAILED, message) from None
