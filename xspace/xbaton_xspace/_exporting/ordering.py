"""Reading a plane's events in batches, line after line, and by their start within a line.

Each call to NumPy costs microseconds, so short lines share a batch. A long line is cut into
several, and is held in memory only in the rare case that it is not sorted.
"""

from collections.abc import Iterable, Iterator
from itertools import chain
from typing import NamedTuple

import numpy as np

from xbaton_protos.xplane_pb2 import XLineOutline
from xbaton_xspace._exporting.decoding import EncodedEvents, EventColumns
from xbaton_xspace._format.columns import columns
from xbaton_xspace._format.lines import Line, windows, windows_with_spans
from xbaton_xspace._format.wire import Data
from xbaton_xspace._format.wire_columns import Bools, Ints

BATCH_BYTES = 1_000_000


class Run(NamedTuple):
    """Consecutive events of one line."""

    line: Line
    encoded: EncodedEvents


def batches(data: Data, lines: Iterable[Line]) -> Iterator[list[Run]]:
    """Yield runs of different lines, about `BATCH_BYTES` in all. `order_of` sorts within runs."""
    batch: list[Run] = []
    size_bytes = 0
    for line in lines:
        if line.body.size > BATCH_BYTES:
            if batch:
                yield batch
            batch, size_bytes = [], 0
            yield from ([Run(line, part)] for part in _parts_in_order(data, line))
            continue
        batch.append(Run(line, EncodedEvents(_all_events(data, line), line.body.start)))
        if (size_bytes := size_bytes + line.body.size) >= BATCH_BYTES:
            yield batch
            batch, size_bytes = [], 0
    if batch:
        yield batch


def order_of(events: EventColumns, line_numbers: Ints) -> Ints:
    """Return the indexes of a batch's timed events, in order."""
    is_ordered = _is_ordered(events.offsets_ps, events.durations_ps)
    if (is_ordered | (line_numbers[1:] != line_numbers[:-1])).all():
        return events.is_timed.nonzero()[0]
    order = np.lexsort((~events.durations_ps, events.offsets_ps, line_numbers))
    return order[events.is_timed[order]]


def _parts_in_order(data: Data, line: Line) -> Iterator[EncodedEvents]:
    if _is_sorted(data, line):
        events: list[bytes] = []
        start = line.body.start
        for span, window in windows_with_spans(data, line.body, XLineOutline):
            events += window.events[:]
            if span.end - start >= BATCH_BYTES or span.end == line.body.end:
                yield EncodedEvents(events, start)
                events, start = [], span.end
    else:
        events = _all_events(data, line)
        keys = [np.stack((~run.durations_ps, run.offsets_ps)) for run in columns(data, line)]
        for rows in np.array_split(np.lexsort(np.hstack(keys)), line.body.size // BATCH_BYTES):
            yield EncodedEvents(list(map(events.__getitem__, rows.tolist())), line.body.start)


def _all_events(data: Data, line: Line) -> list[bytes]:
    return list(
        chain.from_iterable(part.events[:] for part in windows(data, line.body, XLineOutline))
    )


def _is_sorted(data: Data, line: Line) -> bool:
    offsets_ps = durations_ps = np.empty(0, np.int64)
    for run in columns(data, line):
        offsets_ps = np.append(offsets_ps[-1:], run.offsets_ps)
        durations_ps = np.append(durations_ps[-1:], run.durations_ps)
        if not _is_ordered(offsets_ps, durations_ps).all():
            return False
    return True


def _is_ordered(offsets_ps: Ints, durations_ps: Ints) -> Bools:
    """Tell whether each event may follow the one before. Of two that tie, the longer goes first."""
    is_tie_kept = (offsets_ps[1:] == offsets_ps[:-1]) & (durations_ps[1:] <= durations_ps[:-1])
    is_ordered: Bools = (offsets_ps[1:] > offsets_ps[:-1]) | is_tie_kept
    return is_ordered
