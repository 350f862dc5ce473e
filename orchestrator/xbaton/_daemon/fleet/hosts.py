"""Keeping a tracker on each host of the groups that this daemon watches."""

import asyncio
from collections.abc import Callable

from xbaton._clock import Clock, SteadyClock
from xbaton._daemon.config.settings import Settings
from xbaton._daemon.fleet.feeds import Feeds
from xbaton._daemon.fleet.groups import Groups
from xbaton._daemon.fleet.health import HostHealth, state_of_job
from xbaton._daemon.fleet.tracker import Tracker, Tracking, Turns
from xbaton._daemon.wakeup import Wakeup
from xbaton._discovery.members import Member
from xbaton._engine.links.link import Link, LinkContext, LinkFactory
from xbaton._session.timing import MS
from xbaton_core.clock.steering import SteeringLog
from xbaton_core.status import Status
from xbaton_core.tasks import with_helpers

_IN_USE_POLL_S, _IDLE_S = 1.0, 3600
# A report is stamped moments before it is read, so our own steering needs only a short log.
_STEERING_NOTES = 16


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
        self._retired: dict[Link, str] = {}
        """The links that no tracker uses any more, and their addresses."""
        self._has_retired = Wakeup()

    def view(self, member: Member) -> HostHealth:
        health = self.health.get(member.address) or HostHealth(address=member.address)
        facts: dict[str, object] = {"pod": member.pod, "node": member.node, "rank": member.rank}
        facts["name"] = health.name or member.name
        if health.status is Status.OK and (agent := self._links.tracked.get(member.address)):
            facts |= state_of_job(agent.seen.sources)
        if (feed := self.feeds.by_address.get(member.address)) and feed.error:
            facts["unwatched"] = feed.error.worded(for_daemon=True)
        if member.absence:
            facts |= {"status": Status.UNREACHABLE, "error": member.absence.worded(for_daemon=True)}
        return health.model_copy(update=facts)

    async def run(self) -> None:
        await with_helpers(self._follow_groups(), self._groups.run(), self._close_unused())

    async def _follow_groups(self) -> None:
        trackers: dict[str, asyncio.Task[None]] = {}
        shared = None
        try:
            async with asyncio.TaskGroup() as group:
                while True:
                    settings, groups = self._groups.settings(), self._groups.watched.values()
                    wanted = {address for found in groups for address in found.addresses}
                    kept = wanted
                    # Each reload makes new settings, whose files may hold new credentials.
                    if not shared or shared.context.connection is not settings.connection:
                        shared, kept = self._tracking(settings), set()
                    ended = [trackers.pop(address) for address in trackers.keys() - kept]
                    for task in ended:
                        task.cancel()
                    await asyncio.gather(*ended, return_exceptions=True)
                    for address in self.health.keys() - wanted:
                        del self.health[address]
                    self.feeds.keep(wanted)
                    for address in wanted - trackers.keys():
                        self.health.setdefault(address, HostHealth(address=address))
                        tracking = Tracker(address, shared).run()
                        trackers[address] = group.create_task(tracking, name=address)
                    await self._groups.changed.sleep(_IDLE_S)
        finally:
            await self._close_retired(unless=lambda _: False)

    def _tracking(self, settings: Settings) -> Tracking:
        clock = self._clock
        return Tracking(
            LinkContext("", settings.connection, clock, hosts=1),
            every_ns=settings.config.agents.track_every * MS,
            health=self.health,
            links=self._links,
            feeds=self.feeds,
            turns=Turns(),
            steering=SteeringLog(clock.now_ns, clock.base.raw_ns, _STEERING_NOTES),
            is_capturing=self._is_capturing,
            retire=self._retire,
        )

    def _retire(self, address: str, link: Link) -> None:
        self._retired[link] = address
        self._has_retired.set()

    async def _close_unused(self) -> None:
        while True:
            await self._has_retired.sleep(_IN_USE_POLL_S if self._retired else _IDLE_S)
            await self._close_retired(unless=self._is_in_use)

    async def _close_retired(self, unless: Callable[[str], bool]) -> None:
        unused = [link for link, address in self._retired.items() if not unless(address)]
        await asyncio.gather(*(link.aclose() for link in unused))
        for link in unused:
            self._retired.pop(link, None)
