"""Electing a leader among the daemons that share one database.

Every replica serves the API. One of them leads: it runs the sessions and the schedules, so that
hosts have one queue. The others pass requests to the leader through the database, and one takes
over when it exits. With SQLite there is one daemon, and it leads.
"""

import asyncio
from collections.abc import Callable, Coroutine
from contextlib import suppress
from typing import Any

from xbaton._daemon.context import Context
from xbaton._daemon.db import postgres, store
from xbaton._daemon.db.damage import DamagedError
from xbaton._daemon.db.database import DatabaseError
from xbaton._daemon.sessions.archive import Archive
from xbaton._daemon.sessions.service import Sessions
from xbaton._session.progress import Progress
from xbaton_core.logs import log
from xbaton_core.status import SetupError
from xbaton_core.tasks import in_thread, with_helpers

_POLL_S = 0.15
_READ_CLOCK_EVERY_S = 1.0
_SWEEP_EVERY_S = 5


class Replica:
    def __init__(self, context: Context, sessions: Sessions, archive: Archive) -> None:
        self._context = context
        self._database = context.database
        self._sessions = sessions
        self._queue = sessions.queue
        self._archive = archive
        self._local_ids: set[str] = set()
        """The database's sessions that have a folder here. The sweep removes no other folder."""

    async def join(self) -> None:
        """Lead at once if nobody else does. Raise SetupError if we cannot be a replica."""
        if self._database.is_shared:
            await self._read_clock()
            if not self._context.settings.config.storage and await self._count_others():
                raise SetupError(
                    "another daemon uses this database; replicas need `storage`, so that each "
                    "can serve every trace"
                )
        await self._try_to_lead()

    async def run(self, duties: Callable[[], Coroutine[Any, Any, None]]) -> None:
        """Do a leader's duties whenever we lead."""
        if self._database.is_shared:
            await with_helpers(self._lead_or_stand_by(duties), self._follow_clock(), self._sweep())
        else:
            await duties()

    async def has_successor(self) -> bool:
        with suppress(DatabaseError):
            return self._database.is_shared and await self._count_others() > 0
        return False

    async def _count_others(self) -> int:
        return await self._database.run(postgres.other_replicas)

    async def _read_clock(self) -> None:
        self._context.clock.follow(await self._database.run(postgres.read_clock))

    async def _try_to_lead(self) -> None:
        if not self._database.is_shared or await self._database.run(postgres.try_to_lead):
            await self._sessions.recover()
            self._queue.leads = True

    async def _lead_or_stand_by(self, duties: Callable[[], Coroutine[Any, Any, None]]) -> None:
        cause = None
        while True:
            try:
                if self._queue.leads:
                    log.info("This replica leads.")
                    await with_helpers(self._exchange(), duties())
                elif not self._queue.is_draining:
                    await self._try_to_lead()
                cause = None
            except DatabaseError as error:
                if self._queue.leads or not cause:
                    log.error("This replica is standing by.", cause=(cause := str(error)))
                self._context.metrics.failures.labels("database").inc()
                self._queue.clear()
                self._context.metrics.keep_latest_of((), ())
                with suppress(DatabaseError):
                    await self._database.run(postgres.resign)
            if not self._queue.leads:
                await asyncio.sleep(_POLL_S)

    async def _exchange(self) -> None:
        """Publish progress and take other replicas' requests, which also keeps the leader lock."""
        published: dict[str, Progress] = {}
        while True:
            runs = self._queue.runs
            self._local_ids.update(runs)
            latest = {each: run.progress() for each, run in runs.items()}
            news = {each: now for each, now in latest.items() if published.get(each) != now}
            known = {*runs, *self._queue.broken}
            unknown, requests = await self._database.run_as_leader(store.sync_leader, known, news)
            for manifest in self._context.damage.intact(unknown):
                self._sessions.take_up(manifest)
            self._queue.apply(requests)
            published = latest
            await asyncio.sleep(_POLL_S)

    async def _follow_clock(self) -> None:
        while True:
            await asyncio.sleep(_READ_CLOCK_EVERY_S)
            with suppress(DatabaseError):
                await self._read_clock()

    async def _sweep(self) -> None:
        """Remove the local folders of sessions that another replica has uploaded or deleted."""
        is_first_sweep = True
        while True:
            with suppress(DatabaseError, OSError):
                before, local = set(self._local_ids), await self._archive.local_ids()
                self._local_ids -= before - local - self._queue.runs.keys()
                for session_id in local if is_first_sweep else local & self._local_ids:
                    await self._remove_if_unneeded(session_id)
                is_first_sweep = False
            await asyncio.sleep(_SWEEP_EVERY_S)

    async def _remove_if_unneeded(self, session_id: str) -> None:
        try:
            manifest = await self._database.run(store.get_session, session_id)
        except DamagedError as error:  # The folder may be all that is left of the session.
            self._context.damage.note(error.damage)
            return
        if manifest:
            self._local_ids.add(session_id)
        is_needed = manifest and not (manifest.location or manifest.expired)
        if session_id in self._local_ids and not is_needed and session_id not in self._queue.runs:
            await in_thread(self._archive.folder(session_id).remove)
