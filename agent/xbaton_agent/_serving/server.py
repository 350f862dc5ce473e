"""Running an agent: its listener, its spool, and an orderly exit."""

import asyncio
import os
import tempfile
from collections.abc import AsyncIterator
from contextlib import ExitStack, asynccontextmanager, suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from socket import gethostname

import grpc

from xbaton_agent._attach.pyspy import find_py_spy
from xbaton_agent._capture.agent import Agent
from xbaton_agent._capture.diagnoser import Diagnoser
from xbaton_agent._capture.spool import Spool
from xbaton_agent._hook.wire import default_socket
from xbaton_agent._serving.health import health_handlers
from xbaton_agent._serving.service import AgentService
from xbaton_agent._sources.registry import SourceRegistry
from xbaton_core.address import Address
from xbaton_core.locks import locked_folder, own_folder
from xbaton_core.logs import log
from xbaton_core.rpc.security import Security
from xbaton_core.status import SetupError
from xbaton_core.text import file_safe

_SERVER_OPTIONS = (
    # Otherwise a second agent on the same port would silently take half of the calls.
    ("grpc.so_reuseport", 0),
    ("grpc.max_receive_message_length", 1 << 20),
    # Requests are small. Otherwise each clock probe would draw a ping, to size the window for more.
    ("grpc.http2.bdp_probe", 0),
    # Otherwise a silent connection holds a file descriptor for two minutes.
    ("grpc.server_handshake_timeout_ms", 10_000),
)


@dataclass(frozen=True, slots=True)
class AgentSettings:
    listen: Address
    name: str = field(default_factory=gethostname)
    targets: tuple[Address, ...] = ()
    socket: Path | None = None
    """If None, the default socket is used, unless another agent listens there."""
    socket_mode: int = 0o660
    sample_stacks: bool = False
    dumps: tuple[Path, ...] = ()
    spool: Path | None = None
    quota_bytes: int = 8 * 10**9
    keep_s: float = 3600
    grace_s: float = 10
    history_s: float = 3600
    """0 for no history."""
    pids: tuple[int, ...] = ()
    """If any, the agent exists only to diagnose these processes, and takes no hooks."""
    security: Security = field(default_factory=Security)
    insecure: bool = False


@asynccontextmanager
async def serving(
    settings: AgentSettings, registry: SourceRegistry | None = None
) -> AsyncIterator[Address]:
    """Run an agent and yield its address. On exit, wait for coordinators to fetch their traces.

    A `registry` replaces the sources that the settings name.
    """
    server = grpc.aio.server(options=_SERVER_OPTIONS)
    address = _bind(server, settings)
    folder = settings.spool or _default_spool(address)
    spool = Spool(folder, settings.quota_bytes)
    py_spy = find_py_spy() if settings.sample_stacks else None
    if settings.sample_stacks and not py_spy:
        raise SetupError("--sample-stacks needs py-spy; install the `pyspy` extra, xbaton[pyspy]")
    registry = registry or SourceRegistry(settings.targets, settings.dumps, py_spy)
    with (
        locked_folder(folder, "the spool folder", "another agent", mode=0o700),
        ExitStack() as hooks,
    ):
        if not settings.pids:
            _open_socket(registry, settings.socket, settings.socket_mode, hooks)
        async with asyncio.TaskGroup() as tasks:
            diagnoser, watching = None, None
            if keep_ns := round(settings.history_s * 1e9):
                diagnoser = Diagnoser(registry, keep_ns, settings.pids)
                watching = tasks.create_task(diagnoser.historian.run(), name="history")
            agent = Agent(registry, spool, settings.keep_s, tasks, diagnoser)
            stopping = asyncio.Event()
            service = AgentService(agent, settings.name, settings.security.authorization)
            server.add_generic_rpc_handlers(health_handlers(stopping) + service.handlers())
            await server.start()
            targets = [str(target) for target in settings.targets]
            paths = {"socket": str(registry.socket_path), "spool": str(folder)}
            log.info("Listening.", address=str(address), targets=targets, **paths)
            try:
                yield address
                stopping.set()
                await agent.drain(settings.grace_s)
            finally:
                if diagnoser:
                    diagnoser.close()
                await server.stop(grace=0.5)
                agent.close()
                if watching:
                    watching.cancel()
    if not settings.spool:
        with suppress(OSError):  # Raised if the spool still holds a result.
            folder.rmdir()


def _bind(server: grpc.aio.Server, settings: AgentSettings) -> Address:
    listen, security = settings.listen, settings.security
    credentials = security.server_credentials()
    if not settings.insecure:
        security.require_authentication(listen)
    try:
        if credentials:
            port = server.add_secure_port(str(listen), credentials)
        else:
            port = server.add_insecure_port(str(listen))
    except RuntimeError:
        raise SetupError(
            f"cannot listen on {listen}; check that the port is free and the address is this host's"
        ) from None
    if not listen.is_loopback and not credentials:
        log.warning("Without TLS, the token and the traces cross the network in plain text.")
    return replace(listen, port=port)


def _open_socket(registry: SourceRegistry, given: Path | None, mode: int, stack: ExitStack) -> None:
    path = (given or Path(default_socket())).absolute()
    try:
        stack.enter_context(registry.hooks.listening(path, mode, is_private=not given))
        registry.socket_path = path
    except SetupError as error:
        if given:
            raise
        log.warning("No process can attach without a --socket.", cause=str(error))


def _default_spool(address: Address) -> Path:
    """Return a folder that a restarted agent on this address will find again."""
    parent = own_folder(Path(tempfile.gettempdir()) / f"xbaton-{os.getuid()}", "--spool")
    return parent / file_safe(f"{gethostname()[:40]}-{address}")
