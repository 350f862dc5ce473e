"""The routes under /api/v1/schedules."""

from dataclasses import dataclass

from xbaton._daemon.api.routes import Route
from xbaton._daemon.context import Context
from xbaton._daemon.schedules.scheduler import Scheduler
from xbaton._daemon.sessions.service import Sessions


@dataclass
class ScheduleRoutes:
    _context: Context
    _sessions: Sessions
    _scheduler: Scheduler

    def routes(self) -> list[Route]:
        return []
