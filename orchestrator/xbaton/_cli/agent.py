"""`xbaton agent`."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from xbaton._cli import flags
from xbaton._cli.exits import fail, refusing

if TYPE_CHECKING:
    from xbaton_agent._address import Address
    from xbaton_agent._server import AgentSettings


def agent(
    listen: Annotated[
        str,
        typer.Option(metavar="HOST:PORT", help="Where coordinators reach it. Port 0 picks one."),
    ] = "127.0.0.1:8471",
    name: Annotated[
        str | None,
        typer.Option(
            "--name", metavar="NAME", help="The host's name in results.  [default: its own]"
        ),
    ] = None,
    target: Annotated[
        list[str] | None,
        typer.Option(metavar="HOST:PORT", help="A JAX or TensorFlow profiler server. Repeatable."),
    ] = None,
    spool: Annotated[
        Path | None,
        typer.Option(metavar="DIR", help="Where traces wait.  [default: in the temporary folder]"),
    ] = None,
    quota_bytes: Annotated[
        int, flags.size("--quota", "The most that the spool may hold.")
    ] = flags.default("8GB"),
    keep_ms: Annotated[
        int, flags.duration("--keep", "How long to keep a result that nobody fetched.", least_ms=1)
    ] = flags.default("1h"),
    grace_ms: Annotated[
        int, flags.duration("--grace", "When told to exit, how long to wait for a handover.")
    ] = flags.default("10s"),
    token_file: flags.TokenFile = None,
    tls_cert: flags.TlsCert = None,
    tls_key: flags.TlsKey = None,
    tls_ca: flags.TlsCa = None,
    insecure: Annotated[
        bool, typer.Option("--insecure", help="Listen beyond loopback with no token or mutual TLS.")
    ] = False,
) -> None:
    """Run beside a job, and record it on a coordinator's order.

    The agent also samples the host's CPU, memory, disk and network during each capture.
    """
    import asyncio
    import socket

    from xbaton_agent._security import Security, read_token
    from xbaton_agent._server import AgentSettings
    from xbaton_agent._status import SetupError

    texts = flags.split_commas(target)
    with refusing(SetupError):
        settings = AgentSettings(
            listen=_address("--listen", listen),
            name=name or socket.gethostname(),
            targets=tuple(dict.fromkeys(_address("--target", text) for text in texts)),
            spool=spool,
            quota_bytes=quota_bytes,
            keep_s=keep_ms / 1000,
            grace_s=grace_ms / 1000,
            security=Security(read_token(token_file), tls_cert, tls_key, tls_ca),
            insecure=insecure,
        )
        _configure_logging()
        asyncio.run(_serve_until_signalled(settings))


def _address(flag: str, text: str) -> "Address":
    from xbaton_agent._address import Address

    try:
        return Address.parse(text, any_port=flag == "--listen")
    except ValueError as error:
        fail(f"{flag}: {error}")


async def _serve_until_signalled(settings: "AgentSettings") -> None:
    import asyncio
    import signal

    from xbaton_agent._server import serving

    signals = (signal.SIGINT, signal.SIGTERM)
    loop, told_to_exit = asyncio.get_running_loop(), asyncio.Event()
    for number in signals:
        loop.add_signal_handler(number, told_to_exit.set)
    async with serving(settings) as address:
        typer.echo(f"xbaton agent {settings.name} is listening on {address}")
        await told_to_exit.wait()
        for number in signals:  # A second signal does not wait for the handover.
            loop.remove_signal_handler(number)
            signal.signal(number, signal.SIG_DFL)


def _configure_logging() -> None:
    """Sentences for a terminal, JSON for a log collector."""
    import structlog

    processors: list[structlog.typing.Processor] = [
        structlog.contextvars.merge_contextvars,
        structlog.processors.add_log_level,
        structlog.processors.TimeStamper(fmt="iso"),
    ]
    if sys.stderr.isatty():
        processors.append(structlog.dev.ConsoleRenderer())
    else:
        processors += [structlog.processors.format_exc_info, structlog.processors.JSONRenderer()]
    structlog.configure(processors, logger_factory=structlog.WriteLoggerFactory(sys.stderr))
