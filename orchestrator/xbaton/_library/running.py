"""Running a planned session in a process that is ours: a command's, or the Python API's child."""

import asyncio
import resource
import shlex
import signal
from collections.abc import Callable, Coroutine
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

from xbaton._clock import Clock
from xbaton._engine.coordinator import Coordinator
from xbaton._engine.finishing import tidy_folder, upload_session
from xbaton._engine.links.connecting import grpc_links
from xbaton._engine.links.link import ConnectionSettings
from xbaton._library.planning import Plan
from xbaton._model.manifest import Manifest
from xbaton._storage.bucket import Bucket, StorageError
from xbaton._storage.folder import SessionFolder
from xbaton._storage.session_storage import SessionStorage
from xbaton_core.problems import Code, problem
from xbaton_core.status import SetupError
from xbaton_core.tasks import with_helpers

if TYPE_CHECKING:
    from xbaton_xspace._analysis.report import Report


def run_plan(
    plan: Plan,
    connection: ConnectionSettings,
    *watchers: Callable[[Coordinator], Coroutine[Any, Any, object]],
    say: Callable[[str], None] = lambda _: None,
) -> Manifest:
    """Capture, gather, merge and upload, with `watchers` running meanwhile. May raise SetupError.

    The local copy stays, for the analysis.
    """
    allow_many_connections()
    coordinator = coordinator_for(plan, connection)

    async def run() -> Manifest:
        _stop_on_signals(coordinator, say)
        return await with_helpers(coordinator.run(), *(watch(coordinator) for watch in watchers))

    manifest = asyncio.run(run())
    if bucket := coordinator.storage.bucket:
        say(f"Uploading to {bucket.url}")
        asyncio.run(_upload(manifest, plan.folder, bucket.url))
    return manifest


def coordinator_for(plan: Plan, connection: ConnectionSettings) -> Coordinator:
    """Return the coordinator, for the caller to run on its own loop. May raise SetupError."""
    try:
        bucket = Bucket(plan.upload_to) if plan.upload_to else None
    except StorageError as error:
        raise SetupError(str(error)) from None
    manifest, storage = plan.manifest, SessionStorage(plan.folder, bucket)
    if manifest.report_file:  # Only a session that is gathered again has one.
        asyncio.run(storage.recover_report(manifest))
    links = grpc_links()
    coordinator = Coordinator(manifest, storage, connection, Clock(), links, options=plan.options)
    if manifest.start_ns and coordinator.session.timing.is_open_ended:
        coordinator.stop()
    return coordinator


def _stop_on_signals(coordinator: Coordinator, say: Callable[[str], None]) -> None:
    """Until the running loop ends, a first signal stops the session, and a second abandons it."""
    is_stopping = False

    def interrupt() -> None:
        nonlocal is_stopping
        if is_stopping:
            coordinator.abandon()
        else:
            is_stopping = True
            coordinator.stop()
            say("Stopping and gathering. Ctrl-C again to keep only what has arrived.")

    # SIGHUP, as when ssh drops, also stops and gathers, unless nohup has it ignored.
    hang_up = [] if signal.getsignal(signal.SIGHUP) is signal.SIG_IGN else [signal.SIGHUP]
    for number in signal.SIGINT, signal.SIGTERM, *hang_up:
        asyncio.get_running_loop().add_signal_handler(number, interrupt)


async def _upload(manifest: Manifest, folder: SessionFolder, url: str) -> None:
    """Copy an ended session to a bucket, or note why that failed. The local copy stays."""
    if failure := await upload_session(manifest, folder, url):
        retry = shlex.join(["xbaton", "gather", str(folder.path), "--out", url])
        manifest.add_error(problem(Code.UPLOAD_FAILED, cause=failure, command=retry))
        with suppress(OSError):
            tidy_folder(manifest, folder)


def analyse_locally(manifest: Manifest, run: Path) -> "Report":
    """Report on a session that has just ended. Raise LookupError if its traces are not here."""
    from xbaton._traces.sessions import analyse_session, stored_report

    is_covered = all(source.in_report for source in manifest.recorded_sources)
    if is_covered and (report := stored_report(manifest, run)):
        return report
    are_here = [(run / Path(source.files[0]).name).exists() for source in manifest.stored_sources]
    if manifest.location and are_here and not (any(are_here) or manifest.report_file):
        raise LookupError("the traces are in the bucket, and no merge brought them here")
    return analyse_session(manifest, run)


def remove_local_copy(manifest: Manifest, root: Path) -> None:
    """Remove a session's folder, if the session is in a bucket."""
    if manifest.location:
        tidy_folder(manifest, folder := SessionFolder(root, manifest.id))
        for parent in folder.path.parents[:3]:
            with suppress(OSError):  # The staging folder holds other files too.
                parent.rmdir()


def allow_many_connections() -> None:
    """Raise the limit on file descriptors: each host takes one, and the usual limit is 1,024."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    with suppress(ValueError, OSError):
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, min(hard, 1 << 20)), hard))
