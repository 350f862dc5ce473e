"""Running a session in the foreground: signals, live progress, and the result."""

import asyncio
import resource
import shlex
import signal
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

from xbaton._cli.exits import Exit, exit_for, print_result
from xbaton._cli.render.live import show_progress
from xbaton._cli.render.session import print_session
from xbaton._cli.render.terminal import console
from xbaton._engine.coordinator import Coordinator
from xbaton._engine.links.link import ConnectionSettings
from xbaton._model.manifest import Manifest
from xbaton._model.options.models import ProfileOptions
from xbaton._storage.bucket import Bucket, StorageError
from xbaton._storage.folder import SessionFolder
from xbaton._storage.session_storage import SessionStorage
from xbaton_core.status import SetupError
from xbaton_core.tasks import with_helpers

if TYPE_CHECKING:
    from xbaton_xspace._analysis.report import Report


def run_session(
    begun: Manifest,
    root: Path,
    reach: ConnectionSettings,
    *,
    as_json: bool,
    upload_to: str | None = None,
    options: ProfileOptions | None = None,
) -> Exit:
    """Run a pending session, or finish one that was armed, and show it. Raise SetupError."""
    manifest = finish_session(begun, root, reach, upload_to=upload_to, options=options)
    try:
        show_session(manifest, root, as_json=as_json)
    finally:
        if manifest.location:
            _remove(SessionFolder(root, manifest.id))
    return exit_for(manifest.state)


def finish_session(
    begun: Manifest,
    root: Path,
    reach: ConnectionSettings,
    *,
    upload_to: str | None = None,
    options: ProfileOptions | None = None,
) -> Manifest:
    allow_many_connections()
    storage = SessionStorage(SessionFolder(root, begun.id), _bucket_at(upload_to))
    coordinator = Coordinator(begun, storage, reach, options=options)
    if begun.start_ns and coordinator.session.timing.is_open_ended:
        coordinator.stop()
    manifest = asyncio.run(_run(coordinator))
    if storage.bucket:
        asyncio.run(_upload(manifest, storage, storage.bucket))
    return manifest


def show_session(manifest: Manifest, root: Path, *, as_json: bool) -> "Report | None":
    """Print where its files are, and then the verdict on those that `root` holds."""
    if as_json:
        print_result(manifest.to_json())
        return None
    from xbaton._cli.workflows.closing_verdict import Epilogue, analysed_here

    epilogue = Epilogue()
    print_session(manifest, None if manifest.location else root)
    if not manifest.stored_sources:
        return None
    run = SessionFolder(root, manifest.id).path
    return epilogue.print_verdict(lambda: analysed_here(manifest, run))


def allow_many_connections() -> None:
    """Each host takes a descriptor, and the usual soft limit is 1,024."""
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

    # A hang-up, as when ssh drops, keeps the data too; under nohup it stays ignored.
    hang_up = [] if signal.getsignal(signal.SIGHUP) is signal.SIG_IGN else [signal.SIGHUP]
    for number in signal.SIGINT, signal.SIGTERM, *hang_up:
        asyncio.get_running_loop().add_signal_handler(number, interrupt)
    return await with_helpers(coordinator.run(), show_progress(coordinator.progress, errors))


def _bucket_at(url: str | None) -> Bucket | None:
    try:
        return Bucket(url) if url else None
    except StorageError as error:
        raise SetupError(str(error)) from None


async def _upload(manifest: Manifest, storage: SessionStorage, bucket: Bucket) -> None:
    """Copy the rest of a session to its bucket, noting in `manifest` what came of that."""
    folder = storage.folder
    console(stderr=True).print(f"Uploading to {bucket.url}")
    try:
        await storage.upload(manifest, bucket)
    except StorageError as error:
        retry = shlex.join(["xbaton", "gather", str(folder.path), "--out", bucket.url])
        manifest.add_error(f"{error}; the local copy is kept, and `{retry}` tries again")
        with suppress(OSError):
            folder.save(manifest)
        return
    manifest.settle_at(bucket.url)


def _remove(folder: SessionFolder) -> None:
    folder.remove()
    for parent in folder.path.parents[:3]:
        with suppress(OSError):  # It holds something else.
            parent.rmdir()
