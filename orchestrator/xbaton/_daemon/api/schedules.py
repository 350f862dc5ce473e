"""The routes under /api/v1/schedules."""

from collections.abc import Mapping
from dataclasses import dataclass

from xbaton._daemon.api import models
from xbaton._daemon.api.group_views import GroupViews
from xbaton._daemon.api.routes import ApiRequest, Route
from xbaton._daemon.api.sessions import idempotency_of
from xbaton._daemon.config.requests import no_such
from xbaton._daemon.config.schema import Schedule
from xbaton._daemon.config.scope import Scope
from xbaton._daemon.context import Context
from xbaton._daemon.db import store
from xbaton._daemon.schedules.firings import fingerprint
from xbaton._daemon.schedules.scheduler import Scheduler
from xbaton._daemon.schedules.step_slots import Position, next_slot
from xbaton._daemon.sessions.service import NotFoundError, Sessions
from xbaton._model.manifest import Manifest
from xbaton_core.logs import log
from xbaton_core.text import format_instant

_ALL = "/api/v1/schedules"


@dataclass
class ScheduleRoutes:
    _context: Context
    _sessions: Sessions
    _scheduler: Scheduler
    _views: GroupViews

    def routes(self) -> list[Route]:
        return [
            Route("GET", _ALL, self.list_schedules, "read", models.ScheduleList, minds_scope=True),
            Route(
                "POST",
                f"{_ALL}/{{name}}/run",
                self.run_schedule,
                "full",
                Manifest,
                status=202,
                errors=(409, 429),
                headers=("Idempotency-Key",),
                minds_scope=True,
            ),
        ]

    async def list_schedules(self, request: ApiRequest) -> models.ScheduleList:
        """List the schedules, with their next firing and what came of the latest."""
        schedules = self._visible(request.scope).values()
        positions = await self._views.positions({s.group for s in schedules if s.every_steps})
        views = [await self._view(schedule, positions) for schedule in schedules]
        return models.ScheduleList(schedules=views)

    async def run_schedule(self, request: ApiRequest) -> Manifest:
        """Begin a session of a schedule now. It queues like any request, and moves no slot.

        A schedule that counts steps records the next ones.
        """
        context, name = self._context, request.name
        idempotency = idempotency_of(request, ["schedule", name])
        if idempotency and (earlier := await self._sessions.begun_by(idempotency)):
            return earlier
        if not (schedule := (visible := self._visible(request.scope)).get(name)):
            raise NotFoundError(no_such("schedule", visible))
        pending = await context.admit_from(request.caller, request.scope, schedule.request_body)
        pending.schedule = name
        manifest = await self._sessions.submit(pending, idempotency)
        log.info("A schedule was run on request.", schedule=name, session=manifest.id)
        return manifest

    def _visible(self, scope: Scope | None) -> dict[str, Schedule]:
        directory = self._context.groups.directory
        groups = set(directory.current_for(scope))
        return {name: each for name, each in directory.schedules.items() if each.group in groups}

    async def _view(
        self, schedule: Schedule, positions: Mapping[str, Position | str]
    ) -> models.ScheduleView:
        name, read, now_ns = schedule.name, self._context.database.run, self._context.clock.now_ns()
        firings, every_steps = await read(store.recent_firings, name), schedule.every_steps
        view = models.ScheduleView(
            name=name, group=schedule.group, every_steps=every_steps, firings=firings
        )
        first_ns, last_ns = schedule.validity_ns
        if not every_steps or now_ns > last_ns:
            upcoming = self._scheduler.next_firing(schedule)
            view.next_ns = upcoming.due_ns if upcoming else None
        elif now_ns < first_ns:
            view.waiting = f"it begins at {format_instant(first_ns)}"
        elif isinstance(position := positions[schedule.group], str):
            view.waiting = position
        else:
            settled = await read(store.settled_step, name, fingerprint(schedule))
            view.next_step = next_slot(every_steps, settled, position)
            if position.moves:
                view.next_ns = now_ns + position.time_until_ns(view.next_step)
            else:
                view.waiting = f"the job stands at step {position.step}"
        return view
