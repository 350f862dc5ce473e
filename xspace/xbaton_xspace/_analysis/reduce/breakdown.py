"""How a source spends a step, as small tables that can be compared with its peers'.

A late rank has more of one thing than its peers, and they have more of another: their wait. That
shows without knowing which is which. Time is added up in two ways. By name works even where ranks
run their events in different orders. By position in the step also tells apart events or gaps that
share a name, but only among ranks that run the same events in the same order.

A job may have any number of names and positions, and a report any number of sources. So both are
hashed into a fixed number of bins. Names are hashed twice, in case two important ones collide.
"""

from collections.abc import Sequence
from hashlib import blake2b
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from xbaton_core.text import printable
from xbaton_xspace._analysis.intervals import Intervals
from xbaton_xspace._format.columns import Ints

MAX_NAME_LENGTH = 200
_BINS = 1024
_NAME_HASHES = 2


class Layer(NamedTuple):
    """Intervals of one kind, such as ops or gaps. Their labels index `names`."""

    kind: str
    intervals: Intervals
    names: Sequence[str]

    def display_name(self, label: int) -> str:
        return printable(self.names[label][:MAX_NAME_LENGTH])


class TableKey(NamedTuple):
    """Identifies a table. Two sources' tables can be compared if their keys are equal."""

    is_by_position: bool
    variant: int
    """By name: which of the two hashes was used. By position: a hash of the events' order."""
    device: tuple[int, int] | None = None
    """For a process with several devices: this device's index, and the number of devices."""
    is_by_line: bool = False
    """Whether it holds only the job's own lines in long gaps, whose times are estimates."""


Breakdown = dict[TableKey, NDArray[np.float32]]
"""Tables of nanoseconds in a mean step.

A table has a column for each bin, and a row each for the earlier and the later half of the steps.
"""


def by_name(layers: Sequence[Layer], steps: Intervals) -> Breakdown:
    if len(steps) < 2:
        return {}
    middle = len(steps) // 2
    tables = np.zeros((_NAME_HASHES, 2, _BINS))
    for layer in layers:
        pieces, step_of = layer.intervals.within(steps)
        count = len(layer.names)
        cells = (step_of >= middle) * count + pieces.labels % max(1, count)
        totals_ns = np.bincount(cells, pieces.lengths_ns, 2 * count).reshape(2, count)
        used = np.flatnonzero(totals_ns.any(0))
        hashes = _hashes(layer, used)
        for number, table in enumerate(tables):
            bins = (hashes >> 16 * number) % _BINS
            table += [np.bincount(bins, half_ns[used], _BINS) for half_ns in totals_ns]
    tables /= [[middle], [len(steps) - middle]]
    return {TableKey(False, n): table for n, table in enumerate(tables.astype(np.float32))}


def by_position(layers: Sequence[Layer], steps: Intervals) -> Breakdown:
    """Tabulate each event and gap by its position, if most steps run events in the same order."""
    events = Intervals.joined(list(map(_labelled_by_hash, layers))).disjoint()
    firsts, lasts = np.searchsorted(events.starts_ns, [steps.starts_ns, steps.ends_ns])
    counts = lasts - firsts
    if len(steps) < 2 or not (count := int(np.median(counts))):
        return {}
    chosen = np.flatnonzero(counts == count)
    indexes = firsts[chosen, None] + np.arange(count)
    orders = (events.labels[indexes] * np.arange(1, count + 1)).sum(1)
    known, uses = np.unique(orders, return_counts=True)
    if uses.max(initial=0) < max(2, len(steps) / 2):
        return {}
    order = known[uses.argmax()]
    chosen, indexes = chosen[orders == order], indexes[orders == order]
    edges_ns = np.empty((len(chosen), 2 * count + 2), np.int64)
    edges_ns[:, 0], edges_ns[:, -1] = steps.starts_ns[chosen], steps.ends_ns[chosen]
    edges_ns[:, 1:-1:2], edges_ns[:, 2:-1:2] = events.starts_ns[indexes], events.ends_ns[indexes]
    lengths_ns, bins = np.maximum(0, np.diff(edges_ns)), np.arange(2 * count + 1) % _BINS
    halves = [np.bincount(bins, half.mean(0), _BINS) for half in np.array_split(lengths_ns, 2)]
    return {TableKey(True, int(order)): np.array(halves, np.float32)}


def _labelled_by_hash(layer: Layer) -> Intervals:
    labels, hashes = layer.intervals.labels, np.zeros(len(layer.names), np.int64)
    used = np.flatnonzero(np.bincount(labels))
    hashes[used] = _hashes(layer, used)
    return layer.intervals.relabelled(hashes[labels])


def _hashes(layer: Layer, labels: Ints) -> Ints:
    """Hash the labels' names. Python's own hash would differ between worker processes."""
    texts = (f"{layer.kind} {layer.names[n]}".encode(errors="replace") for n in labels.tolist())
    digests = (int.from_bytes(blake2b(text, digest_size=4).digest()) for text in texts)
    return np.fromiter(digests, np.int64, len(labels))
