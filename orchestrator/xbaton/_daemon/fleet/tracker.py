"""Keeping one host's health and clock up to date.

An agent's reports say whether it lives, which sources it has and how its clock is steered. While
they arrive, all that is left to do is to probe its clock when the bound needs that. Any other host
is checked in rounds: an older agent, one that keeps no history, and one that has fallen silent.
Bare servers are only connected to, since reading their clocks would take the job's profiler lock.
"""

import asyncio
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, replace

from xbaton._daemon.fleet.feeds import Feeds
from xbaton._daemon.fleet.health import HostHealth
from xbaton._daemon.wakeup import Wakeup
from xbaton._engine.following import HostFeed
from xbaton._engine.links.agent_replies import clock_stamp, prepared
from xbaton._engine.links.link import Link, LinkContext, LinkFactory, TrackableLink, TrackedAgent
from xbaton._engine.links.tracked_clock import TrackedClock
from xbaton._model.manifest import HostKind
from xbaton._session.events import Prepared
from xbaton._session.timing import FRESH_NS, MS, S
from xbaton_core.address import Address
from xbaton_core.clock.offsets import MAX_DRIFT_PPM, Reading
from xbaton_core.clock.probing import hold_briefly
from xbaton_core.clock.steering import SteeringLog
from xbaton_core.logs import add_to_log, log
from xbaton_core.problems import Code, problem, relayed
from xbaton_core.status import CaptureError, Status
from xbaton_protos.agent_pb2 import PrepareReply

# The gap between checks of different hosts, so that their clock probes do not overlap.
_GAP_S = 0.007
# Without a limit, checks pile up on a busy machine, and are still probing when a session begins.
_MAX_CHECKS, _MAX_TURN_S = 16, 0.5
_RETRY_NS = 1 * S
# An agent whose report is this late is checked.
_GRACE_NS = 3 * S
# Agents align their past by our probes, so 50 hosts a second are probed even if no bound needs it.
_AFFORDABLE_GAP_NS = 20 * MS
_MIN_PROBES, _MAX_PROBES = 2, 4
# What drift may add to the width of a reading that is still fresh.
_FRESH_WIDTH_NS = 2 * FRESH_NS * MAX_DRIFT_PPM // 10**6


class Turns:
    """Spaces out the checks and probes of all hosts."""

    def __init__(self) -> None:
        self._slots = asyncio.Semaphore(_MAX_CHECKS)
        self._last_s = 0.0

    @asynccontextmanager
    async def take(self) -> AsyncIterator[None]:
        async with hold_briefly(self._slots, _MAX_TURN_S):
            now_s = asyncio.get_running_loop().time()
            self._last_s = max(now_s, self._last_s + _GAP_S)
            if self._last_s > now_s:
                await asyncio.sleep(self._last_s - now_s)
            yield


@dataclass(frozen=True, slots=True)
class Tracking:
    """What all trackers share, until the configuration is reloaded."""

    context: LinkContext
    every_ns: int
    health: dict[str, HostHealth]
    links: LinkFactory
    feeds: Feeds
    turns: Turns
    steering: SteeringLog
    is_capturing: Callable[[str], bool]
    retire: Callable[[str, Link], None]
    """Takes over a link, whose channel a session may still be using."""


@dataclass(slots=True)
class _Stream:
    """What one stream of reports has told us."""

    clock: TrackedClock
    identity: PrepareReply
    seen: Prepared | None = None
    """`identity` in our terms, once there has been a reading to go with it."""
    probed_ns: int | None = None


class Tracker:
    """Its instants are on our raw counter."""

    def __init__(self, address: str, shared: Tracking) -> None:
        self._address, self._shared = address, shared
        self._now_ns = shared.context.clock.base.raw_ns
        self._link: TrackableLink | None = None
        self._following: asyncio.Task[None] | None = None
        self._stream: _Stream | None = None
        self._ended_clocks: list[TrackedClock] = []
        self._wakeup = Wakeup()
        self._check_due_ns = self._now_ns()
        # After a reload an agent is checked even during a capture, so that it is followed again.
        self._is_urgent = self._health.kind is HostKind.AGENT or self._health.status is None

    @property
    def _health(self) -> HostHealth:
        return self._shared.health[self._address]

    async def run(self) -> None:
        add_to_log(host=self._address)
        try:
            while True:
                await self._wakeup.sleep(await self._do_what_is_due() / S)
        finally:
            self._drop_link()
            if self._following:
                await asyncio.wait([self._following])

    async def _do_what_is_due(self) -> int:
        """Return how long to sleep."""
        while self._ended_clocks:  # An agent that exits would wait for their streams.
            await self._ended_clocks.pop().close()
        stream, check_ns = self._stream, self._check_due_ns
        probe_ns = self._probe_due_ns(stream) if stream else check_ns
        if (left_ns := min(check_ns, probe_ns) - self._now_ns()) > 0:
            return left_ns
        if self._must_wait():
            return _RETRY_NS
        async with self._shared.turns.take():
            if self._must_wait():
                return _RETRY_NS
            if self._check_due_ns <= self._now_ns():
                await self._check()
            elif stream and stream is self._stream:
                await self._probe(stream)
        return 0

    def _must_wait(self) -> bool:
        """Leave alone a host that is being captured: our probes would disturb the session's."""
        return not self._is_urgent and self._shared.is_capturing(self._address)

    def _probe_due_ns(self, stream: _Stream) -> int:
        if stream.probed_ns is None:
            return 0
        every_ns, needed_ns = self._shared.every_ns, stream.clock.due_ns
        if needed_ns is None:
            return stream.probed_ns + min(every_ns, _RETRY_NS)
        affordable_ns = stream.probed_ns + _AFFORDABLE_GAP_NS * len(self._shared.feeds.by_address)
        return max(stream.probed_ns + every_ns, min(needed_ns, affordable_ns))

    async def _probe(self, stream: _Stream) -> None:
        try:
            await stream.clock.measure(self._shared.context.raw_prober, _MAX_PROBES, _MIN_PROBES)
        except Exception:  # noqa: BLE001  The check finds out what is wrong with the host.
            await self._check()
        else:
            if stream is self._stream and (known := stream.clock.known):
                with suppress(CaptureError):
                    self._publish_from(stream, known.measured)
        stream.probed_ns = self._now_ns()

    async def _check(self) -> None:
        shared, self._is_urgent = self._shared, False
        try:
            address = Address.parse(self._address)
            link = self._link or await shared.links.connect(address, shared.context)
            if isinstance(link, TrackableLink):
                self._link = link
                self._offer(link, seen := await link.identify())
                self._show_agent(seen)
            else:
                self._show(HostKind.SERVER, Status.OK)
                await link.aclose()
        except CaptureError as error:
            self._fail(error.status, error.problem.worded(for_daemon=True))
        except Exception as error:  # noqa: BLE001  A bad host must not end the daemon.
            self._fail(Status.FAILED, f"it could not be checked ({error!r})")
        self._check_due_ns = max(self._check_due_ns, self._now_ns() + shared.every_ns)
        if not self._link:
            cause = self._health.error
            why = relayed(cause) if cause else problem(Code.SERVER_WITHOUT_HISTORY)
            shared.feeds.lose(self._address, why)
        elif not self._following or self._following.cancelling():
            following = shared.feeds.follow(self._address, self._link, self._on_news)
            self._following = asyncio.create_task(following, name=self._address)

    def _on_news(self, feed: HostFeed) -> None:
        """Take in a report, or the end of their stream. Raise CaptureError if it is invalid."""
        status, stream = feed.status, self._stream
        if feed.error:
            if stream:
                self._ended_clocks.append(stream.clock)
                self._stream, self._check_due_ns = None, self._now_ns()
                self._wakeup.set()
            return
        if not (self._link and status.clock.raw_ns):
            return
        if status.HasField("identity"):
            if not stream:
                clock = TrackedClock(self._link.probe_stream(), self._shared.steering)
                stream = _Stream(clock, status.identity)
            self._stream, stream.identity, stream.seen = stream, status.identity, None
        if not stream:
            return
        now_ns = self._now_ns()
        self._check_due_ns = now_ns + feed.every_ms * MS + _GRACE_NS
        if reading := stream.clock.hear(clock_stamp(status.clock), now_ns):
            self._publish_from(stream, reading)
        else:
            self._wakeup.set()

    def _publish_from(self, stream: _Stream, reading: Reading) -> None:
        known = stream.seen or prepared(self._address, stream.identity, reading)
        seen = stream.seen = replace(known, clock=reading)
        self._show_agent(seen)
        measured = stream.clock.known and stream.clock.known.measured
        if self._link and measured and reading.width_ns <= measured.width_ns + _FRESH_WIDTH_NS:
            self._offer(self._link, seen)

    def _offer(self, link: TrackableLink, seen: Prepared) -> None:
        """Let sessions begin on the connection, and on what we have seen."""
        shared, clock = self._shared, self._stream and self._stream.clock
        agent = TrackedAgent(link.channel, seen, shared.context.clock, clock)
        shared.links.tracked[self._address] = agent

    def _show_agent(self, seen: Prepared) -> None:
        reading = seen.clock.rebased(self._shared.context.clock.wall_step_ns())
        health = HostHealth(
            address=self._address,
            name=seen.name,
            kind=HostKind.AGENT,
            status=Status.OK,
            sources=sum(source.status is None for source in seen.sources),
            clock_offset_ns=reading.middle_ns,
            clock_bound_ns=reading.distance_ns(reading.middle_ns),
            checked_ns=reading.taken_ns,
        )
        self._set_health(health)

    def _show(self, kind: HostKind | None, status: Status, error: str | None = None) -> None:
        name, now_ns = self._health.name, self._shared.context.clock.base.now_ns()
        health = HostHealth(address=self._address, name=name, kind=kind, checked_ns=now_ns)
        health.status, health.error = status, error
        self._set_health(health)

    def _set_health(self, health: HostHealth) -> None:
        if health.status is not self._health.status:
            if health.error:
                log.warning("A host cannot be captured.", status=health.status, cause=health.error)
            else:
                log.info("A host is up.", kind=health.kind)
        self._shared.health[self._address] = health

    def _fail(self, status: Status, cause: str) -> None:
        self._show(HostKind.AGENT if self._link else None, status, cause)
        self._drop_link()

    def _drop_link(self) -> None:
        self._shared.links.tracked.pop(self._address, None)
        if self._link:
            self._shared.retire(self._address, self._link)
        if self._following:
            self._following.cancel()
        self._link = self._stream = None
        self._check_due_ns = self._now_ns()
