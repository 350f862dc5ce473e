"""Sampling the job's Python stacks during a capture: which threads, and how often.

A sample takes the GIL from the job, so the pause after it is in proportion to what it has cost.
Deep stacks, many threads and a slow machine then give fewer samples, and not a slower job.
"""

from __future__ import annotations

import os
import sys
from json import dumps
from time import clock_gettime_ns, monotonic_ns, thread_time_ns, time_ns

from xbaton_agent._hook.recording.collector import CollectionTimer
from xbaton_agent._hook.recording.samples import SampleTable
from xbaton_agent._hook.threads import main_thread, python_threads

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator
    from threading import Thread

    from xbaton_agent._hook.journal import Journal
    from xbaton_agent._hook.steps import StepCounter
    from xbaton_agent._hook.threads import OneShotEvent

_MIN_PAUSE_NS = 10_000_000
_MAX_PAUSE_NS = 10**9
# The sampler's CPU time is held to one part in this many. Most of it goes on waking up, and it is
# about what a job that wants the GIL loses, if the machine has a core to spare.
_PAUSE_PER_COST = 160
_COSTS_AVERAGED = 8
# Pauses double whenever the samples have grown by this much, so no capture is too long for them.
_THINNING_BYTES = 4 * 10**6
_GOLDEN_RATIO = 0.6180339887498949
_MAX_THREADS_AT_ONCE, _MAX_THREADS = 8, 64
_WITHOUT_GIL = "its Python stacks were not sampled, which is unsafe without the GIL"


class Pace:
    """Chooses the pause before each sample."""

    def __init__(self) -> None:
        self._cost_ns = self._phase = 0.0
        self._count = 0

    def pause_ns(self, cost_ns: int, size_bytes: int) -> int:
        """`cost_ns` is the CPU time of the last sample, and `size_bytes` the size of all so far."""
        self._count += 1
        self._cost_ns += (cost_ns - self._cost_ns) / min(self._count, _COSTS_AVERAGED)
        mean_ns = min(max(_MIN_PAUSE_NS, _PAUSE_PER_COST * self._cost_ns), _MAX_PAUSE_NS)
        # Even pauses could meet every step at the same place. `random` is the job's to seed.
        self._phase = (self._phase + _GOLDEN_RATIO) % 1
        return int(mean_ns * (0.5 + self._phase)) << size_bytes // _THINNING_BYTES


class StackSampler:
    def __init__(self, steps: StepCounter, journal: Journal) -> None:
        self._table = SampleTable()
        self._steps, self._journal = steps, journal
        self._collections = CollectionTimer()
        self._numbers: dict[int, int] = {}
        """The number of each thread that was sampled, by its id."""
        self._names: list[str] = []
        self._stepping_thread: int | None = None
        self._main_number = 0
        script = getattr(sys.modules.get("__main__"), "__file__", None)
        self._folder = os.path.dirname(script) if isinstance(script, str) else ""

    def run(self, ended: OneShotEvent) -> None:
        """Sample until the journal closes. Start this thread after the profiler, to go untraced."""
        try:
            self._collections.start()
            self._sample_until(ended)
        except Exception as error:
            self._journal.warn(f"the sampling of its Python stacks stopped early ({error!r})")
        finally:
            self._collections.stop()
        # A Python tracer visits every thread as it stops, so this one must not end meanwhile.
        ended.wait_until(sys.maxsize)

    def sample(self, due_ns: int) -> None:
        """Take the sample that was due at a monotonic time, before this thread got the GIL."""
        # Running Python code gives up the GIL after the switch interval. For any longer wait, the
        # job was within one call, on the line where we now find it.
        held_ns = max(0, monotonic_ns() - due_ns - int(sys.getswitchinterval() * 1e9))
        at_ns, collected_ns = time_ns(), self._collections.total_ns()
        for ident in self._choose_threads():
            stack = self._table.read_stack(ident)
            self._table.add(at_ns, held_ns, collected_ns, self._numbers[ident], stack)

    def size_bytes(self) -> int:
        return self._table.size_bytes()

    def as_lines(self) -> Iterator[bytes]:
        yield from self._table.as_lines()
        about = {"threads": self._names[:], "main": self._main_number, "folder": self._folder}
        yield dumps(about).encode() + b"\n"

    def _sample_until(self, ended: OneShotEvent) -> None:
        pace, due_ns, used_ns = Pace(), monotonic_ns(), thread_time_ns()
        while not ended.wait_until(due_ns) and self._journal.is_open:
            if not getattr(sys, "_is_gil_enabled", lambda: True)():
                self._journal.warn(_WITHOUT_GIL)
                return
            self.sample(due_ns)
            before_ns, used_ns = used_ns, thread_time_ns()
            due_ns = monotonic_ns() + pace.pause_ns(used_ns - before_ns, self.size_bytes())

    def _choose_threads(self) -> list[int]:
        """The thread that makes the steps, or else the main thread and the busiest others."""
        stepping = self._steps.thread
        if stepping is not None and stepping == self._stepping_thread:
            return [stepping]
        threads = {thread.ident: thread for thread in python_threads() if thread.ident}
        main, others = main_thread(), []
        if stepping is not None and stepping in (main, *threads):
            main = self._stepping_thread = stepping
        else:
            others = [ident for ident in threads if ident != main]
        if len(others) >= _MAX_THREADS_AT_ONCE:
            in_spans = {span[2] for span in self._journal.open_spans.copy().values()}
            others.sort(key=lambda each: (each in in_spans, _cpu_ns(threads[each])), reverse=True)
        chosen = [main, *others[: _MAX_THREADS_AT_ONCE - 1]]
        for ident in chosen:
            if ident not in self._numbers and (ident == main or len(self._names) < _MAX_THREADS):
                self._numbers[ident] = len(self._names)
                self._names.append(str(threads[ident].name) if ident in threads else "MainThread")
        self._main_number = self._numbers[main]
        return [ident for ident in chosen if ident in self._numbers]


def _cpu_ns(thread: Thread) -> int:
    """A thread's CPU time. `pthread_getcpuclockid` would crash if the thread had just ended."""
    try:
        return clock_gettime_ns(~(thread.native_id or 0) << 3 | 6)  # Linux's id for that clock.
    except OSError:
        return 0
