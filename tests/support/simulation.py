"""Traces of a simulated lock-step job, whose every time is known."""

import random
from dataclasses import replace

from tests.support.traces import EPOCH_NS, built, save
from xbaton_xspace._analysis.analysis import analyse
from xbaton_xspace._analysis.reduce.sources import AnalysisInput, read_sources
from xbaton_xspace._format.builder import TraceBuilder, step_stats
from xbaton_xspace._format.environment import CLOCK_BOUND, environment_plane

MS = 10**6


def simulate(
    folder,
    ranks=4,
    steps=30,
    *,
    extra=lambda rank, step: 0,
    noise_ms=0.5,
    seed=0,
    offsets_ms=(),
    bound_ns=None,
    collectives=True,
    marked=True,
    world_size=None,
    load_ms=80,
    group=None,
    prefix="w",
):
    """Each step loads, computes for 20 ms and all-reduces. `extra` lengthens the loading, in ms."""
    chance, traces = random.Random(seed), [TraceBuilder() for _ in range(ranks)]
    offsets_ns = [int(ms * MS) for ms in [*offsets_ms, *[0] * ranks]]
    nows_ns = [EPOCH_NS] * ranks
    for step in range(steps):
        loads_ns = [
            int((load_ms + extra(rank, step) + chance.gauss(0, noise_ms)) * MS)
            for rank in range(ranks)
        ]
        arrivals_ns = [now + load + 20 * MS for now, load in zip(nows_ns, loads_ns, strict=True)]
        for rank, trace in enumerate(traces):
            start_ns, arrival_ns = nows_ns[rank] + offsets_ns[rank], arrivals_ns[rank]
            end_ns = max(arrivals_ns) + MS if collectives else arrival_ns
            main = trace.plane().line("main", "main" if marked else "MainThread spans")
            if marked:
                main.add("train", start_ns, end_ns - nows_ns[rank], step_stats(100 + step))
            main.add("load", start_ns, loads_ns[rank])
            main.add("aten::linear", start_ns + loads_ns[rank], 20 * MS)
            main.add("aten::addmm", start_ns + loads_ns[rank] + MS, 18 * MS)
            if collectives:
                stats = {"Process Group Name": group} if group else None
                at_ns, line = arrival_ns + offsets_ns[rank], trace.plane().line("gloo")
                line.add("gloo:all_reduce", at_ns, end_ns - arrival_ns, stats)
            nows_ns[rank] = end_ns
    paths = []
    for rank, trace in enumerate(traces):
        trace.rank, trace.world_size, trace.hostnames = rank, world_size, [f"host{rank}"]
        space = built(trace)
        space.planes[-1].CopyFrom(environment_plane(space.planes[-1], {CLOCK_BOUND: bound_ns}))
        paths.append(save(space, folder / f"{prefix}{rank}.xplane.pb"))
    return paths


def copied_to(ranks, paths):
    """Analyse four simulated ranks, with copies of the last two to make up `ranks`."""
    few = read_sources([AnalysisInput(path.name, path) for path in paths])
    originals = (few[rank if rank < 2 else 2 + rank % 2] for rank in range(ranks))
    return analyse(
        [
            replace(each, name=f"w{rank}", host=f"host{rank}", rank=rank, world_size=ranks)
            for rank, each in enumerate(originals)
        ]
    )


def slow(who, by_ms, every=1):
    return lambda rank, step: by_ms * (rank == who and step % every == 0)
