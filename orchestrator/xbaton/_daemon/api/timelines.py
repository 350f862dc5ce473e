"""The routes that read a session's traces for its page."""

from dataclasses import dataclass
from pathlib import Path

from xbaton._daemon.api.routes import Route
from xbaton._daemon.context import Context
from xbaton._daemon.sessions.service import Sessions


@dataclass
class TimelineRoutes:
    _context: Context
    _sessions: Sessions
    _root: Path

    def routes(self) -> list[Route]:
        return []
