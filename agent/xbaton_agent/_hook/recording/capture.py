"""One capture inside the job.

It has a thread of its own, which keeps the deadlines and hands the result over. The profiler is
started and stopped by that thread, or else between two steps by the thread that makes them. While
it records, a second thread watches the budget of a job that ends no steps.
"""

from __future__ import annotations

import sys
from time import monotonic_ns, time_ns

from xbaton_agent._hook.frameworks.base import STEPPED_ASIDE, Ending, wants_device
from xbaton_agent._hook.interruptions import is_interruption
from xbaton_agent._hook.recording.budget import Budget
from xbaton_agent._hook.recording.cost import Cost
from xbaton_agent._hook.recording.guard import Guard
from xbaton_agent._hook.recording.memory import heap_reader
from xbaton_agent._hook.recording.overruns import DEFAULT_BUDGET_BYTES, ENDED_BY_DEFAULT_BUDGET
from xbaton_agent._hook.recording.result import Result
from xbaton_agent._hook.refusal import RefusalError, job_is_profiling
from xbaton_agent._hook.threads import (
    Bell,
    RLock,
    at_thread_exit,
    get_ident,
    is_main_thread,
    is_python_thread,
    start_thread,
)

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Mapping
    from typing import Any

    from xbaton_agent._hook.frameworks.base import Framework
    from xbaton_agent._hook.journal import Journal
    from xbaton_agent._hook.recording.result import Send
    from xbaton_agent._hook.scratch import Scratch
    from xbaton_agent._hook.steps import Steps

_S = 10**9
_MIN_WAIT_FOR_LAST_STEP_NS = 10 * _S
_MIN_QUIET_NS = 30 * _S
_MAX_EXIT_NS = 30 * _S
_HANGS = "if it hangs, an agent with --sample-stacks shows where"
_PAUSED = "the job had paused its steps, as for an evaluation, so the trace ends within one"


class Capture:
    def __init__(
        self,
        order: Mapping[str, Any],
        framework: Framework,
        steps: Steps,
        journal: Journal,
        scratch: Scratch,
        send: Send,
    ) -> None:
        self._result, self._options = Result(order["id"]), order["options"]
        self.framework, self._steps, self._journal = framework, steps, journal
        self._scratch, self._send = scratch, send
        self._start_ns: int = monotonic_ns() + order["start_ns"] - time_ns()
        self._end_ns: int = self._start_ns + order["duration_ms"] * 10**6
        self._wanted = range(order["first_step"], order["first_step"] + order["steps"])
        self._between_steps = bool(self._wanted) or (
            framework.prefers_steps and steps.are_under_way() and is_python_thread(steps.thread)
        )
        self._budget_bytes: int = order.get("budget_bytes", DEFAULT_BUDGET_BYTES)
        self._agent_knows_budgets = "budget_bytes" in order
        self._read_heap = heap_reader() if framework.export_factor else lambda: 0
        self._guard = Guard(steps, self._wanted, self._end_ns, self._propose)
        self._cost: Cost | None = None
        self._thread = 0
        self._is_handover = False
        self._lock = RLock()
        self._is_recording = False
        """Also after the capture has ended, for as long as no thread could stop the profiler."""
        self._began, self._cut_short, self._ended, self._delivered = Bell(), Bell(), Bell(), Bell()
        self._is_answered = False
        """Set before the answer is sent, since the next order may follow it at once."""
        self._first_step = 0

    @property
    def is_over(self) -> bool:
        return self._is_answered and not self._is_recording

    def check(self) -> None:
        if self.is_over:
            return
        if not self._is_answered:
            raise RefusalError("busy", "the process is still in an earlier capture; try again")
        raise RefusalError("busy", f"its profiler is on until it makes another step; {_HANGS}")

    def run(self) -> None:
        self._thread = get_ident()
        try:
            start_thread(self._watch_budget)
            self._keep_time()
        except Exception as error:
            self._fail(RefusalError.of(error))
        self._deliver()

    def stop(self, warning: str | None = None) -> None:
        """End the window early."""
        if warning and not self._cut_short.was_rung:
            self._result.warn(warning)
        self._cut_short.ring()

    def shorten(self, end_step: int) -> None:
        """End the window as another rank's budget requires."""
        if self._guard.hear(end_step):
            self.stop()

    def cost(self) -> dict[str, int]:
        return self._cost.report() if self._cost else {}

    def between_steps(self) -> None:
        """The job's thread calls this, and waits."""
        try:
            self._act_between_steps()
        except Exception as error:
            if is_interruption(error):
                raise
            self._fail(RefusalError.of(error))

    def _act_between_steps(self) -> None:
        if not self._between_steps:
            if self._is_recording and not self._cut_short.was_rung and self._guard.ends_with_step():
                self.stop()
            return
        with self._lock:
            number = self._steps.current
            if self._is_recording:
                is_due = self._cut_short.was_rung or monotonic_ns() >= self._end_ns
                is_last = self._wanted and number >= self._wanted.stop
                if is_due or is_last or self._guard.ends_with_step():
                    self._end()
            elif not self._may_begin_here():
                return
            elif not self._wanted:
                if monotonic_ns() >= self._start_ns:
                    self._begin()
            elif number == self._wanted.start and monotonic_ns() >= self._start_ns:
                self._begin()
            elif number >= self._wanted.start:
                self._fail(self._missed())

    def make_way(self) -> None:
        """Get out of the way of the job's own profiler, and keep what we have if we can."""
        with self._lock:
            if not self._is_recording:
                return
            self._is_handover = True
            self.stop("the job started its own profiler, so ours stopped")
            self._end()
        if not self._ended.wait_until(monotonic_ns() + self._steps.patience_ns()):
            self._fail(job_is_profiling())

    def step_aside(self) -> None:
        """Stop TensorFlow's profiler alone, so that the job can still hand over what it traces."""
        with self._lock:
            if not (self._cost and self._is_recording) or STEPPED_ASIDE in self._result.warnings:
                return
            self._result.warn(STEPPED_ASIDE)
            try:
                with self._cost:
                    self._stop_profiler()
            except BaseException as error:
                try:
                    self._contain(error)
                finally:
                    self._end()

    def finish_at_exit(self) -> None:
        message = "the process exited before it recorded anything"
        with self._lock:
            if self._is_recording:
                self._is_handover = True
                self.stop("the process exited during the capture")
                self._end()
        if self._is_recording:  # Only a daemon thread may stop it, and can until we return.
            self._ended.wait_until(monotonic_ns() + self._steps.patience_ns())
            message = "the process exited in the midst of a step of the thread that was recorded"
        with self._lock:
            if self._is_recording:
                self.framework.abandon()
            self._fail(RefusalError("lost", message))
        self._delivered.wait_until(monotonic_ns() + _MAX_EXIT_NS)

    def _may_begin_here(self) -> bool:
        is_open = self._between_steps and not self._cut_short.was_rung
        return is_open and self.framework.can_start_here()

    def _keep_time(self) -> None:
        if self._wanted:
            self._wait_for_steps()
        else:
            self._wait_for_start()
            self._cut_short.wait_until(self._end_ns)
        with self._lock:
            if not self._is_recording:
                self._fail(self._never_began())
            elif not self._between_steps or self._wanted:
                self._end()
        now_ns, patience_ns = monotonic_ns(), self._steps.patience_ns()
        self._ended.wait_until(now_ns + patience_ns)
        with self._lock:
            if self._is_recording:
                self.framework.when_it_can_stop(self._end_within_step)
        if not self._ended.wait_until(now_ns + max(_MIN_WAIT_FOR_LAST_STEP_NS, 3 * patience_ns)):
            self._end()
            message = (
                f"step {self._steps.current} did not end, and only then can PyTorch's profiler be "
                f"stopped safely; {_HANGS}"
            )
            self._fail(RefusalError("timed_out", message))

    def _wait_for_steps(self) -> None:
        """Return when they are recorded, when time is up, or when they have ceased."""
        steps = self._steps
        with self._lock:
            if not self._is_recording and steps.current >= self._wanted.start:
                self._fail(self._missed())
        ahead_ns = (self._wanted.start - steps.current) * min(steps.lengths_ns(), default=0)
        quiet_ns = max(_MIN_QUIET_NS, 3 * steps.patience_ns())
        if monotonic_ns() + ahead_ns > self._start_ns + quiet_ns:
            message = (
                f"it is at step {steps.current}, far behind the others; --steps is for ranks that "
                "move together, so use --duration"
            )
            self._fail(RefusalError("timed_out", message))
        seen = -1
        while seen != steps.current and monotonic_ns() < self._end_ns:
            seen = steps.current
            if self._cut_short.wait_until(min(self._end_ns, monotonic_ns() + quiet_ns)):
                return
        self.stop()

    def _wait_for_start(self) -> None:
        """Start by the clock, unless a step's end does so soon enough."""
        latest_ns = self._start_ns + (self._steps.patience_ns() if self._between_steps else 0)
        if self._cut_short.wait_until(latest_ns):
            return
        with self._lock:
            if not (
                self._is_recording or self._cut_short.was_rung or monotonic_ns() >= self._end_ns
            ):
                self._between_steps = False
                self._begin()

    def _begin(self) -> None:
        is_stepping = self._between_steps and is_python_thread(self._steps.thread)
        try:
            uses_device = wants_device(self._options) and self.framework.uses_device()
            own_thread = None if self.framework.stop_holds_lock else self._thread
            self._cost = Cost(self._steps, own_thread)
            with self._cost:
                self.framework.check()
                self._result.values["starting_ns"] = time_ns()
                warnings = self.framework.start(self._options, on_stepping_thread=is_stepping)
                self._guard.begin(self._new_budget(), between_steps=self._between_steps)
        except BaseException as error:
            try:
                self.framework.discard()
            except Exception as other:
                self._fail(RefusalError.of(other))
            self._contain(error)
            return
        self._is_recording, self._first_step = True, self._steps.current
        self._result.warnings += warnings
        self._result.values.update(start_ns=(now_ns := time_ns()), uses_device=uses_device)
        if self._between_steps:
            self._steps.begin_at(now_ns)
        self._journal.open()
        self._began.ring()
        sys.audit("xbaton.failpoint", "hook.recording")
        if is_stepping and not is_main_thread(get_ident()):
            at_thread_exit(self._end_with_thread)

    def _new_budget(self) -> Budget | None:
        if not self._budget_bytes:
            return None
        factor = self.framework.export_factor
        return Budget(self._budget_bytes, factor, self._read_heap, self._journal.size_bytes)

    def _watch_budget(self) -> None:
        self._began.wait_until(self._end_ns)
        while not self._cut_short.was_rung and self._is_recording:
            if self._guard.ends_within_step():
                self.stop()
                with self._lock:
                    if self._is_recording and not self._steps.are_under_way():
                        self.framework.when_it_can_stop(self._end_within_step)
            self._cut_short.wait_until(monotonic_ns() + self._guard.pause_ns())

    def _propose(self, end_step: int) -> None:
        if self._agent_knows_budgets:
            self._send({"news": "budget", "end_step": end_step}, ())
        else:
            self._result.warn(ENDED_BY_DEFAULT_BUDGET)

    def _end(self) -> None:
        """Stop the profiler if this thread may, and export unless the capture has failed."""
        with self._lock:
            if not (self._cost and self._is_recording and self.framework.can_stop_here()):
                return
            try:
                with self._cost:
                    try:
                        self._cost.observe_stop()
                        if not self._ended.was_rung:
                            self._export()
                    finally:
                        self._is_recording = False
                        self.framework.discard()
                    self._cost.note_stop(has_exported=bool(self.framework.export_factor))
            except BaseException as error:
                self._contain(error)
            finally:
                self._conclude()

    def _end_within_step(self) -> None:
        """Left on until the next step, the profiler could fill the job's memory."""
        with self._lock:
            if not self._ended.was_rung:
                self._result.warn(_PAUSED)
            self._end()

    def _end_with_thread(self) -> None:
        if self._is_recording:
            self._is_handover = True
            self.stop("the thread that made the steps ended during the capture")
            self._end()

    def _export(self) -> None:
        sys.audit("xbaton.failpoint", "hook.export")
        result = self._result
        result.values["stop_ns"] = now_ns = time_ns()
        result.entries = self._journal.close(now_ns)
        marked, end_step = result.entries.steps, self._steps.current
        if len(marked) > 1 and marked[-1][0] == self._guard.end_step:
            # The word to stop came one step late, and that step was spent waiting for an export.
            end_step = marked.pop()[0]
        if self._between_steps:
            result.values.update(first_step=self._first_step, steps=end_step - self._first_step)
        self._send({"news": "stopping"}, ())
        self._stop_profiler()

    def _stop_profiler(self) -> None:
        sys.audit("xbaton.failpoint", "hook.stop")
        with self._scratch as folder:
            ending = Ending(folder, self._result.entries.steps, is_handover=self._is_handover)
            self._result.files.update(self.framework.stop(ending))
            self._result.warnings += ending.warnings

    def _contain(self, error: BaseException) -> None:
        """Fail the capture. Only what the job itself raised goes on to the job."""
        if isinstance(error, Exception) and not is_interruption(error):
            self._fail(RefusalError.of(error))
            return
        message = "the job was interrupted as its profiler started or stopped; capture again"
        self._fail(RefusalError("failed", message))
        raise error

    def _fail(self, refusal: RefusalError) -> None:
        with self._lock:
            if not self._ended.was_rung:
                self._result.fail(refusal)
                self._journal.close(0)
                self._conclude()

    def _conclude(self) -> None:
        self._ended.ring()
        self._cut_short.ring()
        self._began.ring()

    def _deliver(self) -> None:
        result = self._result
        try:
            if result.files:
                self.framework.review(result.files)
            result.write_journal(self._scratch)
            result.values["cost"] = self.cost()
        except Exception as error:
            result.fail(RefusalError.of(error))
        self._is_answered = True
        result.hand_over(self._send)
        self._delivered.ring()

    def _missed(self) -> RefusalError:
        return RefusalError(
            "timed_out",
            f"it missed step {self._wanted.start}, being at step {self._steps.current} before it "
            "could start; capture again",
        )

    def _never_began(self) -> RefusalError:
        if self._wanted:
            message = (
                f"it got no further than step {self._steps.current}, and the capture was to begin "
                f"with step {self._wanted.start}; {_HANGS}"
            )
            return RefusalError("timed_out", message)
        if self._cut_short.was_rung:
            return RefusalError("empty", "the capture was stopped before it began")
        if self._between_steps:
            return RefusalError("empty", f"it stopped making steps; capture again, or {_HANGS}")
        return RefusalError("timed_out", "the window was over before it could be started")
