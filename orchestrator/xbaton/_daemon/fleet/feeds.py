"""The latest report of each group's agents, and what those say of the group's job."""

import asyncio
from collections.abc import Callable, Sequence, Set
from copy import copy
from dataclasses import dataclass
from statistics import median

from xbaton._clock import SteadyClock
from xbaton._daemon.fleet.groups import Groups
from xbaton._daemon.fleet.pulse import Pulse
from xbaton._daemon.wakeup import Wakeup
from xbaton._discovery.members import Membership
from xbaton._engine.following import HostFeed, follow_request, retry_pause_s, steps_per_second
from xbaton._engine.links.link import Link
from xbaton._model.ranks import STEPPING_STATES, STUCK_STATES
from xbaton._session.timing import MS, S
from xbaton_core.clock.steering import has_raw_clock
from xbaton_core.logs import log
from xbaton_core.problems import Code, Problem, relayed
from xbaton_core.status import CaptureError, Status
from xbaton_protos.agent_pb2 import FollowRequest

_GRACE_NS = 5 * S
_SILENT = relayed("its agent has fallen silent")
_STALLED = relayed("the daemon itself was stalled, and awaits the next report")


@dataclass(frozen=True, slots=True)
class JobState:
    step_ns: int | None
    steps_per_second: float | None
    """Both are medians over the ranks, and None if no rank counts steps."""
    hangs: bool
    moves: bool
    """Some rank is running, and none is stuck."""
    unwatched: list[HostFeed]


def job_state(feeds: Sequence[HostFeed]) -> JobState:
    processes = [process for feed in feeds for process in feed.processes]
    stepping = [each for each in processes if each.state in STEPPING_STATES and each.step_ns]
    states = {process.state for process in processes}
    incidents = (each for feed in feeds if not feed.error for each in feed.status.incidents)
    return JobState(
        step_ns=round(median(each.step_ns for each in stepping)) if stepping else None,
        steps_per_second=median(map(steps_per_second, stepping)) if stepping else None,
        hangs=any(each.kind == "hang" and not each.HasField("length_ns") for each in incidents),
        moves="running" in states and not states & STUCK_STATES,
        unwatched=[feed for feed in feeds if feed.error],
    )


class Feeds:
    def __init__(self, groups: Groups, clock: SteadyClock) -> None:
        self.clock, self.pulse = clock, Pulse(clock)
        self.by_address: dict[str, HostFeed] = {}
        self.changed = Wakeup()
        self._groups = groups
        self._news: set[str] = set()
        self._with_incidents: set[str] = set()
        self._triggered: set[str] = set()
        self._deaths_diagnosed: set[str] = set()
        """The hosts that a trigger watches, and those on which one diagnoses a death."""

    def keep(self, addresses: Set[str], afresh: Set[str]) -> None:
        """Have a feed for each of these hosts, and for no other. Those `afresh` get a new one."""
        known, groups = self.by_address, self._groups.members
        for address in known.keys() - (addresses - afresh):
            del known[address]
            self._with_incidents.discard(address)
            self._news.discard(address)
        known.update({address: HostFeed(address) for address in addresses - known.keys()})
        self._triggered, self._deaths_diagnosed = set(), set()
        for trigger in self._groups.directory.triggers:
            if found := groups.get(trigger.group):
                self._triggered.update(found.addresses)
                self._deaths_diagnosed.update(found.addresses if "died" in trigger.when else ())
        self.changed.set()

    def of_group(self, name: str) -> list[HostFeed]:
        feeds = []
        for member in self._groups.members.get(name, Membership()).members:
            feed = self.by_address.get(member.address) or HostFeed(member.address, member.name)
            absent = member.absence and HostFeed(member.address, member.name, error=member.absence)
            feeds.append(absent or feed)
        return feeds

    def snapshot(self, group: str) -> list[HostFeed]:
        """Copies that a thread may read. A host whose report is overdue counts as not watched."""
        now_ns, feeds = self.clock.now_ns(), [copy(feed) for feed in self.of_group(group)]
        for feed in feeds:
            oldest_ns = now_ns - feed.every_ms * MS - _GRACE_NS
            if not feed.error and feed.received_ns < oldest_ns:
                feed.error = _STALLED if self.pulse.has_stalled_since(oldest_ns) else _SILENT
        return feeds

    def job_state(self, group: str) -> JobState:
        return job_state(self.of_group(group))

    def unwatched(self, group: str) -> list[HostFeed]:
        """The hosts that should report, but do not. A job that was found may still be queueing."""
        may_queue = group in self._groups.directory.jobs
        return [
            feed
            for feed in self.of_group(group)
            if feed.error and not (may_queue and feed.error.has_code(Code.POD_PENDING))
        ]

    def take_news(self) -> set[str]:
        """The addresses whose incidents may have changed since the last call."""
        news, self._news = self._news, set()
        return news

    async def follow(self, address: str, link: Link, on_news: Callable[[HostFeed], None]) -> None:
        """Follow an agent until cancelled, opening a new stream whenever one ends.

        `on_news` is called after each report, and after each stream.
        """
        feed = self.by_address[address]

        def on_report() -> None:
            self._note(feed)
            on_news(feed)

        while True:
            request, opened_ns = self._request_for(address), self.clock.now_ns()
            try:
                error = await feed.follow(link, request, self.clock, on_report)
            except Exception as cause:  # noqa: BLE001  A bad host must not end the daemon.
                error = CaptureError(Status.FAILED, f"it could not be followed ({cause!r})")
            has_stalled = self.pulse.has_stalled_since(max(opened_ns, feed.received_ns))
            is_our_fault = has_stalled and error.status is Status.UNREACHABLE and not feed.error
            self.lose(address, _STALLED if is_our_fault else error.problem)
            on_news(feed)
            await asyncio.sleep(0 if is_our_fault else retry_pause_s(error))

    def lose(self, address: str, cause: Problem) -> None:
        """Record why a host is not watched."""
        feed = self.by_address[address]
        if address in self._triggered and (feed.is_awaited or not feed.error):
            log.warning("A host is not watched.", cause=cause.worded(for_daemon=True))
        feed.error = cause
        self._note(feed)

    def _request_for(self, address: str) -> FollowRequest:
        request = follow_request(len(self.by_address), diagnoses=address in self._deaths_diagnosed)
        if has_raw_clock():
            request.track_every_ms = self._groups.settings().config.agents.track_every
            request.every_ms = min(request.every_ms, request.track_every_ms)
        return request

    def _note(self, feed: HostFeed) -> None:
        has_incidents = bool(feed.status.incidents and not feed.error)
        if has_incidents or feed.address in self._with_incidents:
            self._news.add(feed.address)
            self.changed.set()
        (self._with_incidents.add if has_incidents else self._with_incidents.discard)(feed.address)
