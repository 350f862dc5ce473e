"""Writing warnings about pods as Kubernetes Events."""

from collections.abc import Sequence
from dataclasses import dataclass

from xbaton._discovery.kubernetes_api import ObjectReference, connect


@dataclass(frozen=True, slots=True)
class PodEvent:
    namespace: str
    pod: str
    pod_uid: str | None
    node: str | None
    reason: str
    message: str


async def post_events(events: Sequence[PodEvent]) -> None:
    """Raise DiscoveryError at the first that fails."""
    async with connect() as api:
        for each in events:
            pod = ObjectReference("v1", "Pod", each.namespace, each.pod, each.pod_uid)
            await api.create_event(
                pod, type="Warning", reason=each.reason, message=each.message, node=each.node
            )
