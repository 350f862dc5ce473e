"""Repeating Kineto's `[memory]` instants as the events that XProf's memory profile reads.

They get a line of their own, outside the steps. XProf breaks the peak down only into allocations
of the peak's step, and this way into all that the trace holds.
"""

from array import array
from collections import defaultdict
from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

from xbaton_xspace._format.allocations import ALLOCATION, ALLOCATIONS_LINE, DEALLOCATION
from xbaton_xspace._format.builder import LineBuilder, TraceBuilder
from xbaton_xspace._format.outline import GPU_PREFIX
from xbaton_xspace._format.stats import Stats, StatValue
from xbaton_xspace._importing.kineto.categories import CUDA_DEVICE_TYPE
from xbaton_xspace._importing.kineto.ops import TF_OP, Ops, dotted
from xbaton_xspace._importing.trace_json import as_uint

# These allocate for the op that calls them, whose name says more.
_ALLOCATING_OPS = frozenset(
    {"aten::empty", "aten::empty_like", "aten::empty_strided", "aten::new_empty", "aten::resize_"}
)


class _Allocator(NamedTuple):
    device_type: int
    device_id: int

    @property
    def name(self) -> str:
        if self.device_type == CUDA_DEVICE_TYPE:
            return f"GPU {self.device_id}"
        return f"device {self.device_type}:{self.device_id}" if self.device_type else "CPU"

    def capacity_bytes(self, trace: TraceBuilder) -> int:
        """Return the size of a GPU's memory, or 0 if the trace does not give it."""
        plane = trace.planes.get(f"{GPU_PREFIX}{self.device_id}")
        if plane is None or self.device_type != CUDA_DEVICE_TYPE:
            return 0
        return as_uint(plane.stats.get("memory_size")) or 0


class _Change(NamedTuple):
    at_ns: int
    size_bytes: int
    """Negative for a deallocation."""
    address: int
    total_bytes: int


class Allocations:
    def __init__(self) -> None:
        # By allocator and thread: the fields of one `_Change` after another.
        self._changes: dict[_Allocator, dict[LineBuilder, array[int]]]
        self._changes = defaultdict(lambda: defaultdict(partial(array, "q")))

    def add(self, thread: LineBuilder, at_ns: int, stats: Stats) -> None:
        """Record a `[memory]` instant, unless it lacks a figure, as those of old traces do."""
        size, address = stats.get("Bytes"), as_uint(stats.get("Addr"))
        total, kind = as_uint(stats.get("Total Allocated")), as_uint(stats.get("Device Type"))
        if address is None or total is None or kind is None:
            return
        if isinstance(size, int | float) and abs(size) < 2**63:
            allocator = _Allocator(kind, as_uint(stats.get("Device Id")) or 0)
            self._changes[allocator][thread].extend((at_ns, int(size), address, total))

    def write(self, trace: TraceBuilder, ops: Ops) -> None:
        """Add the events. Call this once the GPUs' planes have their stats."""
        for allocator, threads in self._changes.items():
            line = trace.plane().line(ALLOCATIONS_LINE)
            capacity_bytes = allocator.capacity_bytes(trace)
            peak_bytes = max(max(fields[3::4]) for fields in threads.values())
            shared: Stats = {"allocator_name": allocator.name, "peak_bytes_in_use": peak_bytes}
            for thread, fields in threads.items():
                for change, op in _with_ops(fields, thread, ops):
                    _write(line, change, op, shared, capacity_bytes)


def _with_ops(fields: "array[int]", thread: LineBuilder, ops: Ops) -> Iterator[tuple[_Change, str]]:
    for position, op in ops.around(thread, fields[::4], ignored=_ALLOCATING_OPS):
        yield _Change._make(fields[4 * position : 4 * position + 4]), op


def _write(line: LineBuilder, change: _Change, op: str, shared: Stats, capacity_bytes: int) -> None:
    # No `bytes_reserved`: to XProf that is a stack, which it adds to the bytes in use.
    stats: dict[str, StatValue] = {
        **shared,
        "bytes_allocated": change.total_bytes,
        "allocation_bytes": abs(change.size_bytes),
        "addr": change.address,
    }
    if capacity_bytes > change.total_bytes:
        stats["bytes_available"] = capacity_bytes - change.total_bytes
    if change.size_bytes < 0:
        line.add(DEALLOCATION, change.at_ns, 0, stats)
        return
    # The tables of ops read an event's first `tf_op`, and would count the allocation as a call of
    # that op. The memory profile reads the last.
    stats["requested_bytes"], stats[TF_OP] = change.size_bytes, ""
    line.add(ALLOCATION, change.at_ns, 0, stats)
    line.annotate(len(line.starts_ns) - 1, {TF_OP: dotted(op)})
