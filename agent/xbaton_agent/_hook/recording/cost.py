"""What a capture has cost the job, as measured."""

from __future__ import annotations

from time import monotonic_ns

from xbaton_agent._hook.recording.memory import release_freed_memory, resident_bytes
from xbaton_agent._hook.threads import Bell, get_ident, start_thread

TYPE_CHECKING = False
if TYPE_CHECKING:
    from xbaton_agent._hook.steps import Steps

# Releasing takes time, and the job must fault its own freed pages in again.
_MIN_BYTES_TO_RELEASE = 16 * 10**6
_LOOK_NS = 10_000_000
# A look that is later than this was kept from the interpreter's lock, as the job's threads were.
_MAX_LATE_NS = 20_000_000


class Cost:
    """Made just before the profiler starts. The profiler starts and stops inside a `with`."""

    def __init__(self, steps: Steps, own_thread: int | None) -> None:
        """`own_thread` is the hook's, if the job can go on while that thread stops the profiler.

        Only the time for which it holds the interpreter's lock is then a stall.
        """
        self._steps, self._own_thread = steps, own_thread
        self._step_before_ns = steps.typical_ns()
        self._before_bytes, self._highest_before_bytes = resident_bytes()
        self._peak_bytes = self._after_bytes = self._before_bytes
        self._stall_ns = self._entered_ns = self._left_ns = self._looked_ns = 0
        self._is_observed = False
        self._stopped = Bell()

    def __enter__(self) -> None:
        self._entered_ns = monotonic_ns()

    def __exit__(self, *_: object) -> None:
        self._left_ns = monotonic_ns()
        if self._is_observed and get_ident() == self._own_thread:
            self._look()
        else:
            self._stall_ns += self._left_ns - self._entered_ns
        if self._is_observed:
            self._stopped.ring()

    def observe_stop(self) -> None:
        """Watch a stop that lets other threads run, for its peak and for the stalls within it."""
        if self._own_thread is not None:
            is_own, self._looked_ns = get_ident() == self._own_thread, monotonic_ns()
            try:
                start_thread(lambda: self._observe(times_stalls=is_own))
                self._is_observed = True
            except RuntimeError:  # The job has no thread to spare, or is exiting.
                return

    def note_stop(self, *, has_exported: bool) -> None:
        """Also return to the system what the export has freed."""
        self._after_bytes = self._note_memory()
        if has_exported and self._after_bytes - self._before_bytes >= _MIN_BYTES_TO_RELEASE:
            release_freed_memory()
            self._after_bytes = resident_bytes()[0]

    def report(self) -> dict[str, int]:
        """The step that holds the stall is left out. It also waits for other ranks' stalls."""
        after_bytes = min(self._after_bytes, resident_bytes()[0])
        return {
            "stall_ns": self._stall_ns,
            "peak_bytes": self._peak_bytes - self._before_bytes,
            "kept_bytes": max(0, after_bytes - self._before_bytes),
            "step_before_ns": self._step_before_ns,
            "step_after_ns": self._steps.typical_ns(self._left_ns),
        }

    def _observe(self, *, times_stalls: bool) -> None:
        while not self._stopped.wait_until(monotonic_ns() + _LOOK_NS):
            if times_stalls:
                self._look()
            self._note_memory()

    def _look(self) -> None:
        last_ns, self._looked_ns = self._looked_ns, monotonic_ns()
        if (late_ns := self._looked_ns - last_ns - _LOOK_NS) > _MAX_LATE_NS:
            self._stall_ns += late_ns

    def _note_memory(self) -> int:
        """The kernel's high-water mark tells of a peak between two calls, if that set a record."""
        now_bytes, highest_bytes = resident_bytes()
        record_bytes = highest_bytes if highest_bytes > self._highest_before_bytes else 0
        self._peak_bytes = max(self._peak_bytes, now_bytes, record_bytes)
        return now_bytes
