from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from xbaton._cli import flags
from xbaton._cli.exits import fail

if TYPE_CHECKING:
    from xbaton_agent._serving.server import AgentSettings

_MIN_HISTORY_MS, _MAX_HISTORY_MS = 60_000, 86_400_000


@click.command(short_help="Run beside a job, to watch and record it.")
@click.option(
    "--listen",
    metavar="HOST:PORT",
    default="127.0.0.1:8471",
    help="Where coordinators reach it. Port 0 picks one.",
)
@flags.named("--name", help="What results call this host.  [default: its own name]")
@flags.targets
@flags.socket
@click.option(
    "--socket-mode",
    type=click.Choice(["600", "660", "666"]),
    default="660",
    help="Who may attach: this user, its group too, or all who can reach the socket's folder.",
)
@flags.switch("--sample-stacks", help="Add Python stacks, by py-spy. Needs ptrace rights.")
@flags.repeatable(
    "--debugger-dump", "dumps", "DIR", "A TensorFlow debugger dump to collect from. Repeatable."
)
@flags.folder("--spool", help="Where traces wait.  [default: in the temporary folder]")
@flags.quota(default="8GB")
@flags.positive_time(
    "--keep", "keep_ms", default="1h", help="How long to keep a result that nobody fetched."
)
@flags.time(
    "--grace", "grace_ms", default="10s", help="When told to exit, how long to wait for a handover."
)
@flags.time(
    "--history", "history_ms", default="1h", help="How much of the past to keep; 0 for none."
)
@flags.security
@flags.switch("--insecure", help="Listen beyond loopback with no token or mutual TLS.")
def agent(
    *,
    listen: str,
    name: str | None,
    targets: tuple[str, ...],
    socket_mode: str,
    dumps: tuple[str, ...],
    keep_ms: int,
    grace_ms: int,
    history_ms: int,
    **rest: Any,  # noqa: ANN401  The other flags are named after the fields of AgentSettings.
) -> None:
    """Run beside a job, keep its history, and record it on a coordinator's order.

    The history has each step, the stacks of overdue ones, and the host's and GPUs' counters.
    """
    import asyncio
    import socket

    from xbaton_agent._serving.server import AgentSettings
    from xbaton_core.logs import configure_logging

    if history_ms and not _MIN_HISTORY_MS <= history_ms <= _MAX_HISTORY_MS:
        fail("--history must be from 1m to 24h, or 0 for none")
    settings = AgentSettings(
        listen=flags.parse_address("--listen", listen, any_port=True),
        name=name or socket.gethostname(),
        targets=tuple(dict.fromkeys(flags.parse_address("--target", text) for text in targets)),
        socket_mode=int(socket_mode, 8),
        dumps=tuple(Path(folder).absolute() for folder in dumps),
        keep_s=keep_ms / 1000,
        grace_s=grace_ms / 1000,
        history_s=history_ms / 1000,
        **rest,
    )
    configure_logging()
    asyncio.run(_serve_until_signalled(settings))


async def _serve_until_signalled(settings: "AgentSettings") -> None:
    import asyncio
    import signal

    from xbaton_agent._serving.server import serving

    signals = (signal.SIGINT, signal.SIGTERM)
    loop, told_to_exit = asyncio.get_running_loop(), asyncio.Event()
    for number in signals:
        loop.add_signal_handler(number, told_to_exit.set)
    async with serving(settings) as address:
        click.echo(f"xbaton agent {settings.name} is listening on {address}")
        await told_to_exit.wait()
        for number in signals:  # A second signal does not wait for the handover.
            loop.remove_signal_handler(number)
            signal.signal(number, signal.SIG_DFL)
