"""The daemon's sessions: admitting them, and what can be done with them afterwards."""

import asyncio

import structlog

from xbaton._daemon import store
from xbaton._daemon.archive import Archive
from xbaton._daemon.context import Context
from xbaton._daemon.queue import Queue
from xbaton._daemon.run import Run
from xbaton._folder import read_manifest
from xbaton._manifest import Manifest, State
from xbaton_agent._status import SetupError
from xbaton_agent._tasks import in_thread

log = structlog.get_logger()


class NotFoundError(Exception):
    pass


class ConflictError(Exception):
    """The session's state does not allow what was asked."""


class QueueFullError(Exception):
    pass


class DrainingError(Exception):
    pass


class Sessions:
    def __init__(self, context: Context, archive: Archive, queue: Queue) -> None:
        self.queue = queue
        self._context = context
        self._database = context.database
        self._archive = archive
        self._admitting = asyncio.Lock()
        # Apart from the above, since removing or bringing back files can take long.
        self._changing = asyncio.Lock()

    async def recover(self) -> None:
        """Take up whatever the last daemon left unfinished."""
        for recorded in await self._database.run(store.open_sessions):
            manifest = recorded if recorded.has_ended else await self._latest(recorded)
            if manifest.schedule and manifest.state is State.PENDING:
                reason = "the daemon went down before this scheduled capture began"
                manifest.end_unrun(State.CANCELLED, reason)
            log.info("Taking up an unfinished session.", session=manifest.id, state=manifest.state)
            run = self.queue.add(manifest)
            if recorded.has_ended:  # Its files are in place; only the announcement is owed.
                run.ended.set()

    async def submit(
        self, manifest: Manifest, idempotency: store.Idempotency | None = None
    ) -> Manifest:
        """Queue a session durably, or return the one that its idempotency key already began."""
        async with self._admitting:
            if idempotency and (earlier := await self.begun_by(idempotency)):
                return earlier
            if self.queue.is_draining:
                raise DrainingError("the daemon is shutting down; try again when it is back")
            if len(self.queue.waiting) >= (most := self._context.settings.config.limits.max_queued):
                raise QueueFullError(f"limits.max_queued ({most}) is reached; try again later")
            await self._database.run(store.add_session, manifest, idempotency)
            self.queue.add(manifest)
            return manifest

    async def begun_by(self, idempotency: store.Idempotency) -> Manifest | None:
        if not (found := await self._database.run(store.find_by_key, idempotency.key)):
            return None
        session_id, request_digest = found
        if request_digest != idempotency.request_digest:
            raise ConflictError(f"this Idempotency-Key began {session_id}, with another request")
        return await self.get(session_id)

    async def get(self, session_id: str) -> Manifest:
        run = self.queue.runs.get(session_id)
        if not (recorded := await self._database.run(store.get_session, session_id)):
            raise NotFoundError("there is no such session; retention may have removed it")
        return _live(recorded, run)

    async def page(
        self, wanted: store.Filter, cursor: str | None, limit: int
    ) -> tuple[list[Manifest], str | None]:
        runs = dict(self.queue.runs)
        found = await self._database.run(store.list_sessions, wanted, cursor, limit + 1)
        page = [_live(each, runs.get(each.id)) for each in found[:limit]]
        page = [each for each in page if not wanted.states or each.state in wanted.states]
        return page, found[limit - 1].id if found[limit:] else None

    async def pin(self, session_id: str, pinned: bool) -> Manifest:
        async with self._changing:
            await self._database.run(store.pin_session, session_id, pinned)
            return await self.get(session_id)

    async def gather_again(self, session_id: str) -> Manifest:
        """Fetch what an ended session's agents still hold."""
        async with self._changing:
            manifest = await self._closed(session_id)
            if manifest.start_ns is None:
                raise ConflictError("the session never started, so there is nothing to gather")
            stored_at = manifest.location
            await self._archive.bring_back(manifest)
            manifest.state = State.RUNNING
            folder = self._archive.folder(session_id)
            await in_thread(lambda: folder.path.mkdir(parents=True, exist_ok=True))
            await in_thread(folder.save, manifest)
            await self._database.run(store.save_session, manifest)
            if stored_at:
                await self._archive.forget_remote(manifest, stored_at)
            self.queue.add(manifest).stop()
            return manifest

    async def delete(self, session_id: str) -> None:
        async with self._changing:
            manifest = await self._closed(session_id)
            if manifest.pinned:
                raise ConflictError("the session is pinned; unpin it first")
            # Files go first: without their row, nobody would ever remove them.
            await self._archive.delete(manifest)
            await self._database.run(store.delete_session, session_id)

    async def _closed(self, session_id: str) -> Manifest:
        """Return an ended session, once nothing more is being done for it."""
        if run := self.queue.runs.get(session_id):
            if not run.ended.is_set():
                raise ConflictError("the session has not ended; stop it, or wait for it")
            await self.queue.wait_until_closed(session_id, timeout_s=1)
            if session_id in self.queue.runs:
                raise ConflictError("the session's end is still being announced; try again shortly")
        return await self.get(session_id)

    async def _latest(self, recorded: Manifest) -> Manifest:
        """Once a session is armed, the engine's own file is ahead of the database."""
        try:
            saved = await in_thread(read_manifest, self._archive.folder(recorded.id).manifest_path)
        except SetupError:
            return recorded
        return saved if saved.start_ns or saved.has_ended else recorded


def _live(recorded: Manifest, run: Run | None) -> Manifest:
    return run.manifest().model_copy(update={"pinned": recorded.pinned}) if run else recorded
