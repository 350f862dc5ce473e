"""Running the triggers: passing agents' reports to `decisions`, and doing what those say.

An incident is stored in the same transaction as its session, and again after each later step. So
the group's next owner neither repeats a session nor forgets an alert that is still to come.
"""

import asyncio
from collections.abc import Collection, Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace

from pydantic import TypeAdapter, ValidationError

from xbaton._daemon.config.requests import InvalidError
from xbaton._daemon.config.schema import Trigger
from xbaton._daemon.context import Context
from xbaton._daemon.db import store
from xbaton._daemon.db.database import DatabaseError
from xbaton._daemon.fleet.feeds import Feeds
from xbaton._daemon.sessions.archive import Archive
from xbaton._daemon.sessions.queue import Queue
from xbaton._daemon.triggers import decisions
from xbaton._daemon.triggers.faults import Fault, faults_in
from xbaton._daemon.triggers.follow_up import FollowUp
from xbaton._daemon.triggers.incidents import Incident, IncidentLog
from xbaton._daemon.triggers.sightings import sightings_of
from xbaton._model.manifest import Manifest
from xbaton._session.timing import MS, S
from xbaton_core.logs import add_to_log, log

# Reports from many hosts are taken in batches, this far apart.
_GAP_S = 0.05
_BUSY_SLEEP_S, _IDLE_SLEEP_S = 0.25, 60
_RETRY_S = 5
_SAVE_EVERY_NS = 5 * S
_MAX_CATCH_UP_NS = 30 * S
_INCIDENT = TypeAdapter(Incident)


@dataclass(slots=True)
class _Watch:
    """One trigger, and what it remembers."""

    trigger: Trigger
    tenure: int
    history: IncidentLog
    catch_up_until_ns: int = 0
    """Stored incidents are out of date until every host has reported, or at most until then."""
    members: Collection[str] = ()
    counted: set[Incident] = field(default_factory=set)
    saved_ns: dict[str, int] = field(default_factory=dict)
    """Each stored incident's `last_ns`, as the database has it, by its session's id."""
    follow_ups: dict[Incident, asyncio.Task[None]] = field(default_factory=dict)


class Watcher:
    def __init__(self, context: Context, feeds: Feeds, queue: Queue, archive: Archive) -> None:
        self._context = context
        self._share = context.share
        self._write = context.database.run_as_owner
        self._feeds = feeds
        self._queue = queue
        self._archive = archive
        self._watches: list[_Watch] = []

    @property
    def alerting_groups(self) -> set[str]:
        return {watch.trigger.group for watch in self._watches if watch.follow_ups}

    @property
    def busy_groups(self) -> set[str]:
        """The groups that should not change owners now."""
        now_ns = self._feeds.clock.now_ns()
        busy = (each for each in self._watches if not decisions.is_quiet(each.history, now_ns))
        return self.alerting_groups | {watch.trigger.group for watch in busy}

    @property
    def faults(self) -> list[Fault]:
        now_ns, watches = self._feeds.clock.now_ns(), filter(self._is_current, self._watches)
        return [
            it for each in watches for it in faults_in(each.trigger.group, each.history, now_ns)
        ]

    async def run(self) -> None:
        """Run the triggers of our groups, beginning from what their last owners stored."""
        self._watches, applied = [], None
        async with asyncio.TaskGroup() as tasks:
            while not self._queue.is_draining:
                try:
                    if (wanted := self._wanted()) != applied:
                        await self._reconfigure()
                    applied = wanted  # Even if equal: the same objects compare far faster.
                    self._observe(self._watches)
                    for watch in self._watches:
                        await self._act(watch, tasks)
                except DatabaseError as error:
                    await self._pause_after(error)
                is_busy = any(watch.history.incidents for watch in self._watches)
                is_busy = is_busy or applied != self._wanted()
                await self._feeds.changed.sleep(_BUSY_SLEEP_S if is_busy else _IDLE_SLEEP_S)
                await asyncio.sleep(_GAP_S)

    def _wanted(self) -> tuple[Collection[Trigger], int]:
        return self._context.groups.directory.triggers, self._share.revision

    def _is_current(self, watch: _Watch) -> bool:
        return watch.tenure == self._share.tenure(watch.trigger.group)

    async def _reconfigure(self) -> None:
        ours = [
            (trigger, tenure)
            for trigger in self._context.groups.directory.triggers
            if (tenure := self._share.tenure(trigger.group)) is not None
        ]
        keys = [(trigger.name, trigger.group) for trigger, _ in ours]
        stored = await self._context.database.run_fenced(store.track_triggers, keys)
        known = {
            (each.trigger.name, each.trigger.group, each.tenure): each for each in self._watches
        }
        self._watches = []
        for trigger, tenure in ours:
            if not (watch := known.pop((trigger.name, trigger.group, tenure), None)):
                incidents = list(_parsed(stored[trigger.name, trigger.group]))
                watch = _Watch(trigger, tenure, IncidentLog(incidents), counted=set(incidents))
                if incidents:
                    watch.catch_up_until_ns = self._feeds.clock.now_ns() + _MAX_CATCH_UP_NS
            watch.trigger = trigger
            self._watches.append(watch)
            for kind in trigger.when:  # Prometheus cannot see a rise in a series that was absent.
                self._context.metrics.incidents.labels(trigger.name, kind)
        for task in (task for watch in known.values() for task in watch.follow_ups.values()):
            task.cancel()

    def _observe(self, watches: list[_Watch]) -> None:
        news, groups = self._feeds.take_news(), self._context.groups.members
        for watch in watches:
            found = groups.get(watch.trigger.group)
            members = set(found.addresses if found else ()) & self._feeds.by_address.keys()
            for address in set(watch.history.addresses) - members:
                watch.history.observe(address, ())
            for address in (news & members) | members.difference(watch.members):
                feed = self._feeds.by_address[address]
                watch.history.observe(address, sightings_of(feed))
                if feed.error:  # Its last report may tell of a death, but not of the present.
                    watch.history.observe(address, ())
            watch.members = members
            if watch.catch_up_until_ns and found and self._have_reported(found.addresses):
                watch.catch_up_until_ns = 0

    def _have_reported(self, addresses: Collection[str]) -> bool:
        feeds = map(self._feeds.by_address.get, addresses)
        return bool(addresses) and all(feed and not feed.is_awaited for feed in feeds)

    async def _act(self, watch: _Watch, tasks: asyncio.TaskGroup) -> None:
        trigger, history, now_ns = watch.trigger, watch.history, self._feeds.clock.now_ns()
        for incident in history.forget_old(now_ns, trigger.cooldown * MS):
            watch.counted.discard(incident)
            watch.saved_ns.pop(incident.session_id, None)
            if incident.session_id and self._is_current(watch):
                await self._write(trigger.group, store.forget_incident, incident.session_id)
        for incident in sorted(history.incidents, key=lambda each: each.family != "died"):
            if not self._is_current(watch):  # The group has moved during the last write.
                return
            facts = trigger, history, incident, now_ns
            if incident not in watch.counted and (kinds := decisions.wanted_kinds(*facts)):
                watch.counted.add(incident)
                self._context.metrics.incidents.labels(trigger.name, kinds[0]).inc()
            if not incident.session_id:
                if "refused" not in incident.done and (kind := decisions.kind_to_diagnose(*facts)):
                    await self._diagnose(watch, incident, kind)
                continue
            if incident.last_ns > watch.saved_ns.get(incident.session_id, 0) + _SAVE_EVERY_NS:
                await self._save(watch, incident)
            is_busy = self._queue.is_open(incident.session_id) or incident in watch.follow_ups
            is_ready = self._is_current(watch) and now_ns >= watch.catch_up_until_ns
            if is_ready and not is_busy and (steps := decisions.due_steps(*facts)):
                follow_up = self._follow_up(watch, incident, steps)
                watch.follow_ups[incident] = tasks.create_task(follow_up, name=trigger.name)

    async def _diagnose(self, watch: _Watch, incident: Incident, kind: str) -> None:
        incident.diagnosed_as, incident.diagnosed_ns = kind, self._feeds.clock.now_ns()
        since_ms = decisions.since_ms(incident, incident.diagnosed_ns)
        request = {"since_ms": since_ms, "fetch": watch.trigger.fetch, "labels": {"incident": kind}}
        manifest = self._admit(watch.trigger, request)
        if not manifest:
            incident.done.add("refused")
            return
        await self._save(watch, replace(incident, session_id=manifest.id), manifest)
        incident.session_id = manifest.id  # Only now: after a failure the next round tries again.
        log.info("A trigger fired.", trigger=watch.trigger.name, kind=kind, session=manifest.id)

    async def _follow_up(
        self, watch: _Watch, incident: Incident, steps: list[decisions.Step]
    ) -> None:
        add_to_log(trigger=watch.trigger.name, session=incident.session_id)
        follow_up = FollowUp(self._context, self._archive, watch.trigger, watch.history, incident)
        actions = {"amend": follow_up.amend, "alert": follow_up.alert, "resolve": follow_up.resolve}
        try:
            if "capture" in steps:  # First, since a webhook that is down takes minutes.
                await self._capture(watch, incident)
            for step in filter(actions.__contains__, steps):
                try:
                    await actions[step]()
                except (LookupError, TypeError, ValueError):  # It must not end the daemon.
                    log.exception("An incident's report is damaged.", step=step)
                incident.done.add(step)
                await self._save(watch, incident)
        except DatabaseError as error:
            await self._pause_after(error)
        finally:
            del watch.follow_ups[incident]

    async def _capture(self, watch: _Watch, incident: Incident) -> None:
        trigger = watch.trigger
        if self._feeds.job_state(trigger.group).moves:
            body = {**(trigger.capture or {}), "labels": {"diagnosis": incident.session_id}}
            manifest = self._admit(trigger, body)
            incident.done.add("capture")
            await self._save(watch, incident, manifest)

    def _admit(self, trigger: Trigger, body: dict[str, object]) -> Manifest | None:
        try:
            manifest = self._context.admit(
                body | {"group": trigger.group}, f"trigger {trigger.name}"
            )
        except InvalidError as error:
            self._context.metrics.failures.labels("trigger").inc()
            log.error("A trigger's session is refused.", trigger=trigger.name, cause=str(error))
            return None
        manifest.trigger = trigger.name
        return manifest

    async def _save(self, watch: _Watch, incident: Incident, new: Manifest | None = None) -> None:
        """Store an incident. With it, store and start a new session."""
        text, last_ns = _INCIDENT.dump_json(incident).decode(), incident.last_ns
        record = store.IncidentRecord(
            incident.session_id, watch.trigger.name, watch.trigger.group, text
        )
        await self._write(watch.trigger.group, store.save_incident, record, new)
        watch.saved_ns[incident.session_id] = last_ns
        if new:
            self._queue.offer(new)

    async def _pause_after(self, error: DatabaseError) -> None:
        self._context.metrics.failures.labels("database").inc()
        log.error("Triggers cannot fire.", cause=str(error))
        await asyncio.sleep(_RETRY_S)


def _parsed(texts: list[str]) -> Iterator[Incident]:
    for text in texts:
        with suppress(ValidationError):  # A damaged row costs at most a repeated session.
            yield _INCIDENT.validate_json(text)
