"""Finding memory that keeps rising."""

from collections.abc import Callable, Iterable, Iterator, Sequence

import numpy as np
from numpy.typing import NDArray

from xbaton_core.history.trends import MIN_GROWTH_BYTES
from xbaton_core.text import distinct, format_bytes, format_ns
from xbaton_xspace._analysis.history.jobs import Job, Process, names_of
from xbaton_xspace._analysis.reduce.history.drifts import Rise, find_rise
from xbaton_xspace._analysis.report import Finding

_Ints = NDArray[np.int64]
GpuMemory = Callable[[Process], Iterable[tuple[str, _Ints, _Ints]]]
"""Gives the name of each of a process's GPUs, with instants and the bytes in use at those."""


def find_memory_growth(job: Job, gpu_memory: GpuMemory) -> Iterator[Finding]:
    own = [(each, "", rise) for each in job.members if (rise := each.history.rise)]
    on_gpus = [
        (each, name, rise)
        for each in job.members
        for name, instants_ns, sizes_bytes in gpu_memory(each)
        if (rise := _gpu_rise(each, instants_ns, sizes_bytes))
    ]
    for what, grown in ("memory", own), ("GPU memory", on_gpus):
        if grown:
            grown.sort(key=lambda each: each[2].first_bytes - each[2].last_bytes)
            yield _finding(what, distinct(each[0] for each in grown), *grown[0][1:])


def _gpu_rise(process: Process, instants_ns: _Ints, sizes_bytes: _Ints) -> Rise | None:
    since_ns, end_ns = process.history.steady_since_ns, process.ended_ns or process.taken_ns
    steady = slice(instants_ns.searchsorted(since_ns), instants_ns.searchsorted(end_ns, "right"))
    sizes = sizes_bytes[steady]
    if not (since_ns and len(sizes)) or sizes[-1] - sizes.min() < MIN_GROWTH_BYTES:
        return None
    return find_rise(instants_ns[steady].data, sizes.tolist())


def _finding(what: str, processes: Sequence[Process], device: str, rise: Rise) -> Finding:
    worst, others, length_ns = processes[0], processes[1:], rise.end_ns - rise.start_ns
    rate = format_bytes(round((rise.last_bytes - rise.first_bytes) * 60e9 / max(1, length_ns)))
    text = (
        f"The {what} of {worst.name}{f' on {device}' if device else ''} has grown steadily from "
        f"{format_bytes(rise.first_bytes)} to {format_bytes(rise.last_bytes)} in "
        f"{format_ns(length_ns)}, {rate} a minute"
        f"{f', and so has that of {names_of(others)}' if others else ''}."
    )
    step = worst.history.pace.step_at(rise.start_ns)
    steps = [] if step is None else [step]
    advice = "Look for a list or a cache that keeps something from each step, such as its loss."
    return Finding("memory_growth", [each.name for each in processes], 0, steps, [], text, advice)
