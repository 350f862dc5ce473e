"""What every part of the daemon is handed: settings, the database, and ways to the outside."""

from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from xbaton._clock import Clock
from xbaton._daemon.config.scope import Scope
from xbaton._daemon.config.settings import Settings
from xbaton._daemon.db.damage import DamageLog
from xbaton._daemon.db.database import Database, DatabaseError
from xbaton._daemon.db.postgres import SILENCE_MS
from xbaton._daemon.fleet.groups import Groups
from xbaton._daemon.fleet.lookups import Ask, ask_in_thread
from xbaton._daemon.metrics import Metrics
from xbaton._daemon.share import Share
from xbaton._discovery.events import PodEvent, post_events
from xbaton._engine.links.link import LinkFactory
from xbaton._model.analysis import Analysis
from xbaton._model.manifest import Manifest
from xbaton_core.tasks import in_thread

_MAX_LATENESS_MS = 5000


class NotReadyError(DatabaseError):
    """The database works, but does not belong to the data folder."""


@dataclass(slots=True)
class Context:
    settings: Settings
    """Replaced by a reload, so do not keep a reference."""
    database: Database
    clock: Clock
    links: LinkFactory
    run_analyst: Callable[[Manifest, Path], Awaitable[Analysis]]
    post_json: Callable[[str, object, str | None], Awaitable[int]]
    """Posts a body to a URL with a bearer token, and returns the HTTP status."""
    look_up: Ask = ask_in_thread
    post_events: Callable[[Sequence[PodEvent]], Awaitable[None]] = post_events
    metrics: Metrics = field(default_factory=Metrics)
    groups: Groups = field(init=False)
    share: Share = field(init=False)
    damage: DamageLog = field(default_factory=DamageLog)
    not_ready: str | None = None
    """Why new sessions are refused for now."""

    def __post_init__(self) -> None:
        self.groups = Groups(lambda: self.settings, self.clock, self.look_up)
        self.share = Share(is_shared=self.database.is_shared)

    def admit(self, body: Mapping[Any, Any], requested_by: str) -> Manifest:
        """Turn a request into a pending session, or raise InvalidError or NotReadyError."""
        self._require_ready()
        return self.groups.directory.admit(body, requested_by, self.clock.now_ns())

    async def admit_from(
        self, caller: str, scope: Scope | None, body: Mapping[Any, Any]
    ) -> Manifest:
        """Like `admit`, but in a thread, since a caller's request may be large."""
        await self.groups.wait_until_known(body.get("group", ""))
        self._require_ready()
        admit = self.groups.directory.admit
        return await in_thread(admit, body, caller, self.clock.now_ns(), scope)

    async def require_sound_storage(self) -> None:
        """Raise DatabaseError if the database is gone, or does not belong to the data folder."""
        await self.database.check_files()
        self._require_ready()

    def _require_ready(self) -> None:
        if self.not_ready:
            raise NotReadyError(self.not_ready)

    @property
    def max_lateness_ns(self) -> int:
        """How late a scheduled capture may start. Replicas add the time that a takeover takes."""
        return (_MAX_LATENESS_MS + SILENCE_MS * self.database.is_shared) * 10**6
