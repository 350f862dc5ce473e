"""The link to a stock profiler server that has no agent. The trace is held in memory here."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import BinaryIO

from xbaton._engine.links.link import LinkContext, RecordOrder
from xbaton._model.manifest import HostKind
from xbaton._session.events import Fetch, HostEvent, Prepared, Reported, SourceUpdate, WindowClosed
from xbaton_core.address import Address
from xbaton_core.problems import Code, Problem
from xbaton_core.status import CaptureError, Status, failure
from xbaton_core.tasks import in_thread
from xbaton_core.text import printable
from xbaton_stock.client import StockProfiler, Trace
from xbaton_stock.deadlock import refuse_deadlock
from xbaton_xspace._format.pieces import write_pieces
from xbaton_xspace._format.rewrite import Alignment, aligned
from xbaton_xspace._format.wire import MemoryData

_KEY = "server"
_PROBES_BEFORE = 16
_PROBES_AFTER = 6


class ServerLink:
    def __init__(
        self, address: Address, shared: LinkContext, warnings: tuple[Problem, ...] = ()
    ) -> None:
        self._address = str(address)
        self._shared = shared
        self._warnings = warnings
        settings = shared.connection
        self._server = StockProfiler(
            address,
            settings.timeout_s,
            shared.max_reply_bytes,
            Code.OVER_MEMORY_BUDGET,
            use_proxy=settings.use_proxy,
        )
        self._trace: Trace | None = None
        self._holds_slot = False
        self._may_deadlock = False

    async def prepare(self) -> Prepared:
        if self._shared.since_ms:  # Even measuring its clock would take the job's profiler lock.
            raise failure(Code.SERVER_WITHOUT_HISTORY, Status.EMPTY)
        await self._server.check()
        self._may_deadlock = await self._server.may_deadlock()
        clock = await self._shared.prober.measure(self._server.probe, _PROBES_BEFORE)
        name = printable(self._server.hostname)
        sources = (SourceUpdate(_KEY),)
        return Prepared(self._address, name, HostKind.SERVER, "", clock, sources, self._warnings)

    async def record(self, order: RecordOrder, post: Callable[[HostEvent], None]) -> None:
        if self._may_deadlock:
            refuse_deadlock(order.options)
        trace = self._trace = await self._server.record(
            order.options,
            order.window,
            lambda: self._shared.clock.now_ns() + order.offset_ns,
            round_trip_ns=order.round_trip_ns,
            wait_for_slot=self._take_slot,
        )
        clock = None
        with suppress(CaptureError):  # The data is here; without this reading its bound is wider.
            clock = await self._shared.prober.measure(self._server.probe, _PROBES_AFTER)
        environment = trace.outline.environment
        news = SourceUpdate(
            _KEY,
            status=Status.OK,
            size_bytes=len(trace.content),
            start_ns=environment.start_ns or 0,
            stop_ns=environment.stop_ns or 0,
        )
        post(WindowClosed(self._address, clock))
        post(Reported(self._address, (news,), finished=True))

    async def fetch(self, order: Fetch, output: BinaryIO, progress: Callable[[int], None]) -> None:
        if not (trace := self._trace):
            raise AssertionError("a trace is fetched only after it was reported")
        pieces = aligned(trace.outline, Alignment(order.offset_ns, order.bound_ns, order.origin_ns))
        await in_thread(write_pieces, MemoryData(trace.content), pieces, output)
        progress(order.size_bytes)

    async def acknowledge(self, keys: Sequence[str], *, rest_is_optional: bool = False) -> None:
        """A bare server keeps nothing."""

    async def aclose(self) -> None:
        self._trace = None
        if self._holds_slot:
            self._holds_slot = False
            self._shared.reply_slots.release()
        await self._server.aclose()

    async def _take_slot(self) -> None:
        await self._shared.reply_slots.acquire()
        self._holds_slot = True
