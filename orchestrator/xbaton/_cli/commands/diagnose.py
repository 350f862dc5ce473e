from pathlib import Path
from typing import TYPE_CHECKING

import click

from xbaton._cli import flags
from xbaton._cli.exits import fail
from xbaton._storage.layout import DEFAULT_OUT

if TYPE_CHECKING:
    from xbaton._engine.links.link import ConnectionSettings


@click.command(
    short_help="Say why a job hangs, stalled, slowed down or died.", epilog=flags.ADDRESS_FORMS
)
@click.argument("addresses", nargs=-1, metavar="[ADDRESS]...")
@flags.positive_time("--since", "since_ms", default="10m", help="How far back to look.")
@click.option(
    "--pid",
    "pids",
    type=click.IntRange(1, 2**22),
    metavar="PID",
    multiple=True,
    help="A process on this machine that has no hook. It needs py-spy, and no agent. Repeatable.",
)
@click.option(
    "--out", metavar="DIR", help=f"A folder, or s3:// or gs:// URL.  [default: {DEFAULT_OUT}]"
)
@flags.switch("--json", "as_json", help="Print the report as JSON, and nothing else.")
@flags.fetch
@flags.labels
@flags.url("--coordinator", help="Have this daemon diagnose. --out then downloads.")
@flags.named("--group", help="One of the daemon's groups, instead of addresses.")
@flags.api_token_file
@flags.connection
def diagnose(
    *,
    addresses: tuple[str, ...],
    since_ms: int,
    pids: tuple[int, ...],
    out: str | None,
    as_json: bool,
    fetch: str,
    labels: dict[str, str],
    coordinator: str | None,
    group: str | None,
    api_token_file: Path | None,
    connection: "ConnectionSettings",
) -> None:
    """Say what went wrong with a job: which rank, at which line, and who only waits.

    It reads the history that agents keep and starts no profiler, so it works on a hung job and
    during a capture. With no ADDRESS, it asks the agent on this machine.
    """
    from xbaton._cli.workflows.diagnosing import diagnose_here, diagnose_through_daemon
    from xbaton._library.arguments import MAX_SINCE_MS
    from xbaton._model.manifest import FetchMode, Policy

    if since_ms > MAX_SINCE_MS:
        fail("--since is at most 24h, the most that an agent can keep")
    if group and addresses:
        fail("--group names the hosts already; give no addresses")
    if pids and (coordinator or group):
        fail("--pid looks at this machine, which a daemon cannot; drop --coordinator and --group")
    if pids and fetch != FetchMode.ALL:
        fail("--pid has no agent that could keep what --fetch leaves; drop one")
    if not (coordinator or group):
        policy, pids = Policy(since_ms=since_ms, fetch=FetchMode(fetch)), tuple(dict.fromkeys(pids))
        status = diagnose_here(addresses, pids, policy, labels, out, connection, as_json=as_json)
        raise SystemExit(status)

    from xbaton._cli.workflows.remote import talking_to

    request = {"since_ms": since_ms, "labels": labels, "group": group}
    if fetch != FetchMode.ALL:  # An older daemon would refuse the field.
        request["fetch"] = fetch
    with talking_to(coordinator, api_token_file, connection.security.ca) as remote:
        status = diagnose_through_daemon(remote, addresses, request, out, as_json=as_json)
    raise SystemExit(status)
