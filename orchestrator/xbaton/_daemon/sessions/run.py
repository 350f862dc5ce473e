"""One session in the daemon, from its turn in the queue until nothing is left to do for it.

Each step is safe to repeat, and the database says whether the last one was reached. That is all
that recovery from a crash consists of.
"""

import asyncio
import time
from collections.abc import Awaitable, Callable, Mapping
from contextlib import suppress
from dataclasses import replace

import structlog

from xbaton import _clock
from xbaton._daemon.config.admission import first_forbidden, unconfigured
from xbaton._daemon.context import Context
from xbaton._daemon.db import store
from xbaton._daemon.db.database import DatabaseError
from xbaton._daemon.sessions.archive import Archive
from xbaton._daemon.sessions.summaries import Summariser
from xbaton._daemon.sessions.webhook import announce
from xbaton._daemon.wording import reword
from xbaton._discovery.members import DiscoveryError, Found
from xbaton._engine.coordinator import Coordinator, timing_of
from xbaton._engine.links.link import ConnectionSettings, WarmAgent
from xbaton._model.manifest import Manifest, State
from xbaton._session.progress import Progress
from xbaton._session.timing import FRESH_NS, MS
from xbaton_core.failpoints import failpoint
from xbaton_core.status import SetupError
from xbaton_core.tasks import with_helpers

log = structlog.get_logger()

_RETRY_S = 5
_PROGRESS_S_FOR_EACH = 0.002


class Run:
    def __init__(
        self, manifest: Manifest, context: Context, archive: Archive, summariser: Summariser
    ) -> None:
        self.id = manifest.id
        self.addresses = frozenset(host.address for host in manifest.hosts)
        self.timing = timing_of(manifest, manifest.created_ns or _clock.now_ns())
        """As it was asked for."""
        self.coordinator: Coordinator | None = None
        self.ended = asyncio.Event()
        """Its files are in their place, and its manifest is final but for the summary."""
        self.analysis_is_unwanted = asyncio.Event()
        self._manifest = manifest
        self._context = context
        self._archive = archive
        self._summariser = summariser
        self._stop_asked = False
        self._progress: tuple[float, Progress] | None = None
        # Who is in such a group is settled only at the start, so its sessions always take turns.
        is_looked_up = manifest.group in context.settings.queries
        self._whole_group = {f"group {manifest.group}"} if is_looked_up else set()
        self.addresses |= self._whole_group

    @property
    def needs_hosts(self) -> bool:
        return not self._manifest.has_ended

    @property
    def is_armed(self) -> bool:
        latest = self.coordinator.session if self.coordinator else self._manifest
        return latest.start_ns is not None

    @property
    def unfinished_addresses(self) -> set[str]:
        if not self.coordinator:
            return set(self.addresses)
        hosts = self.coordinator.session.hosts.values()
        unfinished = {host.address for host in hosts if host.status is None}
        return unfinished and unfinished | self._whole_group

    def precedes(self, later: "Run", now_ns: int) -> bool:
        """Whether this waiting session needs its hosts before a later one is done with them."""
        if fixed_ns := self.timing.start_timestamp_ns:
            return (
                fixed_ns
                < max(now_ns, later.timing.prepare_ns) + later.timing.window_ms * MS + FRESH_NS
            )
        return self.timing.prepare_ns <= now_ns

    def manifest(self) -> Manifest:
        if self.coordinator:
            return self.coordinator.manifest()
        if self._manifest.has_ended and not self.ended.is_set():
            state = State.RUNNING if self._manifest.start_ns else State.PENDING
            return self._manifest.model_copy(update={"state": state})
        return self._manifest.model_copy()

    def progress(self) -> Progress:
        if self.coordinator:
            # Each costs as much as there are hosts, and more hosts take longer too.
            if not self._progress or time.monotonic() > self._progress[0]:
                fresh_until = time.monotonic() + len(self.addresses) * _PROGRESS_S_FOR_EACH
                self._progress = fresh_until, self.coordinator.progress()
            return self._progress[1]
        return Progress("queued" if self.needs_hosts else "storing", [])

    def stop(self, *, abandon: bool = False) -> None:
        self._stop_asked = True
        if self.coordinator:
            (self.coordinator.abandon if abandon else self.coordinator.stop)()
        elif self.needs_hosts and not self.is_armed:
            self._manifest.end_unrun(State.CANCELLED, "it was stopped while it was queued")

    async def carry_out(
        self, warm: Mapping[str, WarmAgent], on_hosts_free: Callable[[], None]
    ) -> None:
        failpoint("daemon.dequeue")
        structlog.contextvars.bind_contextvars(session=self.id)
        is_on_time = not self.is_armed
        if self.needs_hosts:
            await self._capture(warm)
        on_hosts_free()
        manifest, database = self._manifest, self._context.database
        size_bytes = None
        if not self.ended.is_set():
            reword(manifest)
            self._report(is_on_time=is_on_time)
            size_bytes = await self._archive.size_bytes(manifest)
            # A leader that was paused must not put its outdated result over its successor's.
            if database.is_shared:
                await self._insist(lambda: database.run_as_leader(store.is_open, self.id))
            await self._archive.put_away(manifest)

        async def record() -> None:
            try:
                await database.run_as_leader(store.save_session, manifest, size_bytes)
                if not manifest.location:  # Otherwise the analysis still needs what is here.
                    await self._archive.tidy(manifest)
            finally:
                self.ended.set()  # If the database is down, callers are answered from memory.

        await self._insist(record)
        ended_ns = _clock.now_ns()  # Retention goes by this, however long the analysis takes.
        await self._insist(self._summarise)
        await self._archive.tidy(manifest)
        await announce(manifest, self._context)
        await self._insist(lambda: database.run_as_leader(store.close_session, self.id, ended_ns))

    async def _summarise(self) -> None:
        manifest, database = self._manifest, self._context.database
        if await database.run(store.analysis_of, self.id):
            return
        analysis = await self._summariser.analyse(manifest, self.analysis_is_unwanted)
        manifest.summary = analysis.summary
        await self._insist(lambda: database.run_as_leader(store.save_analysis, manifest, analysis))
        if analysis.summary:
            log.info("A session is analysed.", **analysis.summary.model_dump())
            self._context.metrics.count_verdict(manifest, analysis.summary)

    async def _insist(self, attempt: Callable[[], Awaitable[object]]) -> None:
        while True:
            try:
                await attempt()
            except DatabaseError as error:
                self._context.metrics.failures.labels("database").inc()
                log.error("The session is not recorded yet; trying again.", cause=str(error))
                await asyncio.sleep(_RETRY_S)
            else:
                return

    async def _capture(self, warm: Mapping[str, WarmAgent]) -> None:
        manifest = self._manifest
        if not self.is_armed and (reason := await self._fix_members() or self._lapsed()):
            manifest.end_unrun(State.FAILED, reason)
        reach = await self._reach()
        if manifest.has_ended:  # Also if it was stopped during the look-up.
            return
        log.info(
            "Resuming a session." if self.is_armed else "Starting a session.",
            hosts=len(manifest.hosts),
        )
        await self._archive.forget_absent(manifest)
        share = self._share if self._context.database.is_shared else None
        storage = self._archive.storage(self.id, share)
        coordinator = Coordinator(manifest, storage, reach, warm=warm)
        self.coordinator = coordinator
        if self._stop_asked:
            coordinator.stop()
        try:
            self._manifest = await with_helpers(coordinator.run(), self._record_arming(coordinator))
        except Exception as error:  # One session's fault must not end the daemon.
            if not isinstance(error, SetupError):
                log.exception("The session broke off.")
            self._manifest = coordinator.manifest()
            self._manifest.end_unrun(State.FAILED, str(error) or repr(error))
        finally:
            self.coordinator = None

    async def _reach(self) -> ConnectionSettings:
        """Anyone may ask a daemon without tokens, so only configured hosts get the agents' one."""
        manifest, groups, settings = self._manifest, self._context.groups, self._context.settings
        if settings.callers or manifest.group or not settings.reach.security.authorization:
            return settings.reach
        await groups.wait_until_known()
        addresses = (host.address for host in manifest.hosts)
        strangers = unconfigured(addresses, settings.config, groups.members)
        return replace(settings.reach, withhold_token_from=strangers)

    async def _fix_members(self) -> str | None:
        """Look the group up, and return why that failed, if it did."""
        try:
            await self._context.groups.fix_members(self._manifest, lambda: not self.needs_hosts)
        except DiscoveryError as error:
            Found().enrol_in(self._manifest)
            return str(error)
        self.addresses = frozenset(host.address for host in self._manifest.hosts)
        self.addresses |= self._whole_group
        return None

    def _lapsed(self) -> str | None:
        """Why a session that was admitted can no longer begin, if it cannot."""
        if 0 < self.timing.start_timestamp_ns < _clock.now_ns():
            return "its start_timestamp_ns passed while its hosts were taken or the daemon was down"
        context, asked = self._context, self._manifest.options["service_addresses"]
        if self._manifest.group in context.settings.queries:
            return None
        if not asked:
            return "the configuration has changed, and its group is no longer looked up"
        if address := first_forbidden(asked, context.settings.config, context.groups.members):
            return f"the configuration has changed, and no longer allows {address}"
        return None

    async def _record_arming(self, coordinator: Coordinator) -> None:
        await coordinator.armed.wait()
        await self._share(coordinator.manifest())  # For listings; the engine saves for recovery.

    async def _share(self, manifest: Manifest) -> bool:
        with suppress(DatabaseError):
            await self._context.database.run_as_leader(store.save_session, manifest)
            return True
        return False

    def _report(self, *, is_on_time: bool) -> None:
        manifest = self._manifest
        for host in manifest.hosts:
            if host.errors or host.warnings:
                facts = {"status": host.status, "errors": host.errors, "warnings": host.warnings}
                log.warning("A host has something to report.", host=host.address, **facts)
        log.info("A session has ended.", state=manifest.state, errors=manifest.errors)
        self._context.metrics.count_session(manifest, _clock.now_ns() if is_on_time else None)
