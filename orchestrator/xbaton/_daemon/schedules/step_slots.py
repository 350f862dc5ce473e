"""Which slot of a schedule with `every_steps` is due, and which were missed. It does no I/O.

The slots are the multiples of `every_steps`. Firing when the job reports one would be too late:
reports are seconds old, and hosts must be armed first. So a slot fires a few seconds ahead, going
by the job's pace, and its session names the step. A slot that cannot fire at once is tried again
until it is too near, and only then skipped.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from statistics import median_high
from typing import Any

from pydantic import TypeAdapter

from xbaton._daemon.config.schema import Schedule
from xbaton._engine.following import HostFeed
from xbaton._model.options.fields import Uint32
from xbaton._model.ranks import ENDED_STATES, STEPPING_STATES
from xbaton._session.timing import MS, S
from xbaton_core.text import format_ns, plural

# Arming takes up to the first of these, and a little more for each host. The second is how much
# earlier a slot fires, to allow for the scheduler's sleep and for a job that speeds up.
_ARMING_NS, _SPARE_NS = S, 4 * S
_ARMING_FOR_EACH_NS = 3 * MS
# A schedule rests this long after a session, and as long after a skip that no session follows.
_REST_NS = 10 * S
# A session may take this many times as long as its steps should, plus the time to start a profiler.
_CAP_FACTOR, _CAP_SPARE_NS = 3, 30 * S
_STEPS: TypeAdapter[int] = TypeAdapter(Uint32)

_UNWATCHED = "the daemon was not watching the job then"
_SILENT = "no rank was reporting its steps then"
_STANDING = "the job stood still, and then went on too soon to arm its hosts"
_JUMPED = "the job jumped ahead, or was too fast to arm its hosts"


@dataclass(frozen=True, slots=True)
class Position:
    """Where a group's median rank is. One rank that counts other steps must not mislead us."""

    step: int
    step_ns: int
    moves: bool
    age_ns: int
    """How old the reports may be."""
    arming_ns: int

    def steps_in(self, duration_ns: int) -> int:
        return duration_ns // self.step_ns

    def time_until_ns(self, step: int) -> int:
        return (step - self.step) * self.step_ns

    @property
    def lead_ns(self) -> int:
        """How long before a slot to fire. It includes the step under way, which may end at once."""
        return self.step_ns + self.age_ns + self.arming_ns + _SPARE_NS

    def last_out_of_reach(self, every_steps: int) -> int:
        """The last slot that the job has passed, or will have before its hosts can be armed."""
        ahead = self.steps_in(self.age_ns + self.arming_ns) if self.moves else 0
        return (self.step + ahead) // every_steps * every_steps


def position_of(feeds: Sequence[HostFeed]) -> Position | None:
    """Return None while no rank counts steps."""
    processes = (process for feed in feeds for process in feed.processes)
    ranks = [each for each in processes if each.state in STEPPING_STATES and each.step_ns]
    if not ranks:
        return None
    return Position(
        step=median_high(each.step for each in ranks),
        step_ns=median_high(each.step_ns for each in ranks),
        moves=median_high(each.state == "running" for each in ranks),
        age_ns=max(feed.every_ms for feed in feeds) * MS,
        arming_ns=_ARMING_NS + _ARMING_FOR_EACH_NS * len(feeds),
    )


def why_no_steps(feeds: Sequence[HostFeed]) -> str:
    """Say why a group has no position."""
    if not feeds:
        return "the group has no hosts"
    if all(errors := [feed.error for feed in feeds]) and errors[0]:
        return f"no host reports its steps; {feeds[0].address}: {errors[0].worded(for_daemon=True)}"
    states = {process.state for feed in feeds for process in feed.processes} - ENDED_STATES
    if not states:
        return "no job is attached to the group's agents; start it with `xbaton run`"
    if states == {"no_history"}:
        return "the job's hook reports no steps, as it is too old or has its history switched off"
    if "idle" in states:
        return "the job is idle"
    return (
        "the job has counted no steps yet; it needs a PyTorch optimizer, Keras's fit, "
        "JAX's StepTraceAnnotation or xbaton_agent.step()"
    )


def next_slot(every_steps: int, settled: int | None, position: Position) -> int:
    """Return the first slot that is not settled, and can still be captured."""
    return max(settled or 0, position.last_out_of_reach(every_steps)) + every_steps


class StepCursor:
    """What the owner of a schedule's group remembers of the job, from one look to the next."""

    def __init__(self, every_steps: int, settled: int | None, fired_ns: int) -> None:
        self.settled = settled
        """The last slot that has fired or was skipped in this run of the job. It is stored."""
        self.is_waiting = False
        """Whether we have logged that the group counts no steps."""
        self._every = every_steps
        self._fired_ns = self._skipped_ns = fired_ns
        self._last_step: int | None = None
        self._why_missed = _UNWATCHED
        """The reason to give if the next slot is missed."""

    def new_start(self, position: Position) -> int | None:
        """If the job is new to us or has gone back, return the slot from which to count on."""
        if self.settled is None:
            return position.last_out_of_reach(self._every)
        if self._last_step is None:  # Whoever settled the last slot did so shortly ahead of it.
            least = self.settled - 2 * position.steps_in(position.lead_ns)
        else:  # The median moves back a little when hosts whose reports are newer drop out.
            least = min(self.settled, self._last_step - position.steps_in(2 * position.age_ns))
        return position.step // self._every * self._every if position.step < least - 1 else None

    def due_slot(self, position: Position) -> int | None:
        """Return the first slot that can still be captured, if it is time to fire it."""
        slot = next_slot(self._every, self.settled, position)
        is_near = position.time_until_ns(slot) <= position.lead_ns
        return slot if position.moves and is_near else None

    def why_resting(self, position: Position, now_ns: int) -> str | None:
        if not 0 <= now_ns - self._fired_ns < _REST_NS:
            return None
        pace = f"{plural(self._every, 'step')} take {format_ns(self._every * position.step_ns)}"
        return f"{pace}, and a schedule rests for {format_ns(_REST_NS)} after it has fired"

    def missed(self, position: Position, now_ns: int, *, fires: bool) -> tuple[int, str] | None:
        """Return the last slot that was missed, and one reason for all since the last settled."""
        first, last = (self.settled or 0) + self._every, position.last_out_of_reach(self._every)
        if last < first or (not fires and 0 <= now_ns - self._skipped_ns < _REST_NS):
            return None
        slots = f"step {first}" if first == last else f"steps {first} to {last}"
        return last, f"{slots}: {self._why_missed}"

    def note_skip(self, now_ns: int) -> None:
        self._skipped_ns = now_ns

    def note_firing(self, now_ns: int) -> None:
        self._fired_ns = self._skipped_ns = now_ns

    def note_look(self, position: Position | None, obstacle: str | None = None) -> None:
        """End a look at the job. `obstacle` is why a slot that was due did not fire."""
        if not position:
            self._why_missed = _SILENT if self._last_step is not None else self._why_missed
            return
        self._last_step, self.is_waiting = position.step, False
        if obstacle or position.last_out_of_reach(self._every) <= (self.settled or 0):
            self._why_missed = obstacle or (_JUMPED if position.moves else _STANDING)


def request_for(
    schedule: Schedule, slot: int, position: Position, max_duration_ms: int
) -> dict[str, Any]:
    """Return the request that records a slot. A job that hangs before it holds no host for long."""
    body = schedule.request_body
    if "since_ms" in body:
        return body
    if not (steps := _STEPS.validate_python(body.get("steps", 0))):
        ahead_ns = position.time_until_ns(slot) - position.step_ns // 2 - position.age_ns // 2
        return {**body, "delay_ms": max(0, ahead_ns) // MS}
    cap_ms = (_CAP_FACTOR * position.time_until_ns(slot + steps) + _CAP_SPARE_NS) // MS
    return {"cap_ms": min(cap_ms, max_duration_ms), **body, "first_step": slot}
