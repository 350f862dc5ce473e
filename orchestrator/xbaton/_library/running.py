"""Running a planned session in a process that is ours: a command's, or the Python API's child."""

import asyncio
import resource
import shlex
import signal
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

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


def stop_on_signals(coordinator: Coordinator, on_stop: Callable[[], None] = lambda: None) -> None:
    """Until the running loop ends, a first signal stops the session, and a second abandons it."""
    is_stopping = False

    def interrupt() -> None:
        nonlocal is_stopping
        if is_stopping:
            coordinator.abandon()
        else:
            is_stopping = True
            coordinator.stop()
            on_stop()

    # SIGHUP, as when ssh drops, also stops and gathers, unless nohup has it ignored.
    hang_up = [] if signal.getsignal(signal.SIGHUP) is signal.SIG_IGN else [signal.SIGHUP]
    for number in signal.SIGINT, signal.SIGTERM, *hang_up:
        asyncio.get_running_loop().add_signal_handler(number, interrupt)


async def upload(manifest: Manifest, folder: SessionFolder, url: str) -> None:
    """Copy an ended session to a bucket, or note why that failed. The local copy stays."""
    if failure := await upload_session(manifest, folder, url):
        retry = shlex.join(["xbaton", "gather", str(folder.path), "--out", url])
        manifest.add_error(problem(Code.UPLOAD_FAILED, cause=failure, command=retry))
        with suppress(OSError):
            tidy_folder(manifest, folder)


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
