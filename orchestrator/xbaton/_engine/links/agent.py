"""An agent as a host. Every call may be repeated, so a broken connection is only a pause."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any, BinaryIO, TypeAlias

import grpc
from google.protobuf.message import Message

from xbaton._engine.links.agent_replies import (
    NO_TOKEN,
    TOKEN_REFUSED,
    TOKEN_WITHHELD,
    Tally,
    agree_on_protocol,
    capture_error,
    news_of,
    stamps_of,
)
from xbaton._engine.links.download import Download
from xbaton._engine.links.link import Order, Shared, WarmAgent
from xbaton._model.manifest import HostKind
from xbaton._session.events import BudgetReached, Fetch, HostEvent, Prepared, Reported, WindowClosed
from xbaton._session.machine import STILL_ON_AGENT
from xbaton._session.timing import FRESH_NS
from xbaton_core.address import Address
from xbaton_core.clock.offsets import Reading
from xbaton_core.clock.probing import Stamps
from xbaton_core.clock.window import Window
from xbaton_core.failpoints import failpoint
from xbaton_core.rpc.agent_protocol import (
    PROTOCOL,
    SERVICE,
    DamagedChunkError,
    message_types,
)
from xbaton_core.rpc.channels import GONE, hang_up_error, rpc_error
from xbaton_core.status import CaptureError, Status
from xbaton_core.tasks import with_helpers
from xbaton_core.text import printable
from xbaton_protos import agent_pb2 as pb

_Replies: TypeAlias = "grpc.aio.UnaryStreamCall[Any, Any] | grpc.aio.StreamStreamCall[Any, Any]"

# A reading that is wider than usual gets up to three times as many.
_MIN_PROBES = 10
_GENTLE_PROBES = 4
# Probes take turns, so many hosts get fewer each.
_PROBES_IN_ALL = 800
_MAX_HOSTS_TO_PROBE_ANEW = 8
_WATCH_MS = 2500
_MIN_LEASE_MS = 3000
_RETRY_S = 0.2
_DAMAGED_CHUNK_TRIES = 3
_MAX_NAME = 255


class NoUploadError(Exception):
    pass


class AgentLink:
    def __init__(
        self,
        address: Address,
        channel: grpc.aio.Channel,
        shared: Shared,
        warm: WarmAgent | None = None,
    ) -> None:
        self.channel = channel
        self._warm = warm
        self._address = str(address)
        self._shared = shared
        self._session_id = shared.session_id
        self._timeout_s = shared.reach.timeout_s
        is_withheld = self._address in shared.reach.withhold_token_from
        authorization = None if is_withheld else shared.reach.security.authorization
        self._if_denied = (
            TOKEN_WITHHELD if is_withheld else TOKEN_REFUSED if authorization else NO_TOKEN
        )
        self._metadata = (("authorization", authorization),) if authorization else ()
        self._protocol = PROTOCOL
        self._upload_failure = ""
        self._unstopped: Window | None = None
        """A window that the agent records, as far as we know."""

    async def prepare(self) -> Prepared:
        failpoint("link.prepare")
        if self._shared.may_skip_asking and (known := self._as_tracked()):
            self._protocol = known.protocol
            # The agent checks its sources as it is armed, and reports those that it has by then.
            sources = tuple(replace(each, is_tentative=True) for each in known.sources)
            return replace(known, sources=sources)
        return await self._ask(pb.PrepareRequest(), self._clock_before)

    async def identify(self, *, try_targets: bool = False) -> Prepared:
        """Like `prepare`, but with few probes and without touching the job."""
        request = pb.PrepareRequest(identify_only=True, try_targets=try_targets)
        return await self._ask(request, partial(self._read_clock, _GENTLE_PROBES))

    async def record(self, order: Order, post: Callable[[HostEvent], None]) -> None:
        failpoint("link.arm")
        self._unstopped = order.window
        if order.resumed and time.monotonic_ns() >= order.window.start_ns:
            report = await self._persist("Watch", pb.WatchRequest(session_id=self._session_id))
        else:
            lease_ms = max(_MIN_LEASE_MS, round(self._timeout_s * 1000))
            request = pb.ArmRequest(
                protocol=self._protocol,
                session_id=self._session_id,
                start_ns=order.host_start_ns,
                duration_ms=(order.window.end_ns - order.window.start_ns) // 10**6,
                lease_ms=lease_ms if order.leased else 0,
                options=order.options,
                first_step=order.steps.start,
                steps=len(order.steps),
                job_budget_bytes=order.budget_bytes,
            )
            report = await self._persist("Arm", request)
        following = self._follow(report, order.window, post)
        await with_helpers(following, self._pass_on_stop(order), self._pass_on_early_end(order))

    async def fetch(self, order: Fetch, output: BinaryIO, progress: Callable[[int], None]) -> None:
        download = Download(order, output, progress)
        damaged = 0
        while not download.is_complete:
            position = download.position
            try:
                await self._stream(download)
            except DamagedChunkError as error:
                damaged = 1 if download.position > position else damaged + 1
                if damaged == _DAMAGED_CHUNK_TRIES:
                    message = f"its trace keeps arriving damaged ({error}); {STILL_ON_AGENT}"
                    raise CaptureError(Status.FAILED, message) from None
            except grpc.aio.AioRpcError as error:
                await self._pause_or_raise(error, download.heard_at)

    async def upload(
        self, order: Fetch, url: str, progress: Callable[[int], None], *, verify: bool
    ) -> pb.UploadReport:
        """Have the agent put a trace in object storage. Raise NoUploadError to fetch it instead."""
        request = pb.UploadRequest(trace=self._fetch_request(order), url=url, verify=verify)
        heard_at = time.monotonic()
        while not self._upload_failure:
            method = self._method("Upload", self.channel.unary_stream)
            call = method(request, metadata=self._metadata)
            try:
                while isinstance(report := await _read(call, self._timeout_s), pb.UploadReport):
                    if report.stored:
                        return report
                    heard_at, self._upload_failure = time.monotonic(), printable(report.failure)
                    progress(min(report.position, order.size_bytes))
                self._upload_failure = self._upload_failure or "it did not say why"
            except grpc.aio.AioRpcError as error:
                if error.code() is grpc.StatusCode.UNIMPLEMENTED:
                    self._upload_failure = "it is too old for that"
                else:
                    await self._pause_or_raise(error, heard_at)
            finally:
                call.cancel()
        raise NoUploadError(self._upload_failure)

    async def acknowledge(self, keys: Sequence[str]) -> None:
        with suppress(grpc.aio.AioRpcError):  # The traces then simply expire.
            request = pb.AcknowledgeRequest(session_id=self._session_id, sources=keys)
            await self._call("Acknowledge", request, timeout_s=min(2, self._timeout_s))

    async def aclose(self) -> None:
        if self._unstopped and self._unstopped.was_stopped:
            with suppress(grpc.aio.AioRpcError, CaptureError):  # We left before the order went out.
                await self._call("Stop", pb.StopRequest(session_id=self._session_id), timeout_s=1)
        if not self._warm:
            await self.channel.close()

    async def _clock_before(self) -> Reading:
        """Probes take turns, so a large session starts on tracked readings while they are fresh."""
        if self._shared.hosts > _MAX_HOSTS_TO_PROBE_ANEW and (known := self._as_tracked()):
            return known.clock
        return await self._read_clock()

    def _as_tracked(self) -> Prepared | None:
        if not (warm := self._warm):
            return None
        clock = self._shared.clock
        reading = warm.seen.clock.rebased(clock.ahead_of_ns(warm.clock))
        is_fresh = clock.now_ns() - reading.taken_ns < FRESH_NS
        return replace(warm.seen, clock=reading) if is_fresh else None

    async def _ask(
        self, request: pb.PrepareRequest, read_clock: Callable[[], Awaitable[Reading]]
    ) -> Prepared:
        try:
            reply: pb.PrepareReply = await self._call("Prepare", request)
            self._protocol = agree_on_protocol(reply)
            clock = await read_clock()
        except grpc.aio.AioRpcError as error:
            raise capture_error(error, Status.UNREACHABLE, self._if_denied) from None
        name, sources = printable(reply.name[:_MAX_NAME]), news_of(reply.sources)
        return Prepared(
            self._address,
            name,
            HostKind.AGENT,
            reply.instance,
            clock,
            sources,
            version=printable(reply.version),
            protocol=self._protocol,
        )

    async def _follow(
        self, report: pb.CaptureReport, window: Window, post: Callable[[HostEvent], None]
    ) -> None:
        failpoint("link.armed")
        measured, wait_ms = False, min(_WATCH_MS, round(self._timeout_s * 1000 / 4))
        # Until the start there is no news, and other hosts' orders are still going out.
        await window.wait_until(min(window.start_ns, time.monotonic_ns() + wait_ms * 10**6))
        tally = Tally()
        while True:
            tally.add(report)
            if report.HasField("overrun"):
                post(BudgetReached(self._address, report.overrun.source, report.overrun.end_step))
            if (report.window_closed or report.finished) and not measured:
                measured, clock, self._unstopped = True, None, None
                with suppress(grpc.aio.AioRpcError):  # Without this reading the bound is wider.
                    clock = await self._read_clock()
                post(WindowClosed(self._address, clock))
            warnings = tuple(map(printable, report.warnings))
            post(Reported(self._address, news_of(report.sources), report.finished, warnings))
            if report.finished:
                return
            revision = report.revision
            # An older agent ends a capture after its restart without raising the revision.
            while report.revision == revision and not report.finished:
                watch = pb.WatchRequest(
                    session_id=self._session_id, revision=revision, wait_ms=wait_ms
                )
                report = await self._persist("Watch", watch)

    async def _pass_on_stop(self, order: Order) -> None:
        await order.window.wait_closed()
        # An earlier coordinator may have cut the window short, and died before it told the agent.
        if order.window.was_stopped or (order.resumed and order.leased):
            await self._persist("Stop", pb.StopRequest(session_id=self._session_id))

    async def _pass_on_early_end(self, order: Order) -> None:
        async for end_step in order.early_end.changes():
            request = pb.ShortenRequest(session_id=self._session_id, end_step=end_step)
            try:
                await self._call("Shorten", request)
            except grpc.aio.AioRpcError:  # It is too old for that, or it did not hear.
                await self._persist("Stop", pb.StopRequest(session_id=self._session_id))

    async def _read_clock(self, least_probes: int = _MIN_PROBES) -> Reading:
        least = min(least_probes, max(_GENTLE_PROBES, _PROBES_IN_ALL // self._shared.hosts))
        call = self._method("ReadClock", self.channel.stream_stream)(metadata=self._metadata)
        probe = partial(_ask_the_time, call, self._timeout_s)
        try:
            async with asyncio.timeout(self._timeout_s):
                await probe()  # The first round trip also opens the stream.
            return await self._shared.prober.measure(probe, 3 * least, least)
        except TimeoutError:
            raise rpc_error(grpc.StatusCode.DEADLINE_EXCEEDED) from None
        finally:
            call.cancel()

    def _fetch_request(self, order: Fetch, position: int = 0) -> pb.FetchRequest:
        return pb.FetchRequest(
            session_id=self._session_id,
            source=order.key,
            clock_offset_ns=order.offset_ns,
            clock_bound_ns=order.bound_ns,
            origin_ns=order.origin_ns,
            position=position,
            kineto=bool(order.kineto_bytes),
            kineto_rank=order.kineto_rank,
        )

    async def _stream(self, download: Download) -> None:
        request = self._fetch_request(download.order, download.position)
        call = self._method("Fetch", self.channel.unary_stream)(request, metadata=self._metadata)
        try:
            while not download.is_complete:
                chunk = await _read(call, self._timeout_s)
                if not isinstance(chunk, pb.Chunk):
                    raise DamagedChunkError("it ends early")
                await download.take(chunk)
        finally:
            call.cancel()

    async def _persist(self, name: str, request: Message) -> pb.CaptureReport:
        """Call until the agent answers, or has been silent for too long."""
        heard_at = time.monotonic()
        while True:
            try:
                left_s = max(_RETRY_S, self._patience_s(heard_at))
                report: pb.CaptureReport = await self._call(name, request, timeout_s=left_s)
            except grpc.aio.AioRpcError as error:
                await self._pause_or_raise(error, heard_at)
            else:
                return report

    def _patience_s(self, heard_at: float) -> float:
        return heard_at + self._timeout_s + self._shared.pauses.since_s(heard_at) - time.monotonic()

    async def _pause_or_raise(self, error: grpc.aio.AioRpcError, heard_at: float) -> None:
        if error.code() not in GONE or self._patience_s(heard_at) <= _RETRY_S:
            raise capture_error(error, Status.LOST, self._if_denied) from None
        await asyncio.sleep(_RETRY_S)

    async def _call(self, name: str, request: Message, timeout_s: float | None = None) -> Any:  # noqa: ANN401
        method = self._method(name, self.channel.unary_unary)
        reply = await method(request, timeout=timeout_s or self._timeout_s, metadata=self._metadata)
        if reply is None:  # gRPC's way of saying that it did not parse.
            raise CaptureError(Status.FAILED, "the agent's answer makes no sense; see its log")
        return reply

    @staticmethod
    def _method(name: str, kind: Callable[..., Any]) -> Callable[..., Any]:
        request_type, reply_type = message_types(name)
        method: Callable[..., Any] = kind(
            f"/{SERVICE}/{name}", request_type.SerializeToString, reply_type.FromString
        )
        return method


async def _read(call: _Replies, timeout_s: float) -> object:
    try:
        async with asyncio.timeout(timeout_s):
            return await call.read()
    except TimeoutError:
        raise rpc_error(grpc.StatusCode.DEADLINE_EXCEEDED) from None


async def _ask_the_time(call: grpc.aio.StreamStreamCall[Any, Any], timeout_s: float) -> Stamps:
    try:
        with suppress(asyncio.InvalidStateError):  # The call has ended; reading tells why.
            await call.write(pb.ClockRequest())
    except grpc.aio.AioRpcError as error:
        # When a write meets the end of its call, gRPC puts INTERNAL over the true status.
        raise hang_up_error() if error.code() is grpc.StatusCode.INTERNAL else error from None
    if (reply := await _read(call, timeout_s)) is grpc.aio.EOF:
        raise hang_up_error()
    return partial(stamps_of, reply)
