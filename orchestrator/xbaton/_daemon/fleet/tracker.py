"""Keeping one host's health and clock up to date.

An agent's reports say whether it lives, which sources it has and how its clock is steered. While
they arrive, all that is left to do is to probe its clock when the bound needs that. Any other host
is checked in rounds: an older agent, one that keeps no history, and one that has fallen silent.
Bare servers are only connected to, since reading their clocks would take the job's profiler lock.
"""

import asyncio
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from dataclasses import dataclass

from xbaton._daemon.fleet.feeds import Feeds
from xbaton._daemon.fleet.health import HostHealth
from xbaton._daemon.wakeup import Wakeup
from xbaton._engine.following import HostFeed
from xbaton._engine.links.agent_replies import clock_stamp, prepared
from xbaton._engine.links.link import Link, LinkContext, LinkFactory, TrackableLink, TrackedAgent
from xbaton._engine.links.tracked_clock import TrackedClock
from xbaton._model.manifest import HostKind
from xbaton._session.events import Prepared
from xbaton._session.timing import MS, S
from xbaton_core.address import Address
from xbaton_core.clock.offsets import Reading
from xbaton_core.clock.oscillators import MEMORY_NS
from xbaton_core.clock.probing import hold_briefly
from xbaton_core.logs import add_to_log, log
from xbaton_core.problems import Code, problem, relayed
from xbaton_core.status import CaptureError, Status
from xbaton_protos.agent_pb2 import PrepareReply

# The gap between checks of different hosts, so that their clock probes do not overlap.
_GAP_S = 0.007
# Without a limit, checks pile up on a busy machine, and are still probing when a session begins.
_MAX_CHECKS, _MAX_TURN_S = 16, 0.5
_RETRY_NS = 1 * S
# How often all trackers together look whether a capture of their hosts has ended.
_MAX_LOOKS_PER_S = 200
# An agent whose report is this late is checked.
_GRACE_NS = 3 * S
# Hosts to probe in a second. Agents align their past by our probes, so we take the least even if no
# bound needs it. A noisy network would ask for more than the most, and gain little by it.
_MIN_RATE, _MAX_RATE = 20, 60
# The first probe wakes both sides, and the second tells the agent how long the first one took.
_PROBES = 2
# Waking costs more than probing, so many hosts are probed in a row. The reports' beat is another.
_BEAT_NS = 1030 * MS


class Turns:
    """Spaces out the checks and probes of all hosts."""

    def __init__(self) -> None:
        self._slots = asyncio.Semaphore(_MAX_CHECKS)
        self._last_s = 0.0

    @asynccontextmanager
    async def take(self, gap_s: float) -> AsyncIterator[None]:
        async with hold_briefly(self._slots, _MAX_TURN_S):
            now_s = asyncio.get_running_loop().time()
            self._last_s = max(now_s, self._last_s + gap_s)
            if self._last_s > now_s:
                await asyncio.sleep(self._last_s - now_s)
            yield


@dataclass(frozen=True, slots=True)
class Tracking:
    """What all trackers share, until the configuration is reloaded."""

    context: LinkContext
    every_ns: int
    links: LinkFactory
    feeds: Feeds
    turns: Turns
    is_capturing: Callable[[str], bool]
    retire: Callable[[str, Link], None]
    """Takes over a link, whose channel a session may still be using."""


class Tracker:
    """Its instants are on our raw counter."""

    def __init__(self, health: HostHealth, shared: Tracking) -> None:
        """`health` is what is known so far, as from the tracker before a reload."""
        self._health, self._address, self._shared = health, health.address, shared
        self._now_ns = shared.context.clock.base.raw_ns
        self._link: TrackableLink | None = None
        self._following: asyncio.Task[None] | None = None
        self._clock: TrackedClock | None = None
        """Set while a stream of stamped reports is open."""
        self._ended_clocks: list[TrackedClock] = []
        self._probed_ns: int | None = None
        self._check_due_ns = self._now_ns()
        self._known_until_ns = 0
        """When the last check or report ceases to show that the host is up."""
        self._is_reporting = False
        self._wakeup = Wakeup()
        # After a reload an agent is checked even during a capture, so that it is followed again.
        self._is_urgent = health.kind is HostKind.AGENT or health.status is None

    @property
    def health(self) -> HostHealth:
        """Whether the host answers. Its clock is worked out only now, so that reports are cheap."""
        reading = self._clock and self._clock.latest()
        return self._with_clock(self._health, reading) if reading else self._health

    @property
    def link(self) -> TrackableLink | None:
        return self._link

    @property
    def is_check_put_off(self) -> bool:
        """Whether a capture has kept us from checking a host, so that it may be down by now."""
        is_stale = self._health.status is Status.OK and self._now_ns() > self._known_until_ns
        return is_stale and self._shared.is_capturing(self._address)

    def wake_if_silent(self, now_ns: int) -> None:
        """Call this often. A timer of our own would cost as much as the reports that it awaits."""
        if self._clock and now_ns >= self._check_due_ns:
            self._wakeup.set()

    async def run(self) -> None:
        add_to_log(host=self._address)
        try:
            while True:
                if sleep_ns := await self._do_what_is_due():
                    await self._wakeup.sleep(sleep_ns / S)
        finally:
            self._drop_link()
            if self._following:
                await asyncio.wait([self._following])

    async def _do_what_is_due(self) -> int:
        """Return how long to sleep."""
        while self._ended_clocks:  # An agent that exits would wait for their streams.
            await self._ended_clocks.pop().close()
        now_ns = self._now_ns()
        due_ns = self._probe_due_ns(self._clock) if self._clock else self._check_due_ns
        if now_ns < min(due_ns, self._check_due_ns):
            return due_ns - now_ns
        pause_ns = max(_RETRY_NS, S * len(self._shared.feeds.by_address) // _MAX_LOOKS_PER_S)
        if self._must_wait():
            return pause_ns
        async with self._shared.turns.take(_GAP_S if now_ns >= self._check_due_ns else 0):
            if self._must_wait():
                return pause_ns
            if self._now_ns() >= self._check_due_ns:
                await self._check()
            elif self._clock and self._now_ns() >= self._probe_due_ns(self._clock):
                await self._probe(self._clock)
        return 0

    def _must_wait(self) -> bool:
        """Leave alone a host that is being captured: our probes would disturb the session's."""
        seems_up = self._health.status is Status.OK and not self._is_urgent
        return seems_up and self._shared.is_capturing(self._address)

    def _probe_due_ns(self, clock: TrackedClock) -> int:
        if self._probed_ns is None:
            return 0
        every_ns, needed_ns = self._shared.every_ns, clock.due_ns
        if needed_ns is None:
            return self._probed_ns + min(every_ns, _RETRY_NS)
        round_ns = S * len(self._shared.feeds.by_address)
        is_crowded = round_ns // _MIN_RATE > every_ns
        if clock.has_rate:
            every_ns = max(every_ns, min(round_ns // _MAX_RATE, MEMORY_NS // 2))
            needed_ns = min(needed_ns, self._probed_ns + round_ns // _MIN_RATE)
        due_ns = max(self._probed_ns + every_ns, needed_ns)
        return due_ns + (-due_ns % _BEAT_NS if is_crowded else 0)

    async def _probe(self, clock: TrackedClock) -> None:
        try:
            await clock.measure(self._shared.context.raw_prober, _PROBES)
        except Exception:  # noqa: BLE001  The check finds out what is wrong with the host.
            await self._check()
        self._probed_ns = self._now_ns()

    async def _check(self, *, is_repeat: bool = False) -> None:
        shared, self._is_urgent = self._shared, False
        began_ns = shared.feeds.clock.now_ns()
        try:
            address = Address.parse(self._address)
            link = self._link or await shared.links.connect(address, shared.context)
            if isinstance(link, TrackableLink):
                self._link = link
                seen = await link.identify()
                if not self._clock:  # Otherwise the reports may have told of a change meanwhile.
                    self._take(link, seen)
            else:
                self._show(HostKind.SERVER, Status.OK)
                await link.aclose()
        except CaptureError as error:
            if not is_repeat and shared.feeds.pulse.has_stalled_since(began_ns):
                await self._check(is_repeat=True)  # The host's time ran out while we stood still.
                return
            self._fail(error.status, error.problem.worded(for_daemon=True))
        except Exception as error:  # noqa: BLE001  A bad host must not end the daemon.
            self._fail(Status.FAILED, f"it could not be checked ({error!r})")
        self._check_due_ns = max(self._check_due_ns, self._now_ns() + shared.every_ns)
        self._known_until_ns = self._check_due_ns + _GRACE_NS
        if not self._link:
            cause = self._health.error
            why = relayed(cause) if cause else problem(Code.SERVER_WITHOUT_HISTORY)
            shared.feeds.lose(self._address, why)
        elif not self._following or self._following.cancelling():
            following = shared.feeds.follow(self._address, self._link, self._on_news)
            self._following = asyncio.create_task(following, name=self._address)

    def _on_news(self, feed: HostFeed) -> None:
        """Take in a report, or the end of their stream. Raise CaptureError if it is invalid."""
        if feed.error:
            self._end_stream()
            return
        status, self._is_reporting = feed.status, True
        next_due_ns = self._now_ns() + feed.every_ms * MS + _GRACE_NS
        self._known_until_ns = max(self._known_until_ns, next_due_ns)
        if status.HasField("identity") and (self._clock or status.clock.raw_ns):
            self._take_identity(status.identity)
        if self._clock and status.clock.raw_ns:
            self._check_due_ns = next_due_ns
            self._clock.hear(clock_stamp(status.clock))
            if not self._clock.known:
                self._wakeup.set()

    def _take_identity(self, identity: PrepareReply) -> None:
        if not (self._link and (agent := self._shared.links.tracked.get(self._address))):
            return
        seen = prepared(self._address, identity, agent.seen.clock)
        if not self._clock:
            self._clock = TrackedClock(self._link.probe_stream(), self._shared.context.clock)
            self._probed_ns = None
        self._take(self._link, seen)

    def _end_stream(self) -> None:
        if self._clock:
            self._ended_clocks.append(self._clock)
            self._health, self._clock = self.health, None
        if self._is_reporting:  # The agent may be gone, so check even during a capture.
            self._is_reporting, self._is_urgent = False, True
            self._check_due_ns = self._known_until_ns = self._now_ns()
            self._wakeup.set()

    def _take(self, link: TrackableLink, seen: Prepared) -> None:
        """Show what we have seen of an agent, and let sessions begin on that."""
        agent = TrackedAgent(link.channel, seen, self._shared.context.clock, self._clock)
        self._shared.links.tracked[self._address] = agent
        self._show(HostKind.AGENT, Status.OK)
        self._health.name = seen.name
        self._health.sources = sum(source.status is None for source in seen.sources)
        self._health = self._with_clock(self._health, seen.clock)

    def _with_clock(self, health: HostHealth, reading: Reading) -> HostHealth:
        reading = reading.rebased(self._shared.context.clock.wall_step_ns())
        clock = {
            "clock_offset_ns": reading.middle_ns,
            "clock_bound_ns": reading.distance_ns(reading.middle_ns),
            "checked_ns": reading.taken_ns,
        }
        return health.model_copy(update=clock)

    def _show(self, kind: HostKind | None, status: Status, error: str | None = None) -> None:
        if status is not self._health.status:
            if error:
                log.warning("A host cannot be captured.", status=status, cause=error)
            else:
                log.info("A host is up.", kind=kind)
        self._health = HostHealth(
            address=self._address,
            name=self._health.name,
            kind=kind,
            status=status,
            error=error,
            checked_ns=self._shared.context.clock.base.now_ns(),
        )

    def _fail(self, status: Status, cause: str) -> None:
        kind = HostKind.AGENT if self._link else None
        self._drop_link()
        self._show(kind, status, cause)

    def _drop_link(self) -> None:
        self._health = self.health
        self._shared.links.tracked.pop(self._address, None)
        if self._link:
            self._shared.retire(self._address, self._link)
        if self._following:
            self._following.cancel()
        self._link, self._clock, self._check_due_ns = None, None, self._now_ns()
