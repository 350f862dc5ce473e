"""The daemon's sessions: admitting them, giving each its turn on its hosts, and their history."""

import asyncio
import time
from collections.abc import Mapping

import structlog

from xbaton._daemon import store
from xbaton._daemon.archive import Archive
from xbaton._daemon.context import Alarm, Context
from xbaton._daemon.run import Run
from xbaton._folder import read_manifest
from xbaton._links.link import WarmAgent
from xbaton._manifest import Manifest, State
from xbaton_agent._status import SetupError
from xbaton_agent._tasks import in_thread

log = structlog.get_logger()

_LONGEST_SLEEP_S = 5.0


class NotFoundError(Exception):
    pass


class ConflictError(Exception):
    """The session's state does not allow what was asked."""


class QueueFullError(Exception):
    pass


class DrainingError(Exception):
    pass


class Sessions:
    def __init__(self, context: Context, archive: Archive) -> None:
        self.runs: dict[str, Run] = {}
        """Every session that is not closed, in the order that they came."""
        self.is_draining = False
        self.on_closed = Alarm()
        self._context = context
        self._database = context.database
        self._archive = archive
        self._tasks: dict[str, asyncio.Task[None]] = {}
        self._alarm = Alarm()
        self._changing = asyncio.Lock()

    @property
    def queued(self) -> list[Run]:
        return [run for run in self.runs.values() if run.id not in self._tasks]

    @property
    def capturing(self) -> list[Run]:
        return [run for run in self.runs.values() if run.id in self._tasks and run.needs_hosts]

    async def recover(self) -> None:
        """Take up whatever the last daemon left unfinished."""
        for recorded in await self._database.run(store.open_sessions):
            manifest = recorded if recorded.has_ended else await self._latest(recorded)
            if manifest.schedule and manifest.state is State.PENDING:
                reason = "the daemon went down before this scheduled capture began"
                manifest.end_unrun(State.CANCELLED, reason)
            log.info("Taking up an unfinished session.", session=manifest.id, state=manifest.state)
            self.enqueue(manifest)

    async def run(self, warm: Mapping[str, WarmAgent]) -> None:
        """Start each session once it is due and its hosts are free, first come first served."""
        async with asyncio.TaskGroup() as group:
            while True:
                now_ns, sleep_s = time.time_ns(), _LONGEST_SLEEP_S
                taken = {address for run in self.capturing for address in run.addresses}
                for run in sorted(self.queued, key=lambda run: not run.is_armed):
                    if run.needs_hosts:
                        if (wait_ns := run.due_ns(now_ns) - now_ns) > 0:
                            sleep_s = min(sleep_s, wait_ns / 1e9)
                            continue
                        # Hosts that it waits for are kept from later sessions, or it could starve.
                        is_free = taken.isdisjoint(run.addresses) or run.is_armed
                        taken |= run.addresses
                        if not is_free or self.is_draining:
                            continue
                    self._tasks[run.id] = group.create_task(
                        self._see_through(run, warm), name=run.id
                    )
                await self._alarm.sleep(sleep_s)

    async def submit(
        self, manifest: Manifest, idempotency: store.Idempotency | None = None
    ) -> Manifest:
        """Queue a session durably, or return the one that its idempotency key already began."""
        async with self._changing:
            if idempotency and (earlier := await self.begun_by(idempotency)):
                return earlier
            if self.is_draining:
                raise DrainingError("the daemon is shutting down; try again when it is back")
            if len(self.queued) >= (most := self._context.settings.config.limits.max_queued):
                raise QueueFullError(f"limits.max_queued ({most}) is reached; try again later")
            await self._database.run(store.add_session, manifest, idempotency)
            self.enqueue(manifest)
            return manifest

    async def begun_by(self, idempotency: store.Idempotency) -> Manifest | None:
        if not (found := await self._database.run(store.find_by_key, idempotency.key)):
            return None
        session_id, request_digest = found
        if request_digest != idempotency.request_digest:
            raise ConflictError(f"this Idempotency-Key began {session_id}, with another request")
        return await self.get(session_id)

    def enqueue(self, manifest: Manifest) -> None:
        """Queue a session that the database already holds."""
        self.runs[manifest.id] = Run(manifest.model_copy(deep=True), self._context, self._archive)
        self._alarm.ring()

    def holder_of(self, addresses: frozenset[str]) -> Run | None:
        """A session that is using one of these hosts, or is next in line for it."""
        now_ns = time.time_ns()
        wanting = (
            run for run in self.runs.values() if run.needs_hosts and run.addresses & addresses
        )
        return next(
            (run for run in wanting if run.id in self._tasks or run.due_ns(now_ns) <= now_ns), None
        )

    async def get(self, session_id: str) -> Manifest:
        run = self.runs.get(session_id)
        if not (recorded := await self._database.run(store.get_session, session_id)):
            raise NotFoundError("there is no such session; retention may have removed it")
        return _live(recorded, run)

    async def page(
        self, wanted: store.Filter, cursor: str | None, limit: int
    ) -> tuple[list[Manifest], str | None]:
        runs = dict(self.runs)
        found = await self._database.run(store.list_sessions, wanted, cursor, limit + 1)
        page = [_live(each, runs.get(each.id)) for each in found[:limit]]
        page = [each for each in page if not wanted.states or each.state in wanted.states]
        return page, found[limit - 1].id if found[limit:] else None

    def stop(self, session_id: str) -> None:
        """End a session's window, or cancel it if it has not started. Otherwise do nothing."""
        if run := self.runs.get(session_id):
            run.stop()
            self._alarm.ring()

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
            await self._archive.bring_back(manifest)
            manifest.state = State.RUNNING
            folder = self._archive.folder(session_id)
            await in_thread(lambda: folder.path.mkdir(parents=True, exist_ok=True))
            await in_thread(folder.save, manifest)
            await self._database.run(store.save_session, manifest)
            self.enqueue(manifest)
            self.runs[session_id].stop()
            return manifest

    async def delete(self, session_id: str) -> None:
        async with self._changing:
            manifest = await self._closed(session_id)
            if manifest.pinned:
                raise ConflictError("the session is pinned; unpin it first")
            # Files go first: without their row, nobody would ever remove them.
            await self._archive.delete(manifest)
            await self._database.run(store.delete_session, session_id)

    async def drain(self, timeout_s: float) -> None:
        """Start nothing more, and let armed sessions finish. The next daemon takes up the rest."""
        self.is_draining = True
        for run in self.capturing:
            if not run.is_armed:
                self._tasks[run.id].cancel()
            elif run.coordinator and run.coordinator.session.timing.is_open_ended:
                run.stop()
        if self._tasks:
            await asyncio.wait(self._tasks.values(), timeout=timeout_s)

    async def _see_through(self, run: Run, warm: Mapping[str, WarmAgent]) -> None:
        await run.carry_out(warm, self._alarm.ring)
        del self.runs[run.id], self._tasks[run.id]
        self.on_closed.ring()

    async def _closed(self, session_id: str) -> Manifest:
        """Return an ended session, once nothing more is being done for it."""
        if run := self.runs.get(session_id):
            if not run.ended.is_set():
                raise ConflictError("the session has not ended; stop it, or wait for it")
            await asyncio.wait([self._tasks[session_id]], timeout=1)
            if session_id in self.runs:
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
