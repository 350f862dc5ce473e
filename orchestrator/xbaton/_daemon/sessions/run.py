"""Doing the steps of one session in the daemon, which `lifecycle` lists."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import replace
from itertools import repeat
from pathlib import Path

from xbaton._daemon.claim import Claim
from xbaton._daemon.config.admission import first_forbidden, unconfigured
from xbaton._daemon.context import Context
from xbaton._daemon.db import store
from xbaton._daemon.db.database import DatabaseError
from xbaton._daemon.sessions.archive import Archive
from xbaton._daemon.sessions.blame import blame_for_session
from xbaton._daemon.sessions.lifecycle import Step, remaining_steps, second_try, why_lapsed
from xbaton._daemon.sessions.summaries import Summariser
from xbaton._daemon.sessions.webhook import announce
from xbaton._discovery.members import DiscoveryError, Membership
from xbaton._engine.coordinator import Coordinator, timing_of
from xbaton._engine.links.link import ConnectionSettings
from xbaton._model.analysis import Analysis
from xbaton._model.manifest import Manifest, State
from xbaton._session.progress import Progress
from xbaton._session.timing import MS
from xbaton_core.failpoints import failpoint
from xbaton_core.logs import add_to_log, log
from xbaton_core.problems import Code, Problem, problem
from xbaton_core.retry import retry
from xbaton_core.status import SetupError
from xbaton_core.tasks import in_thread, with_helpers

_RETRY_S = 5
_MAX_MEMBERS_AGE_NS = 5000 * MS
# Computing the progress takes time for each host, so it is cached for longer the more there are.
_PROGRESS_CACHE_NS_PER_HOST = 2 * MS


class Run:
    """A session that this daemon holds in memory, from when it takes it until it is closed."""

    def __init__(
        self,
        manifest: Manifest,
        context: Context,
        archive: Archive,
        summariser: Summariser,
        on_hosts_free: Callable[[], None],
    ) -> None:
        self.id = manifest.id
        self.group = manifest.group
        self.is_diagnosis = bool(manifest.policy.since_ms)
        self.timing = timing_of(manifest, manifest.created_ns or context.clock.now_ns())
        self.ended = asyncio.Event()
        """Set once the files are stored, and the manifest is final except for its summary."""
        self.skip_analysis = asyncio.Event()
        self.holdup: Problem | None = None
        """Why the session is still queued, if that is known."""
        self.follows_abandoned = False
        """Whether it was queued behind an abandoned session, whose agents may still be busy."""
        self._manifest = manifest
        self._context = context
        self._database = context.database
        self._archive = archive
        self._summariser = summariser
        self._on_hosts_free = on_hosts_free
        self._coordinator: Coordinator | None = None
        self._stop_asked = False
        self._was_armed_earlier = self.is_armed
        self._size_bytes: int | None = None
        self._ended_ns = 0
        """Retention counts from this instant, however long the analysis takes."""
        self._progress: tuple[int, Progress] | None = None
        # A looked-up group's members are known only at the start, so the group counts as a host.
        is_looked_up = context.groups.directory.is_looked_up(manifest.group)
        self._group_as_host = frozenset([f"group {manifest.group}"] if is_looked_up else [])
        self.addresses = self._group_as_host | {host.address for host in manifest.hosts}

    @property
    def needs_hosts(self) -> bool:
        return not self._manifest.has_ended

    @property
    def is_armed(self) -> bool:
        latest = self._coordinator.session if self._coordinator else self._manifest
        return latest.start_ns is not None

    def claim(self) -> Claim:
        hosts = self.addresses if self.needs_hosts else frozenset()
        if self.is_diagnosis:  # It starts no profiler, so it shares its hosts with any session.
            hosts = frozenset()
        elif self._coordinator:
            all_hosts = self._coordinator.session.hosts.values()
            unfinished = frozenset(host.address for host in all_hosts if host.status is None)
            hosts = unfinished and unfinished | self._group_as_host
        must_wait = self.needs_hosts and not self.is_armed
        return Claim(self.id, hosts, self.timing, must_wait, self.needs_hosts and self.is_diagnosis)

    def manifest(self) -> Manifest:
        """The manifest so far. Its state shows an end only once the files are stored."""
        if self._coordinator:
            return self._coordinator.manifest()
        return self._manifest.model_copy() if self.ended.is_set() else self._manifest.unfinished()

    def progress(self) -> Progress:
        if not self._coordinator:
            return self._progress_without_hosts()
        now_ns = self._context.clock.monotonic_ns()
        is_news = self._coordinator.session.summary and not (
            self._progress and self._progress[1].findings
        )
        if not self._progress or now_ns > self._progress[0] or is_news:
            expiry_ns = now_ns + len(self.addresses) * _PROGRESS_CACHE_NS_PER_HOST
            self._progress = expiry_ns, self._coordinator.progress(for_daemon=True)
        return self._progress[1]

    def _progress_without_hosts(self) -> Progress:
        if not self.needs_hosts:
            return Progress("storing", [], is_gathering=True)
        if self.is_armed:  # It is about to be resumed, which never waits for a turn.
            is_over = self._context.clock.now_ns() >= (self._manifest.stop_ns or 0)
            return Progress("capturing", [], is_gathering=is_over)
        if not self.holdup:
            return Progress("queued", [])
        behind = str(self.holdup.values.get("session", "")) or None
        return Progress("queued", [], waiting=str(self.holdup), behind=behind)

    def stop(self, *, abandon: bool = False) -> None:
        self._stop_asked = True
        if self._coordinator:
            (self._coordinator.abandon if abandon else self._coordinator.stop)()
        elif self.needs_hosts and not self.is_armed:
            self._manifest.abort(State.CANCELLED, problem(Code.STOPPED_IN_QUEUE))

    async def execute(self) -> Manifest | None:
        """Do the remaining steps. While the database fails, a step is retried without limit.

        Return the session's manifest if it has gone back to the queue instead.
        """
        failpoint("daemon.dequeue")
        add_to_log(session=self.id)
        write = self._database.run_fenced
        actions: dict[Step, Callable[[], Awaitable[object]]] = {
            "capture": self._capture,
            "store": self._store,
            "record": self._record,
            "analyse": self._analyse,
            "announce": self._announce,
            "close": lambda: write(store.close_session, self.id, self._ended_ns),
        }
        is_taken_over = self._was_armed_earlier and self._database.is_shared
        taken = self._manifest.copied() if is_taken_over else None
        for step in remaining_steps(self._manifest, is_stored=self.ended.is_set()):
            await self._retry(actions[step])
            if step == "capture" and taken and (pending := await self._requeue_if_unarmed(taken)):
                return pending
        return None

    async def _requeue_if_unarmed(self, taken: Manifest) -> Manifest | None:
        now_ns, max_age_ns = self._context.clock.now_ns(), self._context.max_lateness_ns
        if self._stop_asked or not (
            pending := second_try(taken, self._manifest, now_ns, max_age_ns)
        ):
            return None
        log.info("No agent knows the session, so it starts anew.")
        await self._retry(lambda: self._database.run_fenced(store.requeue_session, pending))
        return pending

    async def _capture(self) -> None:
        manifest, context = self._manifest, self._context
        if not self.is_armed and (reason := await self._assign_group() or self._why_lapsed()):
            manifest.abort(State.FAILED, reason)
        connection = await self._connection_settings()
        if manifest.has_ended:  # It has lapsed, or was stopped during the look-up.
            return
        event = "Resuming a session." if self.is_armed else "Starting a session."
        log.info(event, hosts=len(manifest.hosts))
        if manifest.stored_sources:
            await in_thread(self._archive.forget_absent, manifest)
        storage = self._archive.storage(self.id, self._save if self._database.is_shared else None)
        await storage.recover_report(manifest)
        coordinator = Coordinator(
            manifest, storage, connection, context.clock, context.links, analyse=self._analyse_early
        )
        self._coordinator = coordinator
        if self.follows_abandoned:
            coordinator.session.expect_busy_hosts()
        if self._stop_asked:
            coordinator.stop()
        try:
            self._manifest = await with_helpers(coordinator.run(), self._save_start(coordinator))
        except Exception as error:  # One session's failure must not end the daemon.
            if not isinstance(error, SetupError):
                log.exception("The session broke off.")
            self._manifest = coordinator.manifest()
            self._manifest.abort(State.FAILED, str(error) or repr(error))
        finally:
            self._coordinator = None

    async def _store(self) -> None:
        self._on_hosts_free()
        manifest = self._manifest
        self._size_bytes = await in_thread(self._archive.size_bytes, manifest)
        if self._database.is_shared:  # A deposed replica must not overwrite its successor's files.
            await self._database.run_fenced(store.is_open, self.id)
        manifest.word_all_for_daemon()
        for host in manifest.hosts:
            if host.errors or host.warnings:
                facts = {"status": host.status, "errors": host.errors, "warnings": host.warnings}
                log.warning("A host has something to report.", host=host.address, **facts)
        log.info("A session has ended.", state=manifest.state, errors=manifest.errors)
        now_ns = None if self._was_armed_earlier else self._context.clock.now_ns()
        self._context.metrics.count_session(manifest, now_ns)
        await self._archive.store(manifest)

    async def _record(self) -> None:
        manifest = self._manifest
        try:
            await self._database.run_fenced(store.save_session, manifest, self._size_bytes)
            if not manifest.location:  # The analysis needs an uploaded session's local copy.
                await self._archive.tidy(manifest)
        finally:
            self.ended.set()  # If the database is down, callers are answered from memory.
        self._ended_ns = self._context.clock.now_ns()

    async def _analyse(self) -> None:
        manifest, database = self._manifest, self._database
        known = await database.run(store.analysis_of, self.id)
        if not known or (known.report and not manifest.summary):
            result = await self._summariser.analyse(manifest, self.skip_analysis)
            manifest.summary = result.summary
            await self._retry(lambda: database.run_fenced(store.save_analysis, manifest, result))
            self._note(manifest, result)
        await self._archive.tidy(manifest)

    async def _analyse_early(self, manifest: Manifest, _run: Path) -> Analysis:
        """Analyse the agents' summaries, so that the API has the report while traces still move."""
        result = await self._summariser.analyse(manifest, self.skip_analysis)
        if result.report:
            with suppress(DatabaseError):  # `_analyse` then makes up for it.
                await self._database.run_fenced(store.save_report, self.id, result)
                self._note(manifest, result)
        return result

    async def _announce(self) -> None:
        await blame_for_session(self._context, self._manifest)
        await announce(self._manifest, self._context)

    def _note(self, manifest: Manifest, result: Analysis) -> None:
        if result.summary:
            log.info("A session is analysed.", **result.summary.model_dump(exclude={"findings"}))
            self._context.metrics.count_verdict(manifest, result.summary)

    async def _retry(self, attempt: Callable[[], Awaitable[object]]) -> None:
        def report(error: DatabaseError) -> bool:
            self._context.metrics.failures.labels("database").inc()
            log.error("The session is not recorded yet; trying again.", cause=str(error))
            return True

        await retry(attempt, DatabaseError, repeat(_RETRY_S), report)

    async def _connection_settings(self) -> ConnectionSettings:
        """Choose the token that each host is sent."""
        manifest, groups, settings = self._manifest, self._context.groups, self._context.settings
        connection = settings.connection
        if manifest.group:
            tenants = {host.address: host.token_of for host in manifest.hosts}
            return replace(connection, tenant_at=tenants.get)
        # Anyone can use a daemon without tokens, so only configured hosts get the agents' token.
        is_wary = not settings.callers and connection.security.authorization
        if is_wary or connection.tenant_key:
            await groups.wait_until_known()
        addresses = [host.address for host in manifest.hosts] if is_wary else []
        strangers = unconfigured(addresses, settings.config, groups.members)
        tenant_at = groups.directory.token_of.get
        return replace(connection, withhold_token_from=strangers, tenant_at=tenant_at)

    async def _assign_group(self) -> Problem | None:
        """Give the session its group's present members, or return why the look-up failed."""
        is_new = self._context.clock.now_ns() - self.timing.created_ns < _MAX_MEMBERS_AGE_NS
        if self._manifest.trigger and self.is_diagnosis and is_new and self._manifest.hosts:
            return None  # A new look-up takes time, and would miss a pod whose job has just died.
        if self._group_as_host:
            self.holdup = problem(Code.GROUP_AWAITED, group=self.group)
        try:
            await self._context.groups.assign_current(self._manifest, lambda: not self.needs_hosts)
        except DiscoveryError as error:
            Membership().assign_to(self._manifest)
            return error.problem
        self.addresses = self._group_as_host | {host.address for host in self._manifest.hosts}
        return None

    def _why_lapsed(self) -> Problem | None:
        settings, now_ns = self._context.settings, self._context.clock.now_ns()
        is_looked_up = self._context.groups.directory.is_looked_up(self._manifest.group)
        asked = [] if is_looked_up else self._manifest.options["service_addresses"]
        address = first_forbidden(asked, settings.config, self._context.groups.members)
        has_hosts = is_looked_up or bool(asked)
        return why_lapsed(self.timing, now_ns, has_hosts=has_hosts, forbidden=address)

    async def _save_start(self, coordinator: Coordinator) -> None:
        """Show the start in listings. For recovery, the engine saves it before arming any host."""
        await coordinator.armed.wait()
        await self._save(coordinator.manifest())

    async def _save(self, manifest: Manifest) -> bool:
        with suppress(DatabaseError):
            await self._database.run_fenced(store.save_session, manifest)
            return True
        return False
