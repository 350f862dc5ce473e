"""What goes wrong with one source stays with that source."""

import asyncio
import time

from tests.support.traces import make_trace
from xbaton_agent._capture import recorder
from xbaton_agent._capture.agent import Agent
from xbaton_agent._capture.spool import Spool
from xbaton_agent._counters.window import sample_counters
from xbaton_agent._sources.registry import SourceRegistry
from xbaton_agent._sources.source import RecordedTrace
from xbaton_protos.agent_pb2 import ArmRequest, SourceReport
from xbaton_xspace._format.outline import read_outline
from xbaton_xspace._format.wire import MemoryData


class Sound:
    def blank_report(self):
        return SourceReport(key=type(self).__name__, kind="profiler")

    async def check(self, timeout_s):
        pass

    async def record(self, order):
        await order.window.wait_closed()
        content = make_trace(time.time_ns()).SerializeToString()
        return RecordedTrace([content], read_outline(MemoryData(content)))


class Raising(Sound):
    async def check(self, timeout_s):
        raise KeyError("surprise")

    async def record(self, order):
        raise KeyError("surprise")


class Unstorable(Sound):
    async def record(self, order):
        recorded = await super().record(order)
        return RecordedTrace([*recorded.parts, None], recorded.outline)


class Hung(Sound):
    async def record(self, order):
        await asyncio.Event().wait()


async def check_and_record(folder, *sources):
    """Return each source's status when it was checked, and the finished report."""
    registry = SourceRegistry([], [], None)
    sampling = asyncio.Event()

    async def sample(window):
        sampling.set()  # The test resumes only once the first sample has been requested.
        return await sample_counters(window)

    registry.sources, registry.sample_counters = lambda: list(sources), sample
    async with asyncio.TaskGroup() as tasks:
        agent = Agent(registry, Spool(folder, 10**9), 60, tasks)
        checked = [report.status for report in await agent.check_sources(1)]
        capture = agent.arm(
            ArmRequest(session_id="s", start_ns=time.time_ns() - 10**9, duration_ms=10**6)
        )
        await sampling.wait()
        capture.stop()
        while not capture.report.finished:
            await capture.wait_for_change(capture.report.revision, 60)
        agent.close()
    return checked, capture.report


async def test_a_source_that_raises_fails_alone(tmp_path):
    checked, report = await check_and_record(tmp_path, Raising(), Sound())
    assert checked == ["failed", ""]
    assert [source.status for source in report.sources] == ["failed", "ok"]
    assert "KeyError('surprise')" in report.sources[0].errors[0]


async def test_a_trace_that_cannot_be_spooled_does_not_take_the_counters_with_it(tmp_path):
    _, report = await check_and_record(tmp_path, Unstorable())
    statuses = {source.kind: source.status for source in report.sources}
    assert statuses == {"profiler": "failed", "counters": "ok"}


async def test_counters_that_raise_cost_only_the_counters(tmp_path, monkeypatch):
    monkeypatch.setattr("psutil.cpu_times", lambda: 1 / 0)
    _, report = await check_and_record(tmp_path, Sound())
    assert [source.status for source in report.sources] == ["ok"]
    assert "cannot read the host's counters" in report.warnings[0]


async def test_a_source_that_never_delivers_does_not_keep_the_agent_busy(tmp_path, monkeypatch):
    monkeypatch.setattr(recorder, "_MAX_EXPORT_NS", 0)
    _, report = await check_and_record(tmp_path, Hung())
    assert report.sources[0].status == "timed_out"
