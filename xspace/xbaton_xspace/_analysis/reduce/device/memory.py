"""The most memory that was allocated on each device, if the trace says."""

import re
from collections.abc import Iterator

import numpy as np

from xbaton_xspace._analysis.reduce.device.streams import device_name
from xbaton_xspace._analysis.reduce.events import SourceEvents
from xbaton_xspace._format.builder import COUNTERS_LINE

_COUNTER = "Memory allocated"
_ALLOCATION = "MemoryAllocation"
# XLA has other allocators too, for pinned host memory and for collectives.
_DEVICE_ALLOCATOR = re.compile(r"(?:XLA_)?(GPU|TPU)_(\d+)(_\w+)?")


def peak_memory(events: SourceEvents) -> dict[str, int]:
    """Return the peaks by device, in bytes."""
    return _highest(_counter_points(events)) or _highest(_allocator_points(events))


def _highest(points: Iterator[tuple[str, int]]) -> dict[str, int]:
    return {device: size for device, size in sorted(points) if size >= 0}


def _counter_points(events: SourceEvents) -> Iterator[tuple[str, int]]:
    """Read the counter that PyTorch's `profile_memory` gives."""
    for reader in (each for each in events.readers if each.plane.is_device):
        for line in (each for each in reader.plane.lines if each.name == COUNTERS_LINE):
            for run in reader.runs(line):
                keys = [key for key in run.names[0] if reader.event_name(key) == _COUNTER]
                sizes_bytes = run.integers(
                    "bytes", np.flatnonzero(np.isin(run.events.labels, keys))
                )
                yield device_name(reader.plane), int(sizes_bytes.max(initial=-1))


def _allocator_points(events: SourceEvents) -> Iterator[tuple[str, int]]:
    """Read the host events in which XLA's and TensorFlow's allocators give their totals."""
    label = events.labels.get(_ALLOCATION, -1)
    for line in events.lines({label}):
        for run, timed in line.runs():
            at, codes = np.flatnonzero(timed.labels == label), dict[str, int]()
            allocators = run.texts("allocator_name", at, codes)
            sizes_bytes = run.integers("bytes_allocated", at)
            for name, code in codes.items():
                if match := _DEVICE_ALLOCATOR.fullmatch(name):
                    peak_bytes = int(sizes_bytes[allocators == code].max())
                    yield f"/device:{match[1]}:{match[2]}", peak_bytes
