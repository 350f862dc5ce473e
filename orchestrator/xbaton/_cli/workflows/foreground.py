"""Running a session in the foreground: live progress, and the result."""

import asyncio
from pathlib import Path
from typing import TYPE_CHECKING

from xbaton._cli.exits import Exit, exit_for, print_result
from xbaton._cli.render.live import show_progress
from xbaton._cli.render.session import gather_command, print_session
from xbaton._cli.render.terminal import console
from xbaton._engine.coordinator import Coordinator
from xbaton._engine.links.link import ConnectionSettings
from xbaton._library.planning import Plan
from xbaton._library.running import allow_many_connections as allow_many_connections  # noqa: PLC0414
from xbaton._library.running import coordinator_for, remove_local_copy, stop_on_signals, upload
from xbaton._model.manifest import Manifest
from xbaton._storage.folder import SessionFolder
from xbaton_core.tasks import with_helpers

if TYPE_CHECKING:
    from xbaton_xspace._analysis.report import Report

_STOPPING = "Stopping and gathering. Ctrl-C again to keep only what has arrived."


def run_session(
    initial: Manifest,
    root: Path,
    connection: ConnectionSettings,
    *,
    as_json: bool,
    upload_to: str | None = None,
) -> Exit:
    return run_and_show(Plan(initial, root, upload_to), connection, as_json=as_json)


def finish_session(initial: Manifest, root: Path, connection: ConnectionSettings) -> Manifest:
    return run_with_progress(Plan(initial, root), connection)


def run_and_show(plan: Plan, connection: ConnectionSettings, *, as_json: bool) -> Exit:
    """Run a pending session, or finish an armed one, and show the result. May raise SetupError."""
    manifest = run_with_progress(plan, connection)
    try:
        show_session(manifest, plan.root, as_json=as_json)
    finally:
        remove_local_copy(manifest, plan.root)
    return exit_for(manifest.state)


def run_with_progress(plan: Plan, connection: ConnectionSettings) -> Manifest:
    """Capture, gather, merge and upload. The local copy stays, for the analysis."""
    allow_many_connections()
    coordinator = coordinator_for(plan, connection)
    manifest = asyncio.run(_run(coordinator))
    if bucket := coordinator.storage.bucket:
        console(stderr=True).print(f"Uploading to {bucket.url}")
        asyncio.run(upload(manifest, plan.folder, bucket.url))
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


async def _run(coordinator: Coordinator) -> Manifest:
    errors = console(stderr=True)
    stop_on_signals(coordinator, lambda: errors.print(_STOPPING))
    return await with_helpers(coordinator.run(), show_progress(coordinator.progress, errors))
