"""The figures of one process's steps."""

import zlib
from collections.abc import Iterable, Iterator
from statistics import median, pstdev
from struct import Struct

import numpy as np

from xbaton_protos.history_pb2 import ProcessHistory
from xbaton_xspace._analysis.reduce.history.record import Record
from xbaton_xspace._errors import TraceError

METERS = {
    "loader_ns": "in the data loader",
    "gc_ns": "in garbage collection",
    "compile_ns": "in compilation",
}
_TOTAL_POINTS, _MIN_POINTS, _MAX_POINTS = 50_000, 20, 300
_LAST_STEPS, _MIN_EARLIER_STEPS = 2, 5
_POINT, _INT = Struct("<qd"), np.dtype("<i8")
_MAX_RUN_BYTES = 1 << 24


class Pace(Record, frozen=True):
    """Times in ms are means for one step, and None without steps."""

    steps: int
    runs: int
    span_ns: int
    median_ns: int
    step_ms: float | None
    deviation_ms: float | None
    loader_ms: float | None
    gc_ms: float | None
    compile_ms: float | None
    packed_points: bytes
    packed_runs: bytes
    """Each run's end and first step, as compressed differences. Only one process's are read."""

    def __post_init__(self) -> None:
        if len(self.packed_points) % _POINT.size:
            raise ValueError("its steps are cut short")

    def points(self) -> Iterator[tuple[int, float]]:
        """Yield the start and the length in ms of some steps, the longest among them."""
        return _POINT.iter_unpack(self.packed_points)

    def step_at(self, instant_ns: int) -> int | None:
        """The first step of the run that was under way at an instant, or that came next."""
        try:
            content = zlib.decompressobj().decompress(self.packed_runs, _MAX_RUN_BYTES)
            runs = np.frombuffer(content, _INT).reshape(-1, 2).cumsum(axis=0).tolist()
        except (zlib.error, ValueError):
            raise TraceError("the steps in a history's summary are damaged") from None
        return next((first for end_ns, first in runs if end_ns >= instant_ns), None)


def pace_of(history: ProcessHistory, session_sources: int) -> Pace:
    runs, steps = list(history.runs), list(history.steps)
    count = sum(run.count for run in runs)

    def mean_ms(totals_ns: Iterable[int]) -> float | None:
        return round(sum(totals_ns) / count / 1e6, 4) if count else None

    points = min(_MAX_POINTS, max(_MIN_POINTS, _TOTAL_POINTS // session_sources))
    longest = sorted(steps, key=lambda each: each.median_ns)[-points // 4 :]
    shown = [*runs[:: len(runs) // (points * 3 // 4) + 1], *longest]
    shown.sort(key=lambda each: each.start_at_ns)
    table = np.array([(run.end_at_ns, min(run.first, 2**63 - 1)) for run in runs], _INT)
    return Pace(
        steps=count,
        runs=len(runs),
        span_ns=runs[-1].end_at_ns - runs[0].start_at_ns if runs else 0,
        median_ns=round(median(run.median_ns for run in runs)) if runs else 0,
        step_ms=mean_ms(run.end_at_ns - run.start_at_ns for run in runs),
        deviation_ms=round(pstdev(each.median_ns / 1e6 for each in steps), 4) if steps else None,
        loader_ms=mean_ms(run.loader_ns for run in runs),
        gc_ms=mean_ms(run.gc_ns for run in runs),
        compile_ms=mean_ms(run.compile_ns for run in runs),
        packed_points=b"".join(
            _POINT.pack(each.start_at_ns, round(each.median_ns / 1e6, 3)) for each in shown
        ),
        packed_runs=zlib.compress(np.diff(table, axis=0, prepend=0).tobytes()),
    )


def skipped_step(history: ProcessHistory) -> int | None:
    """One of the last steps, if the process began fewer collectives in it than ever before."""
    earlier, last = history.steps[1:-_LAST_STEPS], history.steps[-_LAST_STEPS:]
    fewest = min(each.collectives for each in earlier) if earlier[_MIN_EARLIER_STEPS:] else 0
    return next((each.first for each in last if each.collectives < fewest), None)
