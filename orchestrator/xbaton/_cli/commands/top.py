from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

import click

from xbaton._cli import flags
from xbaton._cli.exits import fail

if TYPE_CHECKING:
    from xbaton._engine.links.link import ConnectionSettings


@click.command(short_help="Show what each rank is doing, live.", epilog=flags.ADDRESS_FORMS)
@click.argument("addresses", nargs=-1, metavar="[ADDRESS]...")
@flags.as_json
@flags.url("--coordinator", help="Ask this daemon, instead of the agents.")
@flags.named("--group", help="One of the daemon's groups, instead of addresses.")
@flags.api_token_file
@flags.connection
def top(
    *,
    addresses: tuple[str, ...],
    as_json: bool,
    coordinator: str | None,
    group: str | None,
    api_token_file: Path | None,
    connection: "ConnectionSettings",
) -> None:
    """Show each rank's step, step time, memory, GPU use and state, the odd ones first. No job is
    touched. Without an ADDRESS, this machine's agent is asked.

    On a terminal the table is live until Ctrl-C. Otherwise, and with --json, it is printed once;
    the exit status is then 3 if a host gave no report, or 1 if no process is known either.
    """
    if addresses and (coordinator or group):
        fail("a daemon shows its own groups; give either addresses, or --group")
    with suppress(KeyboardInterrupt):
        from xbaton._cli.workflows.top import top_of_group, top_of_hosts

        if not (coordinator or group):
            raise SystemExit(top_of_hosts(addresses, connection, as_json=as_json))

        from xbaton._cli.workflows.remote import talking_to

        with talking_to(coordinator, api_token_file, connection.security.ca) as remote:
            raise SystemExit(top_of_group(remote.connection, group, as_json=as_json))
