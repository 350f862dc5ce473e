"""Ending a window early, at one step for all ranks, before any of them exceeds its budget.

A rank that foresees the end of its budget proposes the step at which to stop. The coordinator
passes the earliest proposal on to every rank. A rank without steps can only stop and say so, and
the ranks with steps then propose one.
"""

from __future__ import annotations

import sys
from collections.abc import Callable
from time import monotonic_ns

from xbaton_agent._hook.recording.budget import NOTICE_NS, MemoryBudget, steps_left
from xbaton_agent._hook.steps import StepCounter

# Other ranks rely on a proposal, so it stands until this share of the budget is used.
_MAX_SHARE = 1.2
# Recording slows the first step down, and we want at least that step whole.
_FIRST_STEP_TIMEOUT_FACTOR = 4
_MIN_OVERDUE_NS = 50_000_000
_IDLE_POLL_NS = 100_000_000


class BudgetGuard:
    def __init__(
        self, steps: StepCounter, wanted: range, end_ns: int, propose: Callable[[int], None]
    ) -> None:
        """`wanted` holds the requested steps, if any. `end_ns` is the window's monotonic end."""
        self.end_step: int | None = None
        """The first step that is not to be recorded."""
        self._steps, self._wanted, self._end_ns, self._propose = steps, wanted, end_ns, propose
        self._budget: MemoryBudget | None = None
        self._first_step = self._earliest_end = self._began_ns = self._read_ns = 0
        self._has_steps = self._has_proposed = False
        self._deadline_ns: int | None = None

    def begin(self, budget: MemoryBudget | None, *, between_steps: bool) -> None:
        """Start watching. No proposal will end the window before it holds one whole step."""
        self._first_step, self._began_ns = self._steps.current, monotonic_ns()
        self._earliest_end = self._first_step + (1 if between_steps else 2)
        self._has_steps = between_steps or self._steps.are_under_way()
        self._budget = budget

    def accept_proposal(self, end_step: int) -> bool:
        """Take another rank's proposal, or 0 from one without steps. Return whether to stop now."""
        steps = self._steps
        if end_step:
            self._lower_to(end_step)
        elif self._wanted or steps.are_under_way():
            ahead = 1 + NOTICE_NS // (steps.typical_ns() or NOTICE_NS)
            self._announce(max(steps.current + ahead, self._wanted.start + 1))
        else:
            return True
        return False

    def stops_after_step(self) -> bool:
        """Whether the step that has just ended is the last. This runs on the job's own thread."""
        number, now_ns = self._steps.current, monotonic_ns()
        if (budget := self._budget) and now_ns - self._read_ns >= budget.interval_ns:
            self._read_ns, self._has_steps = now_ns, True
            self._forecast(budget.share_between_steps(), number, now_ns)
        return self.end_step is not None and number >= max(self.end_step, self._earliest_end)

    def poll_interval_ns(self) -> int:
        """How long to wait before the next call of `stops_within_step`."""
        return self._budget.interval_ns if self._budget and self._is_overdue() else _IDLE_POLL_NS

    def stops_within_step(self) -> bool:
        """Whether to stop now, because the current step does not end or the job has no steps."""
        steps, now_ns = self._steps, monotonic_ns()
        timeout_ns = steps.timeout_ns()
        if steps.current < self._earliest_end:
            timeout_ns *= _FIRST_STEP_TIMEOUT_FACTOR
        if self.end_step is not None and steps.current:
            # This rank may never reach the agreed step: it may hang, or not move with the others.
            self._deadline_ns = self._deadline_ns or now_ns + 2 * NOTICE_NS + timeout_ns
            if now_ns >= self._deadline_ns:
                return True
        if not (self._budget and self._is_overdue() and self._budget.is_nearly_spent()):
            return False
        if self._has_steps and min(steps.age_ns(), now_ns - self._began_ns) < timeout_ns:
            return False
        self._propose(0)
        return True

    def _is_overdue(self) -> bool:
        usual_ns = max(_MIN_OVERDUE_NS, 3 * self._steps.typical_ns() // 2)
        return not self._has_steps or self._steps.age_ns() > usual_ns

    def _forecast(self, share: float, number: int, now_ns: int) -> None:
        if self._has_proposed and share <= _MAX_SHARE:
            return
        made = max(1, number - self._first_step)
        step_ns = (now_ns - self._began_ns) // made
        more = steps_left(share, made, step_ns)
        if more is not None and now_ns + more * step_ns < self._end_ns:
            self._announce(max(number + more, self._earliest_end))

    def _announce(self, end_step: int) -> None:
        if (not self._wanted or end_step < self._wanted.stop) and self._lower_to(end_step):
            self._has_proposed = True
            self._propose(end_step)

    def _lower_to(self, end_step: int) -> bool:
        if is_lower := self.end_step is None or end_step < self.end_step:
            self.end_step = end_step
            sys.audit("xbaton.failpoint", "hook.end_step", end_step)
        return is_lower
