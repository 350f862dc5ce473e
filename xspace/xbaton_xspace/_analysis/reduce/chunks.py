"""Operations on millions of intervals, done a chunk at a time.

The methods of `Intervals` need up to ten times their input's memory while they work. These give
the same results, and need little more than the results themselves. Chunks also stay in the cache.
"""

from array import array
from collections.abc import Iterable, Iterator, Sequence
from itertools import pairwise

import numpy as np

from xbaton_xspace._analysis.intervals import Intervals
from xbaton_xspace._format.arrays import extend
from xbaton_xspace._format.columns import Ints
from xbaton_xspace._format.nesting import order_of

CHUNK_INTERVALS = 32_768


class Collector:
    """Joins intervals as they come, so that the parts and the whole are not both in memory."""

    def __init__(self) -> None:
        self._columns = array("q"), array("q"), array("q")

    def add(self, part: Intervals) -> None:
        columns = part.starts_ns, part.ends_ns, part.labels
        for column, values in zip(self._columns, columns, strict=True):
            extend(column, values)

    def finish(self) -> Intervals:
        """Return all that was added, and let go of it."""
        columns, self._columns = self._columns, (array("q"), array("q"), array("q"))
        return Intervals(*(np.frombuffer(column, np.int64) for column in columns))


def collected(parts: Iterable[Intervals]) -> Intervals:
    collector = Collector()
    for part in parts:
        collector.add(part)
    return collector.finish()


def chunks(intervals: Intervals) -> Iterator[Intervals]:
    starts = range(0, len(intervals), CHUNK_INTERVALS)
    return (intervals[start : start + CHUNK_INTERVALS] for start in starts)


def clipped(intervals: Intervals, frames: Intervals) -> Iterator[tuple[Intervals, Ints]]:
    """Yield `intervals.within(frames)` in chunks."""
    return (chunk.within(frames) for chunk in chunks(intervals))


def outside(intervals: Intervals, *layers: Intervals) -> Intervals:
    """Return `intervals.outside(*layers)`. Each layer is sorted."""
    if not (len(intervals) and any(map(len, layers))):
        return intervals
    return collected(pieces for pieces, _ in clipped(intervals, gaps(layers)))


def merged(layers: Sequence[Intervals]) -> Iterator[Intervals]:
    """Yield `Intervals.joined(layers).disjoint()` in chunks. Each layer is sorted."""
    if not (layers := [layer for layer in layers if len(layer)]):
        return
    cuts_ns = np.unique(np.concatenate([it.starts_ns[::CHUNK_INTERVALS] for it in layers]))
    # Every layer begins with a cut, but thousands of short ones should not each get a chunk.
    cuts_ns = cuts_ns[:: max(1, len(cuts_ns) * CHUNK_INTERVALS // (2 * sum(map(len, layers))))]
    bounds = [[*np.searchsorted(layer.starts_ns, cuts_ns).tolist(), None] for layer in layers]
    last = layers[0][:0]
    for n in range(len(cuts_ns)):
        parts = [layer[at[n] : at[n + 1]] for layer, at in zip(layers, bounds, strict=True)]
        pieces = Intervals.joined(parts).disjoint()
        if len(last) and len(pieces) and last.ends_ns[0] > pieces.starts_ns[0]:
            pieces = Intervals(
                pieces.starts_ns.clip(last.ends_ns[0]), pieces.ends_ns, pieces.labels
            )
            pieces = pieces[pieces.lengths_ns > 0]
        if len(pieces):
            last = pieces[-1:]
            yield pieces


def union(layers: Sequence[Intervals]) -> Intervals:
    """Return `Intervals.joined(layers).disjoint()`. Each layer is sorted and disjoint."""
    filled = [layer for layer in layers if len(layer)]
    return filled[0] if len(filled) == 1 else collected(merged(filled))


def gaps(layers: Sequence[Intervals]) -> Intervals:
    """Return `Intervals.joined(layers).gaps()`. Each layer is sorted."""
    found, endless = Collector(), Intervals.joined([]).gaps()
    free_ns = endless.starts_ns
    for pieces in merged(layers):
        before = Intervals(np.append(free_ns, pieces.ends_ns[:-1]), pieces.starts_ns, pieces.labels)
        found.add(before[before.ends_ns > before.starts_ns])
        free_ns = pieces.ends_ns[-1:]
    found.add(Intervals(free_ns, endless.ends_ns, endless.labels))
    return found.finish()


def innermost(nested: Intervals) -> Intervals:
    """Return `nested.innermost()`."""
    if len(nested) <= CHUNK_INTERVALS:
        return nested.innermost()
    nested = nested[nested.ends_ns > nested.starts_ns]
    if (nested.starts_ns[1:] < nested.starts_ns[:-1]).any():
        nested = nested[order_of(nested.starts_ns, nested.ends_ns)]
    cuts = np.unique(np.searchsorted(nested.starts_ns, nested.starts_ns[::CHUNK_INTERVALS]))
    found, still_open = Collector(), nested[:0]
    for first, following in pairwise([*cuts.tolist(), len(nested)]):
        chunk = Intervals.joined([still_open, nested[first:following]])
        pieces = chunk.innermost()
        pieces = pieces[np.searchsorted(pieces.starts_ns, nested.starts_ns[first]) :]
        if following < len(nested):
            stop_ns = nested.starts_ns[following]
            pieces = pieces[: np.searchsorted(pieces.starts_ns, stop_ns)]
            pieces.ends_ns[-1] = min(pieces.ends_ns[-1], stop_ns)
            still_open = chunk[chunk.ends_ns > stop_ns]
        found.add(pieces)
    return found.finish()
