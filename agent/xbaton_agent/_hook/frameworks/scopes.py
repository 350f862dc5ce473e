"""Making safe the scopes (`record_function`, ops) that were open when a PyTorch profiler stopped.

Each such scope points into that profiler's memory, which is freed. If it closes while no profiler
runs, nothing happens. If it closes under the next one, it writes through the pointer and corrupts
the heap. No pause between captures is long enough for a scope around an epoch, or for a collective
that hangs.

We close a scope that Python opened early, and its second closing does nothing. For a native scope,
the trace names its thread, and we refuse to start until that thread has moved on.
"""

from __future__ import annotations

import gc
import os
import re
import sys
from time import monotonic_ns, sleep

from xbaton_agent._hook.frameworks.frames import no_new_collections
from xbaton_agent._hook.refusal import NoTraceError
from xbaton_agent._hook.threads import get_ident, known_threads

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator
    from typing import Any

_BLOCK_BYTES = 1 << 20
_EVENT_BYTES = 64 * 1024
_UNFINISHED = re.compile(rb'"finished": ?false')
_HEADER = re.compile(rb'"X",.*?"name": ?"(.*?)",\s*"pid".*?"tid": ?(-?\d+)', re.DOTALL)
_MAX_POLLS, _POLL_S = 20, 0.005
# A thread that runs long ops in a tight loop seems never to move. No CPU op can hang, so we assume
# that one has ended after this long.
_MAX_CPU_OP_NS = 30 * 10**9
_UNKNOWN = ("an op", 0)


class StaleScopes:
    def __init__(self, torch: Any) -> None:
        self._torch = torch
        self._may_be_open = False
        self._unfinished: list[tuple[str, int]] = []
        """The name and native thread id of each scope that may still be open."""
        self._positions: dict[int, object] = {}
        self._stopped_ns = 0
        self._stopping_thread = 0

    def note_stop(self) -> None:
        """Assume that a scope is open until `learn_from` has read the trace, if it ever does."""
        self._may_be_open, self._unfinished = True, [_UNKNOWN]
        self._positions, self._stopped_ns = _positions(), monotonic_ns()
        self._stopping_thread = _native_ids().get(get_ident(), 0)

    def note_job_stop(self) -> None:
        self._may_be_open = True

    def learn_from(self, trace: int) -> None:
        """Find the open scopes in a trace, except the optimizer's step in which we stopped."""
        self._unfinished = [
            (name, thread)
            for name, thread in _unfinished_spans(trace)
            if not (thread == self._stopping_thread and name.startswith("Optimizer.step#"))
        ]
        self._may_be_open = bool(self._unfinished)

    def close_for_job(self) -> None:
        if self._stopped_ns:
            self._close_python_scopes()

    def require_closed(self) -> None:
        if self._may_be_open:
            self._close_python_scopes()
        for _ in range(_MAX_POLLS):
            now = _positions()
            moved = {thread for thread, old in self._positions.items() if now.get(thread) != old}
            self._unfinished = [
                each for each in self._unfinished if not self._is_over(*each, moved)
            ]
            if not self._unfinished:
                return
            sleep(_POLL_S)
        raise NoTraceError(
            "busy",
            f"{self._unfinished[0][0][:100]} has been running since the last capture, and starting "
            "PyTorch's profiler under it could crash the job; if the job hangs, `xbaton diagnose` "
            "shows where",
        )

    def _is_over(self, name: str, thread: int, moved: set[int]) -> bool:
        if thread in moved or (moved and thread not in self._positions):
            return True  # A native thread works for a Python thread, and one of those has moved.
        is_on_cpu = name.startswith("aten::") and not self._torch.cuda._initialized
        return is_on_cpu and monotonic_ns() - self._stopped_ns > _MAX_CPU_OP_NS

    def _close_python_scopes(self) -> None:
        """Close each open `record_function`. Searching holds the GIL 20 ms per million objects."""
        cls = self._torch.autograd.profiler.record_function
        for scope in gc.get_referrers(cls, *cls.__subclasses__()):
            if issubclass(type(scope), cls) and getattr(scope, "record", None) is not None:
                with self._torch._C.DisableTorchFunctionSubclass():
                    self._torch.ops.profiler._record_function_exit._RecordFunction(scope.record)
                self._unfinished = [each for each in self._unfinished if each[0] != scope.name]
        self._may_be_open = False


def _native_ids() -> dict[int | None, int]:
    return {thread.ident: thread.native_id or 0 for thread in known_threads()}


def _positions() -> dict[int, object]:
    """Each thread's position in the code. Not its frame, which would keep its tensors alive."""
    if not getattr(sys, "_is_gil_enabled", lambda: True)():
        # Without the GIL, reading other threads' frames can crash. Only this one has surely moved.
        threads = _native_ids().items()
        return {native: object() if ident == get_ident() else "alive" for ident, native in threads}
    with no_new_collections():  # Or Python 3.11 crashes or deadlocks (gh-106883).
        frames = sys._current_frames()
    return {
        native_id: (id(frame), frame.f_code, frame.f_lasti)
        for ident, native_id in _native_ids().items()
        if (frame := frames.get(ident or 0))
    }


def _unfinished_spans(trace: int) -> Iterator[tuple[str, int]]:
    for position in range(0, os.fstat(trace).st_size, _BLOCK_BYTES):
        block = os.pread(trace, _BLOCK_BYTES + len(_UNFINISHED.pattern), position)
        for match in _UNFINISHED.finditer(block):
            end = position + match.start()
            before = os.pread(trace, min(end, _EVENT_BYTES), max(0, end - _EVENT_BYTES))
            event = before.rpartition(b'"ph":')[2].lstrip()
            if header := _HEADER.match(event):
                yield header[1].decode(errors="replace"), int(header[2])
            elif not event.startswith(b'"i"'):  # Instant events are marked unfinished, but are not.
                yield _UNKNOWN
