"""Holding a job before the step that `xbaton profile` is to record, until the order has come.

An order takes about half a second to arrive. A small job makes hundreds of steps in that time, or
ends. So the job waits, once, and never for long. It waits one step early, so that the ranks are
back in their usual rhythm when the recording begins.
"""

from __future__ import annotations

from time import monotonic_ns, sleep, time_ns

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Mapping
    from typing import Any

_MAX_HOLD_NS = 10 * 10**9
_POLL_S = 0.005


class Hold:
    def __init__(self, first_step: str) -> None:
        """`first_step` is a step's number or, after a plus sign, how many steps come before it."""
        self.step = 0
        """The step before which the job is waiting now, or 0."""
        self._first_step, self._is_relative = int(first_step), first_step.startswith("+")
        self._steps_made = 0
        self._release_ns: int | None = None

    def is_due(self, current_step: int) -> bool:
        """Call this after each step."""
        self._steps_made += 1
        return (self._steps_made if self._is_relative else current_step) + 1 >= self._first_step

    def note_order(self, order: Mapping[str, Any]) -> None:
        """An earlier order without steps was for a job that seemed to count none."""
        if order["steps"] or self.step:
            self._release_ns = monotonic_ns() + order["start_ns"] - time_ns()

    def wait(self, is_attached: Callable[[], bool]) -> None:
        last_ns = monotonic_ns() + _MAX_HOLD_NS
        while is_attached() and monotonic_ns() < min(last_ns, self._release_ns or last_ns):
            sleep(_POLL_S)
