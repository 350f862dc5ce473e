"""The link to a host that runs an agent. Every call is safe to retry after a broken connection."""

import asyncio
import time
from collections.abc import AsyncGenerator, Awaitable, Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import repeat
from typing import BinaryIO, TypeVar

import grpc

from xbaton._engine.links import agent_replies as replies
from xbaton._engine.links.agent_clock import CLOCK_ID, FEW_PROBES, AgentClock, ProbeStream
from xbaton._engine.links.download import Download
from xbaton._engine.links.link import LinkContext, RecordOrder, TrackedAgent
from xbaton._engine.links.summaries import SummaryDownload
from xbaton._session.events import (
    BudgetReached,
    Contents,
    Fetch,
    HostEvent,
    Prepared,
    Reported,
    Summarise,
    WindowClosed,
)
from xbaton_core.address import Address
from xbaton_core.clock.offsets import Reading
from xbaton_core.clock.window import Window
from xbaton_core.failpoints import failpoint
from xbaton_core.problems import Code, Problem, problem
from xbaton_core.retry import retry
from xbaton_core.rpc import agent_protocol as rpc
from xbaton_core.rpc.channels import CONNECTION_ERRORS, rpc_error
from xbaton_core.rpc.methods import Q, R, Unary
from xbaton_core.status import CaptureError, Status, failure
from xbaton_core.tasks import with_helpers
from xbaton_core.text import printable
from xbaton_protos import agent_pb2 as pb

T = TypeVar("T")

_WATCH_MS = 2500
# In a larger session, a report for each source that becomes ready would take most of our time.
_MAX_HOSTS_TO_WATCH_CLOSELY = 64
_MIN_LEASE_MS = 3000
_RETRY_S = 0.2


class NoUploadError(Exception):
    """The agent cannot upload, so the coordinator must fetch the trace."""


class AgentLink:
    def __init__(
        self,
        address: Address,
        channel: grpc.aio.Channel,
        shared: LinkContext,
        warm: TrackedAgent | None = None,
    ) -> None:
        self.channel = channel
        self._warm = warm
        self._address = str(address)
        self._shared = shared
        self._session_id = shared.session_id
        self._stop_request = pb.StopRequest(session_id=shared.session_id)
        self._timeout_s = shared.connection.timeout_s
        self._wait_ms = min(_WATCH_MS, round(self._timeout_s * 1000 / 4))
        is_withheld = self._address in shared.connection.withhold_token_from
        authorization = shared.connection.authorization_for(self._address)
        without_token = Code.TOKEN_WITHHELD if is_withheld else Code.TOKEN_NEEDED
        self._if_denied = Code.TOKEN_REFUSED if authorization else without_token
        self._metadata = (("authorization", authorization),) if authorization else ()
        self._clock = AgentClock(self.probe_stream, shared, warm)
        self._protocol = rpc.PROTOCOL
        self._upload_failure = ""
        self._open_window: Window | None = None
        """The window that the agent is still recording, as far as we know."""

    async def prepare(self) -> Prepared:
        failpoint("link.prepare")
        is_diagnosis = bool(self._shared.since_ms)
        # Only an agent that keeps a history has a tracked clock.
        is_able = not is_diagnosis or (self._warm and self._warm.tracked_clock)
        if self._shared.may_skip_prepare and is_able and (known := self._clock.from_tracking()):
            self._protocol = known.protocol
            # The agent checks its sources as it is armed, and reports those that it has by then.
            sources = tuple(replace(each, is_tentative=True) for each in known.sources)
            return replace(known, sources=() if is_diagnosis else sources)
        request = pb.PrepareRequest(identify_only=is_diagnosis, for_diagnosis=is_diagnosis)
        return await self._request_prepare(request, self._clock.before_window)

    async def identify(self) -> Prepared:
        """Like `prepare`, but with few probes and without touching the job."""
        request = pb.PrepareRequest(identify_only=True, try_targets=True)
        return await self._request_prepare(request, partial(self._clock.measure, FEW_PROBES))

    def probe_stream(self) -> ProbeStream:
        return ProbeStream(self.channel, self._metadata, self._shared, self._if_denied)

    async def follow(self, request: pb.FollowRequest) -> AsyncGenerator[pb.HostStatus, None]:
        call = rpc.FOLLOW.on(self.channel)(request, metadata=self._metadata)
        try:
            while True:
                status = await self._read(call.read(), extra_s=request.every_ms / 1000)
                if not isinstance(status, pb.HostStatus):
                    return
                yield status
        except grpc.aio.AioRpcError as error:
            if error.code() is grpc.StatusCode.UNIMPLEMENTED:
                raise failure(Code.AGENT_WITHOUT_HISTORY, Status.EMPTY) from None
            raise replies.capture_error(error, Status.UNREACHABLE, self._if_denied) from None
        finally:
            call.cancel()

    async def record(self, order: RecordOrder, post: Callable[[HostEvent], None]) -> None:
        failpoint("link.arm")
        self._open_window = order.window
        if order.resumed and time.monotonic_ns() >= order.window.start_ns:
            watch = pb.WatchRequest(session_id=self._session_id)
            report = await self._call_with_retries(rpc.WATCH, watch)
        elif since_ms := self._shared.since_ms:
            diagnose = pb.DiagnoseRequest(
                session_id=self._session_id,
                start_ns=order.host_start_ns,
                since_ms=since_ms,
                clock_id=CLOCK_ID,
            )
            report = await self._call_with_retries(rpc.DIAGNOSE, diagnose)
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
                no_stack_samples=not order.stack_samples,
            )
            report = await self._call_with_retries(rpc.ARM, request)
        following = self._follow(report, order.window, post)
        await with_helpers(following, self._forward_stop(order), self._forward_early_end(order))

    async def summarise(
        self, order: Summarise, save: Callable[[dict[str, bytes]], Awaitable[None]]
    ) -> dict[str, Contents | Problem]:
        download = SummaryDownload(order, save)

        async def attempt() -> None:
            request = download.request(self._session_id, self._wait_ms)
            call = rpc.SUMMARISE.on(self.channel)(request, metadata=self._metadata)
            try:
                while not download.is_complete:
                    await download.add(await self._read(call.read()))
            except grpc.aio.AioRpcError as error:
                if error.code() is grpc.StatusCode.UNIMPLEMENTED:
                    raise failure(Code.AGENT_WITHOUT_SUMMARIES) from None
                raise
            finally:
                call.cancel()

        try:
            await self._retry(attempt, lambda: download.heard_at)
        except CaptureError as error:
            if error.status is Status.LOST:
                raise
            download.fail_rest(error.problem)
        return download.results

    async def fetch(self, order: Fetch, output: BinaryIO, progress: Callable[[int], None]) -> None:
        download = Download(order, output, progress)
        resume = partial(self._retry, partial(self._stream, download), lambda: download.heard_at)
        try:
            await retry(resume, rpc.DamagedChunkError, repeat(0), download.count_damage)
        except rpc.DamagedChunkError as error:
            hint = problem(Code.STILL_ON_AGENT)
            raise failure(Code.TRANSFER_DAMAGED, cause=str(error), hint=hint) from None

    async def upload(
        self, order: Fetch, url: str, progress: Callable[[int], None], *, verify: bool
    ) -> pb.UploadReport:
        """Have the agent put a trace in object storage. Raise NoUploadError to fetch it instead."""
        request = pb.UploadRequest(trace=self._fetch_request(order), url=url, verify=verify)
        heard_at = time.monotonic()

        async def attempt() -> pb.UploadReport | None:
            nonlocal heard_at
            call = rpc.UPLOAD.on(self.channel)(request, metadata=self._metadata)
            try:
                while isinstance(report := await self._read(call.read()), pb.UploadReport):
                    if report.stored:
                        return report
                    heard_at, self._upload_failure = time.monotonic(), printable(report.failure)
                    progress(min(report.position, order.size_bytes))
            except grpc.aio.AioRpcError as error:
                if error.code() is grpc.StatusCode.UNIMPLEMENTED:
                    self._upload_failure = "it is too old for that"
                elif not self._upload_failure:
                    raise
            finally:
                call.cancel()
            return None

        if not self._upload_failure and (stored := await self._retry(attempt, lambda: heard_at)):
            return stored
        self._upload_failure = self._upload_failure or "it did not say why"
        raise NoUploadError(self._upload_failure)

    async def acknowledge(self, keys: Sequence[str], *, rest_is_optional: bool = False) -> None:
        with suppress(grpc.aio.AioRpcError):  # The traces then simply expire.
            request = pb.AcknowledgeRequest(
                session_id=self._session_id, sources=keys, rest_is_optional=rest_is_optional
            )
            await self._call(rpc.ACKNOWLEDGE, request, timeout_s=min(2, self._timeout_s))

    async def aclose(self) -> None:
        if self._open_window and self._open_window.was_stopped:
            # The session was abandoned before the Stop call was sent.
            with suppress(grpc.aio.AioRpcError, CaptureError):
                await self._call(rpc.STOP, self._stop_request, timeout_s=1)
        if not self._warm:
            await self.channel.close()

    async def _request_prepare(
        self, request: pb.PrepareRequest, read_clock: Callable[[], Awaitable[Reading]]
    ) -> Prepared:
        try:
            reply = await self._call(rpc.PREPARE, request)
        except grpc.aio.AioRpcError as error:
            raise replies.capture_error(error, Status.UNREACHABLE, self._if_denied) from None
        self._protocol = replies.agree_on_protocol(reply)
        if request.for_diagnosis and not reply.can_diagnose:
            raise failure(Code.AGENT_WITHOUT_HISTORY, Status.EMPTY)
        return replies.prepared(self._address, reply, await read_clock())

    async def _follow(
        self, report: pb.CaptureReport, window: Window, post: Callable[[HostEvent], None]
    ) -> None:
        failpoint("link.armed")
        measured, wait_ms = False, self._wait_ms
        # Do not poll before the start: nothing changes, and other hosts are still being armed.
        await window.wait_until(min(window.start_ns, time.monotonic_ns() + wait_ms * 10**6))
        limit = replies.ReportLimit()
        while True:
            limit.add(report)
            if report.HasField("overrun"):
                post(BudgetReached(self._address, report.overrun.source, report.overrun.end_step))
            if (report.window_closed or report.finished) and not measured:
                measured, self._open_window = True, None
                before, after = await self._clock.around_window(report)
                post(WindowClosed(self._address, after, before))
            warnings = replies.problems_of(report.warnings)
            sources = replies.source_updates(report.sources)
            post(Reported(self._address, sources, report.finished, warnings))
            if report.finished:
                return
            revision = report.revision
            watch = pb.WatchRequest(session_id=self._session_id, revision=revision, wait_ms=wait_ms)
            watch.only_milestones = self._shared.hosts > _MAX_HOSTS_TO_WATCH_CLOSELY
            # An older agent ends a capture after its restart without raising the revision.
            while report.revision == revision and not report.finished:
                report = await self._call_with_retries(rpc.WATCH, watch)

    async def _forward_stop(self, order: RecordOrder) -> None:
        await order.window.wait_closed()
        # An earlier coordinator may have cut the window short, and died before it told the agent.
        if order.window.was_stopped or (order.resumed and order.leased):
            await self._call_with_retries(rpc.STOP, self._stop_request)

    async def _forward_early_end(self, order: RecordOrder) -> None:
        async for end_step in order.early_end.changes():
            request = pb.ShortenRequest(session_id=self._session_id, end_step=end_step)
            try:
                await self._call(rpc.SHORTEN, request)
            except grpc.aio.AioRpcError:  # The agent lacks Shorten, or missed the call.
                await self._call_with_retries(rpc.STOP, self._stop_request)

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
        call = rpc.FETCH.on(self.channel)(request, metadata=self._metadata)
        try:
            while not download.is_complete:
                if not isinstance(chunk := await self._read(call.read()), pb.Chunk):
                    raise rpc.DamagedChunkError("it ends early")
                await download.add(chunk)
        finally:
            call.cancel()

    async def _call_with_retries(self, method: Unary[Q, R], request: Q) -> R:
        began_at = time.monotonic()
        return await self._retry(
            lambda: self._call(method, request, max(_RETRY_S, self._time_left_s(began_at))),
            lambda: began_at,
        )

    async def _retry(self, attempt: Callable[[], Awaitable[T]], heard_at: Callable[[], float]) -> T:
        """Retry after connection errors, until the host timeout has passed since `heard_at`."""

        def should_retry(error: grpc.aio.AioRpcError) -> bool:
            if error.code() not in CONNECTION_ERRORS or self._time_left_s(heard_at()) <= _RETRY_S:
                return False
            self._shared.retried_ns[self._address] = self._shared.clock.now_ns()
            return True

        try:
            return await retry(attempt, grpc.aio.AioRpcError, repeat(_RETRY_S), should_retry)
        except grpc.aio.AioRpcError as error:
            raise replies.capture_error(error, Status.LOST, self._if_denied) from None

    def _time_left_s(self, heard_at: float) -> float:
        """What is left of the host timeout. Time while this process was frozen does not count."""
        frozen_s = self._shared.freezes.since_s(heard_at)
        return heard_at + self._timeout_s + frozen_s - time.monotonic()

    async def _call(self, method: Unary[Q, R], request: Q, timeout_s: float | None = None) -> R:
        timeout_s = timeout_s or self._timeout_s
        reply = await method.on(self.channel)(request, timeout=timeout_s, metadata=self._metadata)
        if reply is None:  # gRPC returns that for a reply that does not parse.
            raise failure(Code.UNPARSABLE_REPLY)
        return reply

    async def _read(self, next_reply: Awaitable[T], extra_s: float = 0) -> T:
        """Apply the host timeout to one reply of a stream, which has no deadline as a whole."""
        try:
            async with asyncio.timeout(self._timeout_s + extra_s):
                return await next_reply
        except TimeoutError:
            raise rpc_error(grpc.StatusCode.DEADLINE_EXCEEDED) from None
