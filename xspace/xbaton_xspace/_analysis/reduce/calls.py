"""A source's collectives, sends and receives, with the waiting in each."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from xbaton_xspace._analysis.intervals import Intervals
from xbaton_xspace._analysis.reduce.communication import Call, Identity
from xbaton_xspace._analysis.reduce.python import PythonFrames
from xbaton_xspace._analysis.report import Place
from xbaton_xspace._format.columns import Ints

PAUSE, LENGTH, WAIT_BEFORE, WAIT = range(4)
"""The rows of `Calls.times_ns`."""


@dataclass(frozen=True, slots=True)
class Calls:
    """In the order of their starts. They are most of a profile, so their arrays are narrow."""

    kinds: list[Call]
    labels: NDArray[np.integer]
    """Indexes into `kinds`."""
    times_ns: NDArray[np.integer]
    """Four rows: the time from the start of the call before to each call's start, and from there
    to its end; and then the source's waiting during each of those two."""
    blocks: NDArray[np.bool_]
    """Whether the source was waiting as the call ended, rather than computing beside it."""

    def __len__(self) -> int:
        return len(self.labels)

    @property
    def intervals(self) -> Intervals:
        starts_ns = np.cumsum(self.times_ns[PAUSE], dtype=np.int64)
        return Intervals(starts_ns, starts_ns + self.times_ns[LENGTH], self.labels.astype(np.int64))

    def by_identity(self) -> dict[Identity, Intervals]:
        """Return the calls of each name and process group, sorted by end."""
        numbers: dict[Identity, int] = {}
        of_kind = [numbers.setdefault(each.identity, len(numbers)) for each in self.kinds]
        of_call, intervals = np.array(of_kind, np.int64)[self.labels], self.intervals
        order = np.lexsort((intervals.ends_ns, of_call))
        parts = np.split(order, np.searchsorted(of_call[order], np.arange(1, len(numbers))))
        pairs = zip(numbers, parts, strict=False)
        return {identity: intervals[part] for identity, part in pairs if len(part)}


def list_calls(kinds: list[Call], called: Intervals, wait: Intervals) -> Calls:
    """`wait` is the part of `called` in which the source did not compute."""
    ordered = called[np.argsort(called.starts_ns, kind="stable")]
    edges_ns = np.array([ordered.starts_ns, ordered.ends_ns])
    waited_ns = wait.time_before(edges_ns)
    blocks = waited_ns[1] > wait.time_before(ordered.ends_ns - 1)
    pauses_ns, before_ns = np.diff([edges_ns[0], waited_ns[0]], prepend=0)
    times_ns = np.array([pauses_ns, ordered.lengths_ns, before_ns, waited_ns[1] - waited_ns[0]])
    return Calls(kinds, _narrowed(ordered.labels, np.uint8), _narrowed(times_ns, np.uint32), blocks)


def _narrowed(values: Ints, narrow: type[np.integer]) -> NDArray[np.integer]:
    return narrowed if ((narrowed := values.astype(narrow)) == values).all() else values


def waiting_places(
    kinds: list[Call], wait: Intervals, python: PythonFrames
) -> dict[Identity, Place]:
    """Return for each collective the line of the job's own code that waited most."""
    pieces, wait_of = python.own_during(wait).within(wait)
    pairs, pair_of = np.unique([wait.labels[wait_of], pieces.labels], axis=1, return_inverse=True)
    least_first = np.argsort(np.bincount(pair_of.ravel(), pieces.lengths_ns))
    return {kinds[call].identity: python.places[it] for call, it in pairs.T[least_first].tolist()}
