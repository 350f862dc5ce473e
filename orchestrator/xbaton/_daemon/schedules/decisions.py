"""Which slots of a schedule are due, and which of those are too late to fire. It does no I/O.

A slot is settled once it has either started a session or been recorded as skipped.
"""

from collections.abc import Iterable, Mapping
from itertools import islice, takewhile

from xbaton._daemon.config.schema import Schedule
from xbaton._daemon.schedules.firings import Firing, firings_after
from xbaton._session.timing import MS, S
from xbaton_core.text import format_instant

# An outage of this many slots is recorded as one skipped firing.
_LONG_OUTAGE_SLOTS = 50
# After a smaller step back, a schedule waits for the clock to catch up, so as not to fire twice.
_MAX_STEP_BACK_NS = 3600 * S
_MISSED = "missed, as the daemon was not running"


def by_precedence(schedules: Iterable[Schedule], fired_ns: Mapping[str, int]) -> list[Schedule]:
    """Where slots coincide, the rarer schedule goes first. Equally rare ones take turns.

    A schedule that counts steps goes before any that fires by the clock.
    """

    def place(each: Schedule) -> tuple[int, int, int]:
        return -(each.every_steps or 0), -each.period_ms, fired_ns.get(each.name, 0)

    return sorted(schedules, key=place)


def must_rewind(settled_ns: int, now_ns: int) -> bool:
    """Whether the clock was once so far ahead that waiting for it would stop the schedule."""
    return settled_ns > now_ns + _MAX_STEP_BACK_NS


def due_firings(
    schedule: Schedule, settled_ns: int, now_ns: int, max_lateness_ns: int
) -> list[tuple[Firing, str | None]]:
    """The due firings, each with any reason to skip it. A long outage gives only its last one."""
    pending = takewhile(lambda each: each.due_ns <= now_ns, firings_after(schedule, settled_ns))
    if len(due := list(islice(pending, _LONG_OUTAGE_SLOTS))) < _LONG_OUTAGE_SLOTS:
        return [(firing, None) for firing in due]
    last = _last_missed(schedule, due[-1], now_ns - max_lateness_ns)
    return [(last, f"{_MISSED}; so were all since {format_instant(due[0].slot_ns)}")]


def why_missed(firing: Firing, now_ns: int, uptime_ns: int, max_lateness_ns: int) -> str | None:
    if now_ns - firing.due_ns > uptime_ns:
        return _MISSED
    if now_ns - firing.due_ns > max_lateness_ns:
        return "missed, as the daemon was stalled, its database failed or its clock stepped"
    return None


def _last_missed(schedule: Schedule, known: Firing, due_before_ns: int) -> Firing:
    """Search backwards in doubling spans, since walking through a long outage would be slow."""
    limit_ns, span_ns = due_before_ns - schedule.jitter * MS, S
    while limit_ns - span_ns > known.slot_ns:
        later = firings_after(schedule, limit_ns - span_ns)
        if found := list(takewhile(lambda firing: firing.slot_ns <= limit_ns, later)):
            return found[-1]
        span_ns *= 2
    return known
