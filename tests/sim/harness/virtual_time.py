"""An event loop whose clock jumps to the next timer, so that sleeping costs nothing."""

import asyncio
import math
import selectors
import threading
from concurrent.futures import Future, ThreadPoolExecutor

from xbaton._clock import Clock

S = 10**9
MIDNIGHT_NS = 1_893_456_000 * S
"""2030-01-01 00:00 UTC, at which every story begins."""
_BOOTED_NS = 1000 * S


class VirtualTime(selectors.SelectSelector):
    """A selector that lets the time pass instead of waiting."""

    def __init__(self):
        super().__init__()
        self.monotonic_ns = _BOOTED_NS
        self._steps_ns = 0

    @staticmethod
    def true_ns(monotonic_ns):
        """The Unix time of an instant, on a wall clock that never steps."""
        return MIDNIGHT_NS + monotonic_ns - _BOOTED_NS

    def wall_ns(self):
        return self.true_ns(self.monotonic_ns) + self._steps_ns

    def clock(self):
        return Clock(self.wall_ns, lambda: self.monotonic_ns, lambda: self.monotonic_ns)

    def step_wall_clock(self, seconds):
        self._steps_ns += round(seconds * S)

    def freeze(self, seconds):
        """Let time pass in which nothing runs, as in a process that is stopped or starved."""
        self.monotonic_ns += math.ceil(seconds * S)

    def select(self, timeout=None):
        assert timeout is not None, "deadlock: every task waits, and no timer is set"
        self.freeze(timeout)
        return []


class VirtualLoop(asyncio.SelectorEventLoop):
    def __init__(self, time):
        self._virtual_time = time
        super().__init__(time)

    def time(self):
        return self._virtual_time.monotonic_ns / S


def run_threads_inline(monkeypatch):
    """Work in a real thread would seem to take for ever, since the loop's time runs ahead."""

    def submit(_, function, /, *arguments, **keywords):
        future = Future()
        try:
            future.set_result(function(*arguments, **keywords))
        except Exception as error:  # noqa: BLE001
            future.set_exception(error)
        return future

    monkeypatch.setattr(ThreadPoolExecutor, "submit", submit)
    monkeypatch.setattr(threading.Thread, "start", lambda thread: thread.run())
