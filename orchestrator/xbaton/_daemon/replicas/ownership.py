"""Keeping this replica's entry in the roster, and taking and giving up groups as `balance` says."""

import asyncio
import math
from collections.abc import Set

from xbaton._daemon.context import Context
from xbaton._daemon.db import store
from xbaton._daemon.replicas import balance
from xbaton._daemon.sessions.queue import Queue
from xbaton._daemon.share import LEAD, Configured, Replica, Roster
from xbaton._daemon.triggers.watcher import Watcher
from xbaton_core.logs import log

# How often the groups' hosts are counted. A reload is published at once.
_COUNT_EVERY_S = 1.0


class Ownership:
    """Lasts for one term. Its methods raise DatabaseError, which ends the term."""

    def __init__(self, context: Context, queue: Queue, watcher: Watcher, replica_id: int) -> None:
        self.roster = Roster()
        self._context = context
        self._write = context.database.run_fenced
        self._queue = queue
        self._watcher = watcher
        self._id = replica_id
        self._revisions: dict[int, int] = {}
        self._published_for = context.settings, queue.is_draining
        self._count_at_s = -math.inf
        self._has_too_many = False

    @property
    def owned(self) -> set[str]:
        return self.roster.groups_of(self._id)

    async def refresh(self, revisions: dict[int, int]) -> None:
        """Bring the roster up to date, given each live replica's revision, and take what is due."""
        if not await self._publish() and revisions == self._revisions:
            return
        await self._read_roster()
        if wanted := balance.to_take(self.roster, self._id):
            await self._write(store.take_groups, wanted)
            await self._read_roster()
            _log("takes", self.owned.intersection(wanted))

    async def give_up_surplus(self) -> None:
        if not self._has_too_many:
            return
        busy = self._queue.busy_groups | self._watcher.busy_groups
        # The next owner would repeat an alert that is on its way.
        shed = set(balance.to_shed(self.roster, self._id)) - self._watcher.alerting_groups
        if groups := shed.union(balance.to_spare(self.roster, self._id, busy)):
            self._context.share.update(self.roster, self.owned - groups)  # Stop working first.
            await self._write(store.give_up_groups, groups)
            await self._read_roster()
            _log("gives up", groups)

    async def _publish(self) -> bool:
        """Tell the others what we could own, if that has changed. Return whether it has."""
        context, now_s = self._context, asyncio.get_running_loop().time()
        settings, was_draining = self._published_for
        is_same = context.settings is settings and self._queue.is_draining == was_draining
        if is_same and now_s < self._count_at_s:
            return False
        self._published_for = context.settings, self._queue.is_draining
        self._count_at_s = now_s + _COUNT_EVERY_S
        if (entry := describe(context, self._queue)) == self.roster.replicas.get(self._id):
            return False
        await self._write(store.update_replica, entry)
        return True

    async def _read_roster(self) -> None:
        self.roster, self._revisions = await self._write(store.read_roster)
        view = self.roster, self._id
        self._has_too_many = bool(balance.to_shed(*view) or balance.to_spare(*view))


def describe(context: Context, queue: Queue) -> Replica:
    """This replica's entry in the roster."""
    directory = context.groups.directory
    configured = Configured(
        hosts={name: len(found.members) for name, found in directory.members.items()},
        schedules=tuple(directory.schedules),
        triggers=tuple((each.name, each.group) for each in directory.triggers),
    )
    return Replica(context.share.name or "", configured, queue.is_draining)


def _log(verb: str, groups: Set[str]) -> None:
    if LEAD in groups:
        log.info(f"This replica {verb} the lead.")
    if names := sorted(groups - {LEAD}):
        log.info(f"This replica {verb} groups.", groups=names)
