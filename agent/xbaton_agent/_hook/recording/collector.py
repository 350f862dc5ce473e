"""Timing garbage collections, without running Python code inside them.

A callback written in Python would be simpler. But signal handlers run inside any Python code, and
the collector discards what its callbacks raise, so the job would now and then lose a Ctrl-C or a
SIGTERM. These callbacks are made only of built-in functions: the collector's call becomes
`setattr(sums, phase, info)`, and that advances `sums`.
"""

from __future__ import annotations

import gc
from functools import partial
from itertools import accumulate
from time import monotonic_ns

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable


class CollectionTimer:
    def __init__(self) -> None:
        self.sums_ns = {"start": 0, "stop": 0}
        """The sum of the times at which collections started, and of those at which they stopped."""
        self._callbacks: list[Callable[..., None]] = []

    def start(self) -> None:
        if self._callbacks:  # A forked child has inherited them.
            return
        for phase in self.sums_ns:
            kind = type("Sums", (map,), {phase: property(None, next)})
            store = partial(self.sums_ns.__setitem__, phase)
            sums = kind(store, accumulate(iter(monotonic_ns, None)))
            self._callbacks.append(partial(setattr, sums))
        gc.callbacks += self._callbacks

    def stop(self) -> None:
        while self._callbacks:
            if (callback := self._callbacks.pop()) in gc.callbacks:
                gc.callbacks.remove(callback)

    def total_ns(self) -> int:
        """The time spent collecting, including the part so far of a collection under way."""
        total_ns = self.sums_ns["stop"] - self.sums_ns["start"]
        return total_ns if total_ns >= 0 else total_ns + monotonic_ns()
