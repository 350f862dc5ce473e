"""The operations that the API offers on sessions: submit, read, stop, gather again and delete.

A daemon answers from memory for the sessions that it is running, and else from the database.
"""

import asyncio
from collections.abc import AsyncGenerator, Sequence
from contextlib import suppress
from dataclasses import dataclass

from xbaton._daemon.claim import Claim
from xbaton._daemon.context import Context
from xbaton._daemon.db import store
from xbaton._daemon.db.damage import Damage, DamagedError
from xbaton._daemon.db.database import DatabaseError, DiskFullError, DuplicateError
from xbaton._daemon.sessions.archive import Archive
from xbaton._daemon.sessions.lifecycle import missed_its_slot
from xbaton._daemon.sessions.queue import Queue
from xbaton._daemon.sessions.removal import Remover
from xbaton._daemon.sessions.run import Run
from xbaton._model.manifest import Manifest, State
from xbaton._session.progress import Progress
from xbaton._storage.folder import read_manifest
from xbaton._storage.session_storage import unmatched_error
from xbaton_core.logs import log
from xbaton_core.problems import Code, problem
from xbaton_core.status import SetupError
from xbaton_core.tasks import in_thread

_PROGRESS_EVERY_S = 0.2
_CLOSING_PAUSES_S = (0, 0.02, 0.08, 0.2, 0.3, 0.6, 1.8)

NO_SUCH_SESSION = "there is no such session; retention may have removed it"
EXPIRED = "retention has removed the session's traces; only its record and analysis are left"


class NotFoundError(Exception):
    pass


class ConflictError(Exception):
    """The session's state does not allow what was asked."""


class QueueFullError(Exception):
    pass


class DrainingError(Exception):
    pass


@dataclass(frozen=True, slots=True)
class Page:
    sessions: list[Manifest]
    damaged_ids: list[str]
    cursor: str | None


class Sessions:
    def __init__(self, context: Context, archive: Archive, queue: Queue) -> None:
        self.queue = queue
        self._context = context
        self._database = context.database
        self._archive = archive
        self.remover = Remover(context.database, archive)
        self._admitting = asyncio.Lock()

    async def recover(self) -> None:
        """Take up whatever the last daemon left unfinished, if the database is not shared."""
        unfinished, requests = await self._database.run(store.unfinished_sessions)
        for recorded in self._context.damage.intact(unfinished):
            self.take_up(recorded, await self._latest(recorded))
        self.queue.apply(requests)

    def take_up(self, recorded: Manifest, latest: Manifest | None = None) -> None:
        """Run an open session from the database, unless its options are damaged."""
        context, manifest = self._context, latest or recorded
        # A replica takes over soon enough to start a scheduled capture; a restart does not.
        max_lateness_ns = context.max_lateness_ns if self._database.is_shared else None
        is_stored = recorded.has_ended  # The database records an end only after storing.
        is_new = manifest.id in self.queue.expected
        if not is_new and missed_its_slot(manifest, context.clock.now_ns(), max_lateness_ns):
            manifest.abort(State.CANCELLED, problem(Code.SLOT_MISSED))
        if manifest.state is not State.PENDING or not self._database.is_shared:
            log.info("Taking up an unfinished session.", session=manifest.id, state=manifest.state)
        if self.claim_of(manifest):
            run = self.queue.add(manifest)
            if is_stored:
                run.ended.set()

    def claim_of(self, manifest: Manifest) -> Claim | None:
        """Return a stored session's claim, or note that its options are damaged."""
        try:
            return self.queue.claim_of(manifest)
        except SetupError as error:
            self._context.damage.note(Damage(manifest.id, str(error)))
            self.queue.broken.add(manifest.id)
            return None

    async def submit(
        self, manifest: Manifest, idempotency: store.Idempotency | None = None
    ) -> Manifest:
        """Queue a session durably, or return the one that its idempotency key already began."""
        async with self._admitting:
            if idempotency and (earlier := await self.begun_by(idempotency)):
                return earlier
            if self.queue.is_draining:
                raise DrainingError("the daemon is shutting down; try again when it is back")
            if manifest.policy.since_ms:  # Diagnoses never queue, so those under way count instead.
                queued = self.queue.count_diagnoses()
            else:
                queued, _ = await self.load()
            if queued >= (limit := self._context.settings.config.limits.max_queued):
                raise QueueFullError(f"limits.max_queued ({limit}) is reached; try again later")
            try:
                await self._database.run(store.add_session, manifest, idempotency)
            except DuplicateError:  # Another replica got the same key a moment sooner.
                if idempotency and (earlier := await self.begun_by(idempotency)):
                    return earlier
                raise
            self.queue.offer(manifest)
            return manifest

    async def load(self) -> tuple[int, int]:
        """How many sessions are queued, and how many running, on all replicas."""
        if not self._database.is_shared:
            return len(self.queue.waiting), len(self.queue.capturing)
        return await self._database.run(store.count_open)

    async def begun_by(self, idempotency: store.Idempotency) -> Manifest | None:
        if not (found := await self._database.run(store.find_by_key, idempotency.key)):
            return None
        session_id, request_digest = found
        if request_digest != idempotency.request_digest:
            raise ConflictError(f"this Idempotency-Key began {session_id}, with another request")
        return await self.get(session_id)

    async def get(self, session_id: str) -> Manifest:
        run = self.queue.runs.get(session_id)
        try:
            recorded = await self._database.run(store.get_session, session_id)
        except DamagedError as error:
            self._context.damage.note(error.damage)
            raise
        if session_id not in self.queue.broken:
            self._context.damage.forget(session_id)
        if not recorded:
            raise NotFoundError(NO_SUCH_SESSION)
        return _live(recorded, run)

    async def damaged(self, limit: int) -> list[Damage]:
        """Some of the rows that were found damaged, and have not been mended or deleted since."""
        known = self._context.damage.by_id
        for session_id in list(known)[:limit]:
            with suppress(DamagedError, DatabaseError, NotFoundError):
                await self.get(session_id)
        return list(known.values())[:limit]

    async def follow(self, session_id: str) -> AsyncGenerator[Progress | Manifest, None]:
        """Yield a session's progress several times a second, and last its manifest."""
        run = self.queue.runs.get(session_id)
        pinned = (await self.get(session_id)).pinned
        while not (run and run.ended.is_set()):
            if run := self.queue.runs.get(session_id):
                yield run.progress()
                with suppress(TimeoutError):
                    await asyncio.wait_for(run.ended.wait(), _PROGRESS_EVERY_S)
            elif progress := await self._database.run(store.progress_of, session_id):
                yield progress
                await asyncio.sleep(_PROGRESS_EVERY_S)
            else:
                yield await self.get(session_id)
                return
        final = run.manifest().model_copy(update={"pinned": pinned})
        try:
            await self._database.check_files()
        except DatabaseError as error:  # The record is lost, so do not report a success.
            final = final.copied()
            final.add_error(str(error))
        yield final

    async def wait(self, session_id: str) -> Manifest:
        (final,) = [each async for each in self.follow(session_id) if isinstance(each, Manifest)]
        return final

    async def page(self, wanted: store.SessionFilter, cursor: str | None, limit: int) -> Page:
        runs = dict(self.queue.runs)
        found = await self._database.run(store.list_sessions, wanted, cursor, limit + 1)
        rows = found[:limit]
        live = [_live(each, runs.get(each.id)) for each in self._context.damage.intact(rows)]
        return Page(
            [each for each in live if not wanted.states or each.state in wanted.states],
            [row.id for row in rows if isinstance(row, Damage)],
            rows[-1].id if found[limit:] else None,
        )

    async def stop(self, session_id: str, *, abandon: bool = False) -> None:
        """End a session's window, or cancel it if it has not started. Otherwise do nothing."""
        self.queue.stop(session_id, abandon=abandon)
        try:  # Record the request too, for the replica that runs it or for the next daemon.
            await self._database.run(store.ask_to_stop, session_id, abandon=abandon)
        except DatabaseError as error:
            if self._database.is_shared:
                raise
            log.warning("A stop would not survive a restart.", session=session_id, cause=str(error))

    async def pin(self, session_id: str, pinned: bool) -> Manifest:
        is_removing = session_id in self.remover.marked
        if is_removing or not await self._database.run(store.pin_session, session_id, pinned):
            raise NotFoundError(NO_SUCH_SESSION)
        return await self.get(session_id)

    async def gather_again(
        self, session_id: str, *, merge: bool, merge_only: Sequence[str], only: Sequence[str] = ()
    ) -> Manifest:
        """Fetch what an ended session's agents still hold, and merge it anew."""
        before = await self._require_ended(session_id)
        if before.start_ns is None:
            raise ConflictError("the session never started, so there is nothing to gather")
        if before.expired:
            raise ConflictError(EXPIRED)
        if cause := unmatched_error(before, merge_only):
            raise ConflictError(f"merge_only: {cause}")
        if cause := unmatched_error(before, only):
            raise ConflictError(f"only: {cause}")
        manifest = (await self._wait_until_closed(session_id)).copied()
        manifest.reopen(merge=merge, merge_only=merge_only, only=only)
        is_removing = session_id in self.remover.marked
        if is_removing or not await self._database.run(store.reopen_session, manifest):
            raise ConflictError("the session is being gathered or deleted already")
        if run := self.queue.offer(manifest):
            run.stop()
        return manifest

    async def delete(self, session_id: str) -> None:
        if await self._is_damaged(session_id):
            is_removed = await self.remover.remove_damaged(session_id)
        elif (await self._require_ended(session_id)).pinned:
            raise ConflictError("the session is pinned; unpin it first")
        else:
            await self._wait_until_closed(session_id)
            is_removed = await self.remover.remove(session_id, keep_record=False)
        if not is_removed:
            raise ConflictError("the session is pinned, or being gathered; unpin it first")
        self._context.damage.forget(session_id)

    async def report(self, session_id: str, *, early: bool = False) -> bytes:
        """A session's analysis, as gzipped JSON. With `early`, the session need not have ended."""
        if not ((await self.get(session_id)).has_ended or early):
            raise ConflictError("the session has not ended; wait for it, or follow its /events")
        if not (analysis := await self._database.run(store.analysis_of, session_id)):
            raise ConflictError("the session is being analysed; try again shortly")
        if not analysis.report:
            raise NotFoundError(f"the session has no analysis: {analysis.absence}")
        return analysis.report

    async def _is_damaged(self, session_id: str) -> bool:
        """Whether a session's row is damaged, and no run is about to rewrite the row."""
        if session_id in self.queue.runs:
            return False
        try:
            await self.get(session_id)
        except DamagedError:
            return True
        return session_id in self.queue.broken and session_id in self._context.damage.by_id

    async def _require_ended(self, session_id: str) -> Manifest:
        if not (manifest := await self.get(session_id)).has_ended:
            raise ConflictError("the session has not ended; stop it, or wait for it")
        return manifest

    async def _wait_until_closed(self, session_id: str) -> Manifest:
        """Wait briefly for an ended session to close, cutting its analysis short, and return it."""
        for pause_s in _CLOSING_PAUSES_S:
            await asyncio.sleep(pause_s)
            is_open = await self._database.run(store.is_open, session_id)
            manifest = await self._require_ended(session_id)
            if not (is_open or session_id in self.queue.runs):
                return manifest
            self.queue.skip_analysis(session_id)
            if self._database.is_shared:
                await self._database.run(store.ask_to_skip_analysis, session_id)
        try:
            await self._database.run(store.try_writing)
        except DiskFullError as error:
            raise DiskFullError(
                f"{error}, so this session's end is not recorded; delete an earlier one first"
            ) from None
        raise ConflictError("the session's end is still being announced; try again shortly")

    async def _latest(self, recorded: Manifest) -> Manifest:
        """Return the newer manifest. An armed session's file is ahead of its row."""
        if recorded.has_ended:
            return recorded
        try:
            saved = await in_thread(read_manifest, self._archive.folder(recorded.id).manifest_path)
        except SetupError:
            return recorded
        return saved if saved.start_ns or saved.has_ended else recorded


def _live(recorded: Manifest, run: Run | None) -> Manifest:
    return run.manifest().model_copy(update={"pinned": recorded.pinned}) if run else recorded
