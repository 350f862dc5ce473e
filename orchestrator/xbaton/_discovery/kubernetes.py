"""Finds pods and jobs in Kubernetes, which needs only the `list` permission."""

import asyncio

from xbaton._discovery.kubernetes_api import connect
from xbaton._discovery.members import Job, Membership
from xbaton._discovery.pod import Pod
from xbaton._discovery.pods import pods_as_jobs, pods_as_members
from xbaton._discovery.queries import Kubernetes

_MAX_NAMESPACES_TO_ASK = 10


def find_pods(query: Kubernetes) -> Membership:
    return pods_as_members(asyncio.run(_list(query)), query)


def find_jobs(query: Kubernetes) -> list[Job]:
    return pods_as_jobs(asyncio.run(_list(query)), query)


async def _list(query: Kubernetes) -> list[Pod]:
    """List a few namespaces one by one, which spares the server the cluster's other pods.

    For many, list the whole cluster once: a request for each would cost more. The server cannot
    pick the pods with the sidecar for us, since those that lack it must be seen too.
    """
    async with connect() as api:
        if not query.namespace_selector:
            return await api.list_pods(query.namespace, query.label_selector)
        namespaces = set(await api.list_namespaces(query.namespace_selector))
        if len(namespaces) > _MAX_NAMESPACES_TO_ASK:
            everywhere = await api.list_pods(None, query.label_selector)
            return [pod for pod in everywhere if pod.namespace in namespaces]
        pods: list[Pod] = []
        for namespace in sorted(namespaces):
            pods += await api.list_pods(namespace, query.label_selector)
        return pods
