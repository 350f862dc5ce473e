"""The routes about the daemon itself: groups, status, probes and the pages."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from importlib.metadata import version

from aiohttp import web

from xbaton._daemon.api import models
from xbaton._daemon.api.group_views import GroupViews
from xbaton._daemon.api.openapi import openapi_document
from xbaton._daemon.api.routes import ApiRequest, Route
from xbaton._daemon.context import Context
from xbaton._daemon.db import store
from xbaton._daemon.db.database import DatabaseError
from xbaton._daemon.reloading import Reloader
from xbaton._daemon.sessions.service import DrainingError, Sessions
from xbaton._daemon.share import LEAD
from xbaton._web.pages import daemon_page

_MAX_DAMAGED_SHOWN = 20
_OLDER_LEADER = "an older replica leads, and runs everything; replicas share the work once it exits"


@dataclass
class OverviewRoutes:
    _context: Context
    _sessions: Sessions
    _views: GroupViews
    _reloader: Reloader

    def __post_init__(self) -> None:
        self._queue = self._sessions.queue
        self._version = version("xbaton")
        self._page = daemon_page()

    def routes_with(self, others: Sequence[Route]) -> list[Route]:
        """Return `others` and these routes. /openapi.json describes them all."""
        get = partial(Route, "GET", access="read", minds_scope=True)
        self._routes = [
            *others,
            get("/api/v1/groups", self.list_groups, reply=models.GroupList),
            get("/api/v1/status", self.get_status, reply=models.DaemonStatus),
            Route("GET", "/healthz", self.get_health, "open", models.Health),
            Route("GET", "/readyz", self.get_readiness, "open", models.Health, errors=(503,)),
            Route("GET", "/openapi.json", self.get_openapi, "open", "application/json"),
            Route("GET", "/", self.get_home, "open", "text/html"),
        ]
        return self._routes

    async def list_groups(self, request: ApiRequest) -> models.GroupList:
        """List the groups, with each host's health and clock as last checked."""
        await self._context.groups.wait_until_known()
        return models.GroupList(groups=await self._views.health(request.scope))

    async def get_status(self, request: ApiRequest) -> models.DaemonStatus:
        """Get the daemon's version and load, and whether its configuration file is in force."""
        (queued, running), scope = await self._sessions.load(), request.scope
        return models.DaemonStatus(
            version=self._version,
            leads=self._context.share.leads,
            replica=self._context.share.name,
            replicas=[] if scope else self._replicas(),
            access=request.access,
            queued=queued,
            running=running,
            config_loaded_ns=self._reloader.loaded_ns,
            config_error=None if scope else self._reloader.error,
            warnings=await (self._views.blind_spots(scope) if scope else self._warnings()),
            perfetto_url=self._context.settings.config.perfetto_url,
        )

    def _replicas(self) -> list[models.ReplicaView]:
        roster = self._context.share.roster
        return [
            models.ReplicaView(
                name=replica.name,
                leads=roster.owners.get(LEAD) == key,
                draining=replica.is_draining,
                groups=sorted(roster.groups_of(key) - {LEAD}),
            )
            for key, replica in roster.replicas.items()
        ]

    async def _warnings(self) -> list[str]:
        warnings = [*self._context.settings.warnings, *self._context.groups.why_jobs_are_unknown()]
        warnings += await self._views.blind_spots(None)
        if self._context.share.waits_for_older_leader:
            warnings.append(_OLDER_LEADER)
        try:
            await self._context.require_sound_storage()
        except DatabaseError as error:
            warnings.insert(0, str(error))
        return warnings + list(map(str, await self._sessions.damaged(_MAX_DAMAGED_SHOWN)))

    async def get_health(self, _: ApiRequest) -> models.Health:
        """Succeed while the daemon is alive."""
        return models.Health(status="ok")

    async def get_readiness(self, _: ApiRequest) -> models.Health:
        """Succeed while the daemon takes sessions."""
        if self._queue.is_draining:
            raise DrainingError("the daemon is shutting down")
        await self._context.require_sound_storage()
        if (database := self._context.database).needs_write_check:
            await database.run(store.try_writing)
            database.needs_write_check = False
        return models.Health(status="ok")

    async def get_openapi(self, _: ApiRequest) -> web.Response:
        """Get this document."""
        return web.json_response(openapi_document(self._routes, self._version))

    async def get_home(self, _: ApiRequest) -> web.Response:
        """Get the web pages, which hold no data and ask the other routes for it."""
        headers = {
            "Content-Security-Policy": f"{self._page.policy}; frame-ancestors 'none'",
            "X-Content-Type-Options": "nosniff",
            "Cache-Control": "no-cache",
        }
        return web.Response(text=self._page.html, content_type="text/html", headers=headers)
