"""Running totals of the time spent loading data, collecting garbage and compiling."""

from __future__ import annotations

from functools import wraps
from time import monotonic_ns

from xbaton_agent._hook.recording.collector import CollectionTimer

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
        self._collections = CollectionTimer()
        self._gc_sums_ns = self._collections.sums_ns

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
        self._collections.start()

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
