"""The summaries of a simulated GPU job of any size, made in seconds.

Simulating and reducing 10,000 ranks would take minutes. So the job is simulated with a few data
replicas, and each rank of the large job is a copy of the rank at its place in one of those, with
its own name, process groups and clock error.
"""

import io
import random
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

from tests.support.schedules.faults import Fault
from tests.support.schedules.jobs import MS, US, Group, Job, Layout
from tests.support.schedules.programs import Run
from tests.support.schedules.writing import group_name, write_traces
from xbaton_xspace._analysis.reduce.profile import Profile
from xbaton_xspace._analysis.reduce.sources import AnalysisInput, SourceProfile, read_source
from xbaton_xspace._analysis.summaries import decode_summary, encode_summary
from xbaton_xspace._format.builder import TraceBuilder
from xbaton_xspace._format.counters import HOST, METRICS, CounterTable

RANKS_PER_HOST = 8
# The simulated layout, its layers in each stage, and its micro-batches. A rank then makes 25
# calls in a step with DDP, 73 with FSDP, and 50 or 66 in a stage of the 3D layout.
SHAPES = {
    "ddp": (Layout(data=8), 24, 1),
    "fsdp": (Layout(data=8, is_sharded=True), 24, 1),
    "3d": (Layout(data=3, tensor=4, pipeline=4), 1, 8),
}
_SLOWDOWN = 1.3
_CLOCK_BOUND_NS = 200 * US
_AXES = "data", "tensor", "pipeline", "world"


@dataclass(frozen=True)
class RecordedJob:
    summaries: list[bytes]
    """By rank. A source is named `rank7`, and its host `node0`."""
    counters: list[bytes]
    """By host: the summary of its counters, named `node0-counters`."""
    healthy_trace: Path
    slow_trace: Path | None
    """These XSpaces state the rank and the world size of the small job."""


def record_job(ranks: int, slow_rank: int | None, folder: Path, shape: str = "ddp") -> RecordedJob:
    """Simulate 5 steps. With the shape "3d", `ranks` is rounded down to a multiple of 16."""
    small = SHAPES[shape][0]
    large = replace(small, data=ranks // (small.tensor * small.pipeline))
    slow = None if slow_rank is None else _place(small, large, slow_rank, replica=0)
    fault = Fault() if slow is None else Fault(kernel_factors={slow: _SLOWDOWN})
    paths = write_traces(Run(_job(shape), fault), folder)
    originals = [_read(path, large.size) for path in paths]
    hosts = (f"node{host}" for host in range(-(-large.size // RANKS_PER_HOST)))
    counters = _read(_write_counters(folder / "counters.xplane.pb"), large.size)
    return RecordedJob(
        list(map(encode_summary, _copies(originals, small, large, slow_rank))),
        [encode_summary(replace(counters, name=f"{it}-counters", host=it)) for it in hosts],
        healthy_trace=paths[small.tensor],
        slow_trace=None if slow is None else paths[slow],
    )


def _job(shape: str) -> Job:
    layout, layers, microbatches = SHAPES[shape]
    kernel_ns = 400 * MS // (6 * layers * microbatches)
    return Job(
        seed=1,
        layout=layout,
        steps=5,
        layers=layers,
        microbatches=microbatches,
        kernel_ns=kernel_ns,
        op_ns=kernel_ns // 50,
        load_ns=2 * MS,
        transfer_ns={"data": kernel_ns, "tensor": 200 * US, "pipeline": 300 * US, "world": 30 * US},
        kernel_noise=0.01,
        transfer_noise=0.05,
        synchronises="after",
        buffers_sends=False,
        ranks_per_host=layout.size,
        clock_bound_ns=_CLOCK_BOUND_NS,
        names_groups=True,
        untraced_axis=None,
        has_samples=True,
    )


def _read(path: Path, ranks: int) -> SourceProfile:
    source = read_source(AnalysisInput(path.name, path), ranks)
    if not isinstance(source, SourceProfile):
        raise source
    return decode_summary(encode_summary(source))  # Its copies then share its packed details.


def _write_counters(path: Path) -> Path:
    table, trace = CounterTable.starting_at(1_760_000_000 * 10**9), TraceBuilder()
    for _ in range(20):
        table.append(table.bounds_ns[-1] + 100 * MS, {HOST: dict.fromkeys(list(METRICS)[:8], 5)})
    table.draw(trace)
    trace.write(output := io.BytesIO())
    path.write_bytes(output.getvalue())
    return path


def _place(small: Layout, large: Layout, rank: int, replica: int) -> int:
    """Return the small job's rank that does the work of `rank`, in one of its replicas."""
    return large.stage(rank) * small.stage_size + replica * small.tensor + rank % small.tensor


def _copies(
    originals: list[SourceProfile], small: Layout, large: Layout, slow_rank: int | None
) -> Iterator[SourceProfile]:
    """Only the slow rank's replica copies the small job's first."""
    chance, error_ns = random.Random(0), 0
    slow_replica = None if slow_rank is None else large.replica(slow_rank)
    for rank in range(large.size):
        host, place_on_host = divmod(rank, RANKS_PER_HOST)
        if not place_on_host:
            error_ns = chance.randint(-_CLOCK_BOUND_NS, _CLOCK_BOUND_NS) // 2
        replica = large.replica(rank)
        replica = 0 if replica == slow_replica else 1 + replica % (small.data - 1)
        source = originals[place := _place(small, large, rank, replica)]
        groups = {group_name(small.group(it, place)): large.group(it, rank) for it in _AXES}
        yield replace(
            source,
            name=f"rank{rank}",
            host=f"node{host}",
            rank=rank,
            world_size=large.size,
            start_ns=source.start_ns and source.start_ns + error_ns,
            stop_ns=source.stop_ns and source.stop_ns + error_ns,
            profile=_regrouped(source.profile, groups),
        )


def _regrouped(profile: Profile, groups: dict[str, Group]) -> Profile:
    names = {old: group_name(new) for old, new in groups.items()}
    kinds = [
        each._replace(group=names[each.group], group_size=len(groups[each.group].ranks))
        for each in profile.calls.kinds
    ]
    places = {(name, names[group]): place for (name, group), place in profile.collectives.items()}
    return replace(profile, calls=replace(profile.calls, kinds=kinds), collectives=places)
