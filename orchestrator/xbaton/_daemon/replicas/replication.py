"""A replica's life: a series of terms, in each of which it does its share of the work.

A term begins when the replica joins the roster, and ends with any failure of the database, since
others may have taken over by then. The replica then cancels all its work, forgets what it knew,
and joins again as a new replica would.
"""

import asyncio
import os
import socket
from collections.abc import Callable, Coroutine
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from xbaton._daemon.context import Context
from xbaton._daemon.db import postgres, store
from xbaton._daemon.db.database import DatabaseError
from xbaton._daemon.replicas.exchange import Exchange
from xbaton._daemon.replicas.ownership import Ownership, describe
from xbaton._daemon.replicas.questions import Questions
from xbaton._daemon.replicas.sweeping import Sweeper
from xbaton._daemon.sessions.archive import Archive
from xbaton._daemon.sessions.service import Sessions
from xbaton._daemon.share import Roster
from xbaton._daemon.triggers.watcher import Watcher
from xbaton_core.logs import log
from xbaton_core.status import SetupError
from xbaton_core.tasks import with_helpers

Duties = Callable[[], Coroutine[Any, Any, None]]

_POLL_S = 0.15
_READ_CLOCK_EVERY_S = 1.0
# An agent whose job dies waits for its diagnosis only while some daemon follows it. So a group
# that has moved stays watched until its next owner has had the time to connect to every host.
_OVERLAP_S, _OVERLAP_S_PER_HOST = 3.0, 0.02


@dataclass(frozen=True, slots=True)
class _Term:
    ownership: Ownership
    exchange: Exchange


class Replication:
    def __init__(
        self,
        context: Context,
        sessions: Sessions,
        archive: Archive,
        watcher: Watcher,
        questions: Questions,
    ) -> None:
        self._context = context
        self._database = context.database
        self._sessions = sessions
        self._queue = sessions.queue
        self._watcher = watcher
        self._questions = questions
        self._sweeper = Sweeper(context, sessions.queue, archive)
        self._term: _Term | None = None
        self._watched_until_s: dict[str, float] = {}
        """For each group that is watched, but no longer owned."""
        context.share.name = f"{socket.gethostname()}:{os.getpid()}"
        context.groups.watch_only(set())

    async def start(self) -> None:
        """Take our first groups. Raise SetupError if we cannot be a replica, or DatabaseError."""
        await self._read_clock()
        if not self._context.settings.config.storage and await self._count_others():
            raise SetupError(
                "another daemon uses this database; replicas need `storage`, so that each "
                "can serve every trace"
            )
        await self._try_to_join()

    async def run(self, duties: Duties) -> None:
        """Run `duties` anew in each term."""
        await with_helpers(self._serve_terms(duties), self._follow_clock(), self._sweeper.run())

    async def has_successor(self) -> bool:
        with suppress(DatabaseError):
            return await self._count_others() > 0
        return False

    async def _serve_terms(self, duties: Duties) -> None:
        has_failed = False
        while True:
            try:
                if self._term:
                    answering = self._questions.answer_others()
                    await with_helpers(self._keep_in_step(self._term), answering, duties())
                elif not self._queue.is_draining:
                    await self._try_to_join()
                has_failed = False
            except DatabaseError as error:
                if not has_failed:
                    log.error("This replica is standing by.", cause=str(error))
                has_failed = True
                await self._end_term()
            if not self._term:
                await asyncio.sleep(_POLL_S)

    async def _try_to_join(self) -> None:
        context, share = self._context, self._context.share
        replica_id = await self._database.run(store.join, describe(context, self._queue))
        if replica_id is None:
            if not share.waits_for_older_leader:
                log.warning("An older replica leads, and runs everything until it exits.")
            share.waits_for_older_leader = True
            context.groups.watch_only(None)  # An older replica cannot be asked about its groups.
            return
        share.waits_for_older_leader = False
        ownership = Ownership(context, self._queue, self._watcher, replica_id)
        term = _Term(ownership, Exchange(context, self._sessions, replica_id))
        await self._sync(term)
        self._term = term

    async def _end_term(self) -> None:
        """Go on watching the same groups: the next term is likely to bring them back."""
        self._term = None
        self._context.metrics.failures.labels("database").inc()
        self._queue.clear()
        self._context.share.update(Roster(), ())
        with suppress(DatabaseError):
            await self._database.run(postgres.end_term)

    async def _keep_in_step(self, term: _Term) -> None:
        """Poll the database, which also keeps it from taking us for dead."""
        while True:
            await self._queue.has_news.sleep(_POLL_S)
            await self._sync(term)

    async def _sync(self, term: _Term) -> None:
        revisions, is_asked = await self._database.run_fenced(store.call_roll)
        if is_asked:
            self._questions.have_arrived.set()
        ownership = term.ownership
        await ownership.refresh(revisions)
        # Schedules and triggers must see a new group's open sessions before they see the group.
        await term.exchange.sync(ownership.roster)
        self._sweeper.local_ids.update(self._queue.runs)
        await ownership.give_up_surplus()
        self._context.share.update(ownership.roster, ownership.owned)
        self._watch(ownership.owned)

    def _watch(self, owned: set[str]) -> None:
        groups, now_s = self._context.groups, asyncio.get_running_loop().time()
        until_s = {
            name: end_s for name, end_s in self._watched_until_s.items() if name not in owned
        }
        if lost := groups.watched_names - owned - until_s.keys():
            hosts = sum(len(found.members) for found in groups.watched.values())
            until_s |= dict.fromkeys(lost, now_s + _OVERLAP_S + hosts * _OVERLAP_S_PER_HOST)
        self._watched_until_s = {name: end_s for name, end_s in until_s.items() if end_s > now_s}
        groups.watch_only(owned | self._watched_until_s.keys())

    async def _count_others(self) -> int:
        return await self._database.run(postgres.other_replicas)

    async def _read_clock(self) -> None:
        self._context.clock.follow(await self._database.run(postgres.read_clock))

    async def _follow_clock(self) -> None:
        while True:
            await asyncio.sleep(_READ_CLOCK_EVERY_S)
            with suppress(DatabaseError):
                await self._read_clock()
