"""How a source spends a step, as small tables that can be compared with its peers'.

A late rank has more of one thing than its peers, and they have more of another: their wait. That
shows without knowing which is which. Time is added up in two ways. By name works even where ranks
run their events in different orders. By position in the step also tells apart events or gaps that
share a name, but only among ranks that run the same events in the same order.

A job may have any number of names and positions, and a report any number of sources. So both are
hashed into a fixed number of bins. Names are hashed twice, in case two important ones collide.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from hashlib import blake2b
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from xbaton_core.text import printable
from xbaton_xspace._analysis.intervals import Intervals
from xbaton_xspace._analysis.reduce import chunks
from xbaton_xspace._format.arrays import ranges
from xbaton_xspace._format.columns import Ints

MAX_NAME_LENGTH = 200
BINS = 1024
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


class Table(NamedTuple):
    """Nanoseconds in a mean step, by bin."""

    used: bytes
    """A bit for each bin, which is set unless the bin is empty."""
    times_ns: NDArray[np.float32]
    """A column for each used bin, and a row for each half of the steps."""

    @classmethod
    def of(cls, halves_ns: ArrayLike) -> "Table":
        times_ns = np.asarray(halves_ns, np.float32)
        is_used = times_ns.any(0)
        return cls(np.packbits(is_used).tobytes(), times_ns[:, is_used])


Breakdown = dict[TableKey, Table]


def stack_tables(tables: Sequence[Table]) -> NDArray[np.float32]:
    """Return the times by table, half and bin, without the bins that are empty in all tables."""
    alike = defaultdict(list)
    for index, table in enumerate(tables):
        alike[table.used].append(index)
    masks = np.unpackbits([np.frombuffer(each, np.uint8) for each in alike], 1).astype(bool)
    masks = masks[:, masks.any(0)]
    stacked = np.zeros((len(tables), 2, masks.shape[1]), np.float32)
    for is_used, indexes in zip(masks, alike.values(), strict=True):
        columns = slice(None) if is_used.all() else is_used
        for index in indexes:
            stacked[index][:, columns] = tables[index].times_ns
    return stacked


def by_name(layers: Sequence[Layer], steps: Intervals) -> Breakdown:
    if len(steps) < 2:
        return {}
    middle = len(steps) // 2
    tables = np.zeros((_NAME_HASHES, 2, BINS))
    for layer in (each for each in layers if len(each.intervals)):
        count = len(layer.names)
        totals_ns = np.zeros((2, count))
        for pieces, step_of in chunks.clipped(layer.intervals, steps):
            cells = (step_of >= middle) * count + pieces.labels % count
            totals_ns += np.bincount(cells, pieces.lengths_ns, 2 * count).reshape(2, count)
        used = np.flatnonzero(totals_ns.any(0))
        hashes = _hashes(layer, used)
        for number, table in enumerate(tables):
            bins = (hashes >> 16 * number) % BINS
            table += [np.bincount(bins, half_ns[used], BINS) for half_ns in totals_ns]
    tables /= [[middle], [len(steps) - middle]]
    return {TableKey(False, n): Table.of(table) for n, table in enumerate(tables)}


def by_position(layers: Sequence[Layer], steps: Intervals) -> Breakdown:
    """Tabulate each event and gap by its position, if most steps run events in the same order.

    Each layer is sorted.
    """
    if len(steps) < 2:
        return {}
    hashed = list(map(_labelled_by_hash, layers))
    counts, orders = np.zeros((2, len(steps)), np.int64)
    for events, step_of, positions in _in_steps(hashed, steps):
        counts += np.bincount(step_of, minlength=len(steps))
        np.add.at(orders, step_of, events.labels * (positions + 1))
    if not (count := int(np.median(counts))):
        return {}
    known, uses = np.unique(orders[counts == count], return_counts=True)
    if uses.max(initial=0) < max(2, len(steps) / 2):
        return {}
    order = known[uses.argmax()]
    halves = np.array_split(np.flatnonzero((counts == count) & (orders == order)), 2)
    # A third row takes the steps that are in neither half.
    row_of, totals_ns = np.full(len(steps), 2), np.zeros(3 * BINS)
    row_of[halves[0]], row_of[halves[1]] = 0, 1

    def add(step_of: Ints, places: Ints | int, lengths_ns: Ints) -> None:
        cells = row_of[step_of] * BINS + places % BINS
        totals_ns[:] += np.bincount(cells, np.maximum(0, lengths_ns), len(totals_ns))

    reached_ns = steps.starts_ns.copy()
    for events, step_of, positions in _in_steps(hashed, steps):
        is_new = np.diff(step_of, prepend=-1) != 0
        free_ns = np.where(is_new, reached_ns[step_of], np.roll(events.ends_ns, 1))
        add(step_of, 2 * positions, events.starts_ns - free_ns)
        add(step_of, 2 * positions + 1, events.lengths_ns)
        np.maximum.at(reached_ns, step_of, events.ends_ns)
    add(np.arange(len(steps)), 2 * count, steps.ends_ns - reached_ns)
    means_ns = totals_ns.reshape(3, BINS)[:2] / [[len(half)] for half in halves]
    return {TableKey(True, int(order)): Table.of(means_ns)}


def _in_steps(
    layers: Sequence[Intervals], steps: Intervals
) -> Iterator[tuple[Intervals, Ints, Ints]]:
    """Yield chunks of the events that start in a step, with each one's step and position there."""
    passed = np.zeros(len(steps), np.int64)
    for events in chunks.merged(layers):
        firsts, lasts = np.searchsorted(events.starts_ns, [steps.starts_ns, steps.ends_ns])
        counts = lasts - firsts
        step_of = np.arange(len(steps)).repeat(counts)
        yield events[ranges(firsts, counts)], step_of, ranges(passed, counts)
        passed += counts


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
