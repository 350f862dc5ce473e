"""The route that compares two sessions."""

from dataclasses import dataclass

from xbaton._daemon.api.routes import Route
from xbaton._daemon.context import Context
from xbaton._daemon.sessions.service import Sessions


@dataclass
class ComparisonRoutes:
    _context: Context
    _sessions: Sessions

    def routes(self) -> list[Route]:
        return []
