"""Firing schedules: each slot starts one session, or is skipped with a recorded reason.

A replica fires the schedules of the groups that it owns.
"""

from collections.abc import Mapping, Sequence
from typing import Any

from xbaton._daemon.config.requests import InvalidError
from xbaton._daemon.config.schema import Schedule
from xbaton._daemon.context import Context, NotReadyError
from xbaton._daemon.db import store
from xbaton._daemon.db.database import DatabaseError
from xbaton._daemon.fleet.feeds import Feeds
from xbaton._daemon.schedules.decisions import by_precedence, due_firings, must_rewind, why_missed
from xbaton._daemon.schedules.firings import Firing, fingerprint, firings_after
from xbaton._daemon.schedules.step_slots import (
    Position,
    StepCursor,
    position_of,
    request_for,
    why_no_steps,
)
from xbaton._daemon.sessions.queue import Queue
from xbaton._daemon.wakeup import Wakeup
from xbaton._model.manifest import Manifest
from xbaton_core.logs import log
from xbaton_core.text import format_instant

_RETRY_S = 5
# Short, so that a step of the wall clock is noticed, and a job that nears a slot.
_MAX_SLEEP_S = 1.0


class Scheduler:
    def __init__(self, context: Context, queue: Queue, feeds: Feeds) -> None:
        self.wakeup = Wakeup()
        self._context = context
        self._clock = context.clock
        self._queue = queue
        self._feeds = feeds
        self._settled_ns: dict[str, int] = {}
        self._cursors: dict[str, StepCursor] = {}
        """A schedule that fires by the clock is in the first, and one that counts steps in this."""
        self._cursors_by_tenure: dict[tuple[str, str, int | None], StepCursor] = {}
        """By name, fingerprint and tenure, so that another job's coming or going resets none."""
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
            sleep_s, configured = _MAX_SLEEP_S, context.groups.directory.schedules
            schedules = [each for each in configured.values() if share.owns(each.group)]
            try:
                if tracked is None:
                    self._cursors_by_tenure = {}
                if (wanted := (configured, share.revision)) != tracked:
                    await self._track(schedules)
                tracked, now_ns = wanted, self._clock.now_ns()
                for schedule in by_precedence(schedules, self._fired_ns):
                    settle = self._settle_steps if schedule.every_steps else self._settle_times
                    await settle(schedule, now_ns)
                    if firing := self.next_firing(schedule):
                        sleep_s = min(sleep_s, (firing.due_ns - self._clock.now_ns()) / 1e9)
            except DatabaseError as error:
                self._context.metrics.failures.labels("database").inc()
                log.error("Schedules cannot fire.", cause=str(error))
                tracked, sleep_s = None, _RETRY_S  # A write that failed may yet have been stored.
            await self.wakeup.sleep(sleep_s)

    async def _track(self, schedules: Sequence[Schedule]) -> None:
        prints = {schedule.name: fingerprint(schedule) for schedule in schedules}
        counting = [each for each in schedules if each.every_steps]
        write, now_ns = self._context.database.run_fenced, self._clock.now_ns()
        names = [each.name for each in counting]
        self._settled_ns = await write(store.track_schedules, prints, now_ns, names)
        self._fired_ns = {name: ns for name, ns in self._fired_ns.items() if name in prints}
        known, self._cursors_by_tenure, self._cursors = self._cursors_by_tenure, {}, {}
        for each in counting:
            key = each.name, prints[each.name], self._context.share.tenure(each.group)
            cursor = known.get(key) or await self._read_cursor(each)
            self._cursors[each.name] = self._cursors_by_tenure[key] = cursor

    async def _read_cursor(self, schedule: Schedule) -> StepCursor:
        read = self._context.database.run_fenced
        settled = await read(store.settled_step, schedule.name, fingerprint(schedule))
        firings = await read(store.recent_firings, schedule.name)
        fired_ns = next((each.slot_ns for each in firings if each.session_id), 0)
        return StepCursor(schedule.every_steps or 0, settled, fired_ns)

    async def _settle_times(self, schedule: Schedule, now_ns: int) -> None:
        context, name, write = self._context, schedule.name, self._context.database.run_as_owner
        if must_rewind(self._settled_ns[name], now_ns) and context.share.owns(schedule.group):
            log.warning("The clock went far back; the schedule starts anew.", schedule=name)
            await write(schedule.group, store.rewind_schedule, name, now_ns)
            self._settled_ns[name] = now_ns
        due = due_firings(schedule, self._settled_ns[name], now_ns, context.max_lateness_ns)
        for firing, skipped in due:
            if not self._is_ours(schedule):
                return
            reason = skipped or self._why_missed(firing)
            outcome = reason or self._admit(schedule, schedule.request_body)
            record, manifest = _record_of(firing.slot_ns, outcome)
            is_new = await write(schedule.group, store.record_firing, name, record, manifest)
            self._settled_ns[name] = firing.slot_ns
            # Keep the slots of a job that is gone, as it may come back, but do not warn of them.
            if is_new and (manifest or not context.groups.directory.has_ended(schedule.group)):
                self._act_on(name, record, manifest, format_instant(firing.slot_ns))

    async def _settle_steps(self, schedule: Schedule, now_ns: int) -> None:
        cursor, (first_ns, last_ns) = self._cursors[schedule.name], schedule.validity_ns
        if not (first_ns <= now_ns <= last_ns and self._is_ours(schedule)):
            return
        feeds = self._feeds.snapshot(schedule.group)
        if not (position := position_of(feeds)):
            if not (cursor.is_waiting or any(feed.is_awaited for feed in feeds)):
                cursor.is_waiting, cause = True, why_no_steps(feeds)
                log.warning("A schedule waits for steps.", schedule=schedule.name, cause=cause)
            cursor.note_look(None)
            return
        if (start := cursor.new_start(position)) is not None:
            log.info("A schedule counts steps anew.", schedule=schedule.name, step=position.step)
            await self._move(schedule, start)
        slot = cursor.due_slot(position)
        outcome = self._admit_at(schedule, slot, position, now_ns) if slot else None
        manifest, obstacle = (outcome, None) if isinstance(outcome, Manifest) else (None, outcome)
        if missed := cursor.missed(position, now_ns, fires=bool(manifest)):
            await self._move(schedule, *missed)
            cursor.note_skip(now_ns)
        if slot and manifest:
            await self._move(schedule, slot, manifest)
            cursor.note_firing(now_ns)
        cursor.note_look(position, obstacle)

    async def _move(
        self, schedule: Schedule, slot: int, outcome: Manifest | str | None = None
    ) -> None:
        """Store a schedule's last settled step, and with it any session or reason for a skip."""
        name, write = schedule.name, self._context.database.run_as_owner
        cursor = self._cursors[name]
        record, manifest = _record_of(self._clock.now_ns(), outcome) if outcome else (None, None)
        steps = cursor.settled, slot
        if not await write(schedule.group, store.settle_step, name, steps, record, manifest):
            raise DatabaseError(f"another replica has fired the schedule {name}")
        cursor.settled = slot
        if record:
            self._act_on(name, record, manifest, f"step {slot}")

    def _is_ours(self, schedule: Schedule) -> bool:
        """Ask again after each wait: the group may have moved, or the configuration changed."""
        context = self._context
        is_owned = context.share.owns(schedule.group) and not self._queue.is_draining
        return is_owned and schedule == context.groups.directory.schedules.get(schedule.name)

    def _why_missed(self, firing: Firing) -> str | None:
        now_ns, uptime_ns = self._clock.now_ns(), self._clock.monotonic_ns() - self._started_ns
        return why_missed(firing, now_ns, uptime_ns, self._context.max_lateness_ns)

    def _admit_at(
        self, schedule: Schedule, slot: int, position: Position, now_ns: int
    ) -> Manifest | str:
        if resting := self._cursors[schedule.name].why_resting(position, now_ns):
            return resting
        max_duration_ms = self._context.settings.config.limits.max_duration
        return self._admit(schedule, request_for(schedule, slot, position, max_duration_ms))

    def _admit(self, schedule: Schedule, body: Mapping[str, Any]) -> Manifest | str:
        """Return the session to start, or the reason why none can start now."""
        groups, name = self._context.groups, schedule.group
        if name in groups.directory.jobs and (cause := groups.error_of(name)):
            return cause
        if name in groups.directory.jobs and not groups.members[name].addresses:
            return "none of the job's hosts runs"
        try:
            manifest = self._context.admit(body, f"schedule {schedule.name}")
        except (InvalidError, NotReadyError) as error:
            return str(error)
        manifest.schedule = schedule.name
        if session_id := self._queue.blocker_of(manifest):
            return f"it would overlap session {session_id} on the same host"
        return manifest

    def _act_on(
        self, name: str, record: store.FiringRecord, manifest: Manifest | None, slot: str
    ) -> None:
        """Count and log a firing that was just stored, and queue its session."""
        configured = self._context.groups.directory.configured_schedule_names.get(name, name)
        self._context.metrics.firings.labels(configured, "fired" if manifest else "skipped").inc()
        facts = {"schedule": name, "slot": slot}
        if manifest:
            self._queue.offer(manifest)
            self._fired_ns[name] = record.slot_ns
            log.info("A schedule fired.", session=manifest.id, **facts)
        else:
            log.warning("A scheduled capture was skipped.", reason=record.skipped, **facts)


def _record_of(slot_ns: int, outcome: Manifest | str) -> tuple[store.FiringRecord, Manifest | None]:
    if isinstance(outcome, str):
        return store.FiringRecord(slot_ns, skipped=outcome), None
    return store.FiringRecord(slot_ns, outcome.id), outcome
