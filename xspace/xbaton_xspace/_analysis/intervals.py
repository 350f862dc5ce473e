"""Arrays of labelled time intervals, and operations that count each instant only once."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray

from xbaton_xspace._format.columns import Ints
from xbaton_xspace._format.nesting import order_of

Floats = NDArray[np.float64]

_FOREVER_NS = 2**62


@dataclass(frozen=True, slots=True)
class Intervals:
    starts_ns: Ints
    ends_ns: Ints
    labels: Ints

    @classmethod
    def joined(cls, parts: Sequence["Intervals"]) -> Self:
        columns = ([getattr(part, name) for part in parts] for name in cls.__slots__)
        return cls(*(np.concatenate([np.zeros(0, np.int64), *column]) for column in columns))

    def __len__(self) -> int:
        return len(self.labels)

    def __getitem__(self, which: Ints | NDArray[np.bool_] | slice) -> "Intervals":
        if not isinstance(which, slice) and which.dtype == bool and which.all():
            return self
        return Intervals(self.starts_ns[which], self.ends_ns[which], self.labels[which])

    @property
    def lengths_ns(self) -> Ints:
        return self.ends_ns - self.starts_ns

    def in_order(self) -> "Intervals":
        """Sort by start, with an enclosing interval before those inside it."""
        if (self.starts_ns[1:] > self.starts_ns[:-1]).all():
            return self
        return self[order_of(self.starts_ns, self.ends_ns)]

    def innermost(self) -> "Intervals":
        """Split nested intervals, so that each instant belongs to the innermost one."""
        ordered = self[self.lengths_ns > 0].in_order()
        count, indexes = len(ordered), np.arange(len(ordered))
        ended = np.searchsorted(np.sort(ordered.ends_ns, kind="stable"), ordered.starts_ns, "right")
        depths = indexes - ended
        # An interval's parent is the last earlier interval whose depth is one less.
        keys = np.sort(depths * count + indexes)
        parents = keys[np.searchsorted(keys, (depths - 1) * count + indexes) - 1] % max(1, count)
        instants = np.concatenate([ordered.ends_ns[::-1], ordered.starts_ns])
        owners = np.concatenate([np.where(depths > 0, parents, -1)[::-1], indexes])
        order = np.argsort(instants, kind="stable")
        instants, owners = instants[order], owners[order][:-1]
        # If intervals overlap without nesting, the parent may have ended. Use the last to end.
        ends_ns, begun = ordered.ends_ns, np.maximum.accumulate(order[:-1]) - count
        lasting = np.maximum.accumulate(indexes * (ends_ns == np.maximum.accumulate(ends_ns)))
        owners = np.where((owners >= 0) & (ends_ns[owners] > instants[:-1]), owners, lasting[begun])
        pieces = Intervals(instants[:-1], instants[1:], ordered.labels[owners])
        return pieces[(ends_ns[owners] > pieces.starts_ns) & (pieces.lengths_ns > 0)]

    def disjoint(self) -> "Intervals":
        """Sort and remove overlaps. Of two that overlap, the earlier one keeps the shared time."""
        if (self.starts_ns[1:] >= self.ends_ns[:-1]).all() and (self.lengths_ns > 0).all():
            return self
        ordered = self[np.argsort(self.starts_ns, kind="stable")]
        taken_ns = np.maximum.accumulate(np.concatenate([[-_FOREVER_NS], ordered.ends_ns]))[:-1]
        pieces = Intervals(np.maximum(ordered.starts_ns, taken_ns), ordered.ends_ns, ordered.labels)
        return pieces[pieces.lengths_ns > 0]

    def gaps(self) -> "Intervals":
        """Return the uncovered time. A gap has the next interval's label, and the last has -1."""
        pieces = self.disjoint()
        starts_ns = np.concatenate([[-_FOREVER_NS], pieces.ends_ns])
        ends_ns = np.concatenate([pieces.starts_ns, [_FOREVER_NS]])
        return Intervals(starts_ns, ends_ns, np.append(pieces.labels, -1))[ends_ns > starts_ns]

    def within(self, frames: "Intervals") -> tuple["Intervals", Ints]:
        """Clip to sorted, disjoint `frames`. Return the pieces, and each piece's frame index."""
        firsts = np.searchsorted(frames.ends_ns, self.starts_ns, "right")
        counts = np.maximum(0, np.searchsorted(frames.starts_ns, self.ends_ns) - firsts)
        ours = np.repeat(np.arange(len(self)), counts)
        theirs = firsts[ours] + np.arange(len(ours)) - (np.cumsum(counts) - counts)[ours]
        starts_ns = np.maximum(self.starts_ns[ours], frames.starts_ns[theirs])
        ends_ns = np.minimum(self.ends_ns[ours], frames.ends_ns[theirs])
        return Intervals(starts_ns, ends_ns, self.labels[ours]), theirs

    def outside(self, *others: "Intervals") -> "Intervals":
        return self.within(Intervals.joined(others).gaps())[0] if len(self) else self

    def time_in(self, frames: "Intervals") -> Floats:
        """Return the nanoseconds covered in each frame. `self` must be sorted and disjoint."""
        at_starts_ns, at_ends_ns = self.time_before(np.array([frames.starts_ns, frames.ends_ns]))
        return np.asarray(at_ends_ns - at_starts_ns, np.float64)

    def time_before(self, instants_ns: Ints) -> Ints:
        """Return the nanoseconds covered up to each instant. `self` must be sorted and disjoint."""
        totals_ns = np.zeros(len(self) + 1, np.int64)
        np.subtract(self.ends_ns, self.starts_ns, totals_ns[1:]).cumsum(out=totals_ns[1:])
        begun = np.searchsorted(self.starts_ns, instants_ns)
        last_ends_ns = self.ends_ns[begun - 1] if len(self) else instants_ns
        to_come_ns = np.maximum(0, last_ends_ns - instants_ns) * (begun > 0)
        return np.asarray(totals_ns[begun] - to_come_ns, np.int64)

    def indexes_at(self, instants_ns: Ints) -> Ints:
        """Return the interval at each instant, or -1. `self` must be sorted and disjoint."""
        indexes = np.searchsorted(self.starts_ns, instants_ns, "right") - 1
        return np.where(instants_ns < np.append(self.ends_ns, 0)[indexes], indexes, -1)

    def relabelled(self, labels: Ints) -> "Intervals":
        return Intervals(self.starts_ns, self.ends_ns, labels)

    def shifted(self, by_ns: Ints | int) -> "Intervals":
        return Intervals(self.starts_ns + by_ns, self.ends_ns + by_ns, self.labels)
