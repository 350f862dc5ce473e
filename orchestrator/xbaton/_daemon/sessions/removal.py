"""Removing a closed session's files, and then its record or the list of files in it.

The files go first, since nobody would remove them once their row is gone. Before that, the row is
marked as being deleted, so that nobody pins or reopens the session. A full disk cannot take that
mark, just when removal is needed most. But an SQLite file has only one daemon, so the mark is then
kept in that daemon's memory.
"""

from xbaton._daemon.db import store
from xbaton._daemon.db.database import Database, DiskFullError
from xbaton._daemon.sessions.archive import Archive
from xbaton._model.manifest import Manifest


class Remover:
    """Each method returns False, and does nothing, if the session is pinned or open."""

    def __init__(self, database: Database, archive: Archive) -> None:
        self._database = database
        self._archive = archive
        self.marked: set[str] = set()
        """The ids of sessions that are being removed, but whose rows could not be marked."""

    async def remove(self, session_id: str, *, keep_record: bool) -> bool:
        """With `keep_record`, a session that had files stays as an expired one."""
        if not (manifest := await self._mark(session_id)):
            return False
        try:
            await self._archive.delete(manifest)
        except Exception:
            self.marked.discard(session_id)
            await self._database.run(store.unmark_for_removal, session_id)
            raise
        if keep_record and manifest.files:
            manifest.expire()
            await self._database.run(store.expire_session, manifest)
        else:
            await self._database.run(store.delete_session, session_id)
        self.marked.discard(session_id)
        return True

    async def remove_damaged(self, session_id: str) -> bool:
        """Remove a session whose row cannot be read, with the folders that are named by its id."""
        if await self._database.run(store.is_pinned, session_id):
            return False
        await self._archive.delete_by_id(session_id)
        await self._database.run(store.delete_session, session_id)
        return True

    async def _mark(self, session_id: str) -> Manifest | None:
        try:
            return await self._database.run(store.mark_for_removal, session_id)
        except DiskFullError:
            self.marked.add(session_id)
        manifest = None
        try:
            # Transactions run in order, so this sees any pin that got in before the mark.
            manifest = await self._database.run(store.removable_session, session_id)
        finally:
            if not manifest:
                self.marked.discard(session_id)
        return manifest
