"""Putting each namespace's token into a Secret there, for its sidecars.

The daemon may create Secrets but not read them, so it cannot tell that one was deleted, alone or
with its namespace. It therefore keeps creating them, and "already exists" counts as success:

- when a pod is admitted, since the kubelet can take a minute to notice a Secret that comes late;
- every few minutes in each namespace that has sidecars, and sooner after a failure.
"""

import asyncio
from contextlib import suppress

from xbaton._daemon.context import Context
from xbaton._discovery.kubernetes_api import connect
from xbaton._discovery.members import DiscoveryError
from xbaton_core.logs import log
from xbaton_core.rpc.tenants import namespace_tenant, secret_name, tenant_token

_LABELS = {"app.kubernetes.io/name": "xbaton", "app.kubernetes.io/managed-by": "xbaton"}
_MAX_DELAY_S = 0.5
# The pods of a namespace that arrive within this time share one attempt.
_SHARE_S = 1.0
# Anyone can call the webhook, and name any number of namespaces.
_MAX_ATTEMPTS = 32
_SWEEP_S = 5
_RECHECK_S = 300


class TokenSecrets:
    def __init__(self, context: Context) -> None:
        self._context = context
        self._attempts: dict[str, asyncio.Task[None]] = {}
        self._confirmed_s: dict[tuple[str, str], float] = {}
        """When each Secret, by namespace and name, was last known to exist."""
        self._failures: dict[str, str] = {}
        """The cause that was last logged for each namespace."""

    @property
    def name(self) -> str:
        return secret_name(self._key)

    async def provide(self, namespace: str) -> None:
        """Create the Secret for a pod that is being admitted, but do not wait long for that."""
        self._confirmed_s.pop((namespace, self.name), None)
        if namespace not in self._attempts and len(self._attempts) < _MAX_ATTEMPTS:
            self._attempts[namespace] = asyncio.create_task(self._attempt(namespace), name="secret")
        if attempt := self._attempts.get(namespace):
            await asyncio.wait([attempt], timeout=_MAX_DELAY_S)

    async def run(self) -> None:
        try:
            while True:
                await asyncio.sleep(_SWEEP_S)
                await self._sweep()
        finally:
            for attempt in self._attempts.values():
                attempt.cancel()
            await asyncio.gather(*self._attempts.values(), return_exceptions=True)

    @property
    def _key(self) -> str:
        key = self._context.settings.connection.tenant_key
        assert key, "the configuration is refused without one"
        return key

    async def _attempt(self, namespace: str) -> None:
        try:
            with suppress(DiscoveryError):  # If the pod is real, a sweep tries again and logs it.
                await self._create(namespace)
        finally:
            asyncio.get_running_loop().call_later(_SHARE_S, self._attempts.pop, namespace)

    async def _sweep(self) -> None:
        oldest_s = asyncio.get_running_loop().time() - _RECHECK_S
        self._confirmed_s = {key: at for key, at in self._confirmed_s.items() if at > oldest_s}
        members = (
            each for found in self._context.groups.members.values() for each in found.members
        )
        namespaces = {each.namespace for each in members if each.namespace and each.token_of}
        logged, self._failures = self._failures, {}
        for namespace in sorted(namespaces):
            if (namespace, self.name) in self._confirmed_s:
                continue
            try:
                await self._create(namespace)
            except DiscoveryError as error:
                self._context.metrics.failures.labels("secret").inc()
                self._failures[namespace] = cause = str(error)
                if cause != logged.get(namespace):
                    log.error("Sidecars lack their Secret.", namespace=namespace, cause=cause)

    async def _create(self, namespace: str) -> None:
        name, token = self.name, tenant_token(self._key, namespace_tenant(namespace))
        async with connect() as api:
            await api.create_secret(namespace, name, {"token": token}, _LABELS)
        self._confirmed_s[namespace, name] = asyncio.get_running_loop().time()
