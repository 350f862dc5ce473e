"""The containers and volumes that are added to a pod, shaped so that the job never pays for them.

The kubelet starts a job only once its init containers have succeeded and its sidecars are running.
It calls the pod unready while a sidecar is down, which takes it out of DNS, and a Job can count a
sidecar's restarts against its backoffLimit. So both containers are a shell that outlives any fault
of xbaton's, and neither has a probe.
"""

import re
from dataclasses import dataclass
from decimal import Decimal
from importlib.metadata import version

from xbaton._inject.pod import Container, Json, Pod, put

AGENT, COPIER, SHARED = "xbaton-agent", "xbaton-hook", "xbaton"
SHARED_FOLDER = "/xbaton"
HOOK_FOLDER, SOCKET = f"{SHARED_FOLDER}/hook", f"{SHARED_FOLDER}/agent.sock"
DEFAULT_IMAGE = f"xbaton:{version('xbaton')}"

_SPOOL, _TOKEN, _TLS = "xbaton-spool", "xbaton-token", "xbaton-tls"
VOLUMES = SHARED, _SPOOL, _TOKEN, _TLS
_IMAGE_USER = 65532
_MIB = 1 << 20
_QUANTITY = re.compile(r"\+?((?:\d+\.?\d*|\.\d+)(?:[eE][+-]?\d{1,2})?)(?:([mkKMGTPE])(i?))?")
_MAX_GRACE_S, _EXIT_S = 20, 3

_COPY = f"timeout -s KILL 20 xbaton hook {HOOK_FOLDER} || echo 'The job will run without the hook.'"
_KEEP_ALIVE = """\
# The pod is unready while this container is down, so it outlives the agent.
trap 'kill $! 2>/dev/null; wait; exit 0' TERM
while :; do xbaton agent "$@" & wait $!; sleep 5 & wait $!; done
"""


@dataclass(frozen=True, slots=True)
class Sidecar:
    image: str | None
    """If None, the one that the pod's sidecar already has, or else the default."""
    port: int
    targets: tuple[str, ...]
    token_secret: str
    tls_secret: str | None
    quota_bytes: int
    memory_bytes: int

    def add_to(self, spec: Json, pod: Pod) -> None:
        """They come last, so that the agent is stopped first, while a mesh's proxy still runs."""
        copier = {"command": ["/bin/sh", "-c", _COPY], "volumeMounts": [shared_mount()]}
        put(spec, "initContainers", self._container(COPIER, copier, pod))
        put(spec, "initContainers", self._container(AGENT, self._agent(pod), pod))
        # No limit, since the hook may write a trace of any size here, and passing one evicts.
        put(spec, "volumes", {"name": SHARED, "emptyDir": {}})
        put(spec, "volumes", {"name": _SPOOL, "emptyDir": {"sizeLimit": self._spool_limit}})
        spec["volumes"] = [
            each for each in spec["volumes"] if each["name"] != _TLS or self.tls_secret
        ]
        for name, secret in self._secrets.items():
            put(spec, "volumes", {"name": name, "secret": {"secretName": secret, "optional": True}})

    def image_for(self, pod: Pod) -> str:
        had = next((each.image for each in pod.init_containers if each.name == AGENT), None)
        return self.image or had or DEFAULT_IMAGE

    @property
    def _secrets(self) -> dict[str, str]:
        return {_TOKEN: self.token_secret} | ({_TLS: self.tls_secret} if self.tls_secret else {})

    @property
    def _spool_limit(self) -> str:
        """The kubelet counts whole blocks, and the reports that the quota does not."""
        return f"{self.quota_bytes * 5 // 4 // _MIB + 64}Mi"

    def _agent(self, pod: Pod) -> Json:
        grace_s = max(0, min(_MAX_GRACE_S, pod.termination_grace_period_seconds - _EXIT_S))
        megabytes, rest = divmod(self.quota_bytes, 10**6)
        flags = {
            "listen": f"0.0.0.0:{self.port}",  # gRPC takes this to mean IPv6 too.
            "name": "$(POD_NAME)",
            "socket": SOCKET,
            # The job may be any user. An fsGroup would have the kubelet chown all its volumes.
            "socket-mode": "666",
            "spool": f"/{_SPOOL}",
            "quota": self.quota_bytes if rest else f"{megabytes}MB",
            "grace": f"{grace_s}s",
            "token-file": f"/{_TOKEN}/token",
        }
        if self.tls_secret:
            files = {"tls-cert": "tls.crt", "tls-key": "tls.key", "tls-ca": "ca.crt"}
            flags |= {flag: f"/{_TLS}/{file}" for flag, file in files.items()}
        pairs = [*flags.items(), *(("target", target) for target in self.targets)]
        mounts = [{"name": name, "mountPath": f"/{name}"} for name in (_SPOOL, *self._secrets)]
        return {
            "restartPolicy": "Always",
            "command": ["/bin/sh", "-c", _KEEP_ALIVE, AGENT],
            "args": [f"--{flag}={value}" for flag, value in pairs],
            "env": [
                {"name": "POD_NAME", "valueFrom": {"fieldRef": {"fieldPath": "metadata.name"}}}
            ],
            "volumeMounts": [shared_mount(), *mounts],
        }

    def _container(self, name: str, own: Json, pod: Pod) -> Json:
        security: Json = {
            "runAsNonRoot": True,
            "allowPrivilegeEscalation": False,
            "readOnlyRootFilesystem": True,
            "capabilities": {"drop": ["ALL"]},
            "seccompProfile": {"type": "RuntimeDefault"},
        }
        if pod.security_context.run_as_user == 0:  # Or the kubelet would refuse to start it.
            security["runAsUser"] = _IMAGE_USER
        container = {"name": name, "image": self.image_for(pod), **own, "securityContext": security}
        resources = self._resources(pod)
        return container | ({"resources": resources} if resources else {})

    def _resources(self, pod: Pod) -> Json:
        """Keep the pod's QoS class, on which its pinned cores and its turn for eviction depend."""
        theirs = users_containers(pod)
        limits: Json = {}
        requests: Json = {}
        if any(map(_asks_for_compute, theirs)) and not has_shared_budget(pod):
            # Half a core, since a whole one would be pinned, and be lost to the job.
            limits = {"cpu": "500m", "memory": f"{self.memory_bytes // _MIB}Mi"}
            if not all(map(_is_guaranteed, theirs)):
                limits["cpu"], requests = "2", {"cpu": "50m", "memory": "128Mi"}
        # Any one such limit caps the whole pod at their sum, emptyDirs included.
        if any("ephemeral-storage" in each.resources.limits for each in theirs):
            limits["ephemeral-storage"] = self._spool_limit
        return {key: set_ for key, set_ in (("requests", requests), ("limits", limits)) if set_}


def shared_mount() -> Json:
    return {"name": SHARED, "mountPath": SHARED_FOLDER}


def users_containers(pod: Pod) -> list[Container]:
    return [c for c in (*pod.init_containers, *pod.containers) if c.name not in (AGENT, COPIER)]


def has_shared_budget(pod: Pod) -> bool:
    return bool(pod.resources.requests or pod.resources.limits)


def _asks_for_compute(container: Container) -> bool:
    return bool({"cpu", "memory"} & {*container.resources.requests, *container.resources.limits})


def _is_guaranteed(container: Container) -> bool:
    limits = container.resources.limits
    requests = limits | container.resources.requests
    return all(
        name in limits and _amount(requests[name]) == _amount(limits[name])
        for name in ("cpu", "memory")
    )


def _amount(quantity: object) -> Decimal | str:
    """`1000m` is `1`, and `1024Mi` is `1Gi`. What is no quantity is left to Kubernetes."""
    if not (match := _QUANTITY.fullmatch(str(quantity))):
        return str(quantity)
    number, prefix, binary = match.groups()
    power = "m_kMGTPE".index((prefix or "_").replace("K", "k")) - 1
    return Decimal(number) * Decimal(1024 if binary else 1000) ** power
