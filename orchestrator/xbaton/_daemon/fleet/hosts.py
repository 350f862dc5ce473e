"""Keeping a connection to each group's agents, a stream of their reports, and their clocks.

Bare servers are only connected to: reading their clocks would take the job's profiler lock.
"""

import asyncio
from collections.abc import Callable, Sequence

from pydantic import BaseModel, Field

from xbaton._clock import Clock, SteadyClock
from xbaton._daemon.fleet.feeds import Feeds
from xbaton._daemon.fleet.groups import Groups
from xbaton._discovery.members import Member
from xbaton._engine.links.link import Link, LinkContext, LinkFactory, TrackableLink, TrackedAgent
from xbaton._model.manifest import HostKind
from xbaton._session.events import SourceUpdate
from xbaton_core.address import Address
from xbaton_core.clock.probing import hold_briefly
from xbaton_core.logs import add_to_log, log
from xbaton_core.problems import Code, problem, relayed
from xbaton_core.status import CaptureError, Status
from xbaton_core.tasks import with_helpers

# The gap between checks of different hosts, so that their clock probes do not overlap.
_GAP_S = 0.007
# Without a limit, checks pile up on a busy machine, and are still probing when a session begins.
_MAX_CHECKS, _MAX_TURN_S = 16, 0.5
_IDLE_S = 1.0
_NO_JOB = "no job is attached, so a capture would hold only the host's counters"


class HostHealth(BaseModel):
    address: str
    name: str | None = None
    kind: HostKind | None = None
    status: Status | None = Field(None, description="Null until it has been checked.")
    error: str | None = None
    warning: str | None = Field(None, description="Set if its agent answers, but has had no job.")
    unwatched: str | None = Field(None, description="Why its agent gives no reports, if so.")
    sources: int | None = None
    clock_offset_ns: int | None = None
    clock_bound_ns: int | None = None
    checked_ns: int | None = None
    pod: str | None = None
    node: str | None = None
    rank: int | None = None


def _state_of_job(sources: Sequence[SourceUpdate]) -> dict[str, object]:
    if failed := next((source for source in sources if source.status), None):
        error = "; ".join(each.worded(for_daemon=True) for each in failed.errors)
        return {"status": failed.status, "error": error}
    return {} if sources else {"warning": _NO_JOB}


class Hosts:
    def __init__(
        self,
        groups: Groups,
        clock: Clock,
        links: LinkFactory,
        is_capturing: Callable[[str], bool],
        is_in_use: Callable[[str], bool],
    ) -> None:
        self.health: dict[str, HostHealth] = {}
        """Whether each host answers. `view` adds what its agent says of the job."""
        self._groups = groups
        self._links = links
        self._is_capturing = is_capturing
        self._is_in_use = is_in_use
        self._clock = SteadyClock(clock)
        self.feeds = Feeds(groups, self._clock)
        self._slots = asyncio.Semaphore(_MAX_CHECKS)
        self._last_check_s = 0.0
        self._retired: list[tuple[str, Link]] = []

    def view(self, member: Member) -> HostHealth:
        health = self.health.get(member.address) or HostHealth(address=member.address)
        facts: dict[str, object] = {"pod": member.pod, "node": member.node, "rank": member.rank}
        facts["name"] = health.name or member.name
        if health.status is Status.OK and (agent := self._links.tracked.get(member.address)):
            facts |= _state_of_job(agent.seen.sources)
        if (feed := self.feeds.by_address.get(member.address)) and feed.error:
            facts["unwatched"] = feed.error.worded(for_daemon=True)
        if member.absence:
            facts |= {"status": Status.UNREACHABLE, "error": member.absence.worded(for_daemon=True)}
        return health.model_copy(update=facts)

    async def run(self) -> None:
        await with_helpers(self._follow_groups(), self._groups.run())

    async def _follow_groups(self) -> None:
        trackers: dict[str, asyncio.Task[None]] = {}
        connection = None
        try:
            async with asyncio.TaskGroup() as group:
                while True:
                    settings = self._groups.settings()
                    groups = self._groups.watched.values()
                    wanted = {address for found in groups for address in found.addresses}
                    # Each reload makes new settings, whose files may hold new credentials.
                    kept: set[str] = wanted if settings.connection is connection else set()
                    ended = [trackers.pop(address) for address in trackers.keys() - kept]
                    for task in ended:
                        task.cancel()
                    await asyncio.gather(*ended, return_exceptions=True)
                    self.health = {a: self.health.get(a) or HostHealth(address=a) for a in wanted}
                    self.feeds.keep(wanted)
                    connection = settings.connection
                    shared = LinkContext("", connection, self._clock, hosts=1)
                    for address in wanted - trackers.keys():
                        tracking = self._track(address, shared)
                        trackers[address] = group.create_task(tracking, name=address)
                    await self._groups.changed.sleep(3600)
        finally:
            await self._close_retired(unless=lambda _: False)

    async def _track(self, address: str, shared: LinkContext) -> None:
        add_to_log(host=address)
        link: TrackableLink | None = None
        following: asyncio.Task[None] | None = None
        # After a reload an agent is checked even during a capture, so that it is followed again.
        is_urgent = self.health[address].kind is HostKind.AGENT
        try:
            while True:
                pause_s = _IDLE_S
                async with hold_briefly(self._slots, _MAX_TURN_S):
                    # Skip a host that is being captured: our probes would disturb the session's.
                    if is_urgent or not (
                        self._is_capturing(address) and self.health[address].status
                    ):
                        await self._wait_for_gap()
                        await self._close_retired(unless=self._is_in_use)
                        link, is_urgent = await self._check(address, link, shared), False
                        following = self._keep_following(address, link, following)
                        pause_s = self._groups.settings().config.agents.track_every / 1000
                await asyncio.sleep(pause_s)
        finally:
            self._retire(address, link)
            if following:
                following.cancel()
                await asyncio.wait([following])

    def _keep_following(
        self, address: str, link: Link | None, task: asyncio.Task[None] | None
    ) -> asyncio.Task[None] | None:
        """After a check, return the task that follows the host, if it can be followed."""
        if link:
            return task or asyncio.create_task(self.feeds.follow(address, link), name=address)
        if task:
            task.cancel()
        error = self.health[address].error
        self.feeds.lose(address, relayed(error) if error else problem(Code.SERVER_WITHOUT_HISTORY))
        return None

    async def _wait_for_gap(self) -> None:
        now_s = asyncio.get_running_loop().time()
        self._last_check_s = max(now_s, self._last_check_s + _GAP_S)
        await asyncio.sleep(self._last_check_s - now_s)

    async def _check(
        self, address: str, link: TrackableLink | None, shared: LinkContext
    ) -> TrackableLink | None:
        """Update a host's health, and return the link to reuse for its next check."""
        health = HostHealth(address=address, name=self.health[address].name, status=Status.OK)
        found: Link | None = link
        try:
            found = found or await self._links.connect(Address.parse(address), shared)
            health.kind = HostKind.AGENT if isinstance(found, TrackableLink) else HostKind.SERVER
            if isinstance(found, TrackableLink):
                await self._identify(found, health)
        except CaptureError as error:
            health.status, health.error = error.status, error.problem.worded(for_daemon=True)
        except Exception as error:  # noqa: BLE001  A bad host must not end the daemon.
            health.status, health.error = Status.FAILED, f"it could not be checked ({error!r})"
        except asyncio.CancelledError:
            self._retire(address, found)
            raise
        self._set_health(health)
        if isinstance(found, TrackableLink) and health.status is Status.OK:
            return found
        if link:
            self._retire(address, link)
        elif found:
            await found.aclose()
        return None

    async def _identify(self, link: TrackableLink, health: HostHealth) -> None:
        agent = await link.identify()
        self._links.tracked[health.address] = TrackedAgent(link.channel, agent, self._clock)
        reading = agent.clock.rebased(self._clock.wall_step_ns())
        health.name = agent.name
        health.sources = sum(source.status is None for source in agent.sources)
        health.clock_offset_ns = reading.middle_ns
        health.clock_bound_ns = reading.distance_ns(reading.middle_ns)

    def _set_health(self, health: HostHealth) -> None:
        health.checked_ns = self._clock.base.now_ns()
        if health.status is not self.health[health.address].status:
            if health.error:
                log.warning("A host cannot be captured.", status=health.status, cause=health.error)
            else:
                log.info("A host is up.", kind=health.kind)
        self.health[health.address] = health

    def _retire(self, address: str, link: Link | None) -> None:
        """Stop tracking a link. It is closed later, since a session may be using its channel."""
        self._links.tracked.pop(address, None)
        self._retired += [(address, link)] if link else []

    async def _close_retired(self, unless: Callable[[str], bool]) -> None:
        unused = [link for address, link in self._retired if not unless(address)]
        self._retired = [each for each in self._retired if each[1] not in unused]
        await asyncio.gather(*(link.aclose() for link in unused))
