"""A source's collectives, sends and receives, with the waiting in each."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from xbaton_xspace._analysis.intervals import Intervals
from xbaton_xspace._analysis.reduce.communication import Call
from xbaton_xspace._analysis.reduce.python import PythonFrames
from xbaton_xspace._analysis.report import Place
from xbaton_xspace._format.columns import Ints


@dataclass(frozen=True, slots=True)
class Calls:
    kinds: list[Call]
    intervals: Intervals
    """Sorted by start, and labelled with indexes into `kinds`."""
    waited_ns: Ints
    """Two rows: the source's waiting so far at the start of each call, and at its end."""
    blocks: NDArray[np.bool_]
    """Whether the source was waiting as the call ended, rather than computing beside it."""
    places: dict[tuple[str, str], Place]
    """For each name and process group, the line of the job's own code that waited most."""

    def by_identity(self) -> dict[tuple[str, str], Intervals]:
        """Return the calls of each name and process group, sorted by end."""
        numbers: dict[tuple[str, str], int] = {}
        of_kind = [numbers.setdefault(each.identity, len(numbers)) for each in self.kinds]
        of_call = np.array(of_kind, np.int64)[self.intervals.labels]
        order = np.lexsort((self.intervals.ends_ns, of_call))
        parts = np.split(order, np.searchsorted(of_call[order], np.arange(1, len(numbers))))
        pairs = zip(numbers, parts, strict=False)
        return {identity: self.intervals[part] for identity, part in pairs if len(part)}


def list_calls(
    kinds: list[Call], called: Intervals, wait: Intervals, python: PythonFrames
) -> Calls:
    """`wait` is the part of `called` in which the source did not compute."""
    ordered = called[np.argsort(called.starts_ns, kind="stable")]
    edges_ns = np.array([ordered.starts_ns, ordered.ends_ns])
    waited_ns = wait.time_before(edges_ns)
    blocks = waited_ns[1] > wait.time_before(ordered.ends_ns - 1)
    return Calls(kinds, ordered, waited_ns, blocks, _waiting_places(kinds, wait, python))


def _waiting_places(
    kinds: list[Call], wait: Intervals, python: PythonFrames
) -> dict[tuple[str, str], Place]:
    pieces, wait_of = python.own_during(wait).within(wait)
    pairs, pair_of = np.unique([wait.labels[wait_of], pieces.labels], axis=1, return_inverse=True)
    least_first = np.argsort(np.bincount(pair_of.ravel(), pieces.lengths_ns))
    return {kinds[call].identity: python.places[it] for call, it in pairs.T[least_first].tolist()}
