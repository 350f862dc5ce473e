"""When `xbaton profile` captures its job, and for how long. It does no I/O.

A job that counts steps is held before the first step to record, and captured once. A job that
counts none looks just like one that is still starting. So it is captured on trial, at growing
intervals, until the analysis finds steps in a trace or the job begins to count. What recurs early
may be only the preparing of data, so a few more trials follow, and are shown if they differ.
"""

import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass

from xbaton._session.timing import MS, S
from xbaton_agent._hook.wire import STEPS_BEFORE_PROFILE
from xbaton_protos.agent_pb2 import ProcessStatus
from xbaton_xspace._analysis.report import Report

# Naming a line takes a few hundred stack samples, and telling a slow rank from noise a few steps.
_DURATION_MS = 2000
_MIN_STEPS, _MAX_STEPS = 8, 2000
_MAX_TRIALS = 6
_RECHECKS_AFTER_NS = 4 * S, 30 * S, 240 * S
# How long after a framework has appeared the first trial comes. JAX appears once it computes, but
# the others as soon as they are being imported.
_FIRST_TRIAL_NS = {"jax": 1 * S, "python": 4 * S}
_OTHERS_FIRST_NS = 10 * S
_MAX_ATTEMPTS = 2


@dataclass(frozen=True, slots=True)
class Wishes:
    """The command's flags. 0 stands for one that was not given."""

    steps: int = 0
    duration_ms: int = 0
    first_step: int = 0
    job_budget_bytes: int | None = None
    """None if it was not given, since 0 lifts the budget."""


@dataclass(frozen=True, slots=True)
class Order:
    steps: int = 0
    first_step: int = 0
    duration_ms: int = 0
    is_trial: bool = False


class CaptureDecisions:
    def __init__(self, wishes: Wishes) -> None:
        self.is_done = False
        self.last_step = 0
        """The highest step that any process has begun."""
        self.infers_steps = False
        """Whether the latest trial showed steps."""
        self._wishes = wishes
        self._shown_functions: set[str] | None = None
        """Those in the trials that showed steps, or None until one has."""
        self._rechecks = 0
        self._first_seen_step = self._attempts = self._trials = self._quiet_since_ns = 0
        self._frameworks: Collection[str] = ()

    def observe(self, processes: Sequence[ProcessStatus]) -> None:
        self.last_step = max([self.last_step, *(each.step for each in processes)])
        self._first_seen_step = self._first_seen_step or self.last_step

    def next_order(
        self, processes: Sequence[ProcessStatus], frameworks: Collection[str], now_ns: int
    ) -> Order | None:
        """`frameworks` has those of the processes that may be workers."""
        self.observe(processes)
        if frameworks != self._frameworks:
            self._frameworks, self._quiet_since_ns = frameworks, now_ns
        if held := [each.step for each in processes if each.state == "held"]:
            return self._order_steps(processes, max(held) + 1)
        if not self.last_step:
            return self._order_trial(now_ns)
        # The job has passed its hold, as when the capture there failed.
        due_step = self._wishes.first_step or self._first_seen_step + STEPS_BEFORE_PROFILE
        is_moving = any(each.state == "running" for each in processes)
        return self._order_steps(processes, 0) if is_moving and self.last_step > due_step else None

    def settle(self, order: Order, report: Report | None, now_ns: int) -> bool:
        """Note what a capture gave, and return whether that is to be shown now."""
        if not order.is_trial:
            self._attempts += 1
            is_last = self._attempts == _MAX_ATTEMPTS or bool(self._wishes.first_step)
            self.is_done = report is not None or is_last
            return self.is_done
        self._quiet_since_ns = now_ns
        self.infers_steps = _shows_steady_steps(report)
        known = self._shown_functions
        self._rechecks += known is not None
        if report and self.infers_steps and not self.last_step:
            lines = [line for source in report.sources for line in source.lines]
            self._shown_functions = {*(known or ()), *(line.place.function for line in lines)}
            longest = max(lines, key=lambda line: line.ms, default=None)
            return known is None or bool(longest and longest.place.function not in known)
        self._trials += known is None
        return False

    def _order_steps(self, processes: Sequence[ProcessStatus], first_step: int) -> Order:
        wishes, step_ms = self._wishes, max(each.step_ns for each in processes) / MS
        if wishes.steps:
            return Order(wishes.steps, first_step)
        if not wishes.duration_ms:
            fitting = math.ceil(_DURATION_MS / step_ms) if step_ms else _MIN_STEPS
            return Order(min(max(fitting, _MIN_STEPS), _MAX_STEPS), first_step)
        if step_ms:
            return Order(math.ceil(wishes.duration_ms / step_ms), first_step)
        return Order(duration_ms=wishes.duration_ms)

    def _order_trial(self, now_ns: int) -> Order | None:
        if not self._frameworks or self._wishes.first_step:
            return None
        if self._shown_functions is None:
            first_ns = max(_FIRST_TRIAL_NS.get(it, _OTHERS_FIRST_NS) for it in self._frameworks)
            waits_ns = [first_ns * 2**count for count in range(self._trials, _MAX_TRIALS)]
        else:
            waits_ns = list(_RECHECKS_AFTER_NS[self._rechecks :])
        if not waits_ns or now_ns < self._quiet_since_ns + waits_ns[0]:
            return None
        # Slow steps need a longer window to be recognised.
        duration_ms = self._wishes.duration_ms or _DURATION_MS * (1 + self._trials)
        return Order(duration_ms=duration_ms, is_trial=True)


def has_substance(order: Order, report: Report | None) -> bool:
    """Whether a capture holds a whole step or, if it was for a time, any trace."""
    return bool(report and any(each.step_count or not order.steps for each in report.sources))


def _shows_steady_steps(report: Report | None) -> bool:
    if not report or all(each.step_count < _MIN_STEPS for each in report.sources):
        return False
    return all(finding.kind != "recompiling" for finding in report.findings)
