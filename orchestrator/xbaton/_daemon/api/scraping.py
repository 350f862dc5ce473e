"""The route for Prometheus. Most gauges are worked out only when it asks."""

import asyncio
from collections.abc import Mapping
from typing import Any

from aiohttp import web
from prometheus_client import Gauge, generate_latest

from xbaton._daemon.api.routes import ApiRequest, Route
from xbaton._daemon.context import Context
from xbaton._daemon.db import store
from xbaton._daemon.db.database import DatabaseError
from xbaton._daemon.fleet.hosts import Hosts
from xbaton._daemon.nodes import DEFAULT_DAYS, blamed_nodes
from xbaton._daemon.reloading import Reloader
from xbaton._daemon.sessions.queue import Queue
from xbaton._daemon.step_times import compare_with_yesterday
from xbaton._daemon.triggers.faults import Culprits
from xbaton._daemon.triggers.watcher import Watcher
from xbaton_core.status import Status


class MetricsRoutes:
    def __init__(
        self, context: Context, queue: Queue, hosts: Hosts, watcher: Watcher, reloader: Reloader
    ) -> None:
        self._context, self._metrics = context, context.metrics
        self._queue, self._hosts, self._watcher, self._reloader = queue, hosts, watcher, reloader
        self._culprits = Culprits(context)

    def routes(self) -> list[Route]:
        return [Route("GET", "/metrics", self.get_metrics, "read", "text/plain")]

    async def get_metrics(self, _: ApiRequest) -> web.Response:
        """Get metrics in Prometheus's text format."""
        await self.update()
        media_type = {"Content-Type": "text/plain; version=0.0.4; charset=utf-8"}
        return web.Response(body=generate_latest(self._metrics.registry), headers=media_type)

    async def update(self) -> None:
        try:
            await self._set_stored()
        except DatabaseError:  # Metrics are needed most when something is broken.
            self._metrics.group_ratio.clear()
            self._metrics.group_fault.clear()
        self._set_own()
        self._set_hosts()
        self._set_groups()

    def _owned(self) -> list[str]:
        """A replica reports only the groups that it owns, so that each has one series."""
        return list(filter(self._context.share.owns, self._context.groups.directory.current_for()))

    async def _set_stored(self) -> None:
        context, metrics = self._context, self._metrics
        metrics.stored.set(await context.database.run(store.stored_bytes))
        past = await compare_with_yesterday(context, self._owned())
        _set(metrics.group_ratio, {(name,): each.ratio for name, each in past.items()})
        faults = await self._culprits.of(self._watcher.faults)
        blamed = {
            (fault.group, fault.kind, each.namespace or "", each.pod or "", each.node or ""): 1
            for fault, culprits in faults.items()
            for each in culprits
        }
        _set(metrics.group_fault, blamed)
        nodes = await blamed_nodes(context, DEFAULT_DAYS, None) if context.share.leads else []
        by_kind = {(it.node, kind): count for it in nodes for kind, count in it.kinds.items()}
        _set(metrics.node_findings, by_kind)
        _set(metrics.node_jobs, {(it.node,): it.jobs for it in nodes})

    def _set_own(self) -> None:
        context, metrics = self._context, self._metrics
        metrics.queued.set(len(self._queue.waiting))
        metrics.running.set(len(self._queue.capturing))
        metrics.leads.set(context.share.leads)
        metrics.tasks.set(len(asyncio.all_tasks()))
        metrics.config_ok.set(not (self._reloader.error or context.settings.file.faults))
        metrics.damaged.set(len(context.damage.by_id))

    def _set_hosts(self) -> None:
        hosts = self._hosts.health.values()
        up = {(host.address,): host.status is Status.OK for host in hosts if host.status}
        offsets = {(h.address,): h.clock_offset_ns and h.clock_offset_ns / 1e9 for h in hosts}
        _set(self._metrics.host_up, up)
        _set(self._metrics.clock_offset, offsets)

    def _set_groups(self) -> None:
        metrics, groups, owned = self._metrics, self._context.groups, self._owned()
        jobs = {(name,): self._hosts.feeds.job_state(name) for name in owned}
        _set(metrics.group_owned, dict.fromkeys(jobs, 1))
        _set(metrics.group_step, {n: it.step_ns and it.step_ns / 1e9 for n, it in jobs.items()})
        _set(metrics.group_rate, {n: it.steps_per_second for n, it in jobs.items()})
        _set(metrics.group_hangs, {n: it.hangs for n, it in jobs.items()})
        _set(metrics.group_unwatched, {(n,): len(self._hosts.feeds.unwatched(n)) for n in owned})
        _set(metrics.group_lookup_ok, {(n,): ok for n, ok in groups.lookups_ok().items()})
        found = ((name, it) for name in owned if (it := groups.directory.jobs.get(name)))
        facts = [(name, it.parent, it.job.tenant, it.job.name, it.job.kind) for name, it in found]
        _set(metrics.group_info, dict.fromkeys(facts, 1))


def _set(gauge: Gauge, values: Mapping[Any, float | None]) -> None:
    """Replace all of a gauge's series, by their labels. A value of None has no series."""
    gauge.clear()
    for labels, value in values.items():
        if value is not None:
            gauge.labels(*labels).set(value)
