"""Looking up events by name in a source that has been read."""

import re
from collections.abc import Callable, Collection
from functools import wraps
from typing import TypeVar
from weakref import WeakKeyDictionary

import numpy as np

from xbaton_xspace._analysis.intervals import Intervals
from xbaton_xspace._analysis.reduce.events import SourceEvents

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
