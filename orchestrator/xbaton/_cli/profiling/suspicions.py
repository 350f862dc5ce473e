"""When `xbaton profile` diagnoses its job. It does no I/O.

A diagnosis touches no job, and is shown only if it finds a hang or a death. So a suspicion is
enough: unlike a trigger's, this one also covers the first steps, and the time before them.
"""

import signal
from collections.abc import Sequence

from xbaton._model.ranks import ENDED_STATES, STUCK_STATES
from xbaton._session.timing import S
from xbaton_protos.agent_pb2 import ProcessStatus
from xbaton_xspace._analysis.report import Report

# A step is suspected once it has lasted this long, and this many usual steps more.
_HANG_NS, _HANG_STEPS = 6 * S, 3
_FIRST_LOOK_WITHOUT_STEPS_NS = 20 * S
# A death takes the other ranks with it, and the diagnosis is to show who went first.
_AFTER_DEATH_NS = 2 * S
# A job that still makes steps this long after it was asked to end has declined.
_ENDING_NS = 30 * S
_REQUESTS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


class Suspicions:
    def __init__(self, started_ns: int) -> None:
        self._started_ns = started_ns
        self._known_dead: set[int] = set()
        self._death_seen_ns: int | None = None
        self._step = self._hang_step = 0
        self._stuck_ns = 0
        """How long the step under way had lasted when it was last seen overdue, or 0."""
        self._cleared_ns = 0
        """How long it had lasted when a diagnosis last found no hang."""
        self._is_hang_shown = self._is_death_shown = False
        self._asked_ns: int | None = None
        """When a job that was moving was asked to end. Its pauses and exits are then no faults."""

    def note_request_to_end(self, now_ns: int) -> None:
        """People also end a job because it stands still, and then they want to know why."""
        if self._stuck_ns <= 0:
            self._asked_ns = self._asked_ns or now_ns

    def observe(self, processes: Sequence[ProcessStatus], now_ns: int) -> bool:
        """Return whether the job has just moved on from a hang that was shown."""
        if _dead(processes) - self._known_dead:
            self._death_seen_ns = self._death_seen_ns or now_ns
        live = [each for each in processes if each.state not in ENDED_STATES]
        stuck = [each for each in live if each.state in STUCK_STATES]
        has_resumed = False
        if not stuck and (step := max((each.step for each in live), default=0)):
            if step != self._step and any(each.state == "running" for each in live):
                has_resumed = self._is_hang_shown
                self._is_hang_shown = self._is_death_shown = False
                self._stuck_ns = self._cleared_ns = 0
                if self._asked_ns and now_ns > self._asked_ns + _ENDING_NS:
                    self._asked_ns = None
            self._step = step
        elif stuck:
            self._step = max(each.step for each in live)
            self._stuck_ns = max(each.step_age_ns - _HANG_STEPS * each.step_ns for each in stuck)
        return has_resumed

    def has_resumed_and_ended(self, processes: Sequence[ProcessStatus]) -> bool:
        """Whether an ended job got past a hang that was shown, too quickly to be seen running."""
        return self._is_hang_shown and any(each.step > self._hang_step for each in processes)

    def is_due(self, now_ns: int) -> bool:
        if self._asked_ns:
            return False
        if self._death_seen_ns is not None:
            return now_ns >= self._death_seen_ns + _AFTER_DEATH_NS
        first_ns = _HANG_NS if self._step else _FIRST_LOOK_WITHOUT_STEPS_NS
        is_long = self._waited_ns(now_ns) >= max(first_ns, 2 * self._cleared_ns)
        return is_long and not (self._is_hang_shown or self._is_death_shown)

    def is_due_at_exit(self, status: int) -> bool:
        """Whether the job has failed, or was ended while it stood still, with no word of it yet."""
        if self._asked_ns:
            return False
        was_asked = -status in _REQUESTS or status - 128 in _REQUESTS
        has_failed = bool(status) and not (was_asked or self._is_death_shown)
        was_stuck = bool(status) and self._stuck_ns > 0 and not self._is_hang_shown
        return has_failed or was_stuck or self._death_seen_ns is not None

    def begin(self, processes: Sequence[ProcessStatus], now_ns: int) -> None:
        """A diagnosis begins, and will cover what is known now."""
        self._known_dead |= _dead(processes)
        self._death_seen_ns, self._cleared_ns = None, self._waited_ns(now_ns)

    def settle(self, report: Report | None) -> bool:
        """Note what a diagnosis found, and return whether that is news."""
        if not report or self._asked_ns:
            return False
        kinds = {finding.kind for finding in report.findings}
        is_new_hang = "hang" in kinds and not self._is_hang_shown
        is_new_death = "died" in kinds and not self._is_death_shown
        self._hang_step = self._step if is_new_hang else self._hang_step
        self._is_hang_shown |= is_new_hang
        self._is_death_shown |= is_new_death
        return is_new_hang or is_new_death

    def _waited_ns(self, now_ns: int) -> int:
        return self._stuck_ns if self._step else now_ns - self._started_ns


def shows_trouble(report: Report | None) -> bool:
    return bool(report and any(finding.kind in ("hang", "died") for finding in report.findings))


def _dead(processes: Sequence[ProcessStatus]) -> set[int]:
    return {each.pid for each in processes if each.state == "died"}
