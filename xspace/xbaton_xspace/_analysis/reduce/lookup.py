"""Looking up events and stats by name in a source that has been read."""

import re
from collections.abc import Callable, Collection
from functools import wraps
from typing import TypeVar
from weakref import WeakKeyDictionary

import numpy as np

from xbaton_xspace._analysis.intervals import Intervals
from xbaton_xspace._analysis.reduce.events import SourceEvents
from xbaton_xspace._format.arrows import LOCAL_PREFIX
from xbaton_xspace._format.columns import Columns, Ints
from xbaton_xspace._format.outline import Plane
from xbaton_xspace._format.stats import stat_names

T = TypeVar("T")


def once_per_source(read: Callable[[SourceEvents], T]) -> Callable[[SourceEvents], T]:
    """Keep a function's result for as long as the source lives, since reading again is slow."""
    results: WeakKeyDictionary[SourceEvents, T] = WeakKeyDictionary()

    @wraps(read)
    def cached(events: SourceEvents) -> T:
        if events not in results:
            results[events] = read(events)
        return results[events]

    return cached


def labels_matching(events: SourceEvents, pattern: re.Pattern[str]) -> set[int]:
    return {label for name, label in events.labels.items() if pattern.match(name)}


def labelled(intervals: Intervals, labels: Collection[int]) -> Intervals:
    return intervals[np.isin(intervals.labels, list(labels))]


def encoded_at(run: Columns, indexes: Ints) -> list[bytes]:
    return list(map(run.encoded.events.__getitem__, indexes.tolist())) if len(indexes) else []


class StatKeys:
    """The ids of one plane's stats."""

    def __init__(self, plane: Plane) -> None:
        self.names = stat_names(plane.header)
        self._keys = {name: key for key, name in self.names.items()}

    def get(self, name: str) -> int | None:
        """Return a stat's id, also if a merge has hidden the stat from XProf."""
        return self._keys.get(LOCAL_PREFIX + name, self._keys.get(name))
