"""Assembling the daemon, connecting it to signals and sockets, and shutting it down."""

import asyncio
import gc
import signal
import ssl
from collections.abc import Callable
from contextlib import AsyncExitStack, closing
from pathlib import Path

from xbaton._clock import Clock
from xbaton._daemon.api.alertmanager import AlertmanagerRoutes
from xbaton._daemon.api.app import build_app
from xbaton._daemon.api.cluster import ClusterRoutes
from xbaton._daemon.api.comparisons import ComparisonRoutes
from xbaton._daemon.api.group_views import GroupViews
from xbaton._daemon.api.groups import GroupRoutes
from xbaton._daemon.api.listener import listening
from xbaton._daemon.api.overview import OverviewRoutes
from xbaton._daemon.api.schedules import ScheduleRoutes
from xbaton._daemon.api.scraping import MetricsRoutes
from xbaton._daemon.api.sessions import SessionRoutes
from xbaton._daemon.api.stock import StockService
from xbaton._daemon.api.timelines import TimelineRoutes
from xbaton._daemon.config.settings import load_settings
from xbaton._daemon.context import Context
from xbaton._daemon.db.database import Database, DatabaseError
from xbaton._daemon.fleet.hosts import Hosts
from xbaton._daemon.injector.service import InjectorService
from xbaton._daemon.job_records import recall_jobs, record_jobs
from xbaton._daemon.live.board import Board
from xbaton._daemon.live.heat_reader import HeatReader
from xbaton._daemon.reloading import Reloader, log_warnings
from xbaton._daemon.replicas.questions import Questions
from xbaton._daemon.replicas.replication import Replication
from xbaton._daemon.schedules.scheduler import Scheduler
from xbaton._daemon.sessions.archive import Archive
from xbaton._daemon.sessions.queue import Queue
from xbaton._daemon.sessions.retention import enforce_retention
from xbaton._daemon.sessions.service import Sessions
from xbaton._daemon.sessions.unrecorded import check_for_unrecorded_traces, follow_unrecorded_traces
from xbaton._daemon.sessions.webhook import post_json
from xbaton._daemon.step_times import record_step_times
from xbaton._daemon.triggers.watcher import Watcher
from xbaton._daemon.viewing.viewers import Viewers
from xbaton._daemon.wakeup import Wakeup
from xbaton._engine.analysing import run_analyst
from xbaton._engine.links.connecting import grpc_links
from xbaton._storage.layout import DAEMON_MARKER, DATABASE
from xbaton_core.address import Address
from xbaton_core.heap import keep_heap_small
from xbaton_core.locks import locked_folder
from xbaton_core.logs import log
from xbaton_core.status import SetupError
from xbaton_core.tasks import with_helpers

_EXIT_SIGNALS = signal.SIGINT, signal.SIGTERM


def serve(path: Path, announce: Callable[[str], None]) -> None:
    """Run until SIGTERM or SIGINT. Raise SetupError if the daemon cannot start."""
    keep_heap_small()
    settings = load_settings(path)
    log_warnings(settings)
    with (
        locked_folder(settings.data_dir, "the data folder", "another daemon"),
        closing(Database(settings.database_url or settings.data_dir / DATABASE)) as database,
    ):
        if database.is_shared:
            (settings.data_dir / DAEMON_MARKER).touch()
        context = Context(settings, database, Clock(), grpc_links(), run_analyst, post_json)
        asyncio.run(_serve(Daemon(path, context), announce))


class Daemon:
    """The daemon's parts and background loops, without signal handlers or listeners."""

    def __init__(self, path: Path, context: Context) -> None:
        self.context = context
        self.archive = Archive(context)
        self.queue = Queue(context, self.archive)
        self.sessions = Sessions(context, self.archive, self.queue)
        in_use = self.queue.is_capturing, self.queue.is_using
        self.hosts = Hosts(context.groups, context.clock, context.links, *in_use)
        self.scheduler = Scheduler(context, self.queue, self.hosts.feeds)
        self.reloader = Reloader(path, context)
        self.exit_requested = asyncio.Event()
        self._watcher = Watcher(context, self.hosts.feeds, self.queue, self.archive)
        self._board = Board(context, self.hosts.feeds)
        self._heat = HeatReader(context, self.hosts, self.queue.is_capturing)
        questions = Questions(context)
        self.views = GroupViews(context, self.hosts, self._board, self._heat, questions)
        parts = context, self.sessions, self.archive, self._watcher, questions
        self._replication = Replication(*parts) if context.database.is_shared else None
        self.cluster = ClusterRoutes(context, self.views)
        self.scraping = MetricsRoutes(context, self.queue, self.hosts, self._watcher, self.reloader)
        self._jobs_changed = Wakeup()
        context.share.on_change = context.groups.on_jobs_change = self._review_duties
        self._tls: ssl.SSLContext | None = None
        if context.settings.config.tls:
            self._tls = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
            context.settings.load_certificate(self._tls)
        self._injector = InjectorService(context) if context.settings.config.injector else None

    async def start(self) -> None:
        """Check the database, and take up our unfinished sessions. Raise SetupError."""
        try:
            await check_for_unrecorded_traces(self.context)
            await recall_jobs(self.context)
            await (self._replication.start() if self._replication else self.sessions.recover())
        except DatabaseError as error:
            raise SetupError(f"database: {error}") from None

    async def run(self) -> None:
        """Work until an exit is requested, and then drain. A loop that fails ends the daemon."""
        await with_helpers(
            self._drain_on_request(),
            self._replication.run(self._do_duties) if self._replication else self._do_duties(),
            self.hosts.run(),
            self._board.run(),
            self._heat.run(),
            self.reloader.run(self._apply_reload),
            follow_unrecorded_traces(self.context),
            *([self._injector.run()] if self._injector else []),
        )

    async def listen(self, listeners: AsyncExitStack) -> str:
        """Serve the API until `listeners` is closed, and return its URL."""
        context, config = self.context, self.context.settings.config
        overview = OverviewRoutes(context, self.sessions, self.views, self.reloader)
        routes = SessionRoutes(context, self.sessions, self.archive.root).routes()
        viewers = Viewers(self.archive.root)
        await listeners.enter_async_context(viewers.open())
        routes += TimelineRoutes(context, self.sessions, self.archive.root, viewers).routes()
        routes += ComparisonRoutes(context, self.sessions).routes()
        routes += ScheduleRoutes(context, self.sessions, self.scheduler, self.views).routes()
        routes += GroupRoutes(context, self.views).routes()
        routes += [*self.cluster.routes(), *self.scraping.routes()]
        routes += AlertmanagerRoutes(context, self.sessions).routes()
        app = build_app(overview.routes_with(routes), context)
        asked = Address.parse(config.listen, any_port=True)
        listen = await listeners.enter_async_context(listening(app, asked, self._tls))
        url = f"{'https' if self._tls else 'http'}://{listen}"
        stock = None
        if config.profiler_listen:
            service = StockService(context, self.sessions, self.archive)
            serving = service.serving(Address.parse(config.profiler_listen, any_port=True))
            stock = str(await listeners.enter_async_context(serving))
        if self._injector:
            address = await listeners.enter_async_context(self._injector.serving())
            log.info("Admitting pods.", url=f"https://{address}")
        if not (listen.is_loopback or self._tls):
            log.warning("Without TLS, tokens and traces cross the network in plain text.")
        log.info("Listening.", url=url, profiler=stock, data_dir=str(self.archive.root))
        return url

    async def _do_duties(self) -> None:
        await with_helpers(
            self.queue.run(),
            self.scheduler.run(),
            self._watcher.run(),
            record_step_times(self.context, self.hosts.feeds),
            record_jobs(self.context, self._jobs_changed),
            enforce_retention(self.context, self.sessions),
        )

    async def _drain_on_request(self) -> None:
        await self.exit_requested.wait()
        replication = self._replication
        if replication and await replication.has_successor() and self.queue.could_hand_over:
            return
        log.info("Draining.", running=len(self.queue.capturing))
        await self.queue.drain(self.context.settings.config.drain_timeout / 1000)

    def _apply_reload(self) -> None:
        try:
            if self._tls:
                self.context.settings.load_certificate(self._tls)
            if self._injector:
                self._injector.load_certificate()
        except SetupError as error:  # The file changed again after the reload validated it.
            log.error("The new certificate is refused.", cause=str(error))
        self.context.groups.changed.set()
        self._review_duties()

    def _review_duties(self) -> None:
        """Call this when the configuration has changed, the jobs, or which groups we own."""
        context, directory = self.context, self.context.groups.directory
        owned = set(filter(context.share.owns, directory.members))
        context.metrics.keep_latest_of(owned, directory.schedules)
        self._jobs_changed.set()
        for wakeup in self.scheduler.wakeup, self.hosts.feeds.changed, self.queue.session_closed:
            wakeup.set()


async def _serve(daemon: Daemon, announce: Callable[[str], None]) -> None:
    def request_exit() -> None:
        daemon.exit_requested.set()
        for number in _EXIT_SIGNALS:  # A second signal ends the process at once.
            loop.remove_signal_handler(number)
            signal.signal(number, signal.SIG_DFL)

    loop = asyncio.get_running_loop()
    loop.add_signal_handler(signal.SIGHUP, daemon.reloader.request)
    for number in _EXIT_SIGNALS:
        loop.add_signal_handler(number, request_exit)
    await daemon.start()
    async with AsyncExitStack() as listeners:
        url = await daemon.listen(listeners)
        # Collect garbage rarely: with 1,000 hosts, a full collection stops the loop for 250 ms.
        gc.collect()
        gc.freeze()
        gc.set_threshold(5000)
        announce(url)
        await daemon.run()
    log.info("Stopped.", left_for_the_next_start=list(daemon.queue.runs))
