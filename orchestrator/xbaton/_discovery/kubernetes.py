"""Lists pods through the Kubernetes API, which needs only the `list` permission.

Credentials are read again for each listing, so a rotated token is never out of date.
"""

import asyncio
import os
from pathlib import Path
from typing import TYPE_CHECKING, Any

import aiohttp

from xbaton._discovery.members import TIMEOUT_S, DiscoveryError, Membership
from xbaton._discovery.pods import Json, pods_as_members
from xbaton._discovery.queries import Kubernetes
from xbaton_core.retry import retry

if TYPE_CHECKING:
    from kubernetes_asyncio.client import Configuration, CoreV1Api

_PAGE_SIZE = 250
_RETRY_PAUSES_S = (0, 0)


class _ListExpiredError(DiscoveryError):
    """The server dropped a listing between two of its pages, so it must be read from the start."""


def find_pods(query: Kubernetes) -> Membership:
    try:
        import kubernetes_asyncio  # noqa: F401
    except ImportError:
        raise DiscoveryError("finding pods needs: pip install 'xbaton[kubernetes]'") from None
    return pods_as_members(asyncio.run(_list(query)), query)


async def _list(query: Kubernetes) -> list[Json]:
    from kubernetes_asyncio.client import ApiClient, CoreV1Api

    configuration = await _configuration()
    try:
        async with asyncio.timeout(TIMEOUT_S), ApiClient(configuration) as client:
            api = CoreV1Api(client)
            return await retry(lambda: _all_pages(api, query), _ListExpiredError, _RETRY_PAUSES_S)
    except (aiohttp.ClientError, OSError, ValueError) as error:
        cause = str(error) or f"no answer in {TIMEOUT_S} s"
        raise DiscoveryError(
            f"cannot ask Kubernetes at {configuration.host} ({cause}); "
            "check that `kubectl get pods` works with the same credentials"
        ) from None


async def _configuration() -> "Configuration":
    from kubernetes_asyncio import config
    from kubernetes_asyncio.client import Configuration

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


async def _all_pages(api: "CoreV1Api", query: Kubernetes) -> list[Json]:
    pods: list[Json] = []
    # Read plain JSON: the library's models take many times as long to build.
    options: Json = {"label_selector": query.label_selector, "limit": _PAGE_SIZE}
    options["_preload_content"] = False
    while True:
        response: Any = await api.list_namespaced_pod(query.namespace, **options)
        async with response:
            page = await response.json() if response.content_type == "application/json" else {}
        if response.status == 410:
            raise _ListExpiredError("the list of pods kept expiring while it was read; try again")
        if response.status != 200 or page.get("kind") != "PodList":
            raise _error_for_status(response.status, page.get("message", "no list of pods"), query)
        pods += page["items"] or []
        if not (cursor := page["metadata"].get("continue")):
            return pods
        options["_continue"] = cursor


def _error_for_status(status: int, message: str, query: Kubernetes) -> DiscoveryError:
    if status == 401:
        message = "Kubernetes refused our credentials; log in again, or renew the token"
        return DiscoveryError(message)
    if status == 403:
        return DiscoveryError(
            f"the permission to list pods in the namespace {query.namespace} is missing "
            f"({message}); bind a Role there with the verb `list` on the resource `pods`"
        )
    fix = "check the label selector" if status == 400 else "check the cluster, and try again"
    return DiscoveryError(f"Kubernetes answered {status} ({message}); {fix}")
