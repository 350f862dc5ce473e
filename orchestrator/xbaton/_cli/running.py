"""Running a session in the foreground: signals, live progress, and the result."""

import asyncio
import resource
import shlex
import signal
from contextlib import suppress

from xbaton._cli.exits import Exit, exit_for, print_result
from xbaton._cli.live import show_progress
from xbaton._cli.report import print_session
from xbaton._cli.terminal import console
from xbaton._coordinator import Coordinator
from xbaton._folder import SessionFolder
from xbaton._manifest import Manifest
from xbaton_agent._tasks import attended


def run_session(coordinator: Coordinator, *, as_json: bool, upload_to: str | None = None) -> Exit:
    allow_many_connections()
    manifest = asyncio.run(_run(coordinator))
    if upload_to:
        asyncio.run(_upload(manifest, coordinator.folder, upload_to))
    if as_json:
        print_result(manifest.to_json())
    else:
        print_session(manifest, None if manifest.location else coordinator.folder.root)
    return exit_for(manifest.state)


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
    return await attended(coordinator.run(), show_progress(coordinator.progress, errors))


async def _upload(manifest: Manifest, folder: SessionFolder, url: str) -> None:
    """Move a session to a bucket. The local copy stays if that fails, or if agents hold more."""
    from xbaton._bucket import Bucket, StorageError

    console(stderr=True).print(f"Uploading to {url}")
    try:
        bucket = Bucket(url)
        await bucket.upload(manifest, folder)
    except StorageError as error:
        retry = shlex.join(["xbaton", "gather", str(folder.path), "--out", url])
        manifest.add_error(f"{error}; the local copy is kept, and `{retry}` tries again")
        with suppress(OSError):
            folder.save(manifest)
        return
    manifest.location = bucket.url
    if not any(host.holds_more for host in manifest.hosts):
        folder.remove()
        for parent in folder.path.parents[:3]:
            with suppress(OSError):  # It holds something else.
                parent.rmdir()
