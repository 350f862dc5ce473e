"""Reading a plane's events in batches, line after line, and by their start within a line.

Each call to NumPy costs microseconds, so short lines share a batch. A long line is cut into
several, and is held in memory only in the rare case that it is not sorted.
"""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

from xbaton_protos.xplane_pb2 import XLineOutline
from xbaton_xspace._exporting.decoding import EncodedEvents, EventColumns
from xbaton_xspace._format.columns import columns
from xbaton_xspace._format.lines import Line, windows_with_spans
from xbaton_xspace._format.wire import Data
from xbaton_xspace._format.wire_columns import Bools, Ints

BATCH_BYTES = 500_000


class Run(NamedTuple):
    """Consecutive events of one line."""

    line: Line
    encoded: EncodedEvents
    size_bytes: int


def batches(data: Data, lines: Iterable[Line]) -> Iterator[list[Run]]:
    """Yield runs of about `BATCH_BYTES` in all. Only `order_of` can sort the events within them."""
    batch: list[Run] = []
    size_bytes = 0
    for line in lines:
        for run in _runs(data, line):
            batch.append(run)
            if (size_bytes := size_bytes + run.size_bytes) >= BATCH_BYTES:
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


def _runs(data: Data, line: Line) -> Iterator[Run]:
    runs = (
        Run(line, EncodedEvents(window.events[:], span.start), span.size)
        for span, window in windows_with_spans(data, line.body, XLineOutline)
    )
    if line.body.size <= BATCH_BYTES:
        yield Run(line, EncodedEvents(_events_of(runs), line.body.start), line.body.size)
    elif _is_sorted(data, line):
        yield from runs
    else:
        events = _events_of(runs)
        times = [np.stack((~run.durations_ps, run.offsets_ps)) for run in columns(data, line)]
        order = np.lexsort(np.hstack(times))
        for rows in np.array_split(order, line.body.size // BATCH_BYTES + 1):
            chosen = list(map(events.__getitem__, rows.tolist()))
            yield Run(line, EncodedEvents(chosen, line.body.start), BATCH_BYTES)


def _events_of(runs: Iterable[Run]) -> list[bytes]:
    events: list[bytes] = []
    for run in runs:
        events += run.encoded.events
    return events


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
