"""The most memory that was allocated on each device, if the trace says."""

import re
from collections.abc import Iterator

import numpy as np

from xbaton_xspace._analysis.reduce.device.streams import device_name
from xbaton_xspace._analysis.reduce.events import Metadata, SourceEvents
from xbaton_xspace._analysis.reduce.lookup import StatKeys, encoded_at
from xbaton_xspace._format.builder import COUNTERS_LINE
from xbaton_xspace._format.columns import columns
from xbaton_xspace._format.stat_columns import read_integers, read_texts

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
    for plane in events.planes:
        lines = [line for line in plane.lines if plane.is_device and line.name == COUNTERS_LINE]
        for line in lines:
            meta, key = Metadata(events.data, plane), StatKeys(plane).get("bytes")
            for run in columns(events.data, line):
                ids = [it for it in np.unique(run.metadata_ids) if meta.name(it) == _COUNTER]
                encoded = encoded_at(run, np.flatnonzero(np.isin(run.metadata_ids, ids)))
                yield device_name(plane), int(read_integers(encoded, key).max(initial=-1))


def _allocator_points(events: SourceEvents) -> Iterator[tuple[str, int]]:
    """Read the host events in which XLA's and TensorFlow's allocators give their totals."""
    label = events.labels.get(_ALLOCATION, -1)
    for line in events.lines({label}):
        keys = StatKeys(line.plane)
        for run, timed in line.runs():
            encoded = encoded_at(run, np.flatnonzero(timed.labels == label))
            codes: dict[str, int] = {}
            allocators = read_texts(encoded, keys.get("allocator_name"), keys.names, codes)
            sizes_bytes = read_integers(encoded, keys.get("bytes_allocated"))
            for name, code in codes.items():
                if match := _DEVICE_ALLOCATOR.fullmatch(name):
                    peak_bytes = int(sizes_bytes[allocators == code].max())
                    yield f"/device:{match[1]}:{match[2]}", peak_bytes
