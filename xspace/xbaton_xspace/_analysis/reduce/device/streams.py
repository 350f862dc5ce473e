"""The events of each device's streams, with the stats that say where each came from."""

from collections import defaultdict
from dataclasses import dataclass

import numpy as np

from xbaton_xspace._analysis.intervals import Intervals
from xbaton_xspace._analysis.reduce.events import ReadLine, SourceEvents
from xbaton_xspace._analysis.reduce.lookup import once_per_source
from xbaton_xspace._analysis.reduce.reading import Run
from xbaton_xspace._format.arrows import CORRELATION
from xbaton_xspace._format.builder import CATEGORY
from xbaton_xspace._format.columns import Ints
from xbaton_xspace._format.outline import Plane
from xbaton_xspace._format.stat_columns import ABSENT

_XLA_OP, _FRAMEWORK_OP = "hlo_op", "tf_op"


@dataclass(frozen=True, slots=True)
class DeviceWork:
    events: Intervals
    """Labelled by name, and in no order."""
    correlations: Ints
    """For each event, the id that it shares with its launch, or ABSENT."""
    ops: Ints
    """For each event, the op that the event itself names: an index into `op_names`, or ABSENT."""
    op_names: list[str]


def device_name(plane: Plane) -> str:
    """Drop the source's name, which a merge appends."""
    return plane.name.partition(" [")[0]


@once_per_source
def read_work(events: SourceEvents) -> dict[str, DeviceWork]:
    lines = defaultdict(list)
    for line in events.lines():
        if line.plane.is_device:
            lines[device_name(line.plane)].append(line)
    return {name: _read(lines[name]) for name in events.devices}


def _read(lines: list[ReadLine]) -> DeviceWork:
    parts, stats = [], [np.zeros((2, 0), np.int64)]
    codes: dict[str, int] = {}
    for line in lines:
        for run, events in line.runs():
            correlations = run.integers(CORRELATION, np.arange(len(events)))
            stats.append(np.array([correlations, _ops(line, run, codes)]))
            parts.append(events)
    correlations, ops = np.concatenate(stats, axis=1)
    return DeviceWork(Intervals.joined(parts), correlations, ops, list(codes))


def _ops(line: ReadLine, run: Run, codes: dict[str, int]) -> Ints:
    """Read XLA's or TensorFlow's op. A kernel from Kineto gets its op from its launch instead."""
    stat_key, count = line.metadata.reader.stat_key, len(run.events)
    if stat_key(CATEGORY) is not None and stat_key(_XLA_OP) is None:
        return np.full(count, ABSENT)
    if line.line.name.startswith("Stream"):
        return run.texts(_XLA_OP if stat_key(_XLA_OP) else _FRAMEWORK_OP, np.arange(count), codes)
    # A TPU's event is an instruction, and all events of one instruction share their stats.
    _, firsts, which = np.unique(run.events.labels, return_index=True, return_inverse=True)
    names = (run.stats(each).get(_FRAMEWORK_OP) for each in firsts.tolist())
    known = [codes.setdefault(str(name), len(codes)) if name else ABSENT for name in names]
    return np.array(known, np.int64)[which]
