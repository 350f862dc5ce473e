"""When a schedule fires. That depends only on the schedule, so a restart changes nothing."""

import hashlib
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime
from itertools import count
from zoneinfo import ZoneInfo

from cronsim import CronSim

from xbaton._daemon.config.schema import Schedule
from xbaton._session.timing import MS, S


@dataclass(frozen=True, slots=True)
class Firing:
    slot_ns: int
    """The instant that `every` or `cron` names."""
    due_ns: int
    """The slot plus the jitter."""


def firings_after(schedule: Schedule, after_ns: int) -> Iterator[Firing]:
    """Yield the firings whose slots lie after an instant and within the schedule's validity."""
    first_ns, last_ns = schedule.validity_ns
    for slot_ns in _slots_after(schedule, max(after_ns, first_ns - 1)):
        if slot_ns > last_ns:
            return
        digest = hashlib.sha256(f"{schedule.name} {slot_ns}".encode()).digest()
        yield Firing(slot_ns, slot_ns + int.from_bytes(digest[:8]) % (schedule.jitter + 1) * MS)


def _slots_after(schedule: Schedule, after_ns: int) -> Iterator[int]:
    if schedule.every_steps:  # Its slots are steps, which no clock foretells.
        return
    if schedule.every:
        every_ns = schedule.every * MS
        yield from count((after_ns // every_ns + 1) * every_ns, every_ns)
        return
    # Started inside an hour that is repeated, cronsim would name a time from its first pass.
    start = datetime.fromtimestamp(after_ns // S, ZoneInfo(schedule.timezone))
    slots_ns = (round(moment.timestamp()) * S for moment in CronSim(schedule.cron or "", start))
    yield from (slot_ns for slot_ns in slots_ns if slot_ns > after_ns)


def fingerprint(schedule: Schedule) -> str:
    """A text that changes whenever the schedule's slots change."""
    if schedule.every_steps:
        return f"{schedule.every_steps} steps of {schedule.group} {schedule.validity_ns}"
    return f"{schedule.every} {schedule.cron} {schedule.timezone} {schedule.validity_ns}"
