"""What a fleet's agents replay instead of doing, since each would do it on a machine of its own.

They record no job, sample no counters, write a trace to their spool only if it is fetched, and send
summaries that were made beforehand. The protocol and the sessions' logic are the real ones.
"""

import asyncio
import functools
import random
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import ClassVar
from unittest.mock import patch

from xbaton_agent._capture import capture, diagnoser, recorder
from xbaton_agent._capture.capture import SessionState
from xbaton_agent._capture.diagnosis import Subject
from xbaton_agent._capture.spool import Spool
from xbaton_agent._counters.host import Sample, take_sample
from xbaton_agent._counters.window import HostCounters
from xbaton_agent._history.historian import Historian
from xbaton_agent._serving import server, summarising
from xbaton_agent._sources.registry import SourceRegistry
from xbaton_agent._sources.source import Content, RecordedTrace, RecordRequest, size_of_content
from xbaton_core.clock.window import Window
from xbaton_core.history.recent_steps import pack_cells
from xbaton_core.status import HISTORY_KEY, SourceKind, Status
from xbaton_protos import agent_pb2 as pb
from xbaton_protos.xplane_pb2 import XSpace
from xbaton_xspace._format.environment import START, STOP, environment_plane
from xbaton_xspace._format.outline import Outline, read_outline
from xbaton_xspace._format.wire import MemoryData

RANKS_PER_HOST = 8
_STEP_NS = 500_000_000


@functools.cache
def _read(path: Path) -> tuple[bytes, Outline]:
    content = path.read_bytes()
    return content, read_outline(MemoryData(content))


def _stamped(path: Path, start_ns: int, stop_ns: int) -> RecordedTrace:
    content, outline = _read(path)
    plane = environment_plane(None, {START: start_ns, STOP: stop_ns})
    parts = [content, XSpace(planes=[plane]).SerializeToString()]
    return RecordedTrace(parts, replace(outline, environment_plane=plane))


@dataclass(frozen=True)
class Replay:
    """A source that stands for a hooked process, and gives the same trace for each window."""

    trace: Path
    rank: int | None = None
    world_size: int | None = None
    last_armed_ns: ClassVar[int] = 0

    def blank_report(self) -> pb.SourceReport:
        report = pb.SourceReport(key="job", kind=SourceKind.PROFILER, framework="jax")
        if self.rank is not None:
            report.key = report.suffix = f"rank{self.rank}"
            report.rank, report.world_size = self.rank, self.world_size
        return report

    async def check(self, timeout_s: float) -> None:
        pass

    async def record(self, request: RecordRequest) -> RecordedTrace:
        Replay.last_armed_ns = now_ns = time.monotonic_ns()
        ahead_ns, window = time.time_ns() - now_ns, request.window
        start_ns, stop_ns = ahead_ns + max(now_ns, window.start_ns), ahead_ns + window.end_ns
        await window.wait_closed()
        return _stamped(self.trace, start_ns, stop_ns)


@functools.lru_cache(1)
def _shared_sample(_second: int) -> Sample:
    return take_sample()


async def _sample_rarely(window: Window) -> HostCounters:
    samples = []
    for instant_ns in window.start_ns, window.end_ns:
        await window.wait_until(instant_ns)
        sample = _shared_sample(int(time.time()))
        samples.append(replace(sample, monotonic_ns=time.monotonic_ns()))
    return HostCounters(samples[0].monotonic_ns + time.time_ns() - time.monotonic_ns(), samples)


class ReplayRegistry(SourceRegistry):
    def __init__(self, replays: list[Replay]) -> None:
        super().__init__([], [], None)
        self.sample_counters = _sample_rarely
        self.hooks.replays = replays  # The historian is handed only the hooks.

    def sources(self) -> list[Replay]:
        return self.hooks.replays


class _SteadyHistorian(Historian):
    """Reports eight ranks that step for ever."""

    async def run(self) -> None:
        await asyncio.Event().wait()

    def status(self) -> pb.HostStatus:
        step, age_ns = divmod(time.monotonic_ns(), _STEP_NS)
        pace = {"step_ns": _STEP_NS, "steps_per_second": 1e9 / _STEP_NS, "memory_bytes": 10**10}
        status, first = pb.HostStatus(), self.hooks.replays[0].rank or 0
        for rank in range(first, first + RANKS_PER_HOST):
            who = {"suffix": f"rank{rank}", "rank": rank, "pid": 4000 + rank}
            status.processes.add(**who, **pace, state="running", step=step, step_age_ns=age_ns)
        return status

    def add_recent_steps(self, status: pb.HostStatus, grid: pb.StepGrid) -> None:
        for process in status.processes:
            process.recent_steps = _recent_steps(grid.columns, process.rank % 7)


@functools.cache
def _recent_steps(columns: int, seed: int) -> bytes:
    generator, step_us = random.Random(seed), _STEP_NS // 1000
    means_us = step_us, step_us // 10, step_us // 100, 0
    series_us = ([generator.gauss(each, each / 30) for _ in range(columns)] for each in means_us)
    return pack_cells([list(map(round, each)) for each in series_us])


class _ReplayedDiagnosis:
    def __init__(self, historian: Historian, since_ns: int, _pids: Sequence[int] = ()) -> None:
        self._replays, self._since_ns = historian.hooks.replays, since_ns
        self.subjects = [Subject(each.blank_report(), historian.began_ns) for each in self._replays]
        for each in self.subjects:
            each.report.key += HISTORY_KEY

    async def spool(self, session: SessionState, _past: object, ahead_ns: int, _from: int) -> None:
        now_ns = time.monotonic_ns() + ahead_ns
        for replay, subject in zip(self._replays, self.subjects, strict=True):
            report, path = subject.report, replay.trace.with_suffix(".history")
            report.start_ns, report.stop_ns = self._since_ns + ahead_ns, now_ns
            parts = _stamped(path, report.start_ns, now_ns).parts
            report.size_bytes = session.spool.save_trace(session.session_id, report.key, parts)
            report.status = Status.OK


class _LazySpool(Spool):
    def __init__(self, folder: Path, quota_bytes: int) -> None:
        super().__init__(folder, quota_bytes)
        self._unwritten: dict[tuple[str, str], Sequence[Content]] = {}

    def save_trace(self, session_id: str, key: str, parts: Sequence[Content]) -> int:
        self._unwritten[session_id, key] = parts
        return sum(map(size_of_content, parts))

    def trace_path(self, session_id: str, key: str, kind: str = "") -> Path:
        if parts := self._unwritten.pop((session_id, key), None):
            super().save_trace(session_id, key, parts)
        return super().trace_path(session_id, key, kind)

    def save_report(self, session_id: str, report: pb.CaptureReport) -> None:
        pass


def replay_history() -> None:
    patch.object(diagnoser, "Historian", _SteadyHistorian).start()


def replay_job(folder: Path) -> None:
    """Replay what `answers.record` has left in a folder."""

    def replay(key: str) -> pb.SummaryPart:
        data = (folder / f"{key.replace('/', '.')}.summary").read_bytes()
        return pb.SummaryPart(source=key, data=data, contents=pb.TraceContents(planes=2, devices=1))

    async def summarise(
        _capture: object, _request: object, batch: Sequence[pb.SourceToSummarise]
    ) -> list[pb.SummaryPart]:
        return [replay(source.key) for source in batch]

    async def at_once(function: Callable[..., object], *arguments: object) -> object:
        return function(*arguments)

    patch.object(summarising, "summarise", summarise).start()
    patch.object(diagnoser, "Diagnosis", _ReplayedDiagnosis).start()
    patch.object(server, "Spool", _LazySpool).start()
    for module in capture, recorder:  # That spool does not block.
        patch.object(module, "in_thread", at_once).start()
