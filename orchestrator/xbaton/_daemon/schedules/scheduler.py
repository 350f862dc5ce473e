"""Firing schedules: each slot starts one session, or is skipped with a recorded reason."""

import time
from itertools import islice, takewhile

import structlog

from xbaton import _clock
from xbaton._daemon.config.requests import InvalidError
from xbaton._daemon.config.schema import Schedule
from xbaton._daemon.context import Alarm, Context, NotReadyError
from xbaton._daemon.db import store
from xbaton._daemon.db.database import DatabaseError
from xbaton._daemon.schedules.firings import Firing, fingerprint, firings_after
from xbaton._daemon.sessions.queue import Queue
from xbaton._model.manifest import Manifest
from xbaton._session.timing import MS, S
from xbaton_core.failpoints import failpoint
from xbaton_core.text import format_instant

log = structlog.get_logger()

_RETRY_S = 5
# Short, so that a step of the wall clock is noticed.
_MAX_SLEEP_S = 1.0
_MISSED_ONE_BY_ONE = 50
# After a smaller step back, a schedule waits for the time to catch up, so as not to fire twice.
_CLOCK_WAS_WRONG_NS = 3600 * S

_MISSED = "missed, as the daemon was not running"


class Scheduler:
    def __init__(self, context: Context, queue: Queue) -> None:
        self.alarm = Alarm()
        self._context = context
        self._queue = queue
        self._tracked: tuple[Schedule, ...] | None = None
        self._settled_ns: dict[str, int] = {}
        self._fired_ns: dict[str, int] = {}
        self._made_ns = time.monotonic_ns()

    def next_firing(self, schedule: Schedule) -> Firing | None:
        settled_ns = self._settled_ns if self._queue.leads else {}
        after_ns = settled_ns.get(schedule.name, _clock.now_ns())
        return next(firings_after(schedule, after_ns), None)

    async def run(self) -> None:
        failpoint("daemon.schedule")
        self._tracked = None  # Another leader may have settled more since we last led.
        while not self._queue.is_draining:
            sleep_s = _MAX_SLEEP_S
            try:
                schedules, now_ns = await self._track(), _clock.now_ns()
                for schedule in sorted(schedules, key=self._precedence):
                    await self._settle_due(schedule, now_ns)
                    if firing := self.next_firing(schedule):
                        sleep_s = min(sleep_s, (firing.due_ns - _clock.now_ns()) / 1e9)
            except DatabaseError as error:
                self._context.metrics.failures.labels("database").inc()
                log.error("Schedules cannot fire.", cause=str(error))
                sleep_s = _RETRY_S
            await self.alarm.sleep(sleep_s)

    async def _track(self) -> tuple[Schedule, ...]:
        schedules = self._context.settings.config.schedules
        if schedules is not self._tracked:
            prints = {schedule.name: fingerprint(schedule) for schedule in schedules}
            self._settled_ns = await self._context.database.run_as_leader(
                store.track_schedules, prints, _clock.now_ns()
            )
            self._tracked = schedules
        return schedules

    def _precedence(self, schedule: Schedule) -> tuple[int, int]:
        """Where slots coincide the rarer schedule goes first, and equals take turns."""
        return -schedule.period_ms, self._fired_ns.get(schedule.name, 0)

    async def _settle_due(self, schedule: Schedule, now_ns: int) -> None:
        if self._settled_ns[schedule.name] > now_ns + _CLOCK_WAS_WRONG_NS:
            log.warning(
                "The clock went far back; the schedule starts anew.", schedule=schedule.name
            )
            await self._context.database.run_as_leader(store.rewind_schedule, schedule.name, now_ns)
            self._settled_ns[schedule.name] = now_ns
        pending = firings_after(schedule, self._settled_ns[schedule.name])
        due = list(
            islice(takewhile(lambda firing: firing.due_ns <= now_ns, pending), _MISSED_ONE_BY_ONE)
        )
        if len(due) == _MISSED_ONE_BY_ONE:
            last = _last_before(schedule, due[-1], now_ns - self._context.latest_firing_ns)
            reason = f"{_MISSED}; so were all since {format_instant(due[0].slot_ns)}"
            await self._record(schedule, last, reason)
            return
        for firing in due:
            if self._queue.is_draining or schedule not in self._context.settings.config.schedules:
                return
            await self._record(schedule, firing, self._decide(schedule, firing))

    def _decide(self, schedule: Schedule, firing: Firing) -> Manifest | str:
        """Return the session to start, or the reason not to."""
        if (late_ns := _clock.now_ns() - firing.due_ns) > time.monotonic_ns() - self._made_ns:
            return _MISSED
        if late_ns > self._context.latest_firing_ns:
            return "missed, as the daemon was stalled, its database failed or its clock stepped"
        try:
            manifest = self._context.admit(schedule.request_body, f"schedule {schedule.name}")
        except (InvalidError, NotReadyError) as error:
            return str(error)
        manifest.schedule = schedule.name
        if holder := self._queue.in_the_way_of(self._queue.new_run(manifest), self._queue.waiting):
            return f"it would overlap session {holder.id} on the same host"
        return manifest

    async def _record(self, schedule: Schedule, firing: Firing, outcome: Manifest | str) -> None:
        manifest = outcome if isinstance(outcome, Manifest) else None
        record = store.FiringRecord(
            firing.slot_ns, manifest.id if manifest else None, None if manifest else str(outcome)
        )
        await self._context.database.run_as_leader(
            store.record_firing, schedule.name, record, manifest
        )
        self._settled_ns[schedule.name] = firing.slot_ns
        self._context.metrics.firings.labels(
            schedule.name, "fired" if manifest else "skipped"
        ).inc()
        facts = {"schedule": schedule.name, "slot": format_instant(firing.slot_ns)}
        if manifest:
            self._queue.add(manifest)
            self._fired_ns[schedule.name] = firing.slot_ns
            log.info("A schedule fired.", session=manifest.id, **facts)
        else:
            log.warning("A scheduled capture was skipped.", reason=outcome, **facts)


def _last_before(schedule: Schedule, known: Firing, late_ns: int) -> Firing:
    """The last slot that is surely missed, found without walking through a long outage."""
    limit_ns, reach_ns = late_ns - schedule.jitter * MS, S
    while limit_ns - reach_ns > known.slot_ns:
        later = firings_after(schedule, limit_ns - reach_ns)
        if found := list(takewhile(lambda firing: firing.slot_ns <= limit_ns, later)):
            return found[-1]
        reach_ns *= 2
    return known
