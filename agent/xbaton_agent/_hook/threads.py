"""Threading on `_thread`, so that our threads stay out of the job's `threading.enumerate()`."""

from __future__ import annotations

import _signal  # type: ignore[import-not-found]
import os
import sys
from _thread import RLock, _local, allocate_lock, get_ident, start_new_thread  # type: ignore[attr-defined,unused-ignore]
from time import monotonic_ns

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from threading import Thread

__all__ = ["RLock", "get_ident"]

_CRASH_SIGNALS = {_signal.SIGSEGV, _signal.SIGBUS, _signal.SIGFPE, _signal.SIGILL, _signal.SIGABRT}

_per_thread = _local()
_loading_thread = get_ident()


def start_thread(work: Callable[[], object]) -> None:
    """Start a thread that does not delay the exit, and that takes none of the job's signals."""
    before = _signal.pthread_sigmask(_signal.SIG_BLOCK, _signal.valid_signals() - _CRASH_SIGNALS)
    try:
        start_new_thread(work, ())
    finally:
        _signal.pthread_sigmask(_signal.SIG_SETMASK, before)


def known_threads() -> list[Thread]:
    threading = sys.modules.get("threading")
    return list(threading.enumerate()) if threading else []


def python_threads() -> list[Thread]:
    """The threads that Python started. A C++ library's threads run only callbacks in Python."""
    foreign = getattr(sys.modules.get("threading"), "_DummyThread", ())
    return [thread for thread in known_threads() if not isinstance(thread, foreign)]


def main_thread() -> int:
    threading = sys.modules.get("threading")
    return int(threading.main_thread().ident) if threading else _loading_thread


def is_main_thread(ident: int) -> bool:
    threading = sys.modules.get("threading")
    return not threading or bool(threading.main_thread().ident == ident)


def is_python_thread(ident: int | None) -> bool:
    if "threading" not in sys.modules:
        return ident is not None
    return any(thread.ident == ident for thread in python_threads())


def at_thread_exit(work: Callable[[], None]) -> None:
    """Have this thread call `work` as it ends. Any earlier `work` is called at once."""
    _per_thread.exit = _ThreadExit(work)


class _ThreadExit:
    """Calls `work` when its thread frees it, which is before C++'s thread-local values are gone."""

    def __init__(self, work: Callable[[], None]) -> None:
        self._work, self._owner = work, (os.getpid(), get_ident())

    def __del__(
        self, getpid: Callable[[], int] = os.getpid, ident: Callable[[], int] = get_ident
    ) -> None:
        # A fork or an exit frees all threads' values. An exit also clears globals: hence defaults.
        if self._owner == (getpid(), ident()):
            self._work()


class OneShotEvent:
    """Like `threading.Event`, but it cannot be cleared."""

    def __init__(self) -> None:
        self.is_set = False
        self._gate = allocate_lock()
        self._gate.acquire()
        self._first_caller = allocate_lock()

    def set(self) -> None:
        if self._first_caller.acquire(blocking=False):
            self.is_set = True
            self._gate.release()

    def wait_until(self, instant_ns: int) -> bool:
        """Wait until the event is set or a monotonic time has come. Return whether it is set."""
        left_s = min(max(0, instant_ns - monotonic_ns()) / 1e9, 1e8)
        if not self.is_set and self._gate.acquire(timeout=left_s):
            self._gate.release()
        return self.is_set
