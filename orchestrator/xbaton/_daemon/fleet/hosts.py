"""Keeping a tracker on each host of the groups that this daemon watches."""

import asyncio
from collections.abc import Callable
from dataclasses import replace

from xbaton._clock import Clock, SteadyClock
from xbaton._daemon.config.settings import Settings
from xbaton._daemon.fleet.feeds import Feeds
from xbaton._daemon.fleet.groups import Groups
from xbaton._daemon.fleet.health import NOT_CHECKED, HostHealth, state_of_job
from xbaton._daemon.fleet.tracker import Tracker, Tracking, Turns
from xbaton._discovery.members import Member
from xbaton._engine.links.link import Link, LinkContext, LinkFactory, TrackableLink
from xbaton._session.timing import MS
from xbaton_core.status import Status
from xbaton_core.tasks import with_helpers

_SWEEP_S, _IDLE_S = 1, 3600


class Hosts:
    def __init__(
        self,
        groups: Groups,
        clock: Clock,
        links: LinkFactory,
        is_capturing: Callable[[str], bool],
        is_in_use: Callable[[str], bool],
    ) -> None:
        self._groups = groups
        self._links = links
        self._is_capturing = is_capturing
        self._is_in_use = is_in_use
        self._clock = SteadyClock(clock)
        self.feeds = Feeds(groups, self._clock)
        self._retired: dict[Link, str] = {}
        """The links that no tracker uses any more, and their addresses."""
        self._trackers: dict[str, Tracker] = {}

    @property
    def health(self) -> dict[str, HostHealth]:
        """Whether each host answers. `view` adds what its agent says of the job."""
        return {address: tracker.health for address, tracker in self._trackers.items()}

    def view(self, member: Member) -> HostHealth:
        health = self._health_of(member.address)
        facts: dict[str, object] = {"pod": member.pod, "node": member.node, "rank": member.rank}
        facts["name"] = health.name or member.name
        if (tracker := self._trackers.get(member.address)) and tracker.is_check_put_off:
            facts |= {"status": None, "unchecked": NOT_CHECKED}
        elif health.status is Status.OK and (agent := self._links.tracked.get(member.address)):
            facts |= state_of_job(agent.seen.sources)
        if (feed := self.feeds.by_address.get(member.address)) and feed.error:
            facts["unwatched"] = feed.error.worded(for_daemon=True)
        if member.absence:
            facts |= {"status": Status.UNREACHABLE, "error": member.absence.worded(for_daemon=True)}
        return health.model_copy(update=facts)

    def agent_link(self, address: str) -> TrackableLink | None:
        """The open link to a host, if it has an agent that answers."""
        tracker = self._trackers.get(address)
        return tracker.link if tracker else None

    async def run(self) -> None:
        helpers = self._groups.run(), self._sweep(), self.feeds.pulse.run()
        await with_helpers(self._follow_groups(), *helpers)

    def _health_of(self, address: str) -> HostHealth:
        tracker = self._trackers.get(address)
        return tracker.health if tracker else HostHealth(address=address)

    async def _follow_groups(self) -> None:
        tasks: dict[str, asyncio.Task[None]] = {}
        shared, last = None, self._groups.directory
        try:
            async with asyncio.TaskGroup() as group:
                while True:
                    directory, groups = self._groups.directory, self._groups.watched.values()
                    wanted = {address for found in groups for address in found.addresses}
                    same = kept = {it for it in wanted if directory.has_same_host_as(last, it)}
                    # Each reload makes new settings, whose files may hold new credentials.
                    if not shared or directory.settings is not last.settings:
                        shared, kept = self._tracking(directory.settings), set()
                    last = directory
                    ended = [tasks.pop(address) for address in tasks.keys() - kept]
                    for task in ended:
                        task.cancel()
                    await asyncio.gather(*ended, return_exceptions=True)
                    for address in self._trackers.keys() - same:
                        del self._trackers[address]
                    self.feeds.keep(wanted, afresh=wanted - same)
                    for address in wanted - tasks.keys():
                        tracker = self._trackers[address] = Tracker(
                            self._health_of(address), shared
                        )
                        tasks[address] = group.create_task(tracker.run(), name=address)
                    await self._groups.changed.sleep(_IDLE_S)
        finally:
            await self._close_retired(unless=lambda _: False)

    def _tracking(self, settings: Settings) -> Tracking:
        def tenant_at(address: str) -> str | None:
            return self._groups.directory.token_of.get(address)

        return Tracking(
            LinkContext(
                "", replace(settings.connection, tenant_at=tenant_at), self._clock, hosts=1
            ),
            every_ns=settings.config.agents.track_every * MS,
            links=self._links,
            feeds=self.feeds,
            turns=Turns(),
            is_capturing=self._is_capturing,
            retire=self._retire,
        )

    def _retire(self, address: str, link: Link) -> None:
        self._retired[link] = address

    async def _sweep(self) -> None:
        while True:
            await asyncio.sleep(_SWEEP_S)
            now_ns = self._clock.base.raw_ns()
            for tracker in self._trackers.values():
                tracker.wake_if_silent(now_ns)
            if self._retired:
                await self._close_retired(unless=self._is_in_use)

    async def _close_retired(self, unless: Callable[[str], bool]) -> None:
        unused = [link for link, address in self._retired.items() if not unless(address)]
        await asyncio.gather(*(link.aclose() for link in unused))
        for link in unused:
            self._retired.pop(link, None)
