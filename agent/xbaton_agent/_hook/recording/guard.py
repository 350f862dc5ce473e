"""Ending a window early, at one step for all ranks, before any of them exceeds its budget.

A rank that foresees the end of its budget proposes the step at which to stop. The coordinator
passes the earliest proposal on to every rank. A rank without steps can only stop and say so, and
the ranks with steps then propose one.
"""

from __future__ import annotations

from time import monotonic_ns

from xbaton_agent._hook.recording.budget import NOTICE_NS, steps_to_go

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

    from xbaton_agent._hook.recording.budget import Budget
    from xbaton_agent._hook.steps import Steps

# A forecast is kept even if it proves a little high, since the other ranks rely on it.
_MAX_SHARE = 1.2
# Recording slows the first step down, and that step is to be recorded whole if it can be.
_PATIENCES_FOR_FIRST_STEP = 4
_MIN_OVERDUE_NS = 50_000_000
_IDLE_LOOK_NS = 100_000_000


class Guard:
    def __init__(
        self, steps: Steps, wanted: range, end_ns: int, propose: Callable[[int], None]
    ) -> None:
        """`wanted` and the monotonic `end_ns` are the window as it was ordered."""
        self.end_step: int | None = None
        """The first step that is not to be recorded."""
        self._steps, self._wanted, self._end_ns, self._propose = steps, wanted, end_ns, propose
        self._budget: Budget | None = None
        self._first_step = self._earliest_end = self._began_ns = self._read_ns = 0
        self._has_steps = self._has_proposed = False
        self._deadline_ns: int | None = None

    def begin(self, budget: Budget | None, *, between_steps: bool) -> None:
        self._first_step, self._began_ns = self._steps.current, monotonic_ns()
        self._earliest_end = self._first_step + (1 if between_steps else 2)
        self._has_steps = between_steps or self._steps.are_under_way()
        self._budget = budget

    def hear(self, end_step: int) -> bool:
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

    def ends_with_step(self) -> bool:
        """Whether the step that has just ended is the last. The job waits for the answer."""
        number, now_ns = self._steps.current, monotonic_ns()
        if (budget := self._budget) and now_ns - self._read_ns >= budget.interval_ns:
            self._read_ns, self._has_steps = now_ns, True
            self._forecast(budget.share_between_steps(), number, now_ns)
        return self.end_step is not None and number >= max(self.end_step, self._earliest_end)

    def pause_ns(self) -> int:
        """How long to wait before the next call of `ends_within_step`."""
        if self._budget and self._is_overdue():
            return self._budget.interval_ns
        return _IDLE_LOOK_NS

    def ends_within_step(self) -> bool:
        """Whether to stop without waiting for a step's end, as none comes or none is counted."""
        steps, now_ns = self._steps, monotonic_ns()
        patience_ns = steps.patience_ns()
        if steps.current < self._earliest_end:
            patience_ns *= _PATIENCES_FOR_FIRST_STEP
        if self.end_step is not None and steps.current:
            # This rank may never reach that step: it may hang, or not move with the others.
            self._deadline_ns = self._deadline_ns or now_ns + 2 * NOTICE_NS + patience_ns
            if now_ns >= self._deadline_ns:
                return True
        if not (self._budget and self._is_overdue() and self._budget.is_nearly_spent()):
            return False
        if self._has_steps and min(steps.age_ns(), now_ns - self._began_ns) < patience_ns:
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
        more = steps_to_go(share, made, step_ns)
        if more is not None and now_ns + more * step_ns < self._end_ns:
            self._announce(max(number + more, self._earliest_end))

    def _announce(self, end_step: int) -> None:
        if (not self._wanted or end_step < self._wanted.stop) and self._lower_to(end_step):
            self._has_proposed = True
            self._propose(end_step)

    def _lower_to(self, end_step: int) -> bool:
        if is_lower := self.end_step is None or end_step < self.end_step:
            self.end_step = end_step
        return is_lower
