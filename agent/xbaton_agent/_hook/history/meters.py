"""Running totals of the time spent loading data, collecting garbage and compiling."""

from __future__ import annotations

import gc
from functools import partial, wraps
from itertools import accumulate
from time import monotonic_ns

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from types import CodeType
    from typing import Any

_JAX_COMPILATION = "/jax/core/compile/"


class Meters:
    def __init__(self) -> None:
        self._loader_ns = 0
        self._loader_code: CodeType | None = None
        self._jax_compile_ns = 0
        self._dynamo_totals_ns: dict[str, float] = {}
        self._gc_sums_ns = {"start": 0, "stop": 0}
        self._watches_collections = False

    def totals_ns(self) -> tuple[int, int, int]:
        """The loader's time, the collector's (negative during a collection) and the compilers'."""
        sums_ns, compile_ns = self._gc_sums_ns, self._jax_compile_ns
        if "entire_frame_compile" in self._dynamo_totals_ns:
            compile_ns += int(self._dynamo_totals_ns["entire_frame_compile"])
        return self._loader_ns, sums_ns["stop"] - sums_ns["start"], compile_ns

    def actions(self) -> dict[str, Callable[[Any], None]]:
        """What to do with each of these modules, once the job has imported it."""
        return {
            "torch.utils.data.dataloader": self._watch_loader,
            "torch._dynamo": self._watch_dynamo,
            "jax._src.monitoring": self._watch_jax,
        }

    def watch_collections(self) -> None:
        """Add up the times at which collections start, and those at which they stop.

        A callback written in Python would be simpler. But signal handlers run inside any Python
        code, and the collector discards what its callbacks raise, so the job would now and then
        lose a Ctrl-C or a SIGTERM. These callbacks are made only of built-in functions: the
        collector's call becomes `setattr(sums, phase, info)`, and that advances `sums`.
        """
        if self._watches_collections:  # A forked child has inherited the callbacks.
            return
        self._watches_collections, callbacks = True, []
        for phase in self._gc_sums_ns:
            kind = type("Sums", (map,), {phase: property(None, next)})
            store = partial(self._gc_sums_ns.__setitem__, phase)
            sums = kind(store, accumulate(iter(monotonic_ns, None)))
            callbacks.append(partial(setattr, sums))
        gc.callbacks += callbacks

    def _watch_loader(self, module: Any) -> None:
        fetch = module._BaseDataLoaderIter.__next__

        def timed_next(batches: object) -> object:
            before_ns, began_ns = self._loader_ns, monotonic_ns()
            try:
                return fetch(batches)
            finally:  # Not `+=`, which would count a loader twice that another loader calls.
                self._loader_ns = before_ns + monotonic_ns() - began_ns

        module._BaseDataLoaderIter.__next__ = wraps(fetch)(timed_next)
        self._loader_code = timed_next.__code__

    def _watch_dynamo(self, module: Any) -> None:
        # Dynamo keeps this total from PyTorch 2.6 on.
        self._dynamo_totals_ns = getattr(module.utils, "cumulative_time_spent_ns", {})
        if self._loader_code:
            module.eval_frame.skip_code(self._loader_code)

    def _watch_jax(self, module: Any) -> None:
        def note(event: str, duration_s: float, **_: object) -> None:
            if event.startswith(_JAX_COMPILATION):
                self._jax_compile_ns += int(duration_s * 1e9)

        module.register_event_duration_secs_listener(note)
