"""Keeping the job's other threads from running while their stack frames are read.

Code that reads the frames relies on holding the GIL throughout, and crashes the job if it loses it.
A garbage collection, which any allocation can start, releases the GIL when it frees a tensor. Any
Python code that the reader calls can release it too.
"""

from __future__ import annotations

import gc
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from time import monotonic_ns, sleep

# Not longer, since we may have to wait this long ourselves for a thread that only computes.
_SWITCH_INTERVAL_S = 0.25
_MAX_COLLECTION_NS = 5 * 10**9


@contextmanager
def no_new_collections() -> Iterator[None]:
    was_enabled = gc.isenabled()
    try:
        gc.disable()
        yield
    finally:
        if was_enabled:
            gc.enable()


@contextmanager
def no_collections() -> Iterator[None]:
    """Disable garbage collection, and wait for any collection under way on another thread."""
    was_enabled, deadline_ns = gc.isenabled(), monotonic_ns() + _MAX_COLLECTION_NS
    with no_new_collections():
        while was_enabled and _is_collecting() and monotonic_ns() < deadline_ns:
            sleep(0.001)
        yield


@contextmanager
def long_gil_turns() -> Iterator[None]:
    """Raise the switch interval, so that other threads do not make this one release the GIL."""
    before_s = sys.getswitchinterval()
    try:
        sys.setswitchinterval(max(before_s, _SWITCH_INTERVAL_S))
        yield
    finally:
        sys.setswitchinterval(before_s + 1e-7)  # Python rounds down to whole microseconds.


def _is_collecting() -> bool:
    """Whether a collection is under way: `gc.collect` then finds nothing, even amid garbage."""
    cycle: list[object] = []
    cycle.append(cycle)
    del cycle
    return not gc.collect(0)
