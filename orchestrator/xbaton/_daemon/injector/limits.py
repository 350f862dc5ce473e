"""Keeping a copy of the cluster's LimitRanges, so that no pod waits while they are read."""

import asyncio
from collections import defaultdict
from collections.abc import Mapping

from xbaton._daemon.context import Context
from xbaton._discovery.kubernetes_api import connect
from xbaton._discovery.members import DiscoveryError
from xbaton._inject.limit_ranges import NamespaceLimits
from xbaton_core.logs import log


class LimitRanges:
    def __init__(self, context: Context) -> None:
        self.by_namespace: Mapping[str, NamespaceLimits] = {}
        """As last read. It is replaced and never changed, so any thread may read it."""
        self._context = context

    async def run(self) -> None:
        logged = None
        while True:
            try:
                await self._read()
                logged = None
            except DiscoveryError as error:
                self._context.metrics.failures.labels("limit_ranges").inc()
                if str(error) != logged:
                    logged = str(error)
                    log.warning("Sidecars may not fit the LimitRanges.", cause=logged)
            await asyncio.sleep(self._context.settings.config.agents.track_every / 1000)

    async def _read(self) -> None:
        found = defaultdict(list)
        async with connect() as api:
            for each in await api.list_limit_ranges():
                found[each["metadata"]["namespace"]].append(each)
        self.by_namespace = {name: NamespaceLimits.read(each) for name, each in found.items()}
