"""Running a session in the foreground: signals, live progress, and the result."""

import asyncio
import resource
import shlex
import signal
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

from xbaton._cli.exits import Exit, exit_for, print_result, refusing
from xbaton._cli.render.live import show_progress
from xbaton._cli.render.session import gather_command, print_session
from xbaton._cli.render.terminal import console
from xbaton._clock import Clock
from xbaton._engine.coordinator import Coordinator
from xbaton._engine.finishing import tidy_folder, upload_session
from xbaton._engine.links.connecting import grpc_links
from xbaton._engine.links.link import ConnectionSettings
from xbaton._model.manifest import Manifest
from xbaton._model.options.models import ProfileOptions
from xbaton._storage.bucket import Bucket, StorageError
from xbaton._storage.folder import SessionFolder
from xbaton._storage.session_storage import SessionStorage
from xbaton_core.problems import Code, problem
from xbaton_core.tasks import with_helpers

if TYPE_CHECKING:
    from xbaton_xspace._analysis.report import Report


def run_session(
    initial: Manifest,
    root: Path,
    connection: ConnectionSettings,
    *,
    as_json: bool,
    upload_to: str | None = None,
    options: ProfileOptions | None = None,
) -> Exit:
    """Run a pending session, or finish an armed one, and show the result. May raise SetupError."""
    manifest = finish_session(initial, root, connection, upload_to=upload_to, options=options)
    try:
        show_session(manifest, root, as_json=as_json)
    finally:
        remove_local_copy(manifest, root)
    return exit_for(manifest.state)


def remove_local_copy(manifest: Manifest, root: Path) -> None:
    """Remove a session's folder, if the session is in a bucket."""
    if manifest.location:
        tidy_folder(manifest, folder := SessionFolder(root, manifest.id))
        for parent in folder.path.parents[:3]:
            with suppress(OSError):  # The staging folder holds other files too.
                parent.rmdir()


def finish_session(
    initial: Manifest,
    root: Path,
    connection: ConnectionSettings,
    *,
    upload_to: str | None = None,
    options: ProfileOptions | None = None,
) -> Manifest:
    """Capture, gather, merge and upload. The local copy stays, for the analysis."""
    allow_many_connections()
    with refusing(StorageError):
        bucket = Bucket(upload_to) if upload_to else None
    storage = SessionStorage(SessionFolder(root, initial.id), bucket)
    if initial.report_file:
        asyncio.run(storage.recover_report(initial))
    coordinator = Coordinator(initial, storage, connection, Clock(), grpc_links(), options=options)
    if initial.start_ns and coordinator.session.timing.is_open_ended:
        coordinator.stop()
    manifest = asyncio.run(_run(coordinator))
    if bucket:
        _upload(manifest, storage.folder, bucket.url)
    return manifest


def show_session(manifest: Manifest, root: Path, *, as_json: bool) -> "Report | None":
    """Print a session's JSON, or else its result and the verdict on the traces under `root`."""
    if as_json:
        print_result(manifest.to_json())
        return None
    from xbaton._cli.workflows.closing_verdict import VerdictPrinter, analyse_locally

    printer = VerdictPrinter()
    # The summary is left out, since the verdict that follows repeats it.
    shown, where = (
        manifest.model_copy(update={"summary": None}),
        None if manifest.location else root,
    )
    print_session(shown, where, gather_command(manifest, root))
    if not manifest.has_data:
        return None
    run = SessionFolder(root, manifest.id).path
    return printer.print_verdict(lambda: analyse_locally(manifest, run))


def allow_many_connections() -> None:
    """Raise the limit on file descriptors: each host takes one, and the usual limit is 1,024."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    with suppress(ValueError, OSError):
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, min(hard, 1 << 20)), hard))


async def _run(coordinator: Coordinator) -> Manifest:
    errors = console(stderr=True)
    interrupted = False

    def interrupt() -> None:
        nonlocal interrupted
        if interrupted:
            coordinator.abandon()
        else:
            interrupted = True
            coordinator.stop()
            errors.print("Stopping and gathering. Ctrl-C again to keep only what has arrived.")

    # SIGHUP, as when ssh drops, also stops and gathers, unless nohup has it ignored.
    hang_up = [] if signal.getsignal(signal.SIGHUP) is signal.SIG_IGN else [signal.SIGHUP]
    for number in signal.SIGINT, signal.SIGTERM, *hang_up:
        asyncio.get_running_loop().add_signal_handler(number, interrupt)
    return await with_helpers(coordinator.run(), show_progress(coordinator.progress, errors))


def _upload(manifest: Manifest, folder: SessionFolder, url: str) -> None:
    console(stderr=True).print(f"Uploading to {url}")
    if failure := asyncio.run(upload_session(manifest, folder, url)):
        retry = shlex.join(["xbaton", "gather", str(folder.path), "--out", url])
        manifest.add_error(problem(Code.UPLOAD_FAILED, cause=failure, command=retry))
        with suppress(OSError):
            tidy_folder(manifest, folder)
