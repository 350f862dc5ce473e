"""Measuring what a capture has cost the job: stalls, memory and step time."""

from __future__ import annotations

from time import monotonic_ns

from xbaton_agent._hook.recording.memory import release_freed_memory, resident_bytes
from xbaton_agent._hook.steps import StepCounter
from xbaton_agent._hook.threads import OneShotEvent, get_ident, start_thread

# Releasing less is not worth it: it takes time, and the job must page its freed memory in again.
_MIN_BYTES_TO_RELEASE = 16 * 10**6
_POLL_NS = 10_000_000
# A poll that is later than this was waiting for the GIL, and so were the job's threads.
_MAX_LATE_NS = 20_000_000


class CostMeter:
    """Create this before the profiler starts. Enter it around the start, and around the stop."""

    def __init__(self, steps: StepCounter, own_thread: int | None) -> None:
        """`own_thread` is the capture's thread id, or None if the stop holds the GIL throughout.

        A stop on `own_thread` stalls the job only while holding the GIL. Other stops count in full.
        """
        self._steps, self._own_thread = steps, own_thread
        self._step_before_ns = steps.typical_ns()
        self._before_bytes, self._highest_before_bytes = resident_bytes()
        self._peak_bytes = self._after_bytes = self._before_bytes
        self._stall_ns = self._entered_ns = self._left_ns = self._polled_ns = 0
        self._is_observed = False
        self._stopped = OneShotEvent()

    def __enter__(self) -> None:
        self._entered_ns = monotonic_ns()

    def __exit__(self, *_: object) -> None:
        self._left_ns = monotonic_ns()
        if self._is_observed and get_ident() == self._own_thread:
            self._add_lateness()
        else:
            self._stall_ns += self._left_ns - self._entered_ns
        if self._is_observed:
            self._stopped.set()

    def observe_stop(self) -> None:
        """Poll memory and stalls from a thread during the stop, if the stop releases the GIL."""
        if self._own_thread is not None:
            is_own, self._polled_ns = get_ident() == self._own_thread, monotonic_ns()
            try:
                start_thread(lambda: self._observe(times_stalls=is_own))
                self._is_observed = True
            except RuntimeError:  # The job has no thread to spare, or is exiting.
                return

    def note_stop(self, *, has_exported: bool) -> None:
        """Release to the system the memory that an export has freed, and measure what remains."""
        self._after_bytes = self._note_memory()
        if has_exported and self._after_bytes - self._before_bytes >= _MIN_BYTES_TO_RELEASE:
            release_freed_memory()
            self._after_bytes = resident_bytes()[0]

    def report(self) -> dict[str, int]:
        """Return the figures. Step times omit the stop's step, which waits for all exports."""
        after_bytes = min(self._after_bytes, resident_bytes()[0])
        return {
            "stall_ns": self._stall_ns,
            "peak_bytes": self._peak_bytes - self._before_bytes,
            "kept_bytes": max(0, after_bytes - self._before_bytes),
            "step_before_ns": self._step_before_ns,
            "step_after_ns": self._steps.typical_ns(self._left_ns),
        }

    def _observe(self, *, times_stalls: bool) -> None:
        while not self._stopped.wait_until(monotonic_ns() + _POLL_NS):
            if times_stalls:
                self._add_lateness()
            self._note_memory()

    def _add_lateness(self) -> None:
        last_ns, self._polled_ns = self._polled_ns, monotonic_ns()
        if (late_ns := self._polled_ns - last_ns - _POLL_NS) > _MAX_LATE_NS:
            self._stall_ns += late_ns

    def _note_memory(self) -> int:
        """Update the peak, also from the kernel's high-water mark, and return the resident size."""
        now_bytes, highest_bytes = resident_bytes()
        record_bytes = highest_bytes if highest_bytes > self._highest_before_bytes else 0
        self._peak_bytes = max(self._peak_bytes, now_bytes, record_bytes)
        return now_bytes
