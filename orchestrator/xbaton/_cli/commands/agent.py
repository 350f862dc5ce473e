"""`xbaton agent`."""

from pathlib import Path
from typing import TYPE_CHECKING

import click

from xbaton._cli import flags
from xbaton._cli.exits import fail, refusing

if TYPE_CHECKING:
    from xbaton_agent._serving.server import AgentSettings
    from xbaton_core.address import Address
    from xbaton_core.rpc.security import Security


@click.command(short_help="Run beside a job, and record it when asked.")
@click.option(
    "--listen",
    metavar="HOST:PORT",
    default="127.0.0.1:8471",
    help="Where coordinators reach it. Port 0 picks one.",
)
@click.option(
    "--name", metavar="NAME", help="What results call this host.  [default: its own name]"
)
@flags.repeatable(
    "--target", "targets", "HOST:PORT", "A JAX or TensorFlow profiler server. Repeatable."
)
@flags.socket
@click.option(
    "--socket-mode",
    type=click.Choice(["600", "660", "666"]),
    default="660",
    help="Who may attach: this user, its group too, or all who can reach the socket's folder.",
)
@click.option(
    "--sample-stacks", is_flag=True, help="Add Python stacks, by py-spy. Needs ptrace rights."
)
@flags.repeatable(
    "--debugger-dump", "dumps", "DIR", "A TensorFlow debugger dump to collect from. Repeatable."
)
@click.option(
    "--spool",
    type=flags.PATH,
    metavar="DIR",
    help="Where traces wait.  [default: in the temporary folder]",
)
@click.option(
    "--quota",
    "quota_bytes",
    type=flags.SIZE,
    default="8GB",
    help="The most that the spool may hold.",
)
@click.option(
    "--keep",
    "keep_ms",
    type=flags.POSITIVE_TIME,
    default="1h",
    help="How long to keep a result that nobody fetched.",
)
@click.option(
    "--grace",
    "grace_ms",
    type=flags.TIME,
    default="10s",
    help="When told to exit, how long to wait for a handover.",
)
@flags.security
@click.option(
    "--insecure", is_flag=True, help="Listen beyond loopback with no token or mutual TLS."
)
def agent(
    *,
    listen: str,
    name: str | None,
    targets: tuple[str, ...],
    socket_path: Path | None,
    socket_mode: str,
    sample_stacks: bool,
    dumps: tuple[str, ...],
    spool: Path | None,
    quota_bytes: int,
    keep_ms: int,
    grace_ms: int,
    security: "Security",
    insecure: bool,
) -> None:
    """Run beside a job, and record it on a coordinator's order.

    The agent also samples the host's CPU, memory, disk and network during each capture.
    """
    import asyncio
    import socket

    from xbaton._cli.logs import configure_logging
    from xbaton_agent._serving.server import AgentSettings
    from xbaton_core.status import SetupError

    with refusing(SetupError):
        settings = AgentSettings(
            listen=_address("--listen", listen),
            name=name or socket.gethostname(),
            targets=tuple(dict.fromkeys(_address("--target", text) for text in targets)),
            socket=socket_path,
            socket_mode=int(socket_mode, 8),
            sample_stacks=sample_stacks,
            dumps=tuple(Path(folder).absolute() for folder in dumps),
            spool=spool,
            quota_bytes=quota_bytes,
            keep_s=keep_ms / 1000,
            grace_s=grace_ms / 1000,
            security=security,
            insecure=insecure,
        )
        configure_logging()
        asyncio.run(_serve_until_signalled(settings))


def _address(flag: str, text: str) -> "Address":
    from xbaton_core.address import Address

    try:
        return Address.parse(text, any_port=flag == "--listen")
    except ValueError as error:
        fail(f"{flag}: {error}")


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
