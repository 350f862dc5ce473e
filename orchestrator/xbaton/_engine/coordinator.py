"""The engine's entry point: running one session, from its options to its merged files."""

import asyncio
from collections.abc import Sequence
from contextlib import aclosing, suppress
from functools import partial

from pydantic import ValidationError

from xbaton._clock import Clock, SteadyClock
from xbaton._engine.analysing import Analyse, run_analyst
from xbaton._engine.driver import Driver
from xbaton._engine.links.link import ConnectionSettings, LinkContext, LinkFactory
from xbaton._model.manifest import HostRecord, Manifest, Policy
from xbaton._model.options.fields import HOSTS_COME_LATER
from xbaton._model.options.models import ProfileOptions
from xbaton._model.options.models import RemoteProfilerSessionManagerOptions as Options
from xbaton._model.options.validation_errors import explain
from xbaton._session.events import AbandonRequested, StopRequested
from xbaton._session.machine import SessionMachine
from xbaton._session.progress import Progress, Traffic, progress_of
from xbaton._session.timing import MS, Timing
from xbaton._storage.folder import new_session_id
from xbaton._storage.session_storage import SessionStorage
from xbaton._traces.merging import merge_session
from xbaton_core.problems import Code, Problem, problem, relayed
from xbaton_core.status import SetupError
from xbaton_core.tasks import entered_in_thread, in_thread

_NOTABLE_STEP_NS = 50 * MS
# A larger session relies on the daemon's last check of each agent, where it can.
_MAX_HOSTS_TO_QUERY = 64


def pending_manifest(
    options: Options, policy: Policy, now_ns: int, warnings: Sequence[str] = ()
) -> Manifest:
    stamp = {"session_creation_timestamp_ns": options.session_creation_timestamp_ns or now_ns}
    manifest = Manifest(
        id=new_session_id(now_ns),
        options=options.model_copy(update=stamp).model_dump(mode="json"),
        created_ns=now_ns,
        policy=policy,
        hosts=[HostRecord(address=each, name=each) for each in options.service_addresses],
    )
    manifest.warn(*map(relayed, warnings))
    return manifest


def timing_of(manifest: Manifest, now_ns: int) -> Timing:
    """Read the timing options, or raise SetupError. Time spent queued counts towards the delay."""
    try:
        options = Options.model_validate(manifest.options, context={HOSTS_COME_LATER: True})
    except ValidationError as error:
        field, cause = next(explain(error, Options))
        raise SetupError(f"session {manifest.id}: options.{'.'.join(field)}: {cause}") from None
    waited_ms = max(0, now_ns - (manifest.created_ns or now_ns)) // MS
    return Timing(
        created_ns=now_ns,
        # A diagnosis looks at one instant, and reads the rest from the past.
        duration_ms=1 if manifest.policy.since_ms else options.profiler_options.duration_ms,
        limit_ms=options.max_session_duration_ms,
        delay_ms=max(0, options.delay_ms - waited_ms),
        start_timestamp_ns=options.profiler_options.start_timestamp_ns,
        wait_ms=manifest.policy.wait_ms,
        cap_ms=manifest.policy.cap_ms,
    )


class Coordinator:
    """Runs a pending session, or takes over one that was armed to fetch what its agents hold."""

    def __init__(  # noqa: PLR0913
        self,
        manifest: Manifest,
        storage: SessionStorage,
        connection: ConnectionSettings,
        clock: Clock,
        links: LinkFactory,
        *,
        options: ProfileOptions | None = None,
        analyse: Analyse = run_analyst,
    ) -> None:
        """`options` replaces the manifest's, which cannot hold a newer TensorFlow's fields.

        `analyse` is called only if agents send summaries. Otherwise the analysis is the caller's.
        """
        self.storage = storage
        self._clock = SteadyClock(clock)
        now_ns = self._clock.now_ns()
        timing = timing_of(manifest, now_ns)
        if manifest.start_ns is None:
            stamped = manifest.model_copy(update={"own_clock_bound_ns": clock.bound_ns()})
            self.session = SessionMachine(stamped, timing)
        else:
            self.session = SessionMachine.resumed(manifest, timing, now_ns, clock.bound_ns())
        options = options or ProfileOptions.model_validate(manifest.options["profiler_options"])
        host_count = len(manifest.hosts)
        shared = LinkContext(manifest.id, connection, self._clock, host_count, links.tracked)
        policy = manifest.policy
        needs_live_state = policy.steps or policy.wait_ms or policy.min_hosts
        shared.since_ms = policy.since_ms
        shared.may_skip_prepare = host_count > _MAX_HOSTS_TO_QUERY and not needs_live_state
        self._driver = Driver(self.session, options.to_proto(), storage, shared, links, analyse)
        self._traffic = Traffic(self._driver.received_bytes, shared.retried_ns)
        self.armed = self._driver.armed

    def stop(self) -> None:
        """End the window now, and gather as usual."""
        self._driver.post(StopRequested())

    def abandon(self) -> None:
        """Stop, and finish with only the traces that have arrived."""
        self._driver.post(AbandonRequested())

    def manifest(self) -> Manifest:
        """The manifest so far. Its state shows no end before `run` has put the files in place."""
        return self.session.manifest().unfinished()

    def progress(self, *, for_daemon: bool = False) -> Progress:
        # No host records until the start is saved, even if the start time has passed.
        now_ns = self._clock.now_ns() if self.armed.is_set() else 0
        return progress_of(self.session, self._traffic, now_ns, for_daemon=for_daemon)

    async def run(self) -> Manifest:
        """Return the final manifest. Raise SetupError only if the folder cannot be written."""
        claimed = partial(self.storage.folder.claimed, len(self.session.hosts))
        async with entered_in_thread(claimed), aclosing(self._driver):
            try:
                await self.storage.save(self.manifest())
            except OSError as error:
                message = f"{self._write_failure(error)}; make room, or choose another folder"
                raise SetupError(message) from None
            await self._driver.run()
            await self.storage.upload_traces(self.session.records)
            return await self._merge_and_save(self.session.manifest())

    async def _merge_and_save(self, manifest: Manifest) -> Manifest:
        if abs(step_ns := self._clock.wall_step_ns()) > _NOTABLE_STEP_NS:
            manifest.warn(problem(Code.COORDINATOR_CLOCK_STEPPED, step_ns=step_ns))
        if manifest.start_ns is not None:
            async with asyncio.TaskGroup() as group:
                # Agents may free their traces only once a saved manifest lists our copies.
                with suppress(OSError):
                    if await self.storage.save(manifest.unfinished()):
                        group.create_task(self._driver.acknowledge(), name="acknowledge")
                await merge_session(manifest, self.storage)
        try:
            await in_thread(self.storage.folder.save, manifest)
        except OSError as error:
            manifest.add_error(self._write_failure(error))
        return manifest

    def _write_failure(self, error: OSError) -> Problem:
        folder = str(self.storage.folder.path)
        return problem(Code.MANIFEST_NOT_WRITTEN, folder=folder, cause=str(error.strerror))
