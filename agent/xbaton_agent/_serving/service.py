"""The agent's gRPC methods. agent.proto describes each."""

from __future__ import annotations

import asyncio
import hmac
import time
import uuid
from collections.abc import AsyncGenerator, Awaitable, Callable
from contextlib import aclosing
from functools import partial
from importlib.metadata import version
from typing import Any, TypeAlias, TypeVar

import grpc

from xbaton_agent._capture.agent import Agent
from xbaton_agent._capture.capture import SessionState
from xbaton_agent._capture.spool import SESSION_ID
from xbaton_agent._capture.stamps import write_stamp
from xbaton_agent._serving.fetching import chunks
from xbaton_agent._serving.summarising import summaries
from xbaton_agent._serving.tracking import with_tracking
from xbaton_agent._serving.uploading import upload
from xbaton_agent._sources.source import CHECK_TIMEOUT_S
from xbaton_core.address import Address
from xbaton_core.logs import log
from xbaton_core.rpc import agent_protocol as rpc
from xbaton_core.rpc.methods import CallContext, R
from xbaton_core.status import CaptureError, SourceKind, Status
from xbaton_protos import agent_pb2 as pb

T = TypeVar("T")
U = TypeVar("U")
Context: TypeAlias = "CallContext[Any, R]"

_MAX_WAIT_MS = 30_000
_GONE = (
    "the agent holds nothing from this session: it was never armed, it was restarted without its "
    "spool, or the result expired (see `xbaton agent --keep` and `--quota`)"
)


class AgentService:
    def __init__(self, agent: Agent, name: str, authorization: str | None) -> None:
        self._agent = agent
        self._name, self._instance = name, uuid.uuid4().hex
        self._authorization = authorization
        self._version = version("xbaton")

    def handlers(self) -> list[grpc.GenericRpcHandler]:
        return [
            rpc.PREPARE.serve(self._guard(self._prepare)),
            rpc.READ_CLOCK.serve(self._guard(self._read_clock)),
            rpc.ARM.serve(self._guard(self._arm)),
            rpc.DIAGNOSE.serve(self._guard(self._diagnose)),
            rpc.FOLLOW.serve(self._guard(self._follow)),
            rpc.WATCH.serve(self._guard(self._watch)),
            rpc.STOP.serve(self._guard(self._stop)),
            rpc.SHORTEN.serve(self._guard(self._shorten)),
            rpc.SUMMARISE.serve(self._guard(self._summarise)),
            rpc.FETCH.serve(self._guard(self._fetch)),
            rpc.UPLOAD.serve(self._guard(self._upload)),
            rpc.ACKNOWLEDGE.serve(self._guard(self._acknowledge)),
        ]

    def _guard(
        self, method: Callable[[T, Context[R]], Awaitable[U]]
    ) -> Callable[[T, Context[R]], Awaitable[U]]:
        """Check the token before a method, and turn its CaptureError into a gRPC status."""

        async def guarded(request: T, context: Context[R]) -> U:
            if not self._has_token(context):
                log.warning("Refused a caller without the right token.", peer=context.peer())
                await context.abort(grpc.StatusCode.UNAUTHENTICATED, "wrong or missing token")
            try:
                return await method(request, context)
            except CaptureError as error:
                status = ((rpc.STATUS_KEY, error.status.value),)
                await context.abort(grpc.StatusCode.FAILED_PRECONDITION, str(error), status)

        return guarded

    def _has_token(self, context: Context[R]) -> bool:
        if self._authorization is None:
            return True
        offered = dict(context.invocation_metadata() or ()).get("authorization", "")
        return hmac.compare_digest(str(offered).encode(), self._authorization.encode())

    async def _prepare(self, request: pb.PrepareRequest, context: Context[R]) -> pb.PrepareReply:
        # A hung target must not make the whole agent look silent.
        timeout_s = min(CHECK_TIMEOUT_S, (context.time_remaining() or 2 * CHECK_TIMEOUT_S) / 2)
        agent = self._agent
        if request.for_diagnosis:
            sources = agent.diagnoser.list_sources()
        elif request.identify_only:
            sources = agent.list_sources()
        else:
            sources = await agent.check_sources(timeout_s)
        if request.identify_only and request.try_targets:
            # A hooked process always names its framework, and a target's key is its address.
            jobs = (s for s in sources if s.kind == SourceKind.PROFILER and not s.status)
            targets = (s for s in jobs if not s.framework)
            await asyncio.gather(*(_try_port(target, timeout_s) for target in targets))
        return pb.PrepareReply(
            protocol=rpc.PROTOCOL,
            oldest_protocol=rpc.OLDEST_PROTOCOL,
            name=self._name,
            instance=self._instance,
            sources=sources,
            version=self._version,
            can_diagnose=True,
        )

    async def _read_clock(self, _: object, context: Context[pb.ClockReply]) -> None:
        last: tuple[int, int] | None = None
        while isinstance(request := await context.read(), pb.ClockRequest):
            answered_ns, reply = time.monotonic_ns(), pb.ClockReply(now_ns=self._agent.read_clock())
            write_stamp(reply)
            await context.write(reply)
            if last:  # Only after the reply, whose delay would become clock error.
                received_ns = request.previous_received_ns or request.sent_ns
                self._agent.note_probes(request.clock_id, *last, received_ns)
            last = request.sent_ns, answered_ns

    async def _arm(self, request: pb.ArmRequest, _: object) -> pb.CaptureReport:
        if not rpc.OLDEST_PROTOCOL <= request.protocol <= rpc.PROTOCOL:
            cause = f"the agent does not speak protocol {request.protocol}; upgrade the older side"
            raise CaptureError(Status.FAILED, cause)
        _validate_id(request.session_id)
        return self._agent.arm(request).report

    async def _diagnose(self, request: pb.DiagnoseRequest, _: object) -> pb.CaptureReport:
        _validate_id(request.session_id)
        return self._agent.diagnose(request).report

    async def _follow(self, request: pb.FollowRequest, context: Context[pb.HostStatus]) -> None:
        reports = self._agent.diagnoser.follow(request)
        if request.track_every_ms:
            question = pb.PrepareRequest(identify_only=True, try_targets=True)
            reports = with_tracking(reports, request, partial(self._prepare, question, context))
        async with aclosing(reports):
            async for status in reports:
                status.name = self._name
                if request.HasField("step_grid"):
                    self._agent.diagnoser.historian.add_recent_steps(status, request.step_grid)
                await context.write(status)

    async def _watch(self, request: pb.WatchRequest, _: object) -> pb.CaptureReport:
        capture = self._capture(request.session_id)
        wait_s = min(request.wait_ms, _MAX_WAIT_MS) / 1000
        await capture.wait_for_change(
            request.revision, wait_s, only_milestones=request.only_milestones
        )
        return capture.report

    async def _stop(self, request: pb.StopRequest, _: object) -> pb.CaptureReport:
        capture = self._capture(request.session_id)
        capture.stop()
        return capture.report

    async def _shorten(self, request: pb.ShortenRequest, _: object) -> pb.CaptureReport:
        capture = self._capture(request.session_id)
        capture.early_end.lower_to(request.end_step)
        return capture.report

    async def _summarise(
        self, request: pb.SummariseRequest, context: Context[pb.SummariseReply]
    ) -> None:
        capture = self._capture(request.session_id)
        await _send_all(summaries(capture, request), capture, context)

    async def _fetch(self, request: pb.FetchRequest, context: Context[pb.Chunk]) -> None:
        capture = self._capture(request.session_id)
        await _send_all(chunks(capture, request), capture, context)

    async def _upload(self, request: pb.UploadRequest, context: Context[pb.UploadReport]) -> None:
        capture = self._capture(request.trace.session_id)
        await _send_all(upload(capture, request), capture, context)

    async def _acknowledge(self, request: pb.AcknowledgeRequest, _: object) -> pb.AcknowledgeReply:
        await self._agent.acknowledge(request)
        return pb.AcknowledgeReply()

    def _capture(self, session_id: str) -> SessionState:
        if not (capture := self._agent.captures.get(session_id)):
            raise CaptureError(Status.LOST, _GONE)
        capture.asked_at_ns = time.monotonic_ns()
        capture.report.rest_is_optional = False  # Somebody wants it after all.
        return capture


def _validate_id(session_id: str) -> None:
    if not SESSION_ID.fullmatch(session_id):
        raise CaptureError(Status.FAILED, "a session id may hold only letters, digits and ._-")


async def _send_all(
    replies: AsyncGenerator[R, None], capture: SessionState, context: Context[R]
) -> None:
    async with aclosing(replies):
        async for reply in replies:
            capture.asked_at_ns = time.monotonic_ns()
            await context.write(reply)


async def _try_port(target: pb.SourceReport, timeout_s: float) -> None:
    address = Address.parse(target.key)
    try:
        async with asyncio.timeout(timeout_s):
            _, writer = await asyncio.open_connection(address.host, address.port)
        writer.close()
    except OSError:
        target.status = Status.UNREACHABLE
        target.errors.append(
            f"its target {address} takes no connection; check that the job is up, and starts its "
            "profiler server on that port"
        )
