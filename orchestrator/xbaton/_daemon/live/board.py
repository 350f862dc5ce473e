"""Keeping a journal of each watched group, and summing its job up for all who ask."""

import asyncio
from collections.abc import Sequence
from copy import copy
from dataclasses import dataclass, field

from xbaton._daemon.context import Context
from xbaton._daemon.fleet.feeds import Feeds
from xbaton._daemon.live.job import live_job
from xbaton._daemon.live.journal import Journal
from xbaton._daemon.live.model import LiveJob
from xbaton._engine.following import HostFeed
from xbaton._session.timing import S
from xbaton_core.tasks import in_thread

_READ_EVERY_S = 10
# A summary is given out again for this many times as long as it took to make, within limits.
_REUSE_FACTOR, _MIN_REUSE_NS, _MAX_REUSE_NS = 10, S // 2, 3 * S


@dataclass(slots=True)
class _Group:
    journal: Journal
    lock: asyncio.Lock = field(default_factory=asyncio.Lock)
    """Held while a thread uses the journal."""
    feeds: Sequence[HostFeed] = ()
    """Those at the last reading. A host may leave the group just after it has told of a death."""
    latest: LiveJob | None = None
    expires_ns: int = 0


class Board:
    def __init__(self, context: Context, feeds: Feeds) -> None:
        self._context, self._feeds, self._clock = context, feeds, feeds.clock
        self._groups: dict[str, _Group] = {}

    async def run(self) -> None:
        while True:
            watched = self._context.groups.watched_names
            self._groups = {name: self._group(name) for name in watched}
            for name, group in list(self._groups.items()):
                async with group.lock:
                    await self._read_journal(name, group)
            await asyncio.sleep(_READ_EVERY_S)

    async def job(self, name: str) -> LiveJob:
        """Sum up a group that we watch. Its incidents are not linked to sessions."""
        group = self._group(name)
        async with group.lock:
            if not group.latest or self._clock.now_ns() >= group.expires_ns:
                began_ns = self._clock.now_ns()
                group.latest = await self._sum_up(name, group)
                now_ns = self._clock.now_ns()
                reuse_ns = _REUSE_FACTOR * (now_ns - began_ns)
                group.expires_ns = now_ns + min(max(_MIN_REUSE_NS, reuse_ns), _MAX_REUSE_NS)
            return group.latest

    def _group(self, name: str) -> _Group:
        if name not in self._groups:
            self._groups[name] = _Group(Journal(self._clock.now_ns()))
        return self._groups[name]

    async def _sum_up(self, name: str, group: _Group) -> LiveJob:
        groups, now_ns = self._context.groups, self._context.clock.now_ns()
        feeds = await self._read_journal(name, group)
        job = await in_thread(live_job, feeds, groups.warnings_of(name), now_ns)
        shift_ns = self._clock.wall_step_ns()
        job.incidents = group.journal.marks(shift_ns)
        job.watched_since_ns = group.journal.since_ns + shift_ns
        return job

    async def _read_journal(self, name: str, group: _Group) -> list[HostFeed]:
        """Return the reports that were read."""
        if not self._context.groups.is_watched(name):  # It went while we waited for the lock.
            return []
        feeds, before = self._feeds.snapshot(name), group.feeds
        group.feeds = self._feeds.of_group(name)
        reporting = {feed.address for feed in feeds if feed.received_ns}
        gone = [copy(it) for it in before if it.status.incidents and it.address not in reporting]
        if gone or not group.journal.is_quiet or any(feed.status.incidents for feed in feeds):
            await in_thread(group.journal.read, feeds, gone, self._clock.now_ns())
        return feeds
