"""The routes about the daemon itself: groups, status, metrics, probes and the pages."""

import asyncio
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from importlib.metadata import version

from aiohttp import web
from prometheus_client import generate_latest

from xbaton._daemon.api import models
from xbaton._daemon.api.group_views import GroupViews
from xbaton._daemon.api.openapi import openapi_document
from xbaton._daemon.api.routes import ApiRequest, Route
from xbaton._daemon.context import Context
from xbaton._daemon.db import store
from xbaton._daemon.db.database import DatabaseError
from xbaton._daemon.fleet.hosts import Hosts
from xbaton._daemon.reloading import Reloader
from xbaton._daemon.sessions.service import DrainingError, Sessions
from xbaton._daemon.share import LEAD
from xbaton._daemon.step_times import compare_with_yesterday
from xbaton._web.pages import daemon_page
from xbaton_core.status import Status

_MAX_DAMAGED_SHOWN = 20
_OLDER_LEADER = "an older replica leads, and runs everything; replicas share the work once it exits"


@dataclass
class OverviewRoutes:
    _context: Context
    _sessions: Sessions
    _hosts: Hosts
    _views: GroupViews
    _reloader: Reloader

    def __post_init__(self) -> None:
        self._queue = self._sessions.queue
        self._version = version("xbaton")
        self._page = daemon_page()

    def routes_with(self, others: Sequence[Route]) -> list[Route]:
        """Return `others` and these routes. /openapi.json describes them all."""
        self._routes = [
            *others,
            Route("GET", "/api/v1/groups", self.list_groups, "read", models.GroupList),
            Route("GET", "/api/v1/status", self.get_status, "read", models.DaemonStatus),
            Route("GET", "/metrics", self.get_metrics, "read", "text/plain"),
            Route("GET", "/healthz", self.get_health, "open", models.Health),
            Route("GET", "/readyz", self.get_readiness, "open", models.Health, errors=(503,)),
            Route("GET", "/openapi.json", self.get_openapi, "open", "application/json"),
            Route("GET", "/", self.get_home, "open", "text/html"),
        ]
        return self._routes

    async def list_groups(self, _: ApiRequest) -> models.GroupList:
        """List the groups, with each host's health and clock as last checked."""
        await self._context.groups.wait_until_known()
        return models.GroupList(groups=await self._views.health())

    async def get_status(self, request: ApiRequest) -> models.DaemonStatus:
        """Get the daemon's version and load, and whether its configuration file is in force."""
        queued, running = await self._sessions.load()
        return models.DaemonStatus(
            version=self._version,
            leads=self._context.share.leads,
            replica=self._context.share.name,
            replicas=self._replicas(),
            access=request.access,
            queued=queued,
            running=running,
            config_loaded_ns=self._reloader.loaded_ns,
            config_error=self._reloader.error,
            warnings=await self._warnings(),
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
        warnings = [*self._context.settings.warnings, *await self._views.blind_spots()]
        if self._context.share.waits_for_older_leader:
            warnings.append(_OLDER_LEADER)
        try:
            await self._context.require_sound_storage()
        except DatabaseError as error:
            warnings.insert(0, str(error))
        return warnings + list(map(str, await self._sessions.damaged(_MAX_DAMAGED_SHOWN)))

    async def _set_group_metrics(self) -> None:
        """A replica reports only the groups that it owns, so that each has one series."""
        metrics, ratios = self._context.metrics, {}
        with suppress(DatabaseError):
            comparisons = await compare_with_yesterday(self._context)
            ratios = {name: each.ratio for name, each in comparisons.items()}
        share, groups = self._context.share, self._context.settings.config.groups
        owned = list(filter(share.owns, groups))
        jobs = {name: self._hosts.feeds.job_state(name) for name in owned}
        for gauge, values in (
            (metrics.group_owned, dict.fromkeys(owned, 1)),
            (metrics.group_step, {n: job.step_ns and job.step_ns / 1e9 for n, job in jobs.items()}),
            (metrics.group_rate, {n: job.steps_per_second for n, job in jobs.items()}),
            (metrics.group_hangs, {n: job.hangs for n, job in jobs.items()}),
            (metrics.group_unwatched, {n: len(job.unwatched) for n, job in jobs.items()}),
            (metrics.group_ratio, {name: ratios.get(name) for name in owned}),
        ):
            gauge.clear()
            for name, value in values.items():
                if value is not None:
                    gauge.labels(name).set(value)

    async def get_metrics(self, _: ApiRequest) -> web.Response:
        """Get metrics in Prometheus's text format."""
        metrics = self._context.metrics
        with suppress(DatabaseError):  # Metrics are needed most when something is broken.
            metrics.stored.set(await self._context.database.run(store.stored_bytes))
        await self._set_group_metrics()
        metrics.queued.set(len(self._queue.waiting))
        metrics.running.set(len(self._queue.capturing))
        metrics.leads.set(self._context.share.leads)
        metrics.tasks.set(len(asyncio.all_tasks()))
        metrics.config_ok.set(not (self._reloader.error or self._context.settings.file.faults))
        metrics.damaged.set(len(self._context.damage.by_id))
        metrics.host_up.clear()
        metrics.clock_offset.clear()
        for host in self._hosts.health.values():
            if host.status:
                metrics.host_up.labels(host.address).set(host.status is Status.OK)
            if host.clock_offset_ns is not None:
                metrics.clock_offset.labels(host.address).set(host.clock_offset_ns / 1e9)
        media_type = {"Content-Type": "text/plain; version=0.0.4; charset=utf-8"}
        return web.Response(body=generate_latest(metrics.registry), headers=media_type)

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
