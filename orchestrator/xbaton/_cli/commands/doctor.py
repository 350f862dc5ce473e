from pathlib import Path
from typing import TYPE_CHECKING

import click

from xbaton._cli import flags
from xbaton._cli.exits import fail

if TYPE_CHECKING:
    from xbaton._engine.links.link import ConnectionSettings


@click.command(
    short_help="Check that hosts can be captured, and say how to fix those that cannot.",
    epilog=flags.ADDRESS_FORMS,
)
@click.argument("addresses", nargs=-1, metavar="[ADDRESS]...")
@flags.file("--config", help="Check a daemon's groups instead, with its credentials.")
@flags.as_json
@flags.connection
def doctor(
    *,
    addresses: tuple[str, ...],
    config: Path | None,
    as_json: bool,
    connection: "ConnectionSettings",
) -> None:
    """Check that each host resolves, connects and authenticates, and show its version, sources
    and clock. No job is touched. Without an ADDRESS, this machine's agent is checked.

    The exit status is 3 if some hosts fail a check, and 1 if all do.
    """
    from xbaton._cli.workflows.addresses import read_arguments
    from xbaton._cli.workflows.doctor import diagnose
    from xbaton._discovery.queries import AGENT_PORT

    if not config:
        wanted = read_arguments(addresses or [f"127.0.0.1:{AGENT_PORT}"])
        raise SystemExit(diagnose(wanted, connection, for_daemon=False, as_json=as_json))

    from xbaton._daemon.config.settings import load_settings

    if addresses:
        fail("--config names the hosts already; give no addresses")
    settings = load_settings(config)
    by_name = {**settings.config.members, **settings.queries, **settings.job_queries}
    if not (groups := list(by_name.values())):
        fail(f"{config} has no groups, so there is nothing to check; give addresses instead")
    raise SystemExit(diagnose(groups, settings.connection, for_daemon=True, as_json=as_json))
