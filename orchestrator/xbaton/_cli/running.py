"""Running a session in the foreground: signals, live progress, and the result."""

import asyncio
import resource
import signal
from contextlib import suppress

import click

from xbaton._cli.exits import Exit
from xbaton._cli.live import show_progress
from xbaton._cli.report import print_session
from xbaton._cli.terminal import console
from xbaton._coordinator import Coordinator
from xbaton._manifest import Manifest, State
from xbaton_agent._tasks import attended

_EXITS = {State.COMPLETE: Exit.COMPLETE, State.PARTIAL: Exit.PARTIAL}


def run_session(coordinator: Coordinator, *, as_json: bool) -> Exit:
    _allow_many_connections()
    manifest = asyncio.run(_run(coordinator))
    if as_json:
        click.echo(manifest.to_json())
    else:
        print_session(manifest, coordinator.folder.root)
    return _EXITS.get(manifest.state, Exit.FAILED)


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

    for number in (signal.SIGINT, signal.SIGTERM):
        asyncio.get_running_loop().add_signal_handler(number, interrupt)
    return await attended(coordinator.run(), show_progress(coordinator, errors))


def _allow_many_connections() -> None:
    """Each host takes a descriptor, and the usual soft limit is 1,024."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    with suppress(ValueError, OSError):
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, min(hard, 1 << 20)), hard))
