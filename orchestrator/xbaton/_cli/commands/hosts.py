from typing import TYPE_CHECKING

import click

from xbaton._cli import flags
from xbaton._cli.exits import Exit, fail, print_json

if TYPE_CHECKING:
    from xbaton._cli.workflows.remote import Remote


@click.command(short_help="Show the health and clock of a daemon's hosts.")
@flags.named("--group", help="Show only this group, or its jobs.")
@flags.as_json
@flags.remote
def hosts(*, group: str | None, as_json: bool, remote: "Remote") -> None:
    """Show the health and clock of each host in a daemon's groups.

    The exit status is 3 if a host cannot be captured.
    """
    from xbaton._cli.render.listings import print_hosts
    from xbaton_core.text import first_few

    known = remote.connection.call("GET", "/groups")["groups"]
    groups = [each for each in known if not group or group in (each["name"], each.get("parent"))]
    if group and not groups:
        names = first_few([each["name"] for each in known]) or "none now"
        fail(f"--group: there is no such group; the groups are {names}")
    if as_json:
        print_json({"groups": groups})
    else:
        print_hosts(groups)
    if any(each.get("error") or any(host["error"] for host in each["hosts"]) for each in groups):
        raise SystemExit(Exit.PARTIAL)
