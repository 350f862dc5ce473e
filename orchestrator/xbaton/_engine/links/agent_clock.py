"""Reading an agent's clock: by probes, or from what the daemon has tracked."""

import asyncio
import uuid
from collections.abc import Callable
from contextlib import closing, suppress
from dataclasses import replace
from functools import partial

import grpc

from xbaton._engine.links import agent_replies as replies
from xbaton._engine.links.link import LinkContext, TrackedAgent
from xbaton._engine.links.tracked_clock import Knowledge
from xbaton._session.events import Prepared
from xbaton._session.timing import FRESH_NS
from xbaton_core.clock.offsets import Reading
from xbaton_core.clock.probing import Stamps
from xbaton_core.clock.steering import Stamp
from xbaton_core.problems import Code
from xbaton_core.rpc import agent_protocol as rpc
from xbaton_core.rpc.channels import hang_up_error, rpc_error
from xbaton_core.status import CaptureError, Status
from xbaton_protos import agent_pb2 as pb

# Names this process's monotonic clock to agents.
CLOCK_ID = uuid.uuid4().hex

# A reading that is wider than usual gets up to three times as many probes.
_MIN_PROBES = 10
FEW_PROBES = 4
# Probes run one at a time, so all hosts of a session share this many.
_PROBES_PER_SESSION = 800
_MAX_HOSTS_TO_PROBE_ANEW = 8

Metadata = tuple[tuple[str, str], ...]


class ProbeStream:
    """A ReadClock stream, which opens with the first probe and anew after a failure."""

    def __init__(
        self, channel: grpc.aio.Channel, metadata: Metadata, shared: LinkContext, if_denied: Code
    ) -> None:
        self._open = partial(rpc.READ_CLOCK.on(channel), metadata=metadata)
        self._monotonic_ns = shared.clock.base.monotonic_ns
        self._timeout_s, self._if_denied = shared.connection.timeout_s, if_denied
        self._call: grpc.aio.StreamStreamCall[pb.ClockRequest, pb.ClockReply] | None = None
        self._received_ns = 0

    async def probe(self) -> Callable[[], Stamp]:
        try:
            async with asyncio.timeout(self._timeout_s):
                return partial(replies.clock_stamp, await self._round_trip())
        except BaseException as error:
            self.close()  # Its reply would be taken for the next probe's.
            if isinstance(error, TimeoutError):
                error = rpc_error(grpc.StatusCode.DEADLINE_EXCEEDED)
            if not isinstance(error, grpc.aio.AioRpcError):
                raise
            raise replies.capture_error(error, Status.UNREACHABLE, self._if_denied) from None

    def close(self) -> None:
        if self._call:
            self._call.cancel()
        self._call, self._received_ns = None, 0

    async def _round_trip(self) -> object:
        call = self._call = self._call or self._open()
        request = pb.ClockRequest(
            clock_id=CLOCK_ID, sent_ns=self._monotonic_ns(), previous_received_ns=self._received_ns
        )
        try:
            with suppress(asyncio.InvalidStateError):  # The call has ended; reading tells why.
                await call.write(request)
        except grpc.aio.AioRpcError as error:
            # When a write meets the end of its call, gRPC puts INTERNAL over the true status.
            raise hang_up_error() if error.code() is grpc.StatusCode.INTERNAL else error from None
        if (reply := await call.read()) is grpc.aio.EOF:
            raise hang_up_error()
        self._received_ns = self._monotonic_ns()
        return reply


class AgentClock:
    """One session's readings of one agent's clock."""

    def __init__(
        self, new_stream: Callable[[], ProbeStream], shared: LinkContext, warm: TrackedAgent | None
    ) -> None:
        self._new_stream, self._shared, self._warm = new_stream, shared, warm
        self._known: Knowledge | None = None
        """What the daemon knew of the clock, if the session began on that."""

    def from_tracking(self) -> Prepared | None:
        """Return the daemon's last news of the agent, if it is fresh and probing would be slow."""
        if not (warm := self._warm) or self._shared.hosts <= _MAX_HOSTS_TO_PROBE_ANEW:
            return None
        tracked = warm.tracked_clock
        reading = self._rebased((tracked and tracked.latest()) or warm.seen.clock, warm)
        if self._shared.clock.now_ns() - reading.taken_ns >= FRESH_NS:
            return None
        self._known = tracked.known if tracked else None
        return replace(warm.seen, clock=reading)

    async def before_window(self) -> Reading:
        return known.clock if (known := self.from_tracking()) else await self.measure()

    async def around_window(
        self, report: pb.CaptureReport
    ) -> tuple[Reading | None, Reading | None]:
        """Return a reading to replace the one before the window, and one after. Either may fail."""
        before = None
        with suppress(CaptureError):  # Without these readings the bound is wider.
            if (warm := self._warm) and (tracked := warm.tracked_clock) and (known := self._known):
                before = self._rebased(known.measured, warm)  # Unconfirmed, no prediction counts.
                if report.opened.raw_ns and report.closed.raw_ns:
                    ends = replies.clock_stamp(report.opened), replies.clock_stamp(report.closed)
                    shared, count = self._shared, self._share_of_probes(1, _MIN_PROBES)
                    work = tracked.read_window(
                        known, ends, shared.steering, shared.raw_prober, count
                    )
                    if readings := await work:
                        return readings
            return before, await self.measure()
        return before, None

    async def measure(self, most: int = _MIN_PROBES) -> Reading:
        """Probe the clock, or raise CaptureError."""
        count = self._share_of_probes(FEW_PROBES, most)
        with closing(self._new_stream()) as stream:

            async def probe() -> Stamps:
                parse = await stream.probe()
                return lambda: (parse().shown_ns, parse().shown_ns)

            await probe()  # The first round trip also opens the stream.
            return await self._shared.prober.measure(probe, 3 * count, count)

    def _share_of_probes(self, least: int, most: int) -> int:
        return min(most, max(least, _PROBES_PER_SESSION // self._shared.hosts))

    def _rebased(self, reading: Reading, warm: TrackedAgent) -> Reading:
        return reading.rebased(self._shared.clock.ahead_of_ns(warm.clock))
