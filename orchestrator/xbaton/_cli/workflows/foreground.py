"""Running a session in the foreground: live progress, and the result."""

from pathlib import Path
from typing import TYPE_CHECKING

from xbaton._cli.exits import Exit, exit_for, print_result
from xbaton._cli.render.live import show_progress
from xbaton._cli.render.session import gather_command, print_session
from xbaton._cli.render.terminal import console
from xbaton._engine.links.link import ConnectionSettings
from xbaton._library.planning import Plan
from xbaton._library.running import analyse_locally, remove_local_copy, run_plan
from xbaton._model.manifest import Manifest
from xbaton._storage.folder import SessionFolder

if TYPE_CHECKING:
    from xbaton_xspace._analysis.report import Report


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
    errors = console(stderr=True)
    return run_plan(
        plan, connection, lambda running: show_progress(running.progress, errors), say=errors.print
    )


def show_session(manifest: Manifest, root: Path, *, as_json: bool) -> "Report | None":
    """Print a session's JSON, or else its result and the verdict on the traces under `root`."""
    if as_json:
        print_result(manifest.to_json())
        return None
    from xbaton._cli.workflows.closing_verdict import VerdictPrinter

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
