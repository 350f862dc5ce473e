"""Removing the local folders of sessions that another replica has uploaded or deleted."""

import asyncio
from contextlib import suppress

from xbaton._daemon.context import Context
from xbaton._daemon.db import store
from xbaton._daemon.db.damage import DamagedError
from xbaton._daemon.db.database import DatabaseError
from xbaton._daemon.sessions.archive import Archive
from xbaton._daemon.sessions.queue import Queue
from xbaton_core.tasks import in_thread

_SWEEP_EVERY_S = 5


class Sweeper:
    def __init__(self, context: Context, queue: Queue, archive: Archive) -> None:
        self.local_ids: set[str] = set()
        """The database's sessions that have a folder here. No other folder is removed."""
        self._context = context
        self._queue = queue
        self._archive = archive

    async def run(self) -> None:
        is_first_sweep = True
        while True:
            with suppress(DatabaseError, OSError):
                before, local = set(self.local_ids), await self._archive.local_ids()
                self.local_ids -= before - local - self._queue.runs.keys()
                for session_id in local if is_first_sweep else local & self.local_ids:
                    await self._remove_if_unneeded(session_id)
                is_first_sweep = False
            await asyncio.sleep(_SWEEP_EVERY_S)

    async def _remove_if_unneeded(self, session_id: str) -> None:
        try:
            manifest = await self._context.database.run(store.get_session, session_id)
        except DamagedError as error:  # The folder may be all that is left of the session.
            self._context.damage.note(error.damage)
            return
        if manifest:
            self.local_ids.add(session_id)
        is_needed = manifest and not (manifest.location or manifest.expired)
        if session_id in self.local_ids and not is_needed and session_id not in self._queue.runs:
            await in_thread(self._archive.folder(session_id).remove)
