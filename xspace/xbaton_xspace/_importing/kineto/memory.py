"""Repeating Kineto's `[memory]` instants as the events that XProf's memory profile reads.

They get a line of their own, outside the steps. XProf breaks the peak down only into allocations
of the peak's step, and this way into all that the trace holds.
"""

from typing import NamedTuple

import numpy as np

from xbaton_xspace._format.allocations import ALLOCATION, DEALLOCATION
from xbaton_xspace._format.arrays import groups
from xbaton_xspace._format.builder import TraceBuilder
from xbaton_xspace._format.columns import Ints
from xbaton_xspace._format.event_table import EventTable, FormStats, Slot
from xbaton_xspace._format.outline import GPU_PREFIX
from xbaton_xspace._format.table_lines import TableLine
from xbaton_xspace._importing.kineto.categories import CUDA_DEVICE_TYPE
from xbaton_xspace._importing.kineto.ops import TF_OP, Ops, dotted
from xbaton_xspace._importing.selections import Selection
from xbaton_xspace._importing.templates import uint_or_slot
from xbaton_xspace._importing.trace_json import as_uint

_CHUNK_EVENTS = 1 << 17
_TOTAL, _SIZE, _ADDRESS, _AVAILABLE = map(Slot, range(4))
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


class _Changes(NamedTuple):
    times_ns: Ints
    sizes_bytes: Ints
    """Negative for a deallocation."""
    addresses: Ints
    totals_bytes: Ints


class Allocations:
    def __init__(self, table: EventTable) -> None:
        self._table = table
        self._allocators: dict[_Allocator, int] = {}
        self._threads: dict[TableLine, int] = {}
        self._changes = Selection(table, 5)  # The allocator, thread, size, address and total.

    def __bool__(self) -> bool:
        return bool(self._allocators)

    def add(self, form: int, thread: TableLine, stats: FormStats) -> None:
        """Record a `[memory]` instant, unless it lacks a figure, as those of old traces do."""
        size, address = stats.get("Bytes"), uint_or_slot(stats.get("Addr"))
        total, kind = uint_or_slot(stats.get("Total Allocated")), as_uint(stats.get("Device Type"))
        if isinstance(size, int | float):
            size = int(size) if abs(size) < 2**63 else None
        if address is None or total is None or kind is None or not isinstance(size, int | Slot):
            return
        allocator = _Allocator(kind, as_uint(stats.get("Device Id")) or 0)
        numbers = (
            self._allocators.setdefault(allocator, len(self._allocators)),
            self._threads.setdefault(thread, len(self._threads)),
        )
        self._changes.add(form, *numbers, size, address, total)

    def rows(self) -> Ints:
        return self._changes.rows()

    def write(self, trace: TraceBuilder, line: TableLine, ops: Ops) -> None:
        """Add the events to `line`. Call this once the GPUs' planes have their stats."""
        allocators, threads = list(self._allocators), list(self._threads)
        rows = self.rows()
        owners, peaks_bytes = np.empty_like(rows), np.zeros(len(allocators), np.int64)
        for chunk in _chunks(len(rows)):
            allocator_of, thread_of, _, _, totals_bytes = self._changes.fields(rows[chunk])
            owners[chunk] = allocator_of * len(threads) + thread_of
            np.maximum.at(peaks_bytes, allocator_of, totals_bytes)
        for owner, at in sorted(groups(owners), key=lambda group: group[0] // len(threads)):
            (number, thread), own = divmod(owner, len(threads)), rows[at]
            allocator, peak_bytes = allocators[number], int(peaks_bytes[number])
            shared: FormStats = {"allocator_name": allocator.name, "peak_bytes_in_use": peak_bytes}
            times_ns, capacity_bytes = self._table.starts_ns[own], allocator.capacity_bytes(trace)
            op_of = ops.around(threads[thread], times_ns, ignored=_ALLOCATING_OPS)
            for chunk in _chunks(len(own)):
                _, _, *fields = self._changes.fields(own[chunk])
                changes = _Changes(times_ns[chunk], *fields)
                _write(line, changes, op_of[chunk], ops.names, shared, capacity_bytes)


def _chunks(count: int) -> list[slice]:
    return [slice(start, start + _CHUNK_EVENTS) for start in range(0, count, _CHUNK_EVENTS)]


def _write(
    line: TableLine,
    changes: _Changes,
    op_of: Ints,
    op_names: list[str],
    shared: FormStats,
    capacity_bytes: int,
) -> None:
    table, (times_ns, sizes_bytes, addresses, totals_bytes) = line.table, changes
    # Each event's form depends on its op, if it allocates, and on whether any memory is left.
    kinds = 2 * np.where(sizes_bytes < 0, 0, op_of + 1) + (capacity_bytes > totals_bytes)
    forms = np.zeros(kinds.max() + 1, np.int64)
    for kind in np.flatnonzero(np.bincount(kinds)).tolist():
        op = op_names[kind // 2 - 1] if kind // 2 else None
        forms[kind] = _add_form(line, shared, op, has_room=bool(kind % 2))
    columns = [totals_bytes, abs(sizes_bytes), addresses]
    columns += [capacity_bytes - totals_bytes] if capacity_bytes else []
    firsts = table.add_numbers(np.stack(columns, axis=1)) + len(columns) * np.arange(len(kinds))
    line.extend(table.add_rows(forms[kinds], times_ns, times_ns, firsts))


def _add_form(line: TableLine, shared: FormStats, op: str | None, *, has_room: bool) -> int:
    """Add the form of an allocation by `op`, or without one, of a deallocation."""
    # No `bytes_reserved`: to XProf that is a stack, which it adds to the bytes in use.
    stats = {**shared, "bytes_allocated": _TOTAL, "allocation_bytes": _SIZE, "addr": _ADDRESS}
    if has_room:
        stats["bytes_available"] = _AVAILABLE
    if op is None:
        return line.table.add_form(line.plane, DEALLOCATION, stats)
    # The tables of ops read an event's first `tf_op`, and would count the allocation as a call of
    # that op. The memory profile reads the last.
    stats["requested_bytes"], stats[TF_OP] = _SIZE, ""
    return line.table.add_form(line.plane, ALLOCATION, stats, {TF_OP: dotted(op)})
