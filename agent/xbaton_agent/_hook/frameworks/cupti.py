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
_NUDGES, _NUDGE_S = 5, 0.01
_STAYS = (
    "CUPTI stays attached, as {}; that can slow the job until it restarts, so compare its step "
    "time before and after"
)


class Cupti:
    def __init__(self, torch: Any) -> None:
        self._torch = torch
        self._set_by_us = False

    def why_it_stays(self, *, all_threads: bool, is_handover: bool) -> str | None:
        """A warning, or None if it can be detached at this stop.

        In a handover the job is about to exit, or to start its own profiler.
        """
        version = self._torch.version.cuda
        setting = os.environ.get(_VARIABLE)
        if setting is not None and not (self._set_by_us and setting == "1"):
            return None if setting == "1" else _STAYS.format(f"the job has set {_VARIABLE}")
        if tuple(map(int, version.split(".")[:2])) < _FIRST_SAFE_CUDA:
            return _STAYS.format(f"detaching it can crash a job on CUDA {version}")
        if all_threads:
            return _STAYS.format("other threads may be using the GPU while it is detached")
        if is_handover:
            return _STAYS.format("the job is about to exit or to use it")
        return None

    def stop(self, stop_profiler: Callable[[], T], *, detach: bool) -> T:
        """Once set, the variable stays so: Kineto needs it to attach again, also for the job."""
        if detach:
            if _VARIABLE not in os.environ:
                os.environ[_VARIABLE], self._set_by_us = "1", True
            result = stop_profiler()
            for _ in range(_NUDGES):  # The job may make no more calls, and then could not exit.
                sleep(_NUDGE_S)
                self._torch.cuda.synchronize()
            return result
        if not (self._set_by_us and os.environ.get(_VARIABLE) == "1"):
            return stop_profiler()
        os.environ[_VARIABLE] = "0"
        try:
            return stop_profiler()
        finally:
            os.environ[_VARIABLE] = "1"
