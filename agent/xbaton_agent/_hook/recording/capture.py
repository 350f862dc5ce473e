"""One capture inside the job: deciding when the profiler starts and stops, and on which thread.

The capture's own thread keeps the deadlines and sends the reply. That thread starts and stops the
profiler, unless the job's thread does so between two steps. A second thread of ours watches the
budget while no step ends. Any of them, or a signal handler, may end the capture, under one lock.
A third thread only samples stacks.
"""

from __future__ import annotations

import sys
from time import monotonic_ns, time_ns

from xbaton_agent._hook import wire
from xbaton_agent._hook.frameworks.base import TRACED_RUN_WARNING, StopContext, wants_device
from xbaton_agent._hook.interruptions import is_interruption
from xbaton_agent._hook.recording.budget import MemoryBudget
from xbaton_agent._hook.recording.cost import CostMeter
from xbaton_agent._hook.recording.guard import BudgetGuard
from xbaton_agent._hook.recording.memory import Heap, resident_bytes
from xbaton_agent._hook.recording.reply import CaptureReply
from xbaton_agent._hook.recording.sampler import StackSampler
from xbaton_agent._hook.refusal import NoTraceError, job_is_profiling
from xbaton_agent._hook.threads import (
    OneShotEvent,
    RLock,
    at_thread_exit,
    get_ident,
    is_main_thread,
    is_python_thread,
    start_thread,
)
from xbaton_agent._hook.wire import (
    DEFAULT_BUDGET_BYTES,
    ENDED_BY_DEFAULT_BUDGET,
    SAMPLES_VARIABLE,
    is_switched_off,
)

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Mapping
    from typing import Any

    from xbaton_agent._hook.frameworks.base import Framework
    from xbaton_agent._hook.journal import Journal
    from xbaton_agent._hook.recording.reply import Send
    from xbaton_agent._hook.scratch import ScratchFolder
    from xbaton_agent._hook.steps import StepCounter

_MIN_WAIT_FOR_LAST_STEP_NS = 10 * 10**9
_MIN_STALL_NS = 30 * 10**9
_MAX_EXIT_NS = 30 * 10**9
_IF_HUNG = "if it hangs, `xbaton diagnose` shows where"
_PAUSED_WARNING = "the job had paused its steps, as for an evaluation, so the trace ends within one"


class HookCapture:
    def __init__(
        self,
        order: Mapping[str, Any],
        framework: Framework,
        steps: StepCounter,
        journal: Journal,
        scratch: ScratchFolder,
        send: Send,
    ) -> None:
        self._reply, self._options = CaptureReply(order["id"]), order["options"]
        self.framework, self._steps, self._journal = framework, steps, journal
        self._scratch, self._send = scratch, send
        self._start_ns: int = monotonic_ns() + order["start_ns"] - time_ns()
        self._end_ns: int = self._start_ns + order["duration_ms"] * 10**6
        self._wanted = range(order["first_step"], order["first_step"] + order["steps"])
        self._between_steps = bool(self._wanted) or (
            framework.prefers_steps and steps.are_under_way() and is_python_thread(steps.thread)
        )
        """The job's own thread starts and stops the profiler, between two steps."""
        self._budget_bytes: int = order.get("budget_bytes", DEFAULT_BUDGET_BYTES)
        self._agent_knows_budgets = "budget_bytes" in order
        self._agent_knows_samples = "stack_samples" in order
        is_sampled = order.get("stack_samples") and not is_switched_off(SAMPLES_VARIABLE)
        self._sampler = StackSampler(steps, journal) if is_sampled else None
        self._memory: dict[str, int] = {}
        """What the job used before the profiler started."""
        self._heap = Heap() if framework.export_factor else None
        self._guard = BudgetGuard(steps, self._wanted, self._end_ns, self._propose)
        self._cost: CostMeter | None = None
        self._thread = 0
        self._is_forced = False
        self._lock = RLock()
        self._is_recording = False
        """The profiler is on. That outlasts a failed capture while no thread may stop it."""
        self._began, self._stopping = OneShotEvent(), OneShotEvent()
        self._ended, self._delivered = OneShotEvent(), OneShotEvent()
        self._is_answered = False
        """Set before the answer is sent, since the next order may follow it at once."""
        self._first_step = 0

    @property
    def is_over(self) -> bool:
        return self._is_answered and not self._is_recording

    def check(self) -> None:
        """Raise NoTraceError if this capture is still in the way of a new one."""
        if self.is_over:
            return
        if not self._is_answered:
            raise NoTraceError("busy", "the process is still in an earlier capture; try again")
        raise NoTraceError("busy", f"its profiler is on until it makes another step; {_IF_HUNG}")

    def run(self) -> None:
        self._thread = get_ident()
        try:
            start_thread(self._watch_budget)
            self._run_window()
        except Exception as error:
            self._fail(NoTraceError.of(error))
        self._deliver()

    def stop(self, warning: str | None = None) -> None:
        """End the window early."""
        if warning and not self._stopping.is_set:
            self._reply.warn(warning)
        self._stopping.set()

    def shorten(self, end_step: int) -> None:
        """End the window before `end_step`, as another rank's budget requires."""
        if self._guard.accept_proposal(end_step):
            self.stop()

    def cost(self) -> dict[str, int]:
        return self._cost.report() if self._cost else {}

    def between_steps(self) -> None:
        """Start or stop the profiler if that is due. The job's thread calls this after a step."""
        try:
            self._act_between_steps()
        except Exception as error:
            if is_interruption(error):
                raise
            self._fail(NoTraceError.of(error))

    def _act_between_steps(self) -> None:
        if not self._between_steps:
            if self._is_recording and not self._stopping.is_set and self._guard.stops_after_step():
                self.stop()
            return
        with self._lock:
            number = self._steps.current
            if self._is_recording:
                is_due = self._stopping.is_set or monotonic_ns() >= self._end_ns
                is_last = self._wanted and number >= self._wanted.stop
                if is_due or is_last or self._guard.stops_after_step():
                    self._end()
            elif not self._may_begin_here():
                return
            elif not self._wanted:
                if monotonic_ns() >= self._start_ns:
                    self._begin()
            elif number == self._wanted.start and monotonic_ns() >= self._start_ns:
                self._begin()
            elif number >= self._wanted.start:
                self._fail(self._missed_error())

    def stop_for_job(self) -> None:
        """Stop before the job starts its own profiler. Keep the trace if we can stop in time."""
        with self._lock:
            if not self._is_recording:
                return
            self._is_forced = True
            self.stop("the job started its own profiler, so ours stopped")
            self._end()
        if not self._ended.wait_until(monotonic_ns() + self._steps.timeout_ns()):
            self._fail(job_is_profiling())

    def stop_for_traced_run(self) -> None:
        """Stop TensorFlow's profiler but not the journal, so the job can still add RunMetadata."""
        with self._lock:
            has_stopped = TRACED_RUN_WARNING in self._reply.warnings
            if has_stopped or not (self._cost and self._is_recording):
                return
            self._reply.warn(TRACED_RUN_WARNING)
            try:
                with self._cost:
                    self._stop_profiler()
            except BaseException as error:
                try:
                    self._fail_from(error)
                finally:
                    self._end()

    def finish_at_exit(self) -> None:
        """End the capture and wait until its reply is sent, before Python shuts down."""
        message = "the process exited before it recorded anything"
        with self._lock:
            if self._is_recording:
                self._is_forced = True
                self.stop(wire.EXITED_MEANWHILE)
                self._end()
        if self._is_recording:  # A daemon thread owns the profiler, and runs until we return.
            self._ended.wait_until(monotonic_ns() + self._steps.timeout_ns())
            message = "the process exited in the midst of a step of the thread that was recorded"
        with self._lock:
            if self._is_recording:
                self.framework.abandon()
            self._fail(NoTraceError("lost", message))
        self._delivered.wait_until(monotonic_ns() + _MAX_EXIT_NS)

    def _may_begin_here(self) -> bool:
        is_open = self._between_steps and not self._stopping.is_set
        return is_open and self.framework.can_start_here()

    def _run_window(self) -> None:
        """Wait for the window's end, then have the profiler stopped by a thread that may do so."""
        if self._wanted:
            self._wait_for_steps()
        else:
            self._wait_for_start()
            self._stopping.wait_until(self._end_ns)
        with self._lock:
            if not self._is_recording:
                self._fail(self._never_began_error())
            elif not self._between_steps or self._wanted:
                self._end()
        now_ns, timeout_ns = monotonic_ns(), self._steps.timeout_ns()
        self._ended.wait_until(now_ns + timeout_ns)
        with self._lock:
            if self._is_recording:
                self.framework.call_when_stoppable(self._end_within_step)
        if not self._ended.wait_until(now_ns + max(_MIN_WAIT_FOR_LAST_STEP_NS, 3 * timeout_ns)):
            self._end()
            message = (
                f"step {self._steps.current} did not end, and only then can PyTorch's profiler be "
                f"stopped safely; {_IF_HUNG}"
            )
            self._fail(NoTraceError("timed_out", message))

    def _wait_for_steps(self) -> None:
        """Wait until the wanted steps are recorded, time is up, or the job stops making steps."""
        steps = self._steps
        with self._lock:
            if not self._is_recording and steps.current >= self._wanted.start:
                self._fail(self._missed_error())
        ahead_ns = (self._wanted.start - steps.current) * min(steps.lengths_ns(), default=0)
        stall_ns = max(_MIN_STALL_NS, 3 * steps.timeout_ns())
        if monotonic_ns() + ahead_ns > self._start_ns + stall_ns:
            message = (
                f"it is at step {steps.current}, far behind the others; --steps is for ranks that "
                "move together, so use --duration"
            )
            self._fail(NoTraceError("timed_out", message))
        seen = -1
        while seen != steps.current and monotonic_ns() < self._end_ns:
            seen = steps.current
            if self._stopping.wait_until(min(self._end_ns, monotonic_ns() + stall_ns)):
                return
        self.stop()

    def _wait_for_start(self) -> None:
        """Start the profiler on this thread, unless the job's does so between steps in time."""
        latest_ns = self._start_ns + (self._steps.timeout_ns() if self._between_steps else 0)
        if self._stopping.wait_until(latest_ns):
            return
        with self._lock:
            if not (self._is_recording or self._stopping.is_set or monotonic_ns() >= self._end_ns):
                self._between_steps = False
                self._begin()

    def _begin(self) -> None:
        """Start the profiler and the journal on this thread. The caller holds the lock."""
        is_stepping = self._between_steps and is_python_thread(self._steps.thread)
        try:
            uses_device = wants_device(self._options) and self.framework.uses_device()
            own_thread = None if self.framework.stop_holds_gil else self._thread
            self._cost = CostMeter(self._steps, own_thread)
            with self._cost:
                self.framework.check()
                self._note_memory(on_stepping_thread=is_stepping)
                self._reply.values["starting_ns"] = time_ns()
                warnings = self.framework.start(self._options, on_stepping_thread=is_stepping)
                self._guard.begin(self._new_budget(), between_steps=self._between_steps)
        except BaseException as error:
            try:
                self.framework.discard()
            except Exception as other:
                self._fail(NoTraceError.of(other))
            self._fail_from(error)
            return
        self._is_recording, self._first_step = True, self._steps.current
        self._reply.warnings += warnings
        self._reply.values.update(start_ns=(now_ns := time_ns()), uses_device=uses_device)
        if self._between_steps:
            self._steps.begin_at(now_ns)
        self._journal.open()
        self._began.set()
        sys.audit("xbaton.failpoint", "hook.recording")
        if is_stepping and not is_main_thread(get_ident()):
            at_thread_exit(self._end_with_thread)

    def _note_memory(self, *, on_stepping_thread: bool) -> None:
        self._memory["resident_bytes"] = resident_bytes()[0]
        try:
            peak_bytes = self.framework.device_peak_bytes(on_stepping_thread=on_stepping_thread)
            self._memory["device_bytes"] = int(peak_bytes)
        except Exception as error:  # Some allocators keep no statistics.
            if is_interruption(error):
                raise

    def _new_budget(self) -> MemoryBudget | None:
        if not self._budget_bytes:
            return None
        factor = self.framework.export_factor
        read_heap = self._heap.read_allocated_bytes if self._heap else lambda: 0
        return MemoryBudget(self._budget_bytes, factor, read_heap, self._other_bytes)

    def _other_bytes(self) -> int:
        """What the recording costs besides the records of the framework's profiler."""
        sampled = self._sampler.size_bytes() if self._sampler else 0
        stranded = self._heap.stranded_bytes if self._heap else 0
        return self._journal.size_bytes() + sampled + stranded

    def _start_sampler(self) -> None:
        if (sampler := self._sampler) and self._is_recording:
            try:
                start_thread(lambda: sampler.run(self._ended))
            except RuntimeError:
                self._reply.warn(
                    "its Python stacks were not sampled, as no thread could be started"
                )

    def _watch_budget(self) -> None:
        self._began.wait_until(self._end_ns)
        self._start_sampler()
        while not self._stopping.is_set and self._is_recording:
            if self._guard.stops_within_step():
                self.stop()
                with self._lock:
                    if self._is_recording and not self._steps.are_under_way():
                        self.framework.call_when_stoppable(self._end_within_step)
            self._stopping.wait_until(monotonic_ns() + self._guard.poll_interval_ns())

    def _propose(self, end_step: int) -> None:
        if self._agent_knows_budgets:
            self._send({"news": "budget", "end_step": end_step}, ())
        else:
            self._reply.warn(ENDED_BY_DEFAULT_BUDGET)

    def _end(self) -> None:
        """Stop the profiler if this thread may, and export unless the capture has failed."""
        with self._lock:
            if not (self._cost and self._is_recording and self.framework.can_stop_here()):
                return
            try:
                with self._cost:
                    try:
                        self._cost.observe_stop()
                        if not self._ended.is_set:
                            self._export()
                    finally:
                        self._is_recording = False
                        self.framework.discard()
                    self._cost.note_stop(has_exported=bool(self.framework.export_factor))
            except BaseException as error:
                self._fail_from(error)
            finally:
                self._mark_ended()

    def _end_within_step(self) -> None:
        """Stop mid-step. The job has paused its steps, and waiting could exhaust its memory."""
        with self._lock:
            if not self._ended.is_set:
                self._reply.warn(_PAUSED_WARNING)
            self._end()

    def _end_with_thread(self) -> None:
        if self._is_recording:
            self._is_forced = True
            self.stop("the thread that made the steps ended during the capture")
            self._end()

    def _export(self) -> None:
        sys.audit("xbaton.failpoint", "hook.export")
        reply = self._reply
        reply.values["stop_ns"] = now_ns = time_ns()
        reply.entries = self._journal.close(now_ns)
        marked, end_step = reply.entries.steps, self._steps.current
        if len(marked) > 1 and marked[-1][0] == self._guard.end_step:
            # The proposal came a step late. Drop that step: it waited for another rank's export.
            end_step = marked.pop()[0]
        if self._between_steps:
            reply.values.update(first_step=self._first_step, steps=end_step - self._first_step)
        self._send({"news": "stopping"}, ())
        self._stop_profiler()

    def _stop_profiler(self) -> None:
        sys.audit("xbaton.failpoint", "hook.stop")
        with self._scratch as folder:
            context = StopContext(folder, self._reply.entries.steps, is_forced=self._is_forced)
            self._reply.files.update(self.framework.stop(context))
            self._reply.warnings += context.warnings

    def _fail_from(self, error: BaseException) -> None:
        """Fail the capture. Raise `error` again only if a signal handler of the job raised it."""
        if isinstance(error, Exception) and not is_interruption(error):
            self._fail(NoTraceError.of(error))
            return
        message = "the job was interrupted as its profiler started or stopped; capture again"
        self._fail(NoTraceError("failed", message))
        raise error

    def _fail(self, error: NoTraceError) -> None:
        with self._lock:
            if not self._ended.is_set:
                self._reply.fail(error)
                self._journal.close(0)
                self._mark_ended()

    def _mark_ended(self) -> None:
        self._ended.set()
        self._stopping.set()
        self._began.set()

    def _deliver(self) -> None:
        reply = self._reply
        try:
            if reply.files:
                self.framework.review(reply.files)
            reply.write_journal(self._scratch)
            if self._agent_knows_samples:
                lines = self._sampler.as_lines() if self._sampler else iter(())
                reply.write_samples(self._scratch, self._memory, lines)
            reply.values["cost"] = self.cost()
        except Exception as error:
            reply.fail(NoTraceError.of(error))
        self._is_answered, self._sampler = True, None
        reply.send(self._send)
        self._delivered.set()

    def _missed_error(self) -> NoTraceError:
        return NoTraceError(
            "timed_out",
            f"it missed step {self._wanted.start}, being at step {self._steps.current} before it "
            "could start; capture again",
        )

    def _never_began_error(self) -> NoTraceError:
        if self._wanted:
            message = (
                f"it got no further than step {self._steps.current}, and the capture was to begin "
                f"with step {self._wanted.start}; {_IF_HUNG}"
            )
            return NoTraceError("timed_out", message)
        if self._stopping.is_set:
            return NoTraceError("empty", "the capture was stopped before it began")
        if self._between_steps:
            return NoTraceError("empty", f"it stopped making steps; capture again, or {_IF_HUNG}")
        return NoTraceError("timed_out", "the window was over before it could be started")
