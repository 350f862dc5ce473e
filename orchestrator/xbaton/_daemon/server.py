"""Putting the daemon together, and taking it down in order."""

import asyncio
import gc
import signal
import ssl
from collections.abc import Callable
from contextlib import AsyncExitStack, closing
from pathlib import Path

import structlog

from xbaton._daemon.api.gate import build_app
from xbaton._daemon.api.listener import listening
from xbaton._daemon.api.overview import OverviewRoutes
from xbaton._daemon.api.sessions import SessionRoutes
from xbaton._daemon.api.stock import StockService
from xbaton._daemon.config.settings import Settings, load_settings
from xbaton._daemon.context import Context
from xbaton._daemon.db.database import Database
from xbaton._daemon.fleet.hosts import Hosts
from xbaton._daemon.metrics import Metrics
from xbaton._daemon.reloading import Reloader, log_warnings
from xbaton._daemon.replicas import Replica
from xbaton._daemon.schedules.scheduler import Scheduler
from xbaton._daemon.sessions.archive import Archive
from xbaton._daemon.sessions.queue import Queue
from xbaton._daemon.sessions.retention import enforce_retention
from xbaton._daemon.sessions.service import Sessions
from xbaton._daemon.sessions.unrecorded import check_for_unrecorded_traces, follow_unrecorded_traces
from xbaton._storage.layout import DAEMONS_MARK, DATABASE
from xbaton_core.address import Address
from xbaton_core.locks import sole_user
from xbaton_core.status import SetupError
from xbaton_core.tasks import with_helpers

log = structlog.get_logger()


def serve(path: Path, announce: Callable[[str], None]) -> None:
    """Run until SIGTERM or SIGINT. Raise SetupError if the daemon cannot start."""
    settings = load_settings(path)
    log_warnings(settings)
    with (
        sole_user(settings.data_dir, "the data folder", "another daemon"),
        closing(Database(settings.database_url or settings.data_dir / DATABASE)) as database,
    ):
        if database.is_shared:
            (settings.data_dir / DAEMONS_MARK).touch()
        asyncio.run(_Daemon(path, Context(settings, database, Metrics())).run(announce))


class _Daemon:
    def __init__(self, path: Path, context: Context) -> None:
        self._context = context
        self._archive = Archive(context)
        self._queue = Queue(context, self._archive)
        self._sessions = Sessions(context, self._archive, self._queue)
        self._hosts = Hosts(context, self._queue.is_capturing)
        self._scheduler = Scheduler(context, self._queue)
        self._replica = Replica(context, self._sessions, self._archive)
        self._reloader = Reloader(path, context)
        self._tls = _tls_context(context.settings)

    async def run(self, announce: Callable[[str], None]) -> None:
        loop, told_to_exit = asyncio.get_running_loop(), asyncio.Event()
        loop.add_signal_handler(signal.SIGHUP, self._reloader.ask)
        for number in signal.SIGINT, signal.SIGTERM:
            loop.add_signal_handler(number, told_to_exit.set)
        await check_for_unrecorded_traces(self._context)
        await self._replica.join()
        async with AsyncExitStack() as listeners:
            url = await self._listen(listeners)
            _collect_garbage_less()
            announce(url)
            # Should one of these fail, the daemon exits rather than limp on without it.
            await with_helpers(
                self._drain_when(told_to_exit),
                self._replica.run(self._lead),
                self._hosts.run(),
                self._reloader.run(self._apply_reload),
                follow_unrecorded_traces(self._context),
            )
        log.info("Stopped.", left_for_the_next_start=list(self._queue.runs))

    async def _lead(self) -> None:
        await with_helpers(
            self._queue.run(self._hosts.warm),
            self._scheduler.run(),
            enforce_retention(self._context, self._sessions),
        )

    async def _listen(self, listeners: AsyncExitStack) -> str:
        context, config = self._context, self._context.settings.config
        overview = OverviewRoutes(
            context, self._sessions, self._hosts, self._scheduler, self._reloader
        )
        routes = overview.routes_with(
            SessionRoutes(context, self._sessions, self._archive.root).routes()
        )
        asked = Address.parse(config.listen, any_port=True)
        listen = await listeners.enter_async_context(
            listening(build_app(routes, context), asked, self._tls)
        )
        url = f"{'https' if self._tls else 'http'}://{listen}"
        stock = None
        if config.profiler_listen:
            service = StockService(context, self._sessions, self._archive)
            serving = service.serving(Address.parse(config.profiler_listen, any_port=True))
            stock = str(await listeners.enter_async_context(serving))
        if not (listen.is_loopback or self._tls):
            log.warning("Without TLS, tokens and traces cross the network in plain text.")
        log.info("Listening.", url=url, profiler=stock, data_dir=str(self._archive.root))
        return url

    async def _drain_when(self, told_to_exit: asyncio.Event) -> None:
        await told_to_exit.wait()
        for number in signal.SIGINT, signal.SIGTERM:  # A second signal does not wait.
            asyncio.get_running_loop().remove_signal_handler(number)
            signal.signal(number, signal.SIG_DFL)
        # While we drain no schedule fires, so a replica that can take over should do so at once.
        if await self._replica.has_successor() and self._queue.could_hand_over:
            return
        log.info("Draining.", running=len(self._queue.capturing))
        await self._queue.drain(self._context.settings.config.drain_timeout / 1000)

    def _apply_reload(self) -> None:
        if self._tls:
            try:
                self._context.settings.load_certificate(self._tls)
            except SetupError as error:  # It changed again since it was checked.
                log.error("The new certificate is refused.", cause=str(error))
        config = self._context.settings.config
        self._context.metrics.keep_latest_of(
            config.groups, [each.name for each in config.schedules]
        )
        for alarm in self._scheduler.alarm, self._hosts.alarm, self._queue.on_closed:
            alarm.ring()


def _collect_garbage_less() -> None:
    """With a thousand hosts, a full collection stops the event loop for a quarter of a second."""
    gc.collect()
    gc.freeze()
    gc.set_threshold(5000)


def _tls_context(settings: Settings) -> ssl.SSLContext | None:
    if not settings.config.tls:
        return None
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    settings.load_certificate(context)
    return context
