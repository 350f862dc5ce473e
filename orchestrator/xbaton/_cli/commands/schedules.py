from pathlib import Path
from typing import TYPE_CHECKING

import click

from xbaton._cli import flags
from xbaton._cli.exits import fail, print_json

if TYPE_CHECKING:
    from xbaton._cli.workflows.remote import Remote


@click.group(
    invoke_without_command=True, short_help="Show a daemon's schedules, or run one of them now."
)
@flags.as_json
@flags.remote
def schedules(*, as_json: bool, remote: "Remote") -> None:
    """Show when each of a daemon's schedules fires next, and why any capture was skipped."""
    context = click.get_current_context()
    if command := context.invoked_subcommand:  # Flags before its name count as its own.
        context.default_map = {command: {name: on for name, on in context.params.items() if on}}
        return
    from xbaton._cli.render.listings import print_schedules

    reply = remote.connection.call("GET", "/schedules")
    if as_json:
        print_json(reply)
    else:
        print_schedules(reply["schedules"])


@schedules.command(short_help="Run a schedule now, and show its verdict.")
@click.argument("name")
@click.option("--out", metavar="DIR", help="Also download the result to this folder.")
@flags.as_json
@flags.remote
def run(*, name: str, out: str | None, as_json: bool, remote: "Remote") -> None:
    """Run a schedule now, with its options and labels, and show the session's verdict.

    The session queues for its hosts like any other. The schedule's next firing stays as it is.
    """
    from xbaton._model.destinations import local_path_fault

    if cause := out and local_path_fault(out):
        fail(f"--out: {cause}")
    folder = Path(out).expanduser() if out else None
    raise SystemExit(remote.follow(remote.client.run_schedule(name), folder, as_json=as_json))
