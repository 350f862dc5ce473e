"""A stock profiler server as one of an agent's sources."""

import time
from collections.abc import AsyncIterator
from contextlib import aclosing, asynccontextmanager

from xbaton_agent._sources.source import CHECK_TIMEOUT_S, RecordedTrace, RecordRequest
from xbaton_core.address import Address
from xbaton_core.clock.offsets import Reading
from xbaton_core.clock.probing import Prober
from xbaton_core.problems import Code
from xbaton_core.status import CaptureError, SourceKind, failure
from xbaton_protos.agent_pb2 import SourceReport
from xbaton_stock.client import StockProfiler
from xbaton_stock.deadlock import refuse_deadlock

_RECORDING_TIMEOUT_S = 30
_PROBES = 16


class Target:
    def __init__(self, address: Address, suffix: str, prober: Prober) -> None:
        self.address = address
        self._suffix = suffix
        self._prober = prober
        self._checked = False
        self._may_deadlock = False
        self._own_clock: Reading | None = None

    def blank_report(self) -> SourceReport:
        return SourceReport(key=str(self.address), suffix=self._suffix, kind=SourceKind.PROFILER)

    async def check(self, timeout_s: float = CHECK_TIMEOUT_S) -> None:
        """Make sure that the server could record, and measure its clock against the agent's."""
        self._checked = False
        async with self._server(timeout_s) as server:
            await server.check()
            self._may_deadlock = await server.may_deadlock()
            reading = await self._prober.measure(server.probe, 2)
            is_ours = self.address.is_loopback and reading.admits(0)
            self._own_clock = None if is_ours else await self._prober.measure(server.probe, _PROBES)
        self._checked = True

    async def record(self, request: RecordRequest) -> RecordedTrace:
        if not self._checked:
            await self.check()
        self._checked = False  # Another job may listen there by the next capture.
        own_clock = self._own_clock
        offset_ns = own_clock.middle_ns if own_clock else 0
        async with self._server(_RECORDING_TIMEOUT_S) as server:
            if self._may_deadlock:
                refuse_deadlock(request.options)
            trace = await server.record(
                request.options, request.window, lambda: time.time_ns() + offset_ns
            )
        return RecordedTrace([trace.content], trace.outline, own_clock)

    @asynccontextmanager
    async def _server(self, timeout_s: float) -> AsyncIterator[StockProfiler]:
        try:
            async with aclosing(StockProfiler(self.address, timeout_s)) as server:
                yield server
        except CaptureError as error:
            target, cause = str(self.address), error.problem
            raise failure(Code.TARGET_FAILED, error.status, target=target, cause=cause) from None
