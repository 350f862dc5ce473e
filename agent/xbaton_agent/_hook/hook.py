"""The thread that answers the agent's requests, and the state behind it. wire.py lists them."""

from __future__ import annotations

import atexit
import os
import sys
from time import monotonic_ns, sleep, time_ns

from xbaton_agent._hook import ranks, wire
from xbaton_agent._hook.connection import AgentConnection
from xbaton_agent._hook.frameworks.detection import FrameworkDetector
from xbaton_agent._hook.history.exits import before_hard_exit, describe_exit
from xbaton_agent._hook.history.meters import Meters
from xbaton_agent._hook.history.witness import Witness
from xbaton_agent._hook.hold import Hold
from xbaton_agent._hook.interruptions import is_interruption
from xbaton_agent._hook.journal import Journal
from xbaton_agent._hook.recording.capture import HookCapture
from xbaton_agent._hook.refusal import NoTraceError
from xbaton_agent._hook.scratch import ScratchFolder
from xbaton_agent._hook.steps import StepCounter
from xbaton_agent._hook.threads import RLock, get_ident, start_thread

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Mapping, Sequence
    from typing import Any

    _Offer = tuple[Mapping[str, object], Sequence[int]]

_RETRY_S = 0.5
# A capture stops after this long without a request. A live agent sends one every second.
_LEASE_NS = 30 * 10**9
_EXIT_WAIT_S = 5
# How often to look for changes in the description, which seldom come once there are steps.
_STARTING_NS, _STEPPING_NS = 900_000_000, 5 * 10**9


class Hook:
    """Connects the process to its agent, and passes the job's steps on to the current capture."""

    def __init__(self) -> None:
        self.journal = Journal()
        self.has_worked = False
        """The process has made a step or a span."""
        self._steps = StepCounter(self.journal)
        self._frameworks = FrameworkDetector(self._stop_for_job, self._stop_xla, self._count_step)
        self._path: str | None = None
        self._is_listening = False
        self._answer_lock = RLock()
        self._connection: AgentConnection | None = None
        self._capture: HookCapture | None = None
        self._hold: Hold | None = None
        """None unless `xbaton profile` has yet to record this process."""
        self._is_exiting = False
        self._meters = Meters()
        self._witness: Witness | None = None
        """None while the process is not attached, or keeps no history."""

    def attach(self, path: str | None) -> None:
        if self._path is None:
            path = path or os.environ.get(wire.SOCKET_VARIABLE) or wire.default_socket()
            self._path = os.path.abspath(path)
            if not wire.is_switched_off(wire.HISTORY_VARIABLE):
                self._witness = Witness(self._steps, self._meters, self.journal)
                before_hard_exit(self._announce_exit)
            if first_step := os.environ.get(wire.HOLD_VARIABLE):
                self._hold = Hold(first_step)
            self._frameworks.watch(self._meters.actions() if self._witness else {})
            atexit.register(self._exit)
            os.register_at_fork(after_in_child=self._reset_after_fork)
            self._listen_in_background()

    def note_work(self) -> None:
        """Note a step or a span, which shows that this process is a worker."""
        self.has_worked = True
        if not (self._is_listening or ranks.is_data_loader()):
            self._listen_in_background()

    def end_step(self) -> None:
        self._frameworks.end_explicit_step()

    def is_stepping_thread(self) -> bool:
        return self._steps.last_thread == get_ident()

    def _count_step(
        self, reporter: object | None, number: int | None = None, *, is_in_trace: bool = False
    ) -> None:
        if not self.has_worked:
            self.note_work()
        if not self._steps.count(reporter, number=number, is_in_trace=is_in_trace):
            return
        if witness := self._witness:
            witness.note_step()
            if witness.count == 1:
                # The agent would ask within seconds, but the job may hold the GIL or die first.
                self._send_description(witness.share_ring)
        if (hold := self._hold) and hold.is_due(self._steps.current):
            self._wait_for_order(hold)
        if (capture := self._capture) and not capture.is_over:
            capture.between_steps()

    def _send_description(self, more: Callable[[], _Offer] = lambda: ({}, [])) -> None:
        try:
            if connection := self._connection:
                offer, descriptors = more()
                connection.send({"news": "process", **self._describe(), **offer}, descriptors)
        except Exception as error:
            if is_interruption(error):
                raise

    def _wait_for_order(self, hold: Hold) -> None:
        try:
            hold.step = self._steps.current
            self._send_description()
            hold.wait(lambda: self._connection is not None)
        finally:
            self._hold = None
            self._send_description()

    def _stop_for_job(self) -> None:
        if capture := self._capture:
            capture.stop_for_job()

    def _stop_xla(self) -> None:
        """Free TensorFlow's profiler for a traced Session.run. JAX may share that profiler."""
        if (capture := self._capture) and capture.framework.name == "tensorflow":
            capture.stop_for_traced_run()
        elif capture and capture.framework.name == "jax":
            capture.stop_for_job()

    def _exit(self) -> None:
        """Finish our work: a thread still in a framework's code aborts the process at exit."""
        self._is_exiting = True
        if self._answer_lock.acquire(timeout=_EXIT_WAIT_S):
            self._answer_lock.release()
        if capture := self._capture:
            capture.finish_at_exit()
        self._announce_exit(None)

    def _announce_exit(self, status: int | None) -> None:
        try:
            if self._witness and (connection := self._connection):
                connection.send({"news": "exit", **self._describe(), "exit": describe_exit(status)})
        except Exception as error:
            if is_interruption(error):
                raise

    def _reset_after_fork(self) -> None:
        """Drop the parent's state. A worker's child connects only once it makes steps or spans."""
        if self._connection:
            self._connection.close()
        parent_is_worker = self.has_worked or self._frameworks.choose()[1]
        self._frameworks.reset_after_fork(was_recorded=self._capture is not None)
        self.journal.open_spans.clear()
        self.journal.close(0)
        self._steps, self._answer_lock = StepCounter(self.journal), RLock()
        self._connection = self._capture = None
        self._witness = self._witness and Witness(self._steps, self._meters, self.journal)
        self._is_listening = self.has_worked = False
        if not parent_is_worker:
            self._listen_in_background()

    def _listen_in_background(self) -> None:
        if self._path:
            self._is_listening = True
            try:
                start_thread(self._listen)
            except RuntimeError:  # The job has no thread to spare, or is exiting.
                return

    def _listen(self) -> None:
        """Serve the agent, and reconnect after any error. Losing the agent stops the capture."""
        while not (self._is_exiting or ranks.is_data_loader()):
            try:
                self._connection = AgentConnection(self._path or "")
                self._serve(self._connection)
            except Exception:
                if self._capture:
                    self._capture.stop()
            connection, self._connection = self._connection, None
            if connection:
                connection.close()
            sleep(_RETRY_S)

    def _serve(self, connection: AgentConnection) -> None:
        """Answer requests, and now and then report any change in the description."""
        last_sent, last_request_ns, request, describe_at_ns = None, monotonic_ns(), None, 0
        while True:
            with self._answer_lock:
                if self._is_exiting:
                    pass
                elif request:
                    last_request_ns = monotonic_ns()
                    self._answer(request, connection)
                elif self._capture and monotonic_ns() - last_request_ns > _LEASE_NS:
                    self._capture.stop("it stopped early, as the agent had fallen silent")
                if not self._is_exiting and monotonic_ns() >= describe_at_ns:
                    every_ns = _STEPPING_NS if self._steps.current else _STARTING_NS
                    describe_at_ns = monotonic_ns() + every_ns
                    if last_sent != (latest := self._describe()):
                        connection.send({"news": "process", **(last_sent := latest)})
            request = connection.receive()

    def _answer(self, request: Mapping[str, Any], connection: AgentConnection) -> None:
        answer: dict[str, object] = {"id": request["id"]}
        descriptors: list[int] = []
        try:
            if request["do"] in ("look", "groups") and self._witness:
                seen, descriptors = self._witness.answer(request)
                answer.update(seen)
            elif request["do"] == "check":
                answer.update(step=self._steps.current, step_lengths_ns=self._steps.lengths_ns())
                self._check()
            elif request["do"] == "describe":
                answer.update(self._describe())
            elif request["do"] == "record":
                self._record(request, connection)
                return
            elif request["do"] == "stop" and self._capture:
                self._capture.stop()
            elif request["do"] == "shorten" and self._capture:
                self._capture.shorten(request["end_step"])
            elif request["do"] == "cost" and self._capture:
                answer.update(cost=self._capture.cost())
            elif request["do"] == "flush":
                self._frameworks.flush_dumps()
        except Exception as error:
            failure = NoTraceError.of(error)
            answer.update(status=failure.status, error=str(failure))
        connection.send({**answer, "now_ns": time_ns()}, descriptors)

    def _describe(self) -> dict[str, object]:
        framework, is_in_use = self._frameworks.choose()
        role = wire.MAYBE
        if ranks.is_data_loader():
            role = wire.HELPER
        elif is_in_use or self.has_worked:
            role = wire.WORKER
        elif ranks.is_launcher():
            role = wire.HELPER
        return {
            "protocol": wire.HOOK_PROTOCOL,
            "pid": os.getpid(),
            "parent": os.getppid(),
            "program": os.path.basename((getattr(sys, "argv", None) or [""])[0])[:100],
            "role": role,
            "framework": framework.name,
            "keeps_budget": True,
            "has_steps": self._steps.current > 0,
            "held_at": hold.step if (hold := self._hold) else 0,
            "dumps": self._frameworks.dumps(),
            "warnings": self._frameworks.warnings[:],
            **ranks.rank_fields(framework.rank_and_world_size()),
            **(self._witness.describe() if self._witness else {}),
        }

    def _check(self) -> None:
        sys.audit("xbaton.failpoint", "hook.check")
        if self._capture:
            self._capture.check()
        if not ranks.is_data_loader():
            ScratchFolder(self._path or "").parent()
            self._frameworks.choose()[0].check()

    def _record(self, order: Mapping[str, Any], connection: AgentConnection) -> None:
        sys.audit("xbaton.failpoint", "hook.arm")

        def send(message: Mapping[str, object], descriptors: Sequence[int]) -> None:
            try:
                connection.send(message, descriptors)
            except OSError:  # `_listen` also sees that the agent is gone, and reconnects.
                return

        if self._capture:
            self._capture.check()
        # Exit handlers run in reverse order. Ours must run before a framework ends its profiler.
        atexit.unregister(self._exit)
        atexit.register(self._exit)
        framework, scratch = self._frameworks.choose()[0], ScratchFolder(self._path or "")
        capture = HookCapture(order, framework, self._steps, self.journal, scratch, send)
        self._capture = capture
        try:
            start_thread(capture.run)
        except RuntimeError:
            self._capture = None
            raise
        if hold := self._hold:
            hold.note_order(order)
        sys.audit("xbaton.failpoint", "hook.armed", order)
