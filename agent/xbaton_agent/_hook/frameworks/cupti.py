"""Detaching CUPTI, NVIDIA's tracing library, after a PyTorch capture.

Kineto leaves it attached unless TEARDOWN_CUPTI is 1, and users report steps that stay 10 to 20%
slower. With that setting, a thread of Kineto's detaches it at the end of the job's next CUDA call.
Before CUDA 12.6 that crashes a job which uses CUDA graphs, now or at its next capture, and we
cannot know that a job never will.
"""

from __future__ import annotations

import os
from time import sleep

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any, TypeVar

    T = TypeVar("T")

_VARIABLE = "TEARDOWN_CUPTI"
_FIRST_SAFE_CUDA = (12, 6)
_CUDA_CALLS, _CUDA_CALL_PAUSE_S = 5, 0.01
_WARNING = (
    "CUPTI stays attached, as {}; that can slow the job until it restarts, so compare its step "
    "time before and after"
)


class Cupti:
    def __init__(self, torch: Any) -> None:
        self._torch = torch
        self._set_by_us = False

    def why_not_detach(self, all_threads: bool, *, is_forced: bool) -> str | None:
        """Return a warning, or None if CUPTI can be detached. `is_forced` is as in StopContext."""
        version = self._torch.version.cuda
        setting = os.environ.get(_VARIABLE)
        if setting is not None and not (self._set_by_us and setting == "1"):
            return None if setting == "1" else _WARNING.format(f"the job has set {_VARIABLE}")
        if tuple(map(int, version.split(".")[:2])) < _FIRST_SAFE_CUDA:
            return _WARNING.format(f"detaching it can crash a job on CUDA {version}")
        if all_threads:
            return _WARNING.format("other threads may be using the GPU while it is detached")
        if is_forced:
            return _WARNING.format("the job is about to exit or to use it")
        return None

    def stop(self, stop_profiler: Callable[[], T], *, detach: bool) -> T:
        """Stop the profiler. TEARDOWN_CUPTI stays 1 once set: Kineto needs that to attach again."""
        if detach:
            if _VARIABLE not in os.environ:
                os.environ[_VARIABLE], self._set_by_us = "1", True
            result = stop_profiler()
            for _ in range(_CUDA_CALLS):  # Without a CUDA call after this, the job could not exit.
                sleep(_CUDA_CALL_PAUSE_S)
                self._torch.cuda.synchronize()
            return result
        if not (self._set_by_us and os.environ.get(_VARIABLE) == "1"):
            return stop_profiler()
        os.environ[_VARIABLE] = "0"
        try:
            return stop_profiler()
        finally:
            os.environ[_VARIABLE] = "1"
