from typing import TYPE_CHECKING

import click

from xbaton._cli import flags
from xbaton._cli.exits import Exit, print_json

if TYPE_CHECKING:
    from xbaton._cli.workflows.remote import Remote


@click.command(short_help="List the jobs that a daemon has found, and the nodes at fault.")
@click.option(
    "--ended",
    type=click.IntRange(0, 2000),
    default=10,
    metavar="N",
    help="Also list this many of the jobs that have ended.",
)
@flags.as_json
@flags.remote
def jobs(*, ended: int, as_json: bool, remote: "Remote") -> None:
    """List the jobs of a daemon's `per_job` groups, each with its step time and last finding, and
    then the nodes that findings have blamed in the last week.

    The exit status is 3 if the list may be incomplete.
    """
    from xbaton._cli.render.jobs import print_jobs

    found = remote.connection.call("GET", f"/jobs?ended={ended}")
    found["nodes"] = remote.connection.call("GET", "/nodes")["nodes"]
    (print_json if as_json else print_jobs)(found)
    if found["warnings"]:
        raise SystemExit(Exit.PARTIAL)
