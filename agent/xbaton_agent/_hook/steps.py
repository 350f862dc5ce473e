"""Numbering steps so that ranks in lock-step agree without communicating.

Several things in a job can report a step: optimizers, Keras, JAX's annotations. Only one of these
reporters, the leader, is counted, so that an iteration with several reporters is still one step.
"""

from __future__ import annotations

from _weakref import ref
from collections import deque
from time import monotonic_ns, time_ns

from xbaton_agent._hook.journal import Journal
from xbaton_agent._hook.threads import get_ident

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

_STEPS_REMEMBERED = 9
# A reporter becomes the leader once it has reported this often while the leader has not.
_STREAK_TO_LEAD = 16
_MAX_STREAKS = 100_000
_MIN_TIMEOUT_NS = 500_000_000


class StepCounter:
    def __init__(self, journal: Journal) -> None:
        self.current = 0
        """The number of the step under way."""
        self.last_end_ns = 0
        """The monotonic time at which the last step ended."""
        self._journal = journal
        self._ends_ns: deque[int] = deque(maxlen=_STEPS_REMEMBERED + 1)
        self._threads: deque[int] = deque(maxlen=_STEPS_REMEMBERED + 1)
        """The thread that ended each of the last few steps."""
        self._began_ns = 0
        self._is_explicit = False
        self._leader: Callable[[], object] = lambda: None
        """Returns the leader. An optimizer is held weakly, so that the job can free it."""
        self._streaks: dict[object, int] = {}
        """How often each other reporter has reported since the leader last did."""

    def count(
        self, reporter: object | None, *, number: int | None = None, is_in_trace: bool = False
    ) -> bool:
        """Note a report, and return whether it ended a step.

        `reporter` is an optimizer, a name, or None for `step()`, after which only that counts.
        `number` is the job's own step number. If the first report has one, we count on from there.
        `is_in_trace` says that the framework's profiler marks this step itself.
        """
        if reporter is None:
            if not self._is_explicit:
                self._is_explicit, self.current = True, 0
                self._ends_ns.clear()
        elif self._is_explicit or not self._leads(reporter):
            return False
        now_ns, end_ns = time_ns(), monotonic_ns()
        if not self._ends_ns:
            self.current = number or 0
        elif self._journal.is_open and not is_in_trace:
            self._journal.add_step(self.current, self._began_ns, now_ns)
        self._ends_ns.append(end_ns)
        self._threads.append(get_ident())
        self.current, self._began_ns, self.last_end_ns = self.current + 1, now_ns, end_ns
        return True

    def begin_at(self, now_ns: int) -> None:
        """Move the current step's start, to exclude the time that a profiler took to start."""
        self._began_ns = now_ns

    @property
    def thread(self) -> int | None:
        """The thread that makes the steps, or None if several take turns."""
        threads = set(self._threads.copy())
        return threads.pop() if len(threads) == 1 else None

    @property
    def last_thread(self) -> int | None:
        """The thread that ended the last step, or None before any."""
        return self._threads[-1] if self._threads else None

    def lengths_ns(self, since_ns: int = 0) -> list[int]:
        """The lengths of the last few steps that began after a monotonic time, shortest first."""
        ends_ns = [end_ns for end_ns in self._ends_ns.copy() if end_ns > since_ns]
        return sorted(later - earlier for earlier, later in zip(ends_ns, ends_ns[1:]))

    def typical_ns(self, since_ns: int = 0) -> int:
        """The median of `lengths_ns`, or 0 if there are none."""
        lengths_ns = self.lengths_ns(since_ns) or [0]
        return lengths_ns[len(lengths_ns) // 2]

    def age_ns(self) -> int:
        """How long the step under way has lasted."""
        return monotonic_ns() - self.last_end_ns

    def timeout_ns(self) -> int:
        """How long a step may last before we assume that the job has paused its steps."""
        return max(_MIN_TIMEOUT_NS, 3 * self.typical_ns())

    def are_under_way(self) -> bool:
        return bool(self._ends_ns) and self.age_ns() < self.timeout_ns()

    def _leads(self, reporter: object) -> bool:
        """Whether this reporter is the leader, or becomes so with this report."""
        leader = self._leader()
        if leader is reporter and not self._streaks:
            return True
        name = reporter if isinstance(reporter, str) else None
        if leader is not reporter and not (name and name == leader):
            key, streaks = name or id(reporter), self._streaks
            streak = streaks[key] = streaks.get(key, 0) + 1
            if leader is not None and streak < _STREAK_TO_LEAD and len(streaks) < _MAX_STREAKS:
                return False
            self._leader = (lambda: name) if name else ref(reporter)
        self._streaks.clear()
        return True
