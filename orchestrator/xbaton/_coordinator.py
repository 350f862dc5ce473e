"""The engine: one session from its options to its files."""

import asyncio
from collections.abc import Sequence
from contextlib import aclosing
from pathlib import Path
from typing import Self

from xbaton._clock import SteadyClock
from xbaton._folder import SessionFolder, new_session_id, read_manifest
from xbaton._links.link import Reach, Shared
from xbaton._manifest import HostRecord, Manifest, Policy, State
from xbaton._options.models import RemoteProfilerSessionManagerOptions
from xbaton._session.driver import Driver
from xbaton._session.events import AbandonRequested, StopRequested
from xbaton._session.machine import Session
from xbaton._session.merging import merge_session
from xbaton._session.progress import HostProgress, host_progress
from xbaton._session.timing import MS, Timing
from xbaton_agent._status import SetupError
from xbaton_agent._tasks import in_thread
from xbaton_xspace._text import format_ns

_NOTABLE_STEP_NS = 50 * MS


class Coordinator:
    """Runs one session. Create it with `begin` or `resume`."""

    def __init__(
        self,
        session: Session,
        options: RemoteProfilerSessionManagerOptions,
        folder: SessionFolder,
        reach: Reach,
        clock: SteadyClock,
    ) -> None:
        self.folder = folder
        self.session = session
        self._clock = clock
        shared = Shared(session.id, reach, clock, len(session.hosts))
        self._driver = Driver(session, options.profiler_options.to_proto(), folder, shared)

    @classmethod
    def begin(
        cls,
        options: RemoteProfilerSessionManagerOptions,
        root: Path,
        policy: Policy,
        reach: Reach,
        warnings: Sequence[str] = (),
    ) -> Self:
        clock = SteadyClock()
        now_ns = clock.now_ns()
        created_ns = options.session_creation_timestamp_ns or now_ns
        options = options.model_copy(update={"session_creation_timestamp_ns": created_ns})
        manifest = Manifest(
            id=new_session_id(now_ns),
            options=options.model_dump(mode="json"),
            policy=policy,
            warnings=list(warnings),
            hosts=[HostRecord(address=each, name=each) for each in options.service_addresses],
        )
        session = Session(manifest, _timing(options, policy, now_ns))
        return cls(session, options, SessionFolder(root, manifest.id), reach, clock)

    @classmethod
    def resume(cls, manifest_path: Path, reach: Reach) -> Self:
        """Take over a session from its manifest, to fetch what its agents still hold."""
        manifest = read_manifest(manifest_path)
        if manifest.start_ns is None:
            raise SetupError(f"session {manifest.id} never started, so there is nothing to gather")
        clock = SteadyClock()
        options = RemoteProfilerSessionManagerOptions.model_validate(manifest.options)
        timing = _timing(options, manifest.policy, clock.now_ns())
        session = Session.resumed(manifest, timing, clock.now_ns())
        return cls(session, options, SessionFolder.holding(manifest_path), reach, clock)

    def stop(self) -> None:
        """End the window now, and gather as usual."""
        self._driver.post(StopRequested())

    def abandon(self) -> None:
        """Finish with what has arrived."""
        self._driver.post(AbandonRequested())

    def progress(self) -> list[HostProgress]:
        now_ns, received = self._clock.now_ns(), self._driver.received_bytes
        return [
            host_progress(self.session, host, received.get(address, {}), now_ns)
            for address, host in self.session.hosts.items()
        ]

    async def run(self) -> Manifest:
        """Return the final manifest. Only a folder that cannot be written raises: SetupError."""
        with self.folder.claimed():
            async with aclosing(self._driver):
                if error := await self._save(self.session.manifest()):
                    raise SetupError(f"{error}; choose another folder")
                await self._driver.run()
                return await self._conclude(self.session.manifest())

    async def _conclude(self, manifest: Manifest) -> Manifest:
        if abs(step_ns := self._clock.wall_step_ns()) > _NOTABLE_STEP_NS:
            manifest.warnings.append(
                f"the coordinator's clock stepped by {format_ns(step_ns)}; the alignment is "
                "unaffected, and all times are on the clock as it ran before"
            )
        # Agents may forget their traces only once a crash could no longer orphan our copies.
        error = await self._save(manifest.model_copy(update={"state": State.RUNNING}))
        async with asyncio.TaskGroup() as group:
            if not error:
                group.create_task(self._driver.acknowledge(), name="acknowledge")
            await in_thread(merge_session, manifest, self.folder)
        if error := await self._save(manifest):
            manifest.errors.append(error)
            manifest.state = State.PARTIAL if manifest.state is State.COMPLETE else manifest.state
        return manifest

    async def _save(self, manifest: Manifest) -> str | None:
        """Return what went wrong, if anything did."""
        try:
            await in_thread(self.folder.save, manifest)
        except OSError as error:
            return f"cannot write the manifest in {self.folder.path} ({error.strerror})"
        return None


def _timing(options: RemoteProfilerSessionManagerOptions, policy: Policy, now_ns: int) -> Timing:
    return Timing(
        created_ns=now_ns,
        duration_ms=options.profiler_options.duration_ms,
        limit_ms=options.max_session_duration_ms,
        delay_ms=options.delay_ms,
        start_timestamp_ns=options.profiler_options.start_timestamp_ns,
        wait_ms=policy.wait_ms,
        cap_ms=policy.cap_ms,
    )
