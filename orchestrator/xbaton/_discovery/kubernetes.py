"""Finds pods in Kubernetes, which needs only the `list` permission."""

import asyncio

from xbaton._discovery.kubernetes_api import Json, connect
from xbaton._discovery.members import Membership
from xbaton._discovery.pods import pods_as_members
from xbaton._discovery.queries import Kubernetes


def find_pods(query: Kubernetes) -> Membership:
    return pods_as_members(asyncio.run(_list(query)), query)


async def _list(query: Kubernetes) -> list[Json]:
    async with connect() as api:
        return await api.list_pods(query.namespace, query.label_selector)
