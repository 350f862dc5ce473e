"""Many real agents in one process, each replaying a trace: fleet.py FOLDER COUNT TRACE.

It prints their addresses, and then for each line of input when the last of them was armed.
"""

import asyncio
import functools
import gc
import json
import resource
import sys
import time
from contextlib import AsyncExitStack
from dataclasses import replace
from pathlib import Path

import structlog

from xbaton_agent._serving import server as _server
from xbaton_agent._sources import counters as _counters
from xbaton_agent._sources.registry import SourceRegistry
from xbaton_agent._sources.source import Order, Recorded
from xbaton_core.address import Address
from xbaton_core.status import SourceKind
from xbaton_protos.agent_pb2 import SourceReport
from xbaton_protos.xplane_pb2 import XSpace
from xbaton_xspace._format import environment as _environment
from xbaton_xspace._format.outline import Outline, read_outline
from xbaton_xspace._format.wire import FileData


class Replay:
    """It stands for a hooked process. Its trace is a file, dated as each window is."""

    last_armed_ns = 0

    def __init__(self, trace: FileData, outline: Outline) -> None:
        self._trace, self._outline = trace, outline

    def blank_report(self) -> SourceReport:
        return SourceReport(key="job", kind=SourceKind.PROFILER, framework="jax")

    async def check(self, timeout_s: float) -> None:
        pass

    async def record(self, order: Order) -> Recorded:
        Replay.last_armed_ns = now_ns = time.monotonic_ns()
        ahead_ns, window = time.time_ns() - now_ns, order.window
        start_ns, stop_ns = ahead_ns + max(now_ns, window.start_ns), ahead_ns + window.end_ns
        await window.wait_closed()
        times = {_environment.START: start_ns, _environment.STOP: stop_ns}
        plane = _environment.environment_plane(None, times)
        parts = [self._trace, XSpace(planes=[plane]).SerializeToString()]
        return Recorded(parts, replace(self._outline, environment_plane=plane))


def share_the_host(trace: FileData) -> None:
    """Each would have a machine of its own to sample, so they sample this one rarely and once."""
    outline = read_outline(trace)

    class Replaying(SourceRegistry):
        def sources(self) -> list[Replay]:
            return [Replay(trace, outline)]

    sample = functools.lru_cache(1)(lambda _, real=_counters._sample: real())
    _counters._sample = lambda: replace(sample(int(time.time())), monotonic_ns=time.monotonic_ns())
    _counters._INTERVAL_NS = 60 * 10**9
    _server.SourceRegistry = Replaying
    structlog.configure(
        wrapper_class=structlog.make_filtering_bound_logger("warning"),
        logger_factory=structlog.PrintLoggerFactory(sys.stderr),
    )


async def serve(folder: Path, count: int) -> None:
    async with AsyncExitStack() as stack:
        addresses = []
        for number in range(count):
            settings = _server.AgentSettings(
                Address.parse("127.0.0.1:0", any_port=True),
                f"{folder.name}-{number}",
                socket=folder / f"{number}.sock",
                spool=folder / str(number),
            )
            addresses.append(str(await stack.enter_async_context(_server.serving(settings))))
        gc.freeze()  # Or each would pay for collecting the garbage of all.
        gc.set_threshold(5000)
        print(json.dumps(addresses), flush=True)
        while await asyncio.to_thread(sys.stdin.readline):
            print(Replay.last_armed_ns, flush=True)


if __name__ == "__main__":
    resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
    with Path(sys.argv[3]).open("rb") as file:
        share_the_host(FileData(file.fileno()))
        asyncio.run(serve(Path(sys.argv[1]), int(sys.argv[2])))
