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

from xbaton_agent._counters.host import Sample, take_sample
from xbaton_agent._counters.window import HostCounters
from xbaton_agent._serving.server import AgentSettings, serving
from xbaton_agent._sources.registry import SourceRegistry
from xbaton_agent._sources.source import RecordedTrace, RecordRequest
from xbaton_core.address import Address
from xbaton_core.clock.window import Window
from xbaton_core.status import SourceKind
from xbaton_protos.agent_pb2 import SourceReport
from xbaton_protos.xplane_pb2 import XSpace
from xbaton_xspace._format.environment import START, STOP, environment_plane
from xbaton_xspace._format.outline import Outline, read_outline
from xbaton_xspace._format.wire import FileData, open_data


class Replay:
    """A source that stands for a hooked process, and gives the same trace for each window."""

    last_armed_ns = 0

    def __init__(self, trace: FileData, outline: Outline) -> None:
        self._trace, self._outline = trace, outline

    def blank_report(self) -> SourceReport:
        return SourceReport(key="job", kind=SourceKind.PROFILER, framework="jax")

    async def check(self, timeout_s: float) -> None:
        pass

    async def record(self, request: RecordRequest) -> RecordedTrace:
        Replay.last_armed_ns = now_ns = time.monotonic_ns()
        ahead_ns, window = time.time_ns() - now_ns, request.window
        start_ns, stop_ns = ahead_ns + max(now_ns, window.start_ns), ahead_ns + window.end_ns
        await window.wait_closed()
        times = {START: start_ns, STOP: stop_ns}
        plane = environment_plane(None, times)
        parts = [self._trace, XSpace(planes=[plane]).SerializeToString()]
        return RecordedTrace(parts, replace(self._outline, environment_plane=plane))


@functools.lru_cache(1)
def shared_sample(_second: int) -> Sample:
    return take_sample()


async def sample_rarely(window: Window) -> HostCounters:
    """Each agent would sample a machine of its own, so here they share one sample a second."""
    samples = []
    for instant_ns in window.start_ns, window.end_ns:
        await window.wait_until(instant_ns)
        sample = shared_sample(int(time.time()))
        samples.append(replace(sample, monotonic_ns=time.monotonic_ns()))
    return HostCounters(samples[0].monotonic_ns + time.time_ns() - time.monotonic_ns(), samples)


class ReplayRegistry(SourceRegistry):
    def __init__(self, replay: Replay) -> None:
        super().__init__([], [], None)
        self._replay, self.sample_counters = replay, sample_rarely

    def sources(self) -> list[Replay]:
        return [self._replay]


async def serve(folder: Path, count: int, replay: Replay) -> None:
    async with AsyncExitStack() as stack:
        addresses = []
        for number in range(count):
            settings = AgentSettings(
                Address.parse("127.0.0.1:0", any_port=True),
                f"{folder.name}-{number}",
                socket=folder / f"{number}.sock",
                spool=folder / str(number),
            )
            agent = serving(settings, ReplayRegistry(replay))
            addresses.append(str(await stack.enter_async_context(agent)))
        gc.freeze()  # Otherwise each agent would pay for scanning all the others' objects.
        gc.set_threshold(5000)
        print(json.dumps(addresses), flush=True)
        while await asyncio.to_thread(sys.stdin.readline):
            print(Replay.last_armed_ns, flush=True)


if __name__ == "__main__":
    resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
    structlog.configure(
        wrapper_class=structlog.make_filtering_bound_logger("warning"),
        logger_factory=structlog.PrintLoggerFactory(sys.stderr),
    )
    with open_data(Path(sys.argv[3])) as data:
        asyncio.run(serve(Path(sys.argv[1]), int(sys.argv[2]), Replay(data, read_outline(data))))
