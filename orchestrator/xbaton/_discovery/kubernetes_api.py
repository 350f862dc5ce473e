"""The one module that talks to Kubernetes' API server.

    async with connect() as api:
        pods = await api.list_pods("ml", "app=train")

Credentials are read again for each connection, so a rotated token is never out of date. Every
failure is a DiscoveryError, which names the right that is missing, if one is.
"""

import asyncio
import os
from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import asynccontextmanager
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import TYPE_CHECKING, Literal, TypeVar

import aiohttp

from xbaton._discovery.members import TIMEOUT_S, DiscoveryError
from xbaton._discovery.pod import Json, Pod
from xbaton_core.retry import retry

if TYPE_CHECKING:
    from kubernetes_asyncio.client import ApiClient, Configuration

T = TypeVar("T")

_PAGE_SIZE = 250
_RETRY_PAUSES_S = (0, 0)
_MAX_EVENT_BYTES = 1024
_COMPONENT = "xbaton"


class _ListExpiredError(DiscoveryError):
    """The server dropped a listing between two of its pages, so it must be read from the start."""


@dataclass(frozen=True, slots=True)
class ObjectReference:
    """What an Event is about. `kubectl describe` shows the Event only if it has the `uid`."""

    api_version: str
    kind: str
    namespace: str
    name: str
    uid: str | None = None


@dataclass(frozen=True, slots=True)
class _Action:
    """A request, in the terms in which Kubernetes grants the right to make it."""

    verb: Literal["list", "create"]
    resource: str
    namespace: str | None = None

    def __str__(self) -> str:
        where = f"the namespace {self.namespace}" if self.namespace else "the whole cluster"
        return f"{self.verb} {self.resource} in {where}"

    @property
    def path(self) -> str:
        within = f"/namespaces/{self.namespace}" if self.namespace else ""
        return f"/api/v1{within}/{self.resource}"

    def error(self, status: int, answer: Json) -> DiscoveryError:
        message = answer.get("message", f"it could not {self}")
        if status == 401:
            fix = "log in again, or renew the token"
            return DiscoveryError(f"Kubernetes refused our credentials; {fix}")
        # A quota, a policy or a namespace that is being deleted also answers 403.
        if status == 403 and f"cannot {self.verb} resource" in message:
            role = "a Role there" if self.namespace else "a ClusterRole"
            return DiscoveryError(
                f"the permission to {self} is missing ({message}); "
                f"bind {role} with the verb `{self.verb}` on the resource `{self.resource}`"
            )
        if status == 410:
            return _ListExpiredError(f"the list of {self.resource} kept expiring; try again")
        bad_selector = status == 400 and self.verb == "list"
        fix = "check the label selector" if bad_selector else "check the cluster, and try again"
        return DiscoveryError(f"Kubernetes answered {status} ({message}); {fix}")


class KubernetesApi:
    """Made by `connect`. Each request, as for one page of a list, takes at most TIMEOUT_S."""

    def __init__(self, client: "ApiClient") -> None:
        self._client = client

    async def list_namespaces(self, selector: str) -> list[str]:
        action = _Action("list", "namespaces")
        return await self._list(action, selector, lambda each: str(each["metadata"]["name"]))

    async def list_pods(self, namespace: str | None, selector: str | None) -> list[Pod]:
        """List a namespace's pods or, for None, the whole cluster's."""
        return await self._list(_Action("list", "pods", namespace), selector, Pod.read)

    async def list_limit_ranges(self) -> list[Json]:
        return await self._list(_Action("list", "limitranges"), None, dict)

    async def some_whole_pods(self, namespace: str, selector: str, name: str | None) -> list[Json]:
        """Return one page of the pods that match, and that have this name if one is given."""
        action = _Action("list", "pods", namespace)
        query = {"labelSelector": selector, "limit": str(_PAGE_SIZE)}
        query |= {"fieldSelector": f"metadata.name={name}"} if name else {}
        status, page = await self._request("GET", action.path, query)
        if status != 200:
            raise action.error(status, page)
        return page.get("items") or []

    async def create_secret(
        self, namespace: str, name: str, data: Mapping[str, str], labels: Mapping[str, str]
    ) -> None:
        """Create a Secret of plain-text values. One of that name that exists is left as it is."""
        secret = {"metadata": {"name": name, "labels": dict(labels)}, "stringData": dict(data)}
        await self._create(_Action("create", "secrets", namespace), secret)

    async def create_event(
        self,
        about: ObjectReference,
        *,
        type: Literal["Normal", "Warning"],  # noqa: A002  It is Kubernetes' name for the field.
        reason: str,
        message: str,
        node: str | None = None,
    ) -> None:
        """Create an Event of the core API group. A long message is cut short."""
        now = datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
        event = {
            "metadata": {"generateName": f"{_COMPONENT}-"},
            "involvedObject": {
                "apiVersion": about.api_version,
                "kind": about.kind,
                "namespace": about.namespace,
                "name": about.name,
                "uid": about.uid,
            },
            "type": type,
            "reason": reason,
            "message": message.encode(errors="replace")[:_MAX_EVENT_BYTES].decode(errors="ignore"),
            "source": {"component": _COMPONENT, "host": node},
            "firstTimestamp": now,
            "lastTimestamp": now,
            "count": 1,
        }
        await self._create(_Action("create", "events", about.namespace), event)

    async def _create(self, action: _Action, body: Json) -> None:
        status, answer = await self._request("POST", action.path, body=body)
        exists = answer.get("reason") == "AlreadyExists" and "name" in body["metadata"]
        if status != 201 and not exists:
            raise action.error(status, answer)

    async def _list(
        self, action: _Action, selector: str | None, read: Callable[[Json], T]
    ) -> list[T]:
        """Read each page as it comes, since a whole cluster's JSON may not fit in memory."""

        async def all_pages() -> list[T]:
            items: list[T] = []
            query = {"labelSelector": selector or "", "limit": str(_PAGE_SIZE)}
            while True:
                status, page = await self._request("GET", action.path, query)
                if status != 200 or "items" not in page:
                    raise action.error(status, page)
                items += map(read, page["items"] or [])
                if not (cursor := page["metadata"].get("continue")):
                    return items
                query["continue"] = cursor

        return await retry(all_pages, _ListExpiredError, _RETRY_PAUSES_S)

    async def _request(
        self, method: str, path: str, query: Mapping[str, str] = {}, body: Json | None = None
    ) -> tuple[int, Json]:
        try:
            async with asyncio.timeout(TIMEOUT_S):
                response = await self._client.call_api(
                    path,
                    method,
                    query_params=list(query.items()),
                    header_params={"Accept": "application/json"},
                    body=body,
                    auth_settings=["BearerToken"],
                    _preload_content=False,  # The library's models take many times as long as JSON.
                )
                async with response:
                    is_json = response.content_type == "application/json"
                    answer = await response.json() if is_json else {}
        except (aiohttp.ClientError, OSError, ValueError) as error:
            raise _cannot_ask(self._client.configuration, error) from None
        return response.status, answer if isinstance(answer, dict) else {}


@asynccontextmanager
async def connect() -> AsyncIterator[KubernetesApi]:
    # In a thread, since importing the library takes half a second, and its loader reads files.
    configuration = await asyncio.to_thread(lambda: asyncio.run(_configuration()))
    from kubernetes_asyncio.client import ApiClient

    try:
        client = ApiClient(configuration)
    except OSError as error:  # A certificate is unreadable.
        raise _cannot_ask(configuration, error) from None
    async with client:
        yield KubernetesApi(client)


def _cannot_ask(configuration: "Configuration", error: Exception) -> DiscoveryError:
    cause = str(error) or f"no answer in {TIMEOUT_S} s"
    return DiscoveryError(
        f"cannot ask Kubernetes at {configuration.host} ({cause}); "
        "check that `kubectl get pods` works with the same credentials"
    )


async def _configuration() -> "Configuration":
    try:
        from kubernetes_asyncio import config
        from kubernetes_asyncio.client import Configuration
    except ImportError:
        raise DiscoveryError("finding pods needs: pip install 'xbaton[kubernetes]'") from None

    configuration, files = Configuration(), os.environ.get("KUBECONFIG")
    in_cluster = not files and "KUBERNETES_SERVICE_HOST" in os.environ
    files = files or "~/.kube/config"
    if not (in_cluster or any(map(_is_file, files.split(os.pathsep)))):
        raise DiscoveryError(f"there is no kubeconfig at {files}; set KUBECONFIG, or run in a pod")
    try:
        if in_cluster:
            config.load_incluster_config(configuration, try_refresh_token=False)
        else:
            async with asyncio.timeout(TIMEOUT_S):  # A kubeconfig may run a plug-in for a token.
                await config.load_kube_config(files, client_configuration=configuration)
    except Exception as error:  # noqa: BLE001  A malformed file can raise any exception.
        # A YAML error would quote the file, which holds secrets.
        quotable = isinstance(error, config.ConfigException | OSError) and str(error)
        cause = str(quotable or type(error).__name__).partition("{")[0].rstrip(".")
        raise DiscoveryError(
            f"the pod's service account is unusable ({cause}); set automountServiceAccountToken"
            if in_cluster
            else f"the kubeconfig {files} is unusable ({cause}); try it with `kubectl get pods`"
        ) from None
    # A token that was read from a file may end in a newline, which no header can hold.
    configuration.api_key = {name: key.strip() for name, key in configuration.api_key.items()}
    return configuration


def _is_file(name: str) -> bool:
    return Path(os.path.expanduser(name)).is_file()  # noqa: PTH111
