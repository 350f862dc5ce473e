"""Firing schedules: each slot starts one session, or is skipped with a recorded reason.

A replica fires the schedules of the groups that it owns.
"""

from xbaton._daemon.config.requests import InvalidError
from xbaton._daemon.config.schema import Schedule
from xbaton._daemon.context import Context, NotReadyError
from xbaton._daemon.db import store
from xbaton._daemon.db.database import DatabaseError
from xbaton._daemon.fleet.feeds import Feeds
from xbaton._daemon.schedules.decisions import by_precedence, due_firings, must_rewind, why_missed
from xbaton._daemon.schedules.firings import Firing, fingerprint, firings_after
from xbaton._daemon.sessions.queue import Queue
from xbaton._daemon.wakeup import Wakeup
from xbaton._model.manifest import Manifest
from xbaton_core.logs import log
from xbaton_core.text import format_instant

_RETRY_S = 5
# Short, so that a step of the wall clock is noticed.
_MAX_SLEEP_S = 1.0


class Scheduler:
    def __init__(self, context: Context, queue: Queue, feeds: Feeds) -> None:
        self.wakeup = Wakeup()
        self._context = context
        self._clock = context.clock
        self._queue = queue
        self._feeds = feeds
        self._settled_ns: dict[str, int] = {}
        self._fired_ns: dict[str, int] = {}
        self._started_ns = context.clock.monotonic_ns()

    def next_firing(self, schedule: Schedule) -> Firing | None:
        settled_ns = self._settled_ns if self._context.share.owns(schedule.group) else {}
        after_ns = settled_ns.get(schedule.name, self._clock.now_ns())
        return next(firings_after(schedule, after_ns), None)

    async def run(self) -> None:
        context, share = self._context, self._context.share
        tracked = None  # Read the database first: another owner may have settled more slots.
        while not self._queue.is_draining:
            sleep_s, configured = _MAX_SLEEP_S, context.settings.config.schedules
            schedules = [each for each in configured if share.owns(each.group)]
            try:
                if (wanted := (configured, share.revision)) != tracked:
                    prints = {schedule.name: fingerprint(schedule) for schedule in schedules}
                    self._settled_ns = await context.database.run_fenced(
                        store.track_schedules, prints, self._clock.now_ns()
                    )
                tracked, now_ns = wanted, self._clock.now_ns()
                for schedule in by_precedence(schedules, self._fired_ns):
                    await self._settle_due(schedule, now_ns)
                    if firing := self.next_firing(schedule):
                        sleep_s = min(sleep_s, (firing.due_ns - self._clock.now_ns()) / 1e9)
            except DatabaseError as error:
                self._context.metrics.failures.labels("database").inc()
                log.error("Schedules cannot fire.", cause=str(error))
                sleep_s = _RETRY_S
            await self.wakeup.sleep(sleep_s)

    async def _settle_due(self, schedule: Schedule, now_ns: int) -> None:
        context, name = self._context, schedule.name
        if must_rewind(self._settled_ns[name], now_ns) and context.share.owns(schedule.group):
            log.warning("The clock went far back; the schedule starts anew.", schedule=name)
            await context.database.run_as_owner(schedule.group, store.rewind_schedule, name, now_ns)
            self._settled_ns[name] = now_ns
        due = due_firings(schedule, self._settled_ns[name], now_ns, context.max_lateness_ns)
        for firing, skipped in due:
            is_ours = context.share.owns(schedule.group) and not self._queue.is_draining
            if not is_ours or schedule not in context.settings.config.schedules:
                return
            await self._record(schedule, firing, skipped or self._admit(schedule, firing))

    def _admit(self, schedule: Schedule, firing: Firing) -> Manifest | str:
        """Return the session to start, or the reason to skip the firing."""
        now_ns, uptime_ns = self._clock.now_ns(), self._clock.monotonic_ns() - self._started_ns
        if missed := why_missed(firing, now_ns, uptime_ns, self._context.max_lateness_ns):
            return missed
        try:
            manifest = self._context.admit(schedule.request_body, f"schedule {schedule.name}")
        except (InvalidError, NotReadyError) as error:
            return str(error)
        manifest.schedule = schedule.name
        if session_id := self._queue.blocker_of(manifest):
            return f"it would overlap session {session_id} on the same host"
        return manifest

    async def _record(self, schedule: Schedule, firing: Firing, outcome: Manifest | str) -> None:
        manifest, skipped = (None, outcome) if isinstance(outcome, str) else (outcome, None)
        record = store.FiringRecord(firing.slot_ns, manifest.id if manifest else None, skipped)
        name, write = schedule.name, self._context.database.run_as_owner
        is_new = await write(schedule.group, store.record_firing, name, record, manifest)
        self._settled_ns[name] = firing.slot_ns
        if not is_new:
            return
        self._context.metrics.firings.labels(name, "fired" if manifest else "skipped").inc()
        facts = {"schedule": name, "slot": format_instant(firing.slot_ns)}
        if manifest:
            self._queue.offer(manifest)
            self._fired_ns[name] = firing.slot_ns
            log.info("A schedule fired.", session=manifest.id, **facts)
        else:
            log.warning("A scheduled capture was skipped.", reason=skipped, **facts)
