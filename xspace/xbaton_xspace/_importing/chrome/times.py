"""Placing a Chrome trace in time, and dropping the events whose times cannot be right."""

from collections.abc import Iterator, Sequence

import numpy as np

from xbaton_core.text import plural
from xbaton_xspace._format.builder import TraceBuilder
from xbaton_xspace._format.columns import Ints
from xbaton_xspace._format.event_table import EventTable
from xbaton_xspace._format.table_lines import TableLine

# `baseTimeNanoseconds` may come after the events, whose times may be negative. Until the base is
# known, times count from this one.
PROVISIONAL_BASE_NS = 2**62

_MAX_DAYS = 40
_MAX_GAP_NS = _MAX_DAYS * 86_400 * 10**9
_SAMPLES = 1000


def drop_outliers(
    lines: Sequence[TableLine], base_ns: int | None, *, trusts_zero: bool
) -> Iterator[str]:
    """Drop the events at time zero and those far from the rest, and yield warnings of them."""
    if not (lines := [line for line in lines if line.events]):
        return
    table, spans_ns = lines[0].table, [line.span_ns() for line in lines]
    first_ns, last_ns = min(spans_ns)[0], max(end_ns for _, end_ns in spans_ns)
    zeros = [] if trusts_zero else _bogus_zeros(lines, first_ns, base_ns)
    if not zeros and last_ns - first_ns <= _MAX_GAP_NS:
        return
    median_ns = _median_ns(table, [np.sort(line.rows) for line in lines], zeros)
    at_zero = far = 0
    for line in lines:
        starts_ns, ends_ns = line.times_ns()
        is_zero = np.isin(starts_ns, zeros)
        is_far = (median_ns - starts_ns > _MAX_GAP_NS) | (ends_ns - median_ns > _MAX_GAP_NS)
        at_zero += int(is_zero.sum())
        far += int((is_far & ~is_zero).sum())
        line.retain(~(is_zero | is_far))
    if at_zero:
        yield (
            f"set aside {plural(at_zero, 'event')} with time zero, which the profiler failed to "
            "time; the time span comes from the rest"
        )
    if far:
        yield f"set aside {plural(far, 'event')} more than {_MAX_DAYS} days from the rest"


def apply_base(trace: TraceBuilder, table: EventTable, base_ns: int | None) -> None:
    """Move the events from the provisional base to the real one."""
    later_ns = max((base_ns or 0) - PROVISIONAL_BASE_NS, -trace.span_ns()[0])
    for times_ns in table.starts_ns, table.ends_ns:
        np.add(times_ns, later_ns, times_ns)


def last_ns(table: EventTable, lines: Sequence[Ints]) -> int:
    """Return the latest end in these lines' rows, but for those to be dropped as outliers."""
    median_ns = _median_ns(table, lines, [PROVISIONAL_BASE_NS])
    ends_ns = (table.ends_ns[rows] for rows in lines)
    return max(int(it.max(initial=0, where=it - median_ns <= _MAX_GAP_NS)) for it in ends_ns)


def _median_ns(table: EventTable, lines: Sequence[Ints], zeros: list[int]) -> int:
    stride = sum(map(len, lines)) // _SAMPLES + 1
    sample_ns = table.starts_ns[np.concatenate([rows[::stride] for rows in lines])]
    if len(sample_ns := np.sort(sample_ns[~np.isin(sample_ns, zeros)])):
        return int(sample_ns[(len(sample_ns) - 1) // 2])
    return _first_besides(table, lines, zeros) or PROVISIONAL_BASE_NS


def _bogus_zeros(lines: Sequence[TableLine], earliest_ns: int, base_ns: int | None) -> list[int]:
    """Return the times that mean "unknown": zeros that lie far before all other events."""
    zeros = [PROVISIONAL_BASE_NS, PROVISIONAL_BASE_NS - (base_ns or 0)]
    if earliest_ns not in zeros:
        return []
    first_ns = _first_besides(lines[0].table, [line.rows for line in lines], zeros)
    gap_ns = 10**9 if base_ns else 3600 * 10**9
    return [zero for zero in zeros if first_ns and first_ns - zero > gap_ns]


def _first_besides(table: EventTable, lines: Sequence[Ints], zeros: list[int]) -> int | None:
    starts_ns = (table.starts_ns[rows] for rows in lines)
    others_ns = (each[~np.isin(each, zeros)] for each in starts_ns)
    return min((int(each.min()) for each in others_ns if len(each)), default=None)
