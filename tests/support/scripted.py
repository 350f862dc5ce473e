"""Traces of CPU jobs whose ranks follow small scripts, so that a test reads as the job's story.

A script is a function of the rank and the step that yields what the rank does, in order.
"""

from collections import defaultdict
from itertools import count
from typing import NamedTuple

from tests.support.traces import EPOCH_NS, built, save
from xbaton._traces.analysing import analyse_paths
from xbaton_xspace._format.builder import TraceBuilder, step_stats
from xbaton_xspace._format.samples import CODE_LEVEL, frame_name

MS = 10**6


class Do(NamedTuple):
    """An op or a scope. With no name, nothing but the stack shows it."""

    name: str | None
    ms: float
    stack: tuple = ()
    """The sampled frames, outermost first: function, file, line, and perhaps the code's level."""
    stats: dict | None = None


class Meet(NamedTuple):
    """A wait for the other `ranks`, and then a transfer. With no name, it leaves no event."""

    name: str | None
    ranks: tuple
    ms: float = 0.5
    stack: tuple = ()
    stats: dict | None = None


def play(folder, ranks, script, steps=12, *, marked=True, offsets_ms=(), in_one_job=True):
    """Return the report on the job's traces. `offsets_ms` makes the ranks' clocks wrong."""
    traces, zeros_ns = [TraceBuilder() for _ in range(ranks)], [*offsets_ms, *[0] * ranks]
    runs = {
        rank: _run(trace, script, rank, steps, marked, EPOCH_NS + int(zeros_ns[rank] * MS))
        for rank, trace in enumerate(traces)
    }
    waiting, ready = defaultdict(dict), dict.fromkeys(runs)
    while ready:
        rank, released_ns = ready.popitem()
        try:
            members, arrived_ns = runs[rank].send(released_ns)
        except StopIteration:
            continue
        waiting[members][rank] = arrived_ns
        if len(waiting[members]) == len(members):
            ready |= dict.fromkeys(members, max(waiting.pop(members).values()))
    assert not waiting, "the script deadlocks"
    for rank, trace in enumerate(traces if in_one_job else ()):
        trace.rank, trace.world_size = rank, ranks
    paths = [save(built(it), folder / f"w{rank}.xplane.pb") for rank, it in enumerate(traces)]
    return analyse_paths(paths)[0]


def _run(trace, script, rank, steps, marked, zero_ns):
    plane, now_ns = trace.plane(), 0
    main = plane.line("main", "main" if marked else "MainThread spans")
    for step in count():
        start_ns = now_ns
        if step == steps:
            return
        for action in script(rank, step):
            began_ns = now_ns
            if isinstance(action, Meet):
                now_ns = yield tuple(sorted(action.ranks)), now_ns
            now_ns += int(action.ms * MS)
            if action.name:
                line = plane.line("gloo") if isinstance(action, Meet) else main
                line.add(action.name, zero_ns + began_ns, now_ns - began_ns, action.stats)
            for function, file, number, *level in action.stack:
                name, stats = frame_name(function, file, number), {CODE_LEVEL: sum(level)}
                plane.line("MainThread samples").add(
                    name, zero_ns + began_ns, now_ns - began_ns, stats
                )
        if marked:
            main.add("step", zero_ns + start_ns, now_ns - start_ns, step_stats(step))


def gist(report):
    return [(each.kind, each.sources) for each in report.findings]
