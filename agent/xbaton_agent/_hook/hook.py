"""A process's side of its talk with the agent. wire.py lists what can be asked."""

from __future__ import annotations

import atexit
import os
import sys
from time import monotonic_ns, sleep, time_ns

from xbaton_agent._hook import ranks, wire
from xbaton_agent._hook.connection import Connection
from xbaton_agent._hook.frameworks.detection import Frameworks
from xbaton_agent._hook.journal import Journal
from xbaton_agent._hook.recording.capture import Capture
from xbaton_agent._hook.refusal import RefusalError
from xbaton_agent._hook.scratch import Scratch
from xbaton_agent._hook.steps import Steps
from xbaton_agent._hook.threads import RLock, start_thread

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Mapping, Sequence
    from typing import Any

_RETRY_S = 0.5
# During a capture the agent asks something every second.
_LEASE_NS = 30 * 10**9
_EXIT_WAIT_S = 5


class Hook:
    def __init__(self) -> None:
        self.journal = Journal()
        self.has_worked = False
        """The process has made a step or a span."""
        self._steps = Steps(self.journal)
        self._frameworks = Frameworks(self._make_way, self._step_aside, self._count_step)
        self._path: str | None = None
        self._is_listening = False
        self._answering = RLock()
        self._connection: Connection | None = None
        self._capture: Capture | None = None
        self._is_exiting = False

    def attach(self, path: str | None) -> None:
        if self._path is None:
            path = path or os.environ.get(wire.SOCKET_VARIABLE) or wire.default_socket()
            self._path = os.path.abspath(path)
            self._frameworks.watch()
            atexit.register(self._exit)
            os.register_at_fork(after_in_child=self._forget_parent)
            self._listen_in_background()

    def note_work(self) -> None:
        self.has_worked = True
        if not (self._is_listening or ranks.is_data_loader()):
            self._listen_in_background()

    def end_step(self) -> None:
        self._frameworks.end_explicit_step()

    def _count_step(self, reporter: object | None, **details: Any) -> None:
        if not self.has_worked:
            self.note_work()
        has_ended = self._steps.count(reporter, **details)
        if has_ended and (capture := self._capture) and not capture.is_over:
            capture.between_steps()

    def _make_way(self) -> None:
        if capture := self._capture:
            capture.make_way()

    def _step_aside(self) -> None:
        # JAX may share the profiler's lock with TensorFlow, and PyTorch does not.
        if (capture := self._capture) and capture.framework.name == "tensorflow":
            capture.step_aside()
        elif capture and capture.framework.name == "jax":
            capture.make_way()

    def _exit(self) -> None:
        """A thread that is inside a framework as Python ends would abort the process."""
        self._is_exiting = True
        if self._answering.acquire(timeout=_EXIT_WAIT_S):
            self._answering.release()
        if capture := self._capture:
            capture.finish_at_exit()

    def _forget_parent(self) -> None:
        """What a worker forks is a helper, and stays silent unless it makes steps or spans."""
        if self._connection:
            self._connection.close()
        is_workers = self.has_worked or self._frameworks.choose()[1]
        self._frameworks.forget_parent(was_recorded=self._capture is not None)
        self.journal.open_spans.clear()
        self.journal.close(0)
        self._steps, self._answering = Steps(self.journal), RLock()
        self._connection = self._capture = None
        self._is_listening = self.has_worked = False
        if not is_workers:
            self._listen_in_background()

    def _listen_in_background(self) -> None:
        if self._path:
            self._is_listening = True
            try:
                start_thread(self._listen)
            except RuntimeError:  # The job has no thread to spare, or is exiting.
                return

    def _listen(self) -> None:
        while not (self._is_exiting or ranks.is_data_loader()):
            try:
                self._connection = Connection(self._path or "")
                self._converse(self._connection)
            except Exception:
                if self._capture:
                    self._capture.stop()
            connection, self._connection = self._connection, None
            if connection:
                connection.close()
            sleep(_RETRY_S)

    def _converse(self, connection: Connection) -> None:
        told, heard_ns, request = None, monotonic_ns(), None
        while True:
            with self._answering:
                if self._is_exiting:
                    pass
                elif request:
                    heard_ns = monotonic_ns()
                    self._answer(request, connection)
                elif self._capture and monotonic_ns() - heard_ns > _LEASE_NS:
                    self._capture.stop("it stopped early, as the agent had fallen silent")
                if not (self._is_exiting or request) and told != (described := self._describe()):
                    connection.send({"news": "process", **(told := described)})
            request = connection.receive()

    def _answer(self, request: Mapping[str, Any], connection: Connection) -> None:
        answer: dict[str, object] = {"id": request["id"]}
        try:
            if request["do"] == "check":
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
            refusal = RefusalError.of(error)
            answer.update(status=refusal.status, error=str(refusal))
        connection.send({**answer, "now_ns": time_ns()})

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
            "dumps": self._frameworks.dumps(),
            "warnings": self._frameworks.faults[:],
            **ranks.place(framework.rank_and_world_size()),
        }

    def _check(self) -> None:
        sys.audit("xbaton.failpoint", "hook.check")
        if self._capture:
            self._capture.check()
        if not ranks.is_data_loader():
            Scratch(self._path or "").parent()
            self._frameworks.choose()[0].check()

    def _record(self, order: Mapping[str, Any], connection: Connection) -> None:
        sys.audit("xbaton.failpoint", "hook.arm")

        def send(message: Mapping[str, object], descriptors: Sequence[int]) -> None:
            try:
                connection.send(message, descriptors)
            except OSError:  # The listener notices that too.
                return

        if self._capture:
            self._capture.check()
        # Exit handlers run last first, and a framework's own may take its profiler apart.
        atexit.unregister(self._exit)
        atexit.register(self._exit)
        framework, scratch = self._frameworks.choose()[0], Scratch(self._path or "")
        capture = Capture(order, framework, self._steps, self.journal, scratch, send)
        self._capture = capture
        try:
            start_thread(capture.run)
        except RuntimeError:
            self._capture = None
            raise
