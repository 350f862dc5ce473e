"""Writing an Event for the pods that get no sidecar, or whose ranks are likely to lack the hook.

An admission warning goes to whoever creates the pod, which is usually an operator and not a person.
So there is an Event too, but it cannot be written at admission: the pod has no uid yet, and the
request could be a stranger's. A request therefore only says where to look. The Event is about a pod
that the API server has stored, and quotes a review of that pod.

It goes on the pod's owner, where one Event stands for all of a job's pods and outlasts them.
"""

import asyncio
from collections.abc import Callable
from dataclasses import dataclass
from itertools import islice
from typing import Annotated

import msgspec

from xbaton._daemon.injector.admission import NO_SIDECAR, Reviewer
from xbaton._daemon.metrics import Metrics
from xbaton._discovery.kubernetes_api import KubernetesApi, ObjectReference, connect
from xbaton._inject.pod import Json
from xbaton_core.logs import log

# Anyone can call the webhook, so every cost has a bound.
_MAX_PENDING = 256
_MAX_REVIEWS = 10
_MAX_LABELS = 20
_MAX_LOOKS = 5
_LOOK_EVERY_S = 1.0
_PAUSE_S = 0.05
_QUIET_S = 600

# An Event's reason, the opening of its message, and the line in our log.
_REFUSED = "SidecarNotAdded", f"{NO_SIDECAR} to", "A pod has no sidecar."
_WITH_GAP = "HookMayBeMissing", "xbaton may see no rank in", "A pod's ranks may lack the hook."

_Short = Annotated[str, msgspec.Meta(max_length=320)]
_Key = tuple[str, str]
"""A namespace, and a family of pods in it."""


class _Owner(msgspec.Struct, rename="camel"):
    api_version: _Short
    kind: _Short
    name: _Short
    uid: _Short
    controller: bool = False


class _Metadata(msgspec.Struct, rename="camel"):
    name: _Short = ""
    generate_name: _Short = ""
    uid: _Short = ""
    labels: dict[_Short, _Short] = {}
    owner_references: list[_Owner] = []

    @property
    def owner(self) -> _Owner | None:
        return next((each for each in self.owner_references if each.controller), None)

    @property
    def family(self) -> str:
        """What the pods of one job have in common, both before and after they are stored."""
        return self.owner.uid if self.owner else self.generate_name or self.name


def _metadata_of(pod: Json) -> _Metadata:
    return msgspec.convert(pod.get("metadata"), _Metadata)


@dataclass(slots=True)
class _Search:
    selector: str
    name: str | None
    looks_left: int = _MAX_LOOKS


class RefusalEvents:
    def __init__(self, reviewer: Callable[[], Reviewer], metrics: Metrics) -> None:
        self._reviewer = reviewer
        self._metrics = metrics
        self._pending: dict[_Key, _Search] = {}
        self._written_s: dict[_Key, float] = {}

    def note(self, namespace: str, pod: Json) -> None:
        """Look out for a pod that was refused at admission, or admitted with a gap."""
        try:
            metadata = _metadata_of(pod)
        except msgspec.ValidationError:  # The API server will not store it.
            return
        key = namespace, metadata.family
        if key not in self._written_s and len(self._pending) < _MAX_PENDING:
            labels = islice(metadata.labels.items(), _MAX_LABELS)
            self._pending[key] = _Search(",".join(map("=".join, labels)), metadata.name or None)

    async def run(self) -> None:
        while True:
            await asyncio.sleep(_LOOK_EVERY_S)
            oldest_s = asyncio.get_running_loop().time() - _QUIET_S
            self._written_s = {key: at for key, at in self._written_s.items() if at > oldest_s}
            for key, search in list(self._pending.items()):
                search.looks_left -= 1
                if await self._try_to_report(key, search) or not search.looks_left:
                    del self._pending[key]
                await asyncio.sleep(_PAUSE_S)

    async def _try_to_report(self, key: _Key, search: _Search) -> bool:
        try:
            async with connect() as api:
                return await self._report(api, key, search)
        except Exception as error:  # noqa: BLE001  No pod may end the daemon.
            if not search.looks_left:
                self._metrics.failures.labels("event").inc()
                log.warning("A refusal has no Event.", namespace=key[0], cause=str(error)[:500])
            return False

    async def _report(self, api: KubernetesApi, key: _Key, search: _Search) -> bool:
        """Write the Event unless it is a repeat. Return whether such a pod was found."""
        namespace, family = key
        found = await api.some_whole_pods(namespace, search.selector, search.name)
        pods = [each for each in found if _metadata_of(each).family == family]
        for pod in pods[:_MAX_REVIEWS]:
            review = self._reviewer().review(pod, namespace)
            if cause := review.refusal or review.gap:
                break
        else:
            return False
        metadata = _metadata_of(pod)
        if family == metadata.name:  # A lone pod is often deleted, mended and created again.
            key = namespace, metadata.uid
        if key in self._written_s:
            return True
        subject = metadata.owner or _Owner("v1", "Pod", metadata.name, metadata.uid)
        about = ObjectReference(
            subject.api_version, subject.kind, namespace, subject.name, subject.uid
        )
        reason, opening, logged = _REFUSED if review.refusal else _WITH_GAP
        message = f"{opening} the pod {metadata.name}: {cause}"
        await api.create_event(about, type="Warning", reason=reason, message=message)
        log.info(logged, namespace=namespace, pod=metadata.name, cause=cause)
        self._written_s[key] = asyncio.get_running_loop().time()
        return True
