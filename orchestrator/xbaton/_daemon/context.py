"""What every part of the daemon is handed."""

import asyncio
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from xbaton._daemon.config.settings import Settings
from xbaton._daemon.db.damage import DamageLog
from xbaton._daemon.db.database import Database, DatabaseError
from xbaton._daemon.db.postgres import SILENCE_MS
from xbaton._daemon.fleet.groups import Groups
from xbaton._daemon.metrics import Metrics
from xbaton._model.manifest import Manifest

_LATEST_MS = 5000


class NotReadyError(DatabaseError):
    """The database works, but is not the one that the data folder was kept with."""


@dataclass(slots=True)
class Context:
    settings: Settings
    """Replaced by a reload, so read it anew each time."""
    database: Database
    metrics: Metrics
    groups: Groups = field(init=False)
    damage: DamageLog = field(default_factory=DamageLog)
    not_ready: str | None = None
    """Why no session is taken for now."""

    def __post_init__(self) -> None:
        self.groups = Groups(lambda: self.settings)

    def admit(self, body: Mapping[Any, Any], requested_by: str) -> Manifest:
        """Turn a request into a pending session, or raise InvalidError or NotReadyError."""
        self._require_ready()
        return self.settings.admit(body, requested_by, self.groups.members)

    async def require_sound_storage(self) -> None:
        """Raise DatabaseError if the database is gone, or does not belong to the data folder."""
        await self.database.check_files()
        self._require_ready()

    def _require_ready(self) -> None:
        if self.not_ready:
            raise NotReadyError(self.not_ready)

    @property
    def latest_firing_ns(self) -> int:
        """A capture later than this is no longer the one that was scheduled."""
        return (_LATEST_MS + SILENCE_MS * self.database.is_shared) * 10**6


class Alarm:
    """Lets a loop sleep until it has work, or is told that it has."""

    def __init__(self) -> None:
        self._rung = asyncio.Event()

    def ring(self) -> None:
        self._rung.set()

    async def sleep(self, at_most_s: float) -> None:
        with suppress(TimeoutError):
            async with asyncio.timeout(at_most_s):
                await self._rung.wait()
        self._rung.clear()
