"""A stock profiler server as one of an agent's sources."""

import time
from contextlib import aclosing
from dataclasses import dataclass, replace

from xbaton_agent._address import Address
from xbaton_agent._offsets import Reading
from xbaton_agent._probing import Prober
from xbaton_agent._status import SourceKind
from xbaton_agent._stock import StockProfiler, Terms, Trace
from xbaton_agent._window import Window
from xbaton_protos.agent_pb2 import SourceReport
from xbaton_protos.profiler_pb2 import ProfileOptions

_RECORDING = Terms(silence_s=30)
CHECK_TIMEOUT_S = 3.0
_PROBES = 16


@dataclass(frozen=True, slots=True)
class Recorded:
    trace: Trace
    own_clock: Reading | None
    """The process's clock against the agent's, unless they share one."""


class Target:
    def __init__(self, address: Address, suffix: str, prober: Prober) -> None:
        self.address = address
        self._suffix = suffix
        self._prober = prober
        self._checked = False
        self._own_clock: Reading | None = None

    def blank_report(self) -> SourceReport:
        return SourceReport(key=str(self.address), suffix=self._suffix, kind=SourceKind.PROFILER)

    async def check(self, timeout_s: float = CHECK_TIMEOUT_S) -> None:
        """Make sure that the server could record, and learn whether it keeps the agent's time."""
        self._checked = False
        terms = replace(_RECORDING, silence_s=timeout_s)
        async with aclosing(StockProfiler(self.address, terms)) as server:
            await server.check()
            reading = await self._prober.measure(server.probe, 2)
            if self.address.is_loopback and reading.admits(0):
                self._own_clock = None
            else:
                self._own_clock = await self._prober.measure(server.probe, _PROBES)
        self._checked = True

    async def record(self, options: ProfileOptions, window: Window) -> Recorded:
        if not self._checked:
            await self.check()
        own_clock = self._own_clock
        offset_ns = own_clock.middle_ns if own_clock else 0
        async with aclosing(StockProfiler(self.address, _RECORDING)) as server:
            trace = await server.record(options, window, lambda: time.time_ns() + offset_ns)
        return Recorded(trace, own_clock)
