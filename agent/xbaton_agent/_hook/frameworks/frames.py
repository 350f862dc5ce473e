"""Keeping the job's other threads where they are, while their frames are read.

Whoever reads them counts on holding the interpreter's lock throughout, and crashes the job if it is
lost. A garbage collection can lose it at any allocation, since freeing a tensor lets other threads
run. So can any Python code that the reader calls.
"""

from __future__ import annotations

import gc
import sys
from contextlib import contextmanager
from time import monotonic_ns, sleep

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator

# We may have to wait this long ourselves, for a thread that only computes.
_LONG_TURN_S = 0.25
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
    """Also wait for one that another thread is in the midst of."""
    was_enabled, deadline_ns = gc.isenabled(), monotonic_ns() + _MAX_COLLECTION_NS
    with no_new_collections():
        while was_enabled and _is_collecting() and monotonic_ns() < deadline_ns:
            sleep(0.001)
        yield


@contextmanager
def long_turns() -> Iterator[None]:
    """No thread is asked for the lock until it has had it for long."""
    before_s = sys.getswitchinterval()
    try:
        sys.setswitchinterval(max(before_s, _LONG_TURN_S))
        yield
    finally:
        sys.setswitchinterval(before_s + 1e-7)  # Python rounds down to whole microseconds.


def _is_collecting() -> bool:
    """A collection finds nothing while another is under way, even if there is garbage."""
    cycle: list[object] = []
    cycle.append(cycle)
    del cycle
    return not gc.collect(0)
