"""The containers and volumes that are added to a pod, designed never to harm the job.

The kubelet starts a job only once its init containers have succeeded and its sidecars are running.
It calls the pod unready while a sidecar is down, which takes it out of DNS, and a Job can count a
sidecar's restarts against its backoffLimit. So both containers run a shell that survives any
failure of xbaton, and neither has a probe.
"""

import re
from dataclasses import dataclass
from decimal import Decimal
from importlib.metadata import version

from xbaton._inject.pod import Container, Json, Pod, upsert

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
    """If None, keep the image of a sidecar that the pod already has, or else use the default."""
    port: int
    targets: tuple[str, ...]
    token_secret: str
    tls_secret: str | None
    quota_bytes: int
    memory_bytes: int

    def add_to(self, spec: Json, pod: Pod) -> None:
        """Add our init containers last, so that the agent stops before a service mesh's proxy."""
        copier = {"command": ["/bin/sh", "-c", _COPY], "volumeMounts": [shared_mount()]}
        upsert(spec, "initContainers", self._container(COPIER, copier, pod))
        upsert(spec, "initContainers", self._container(AGENT, self._agent(pod), pod))
        # No sizeLimit: the hook may write a trace of any size here, and a pod over it is evicted.
        upsert(spec, "volumes", {"name": SHARED, "emptyDir": {}})
        upsert(spec, "volumes", {"name": _SPOOL, "emptyDir": {"sizeLimit": self._spool_limit}})
        if not self.tls_secret:  # An earlier injection may have added it.
            spec["volumes"] = [each for each in spec["volumes"] if each["name"] != _TLS]
        for name, secret in self._secrets.items():
            source = {"secretName": secret, "optional": True}
            upsert(spec, "volumes", {"name": name, "secret": source})

    def image_for(self, pod: Pod) -> str:
        current = next((each.image for each in pod.init_containers if each.name == AGENT), None)
        return self.image or current or DEFAULT_IMAGE

    @property
    def _secrets(self) -> dict[str, str]:
        return {_TOKEN: self.token_secret} | ({_TLS: self.tls_secret} if self.tls_secret else {})

    @property
    def _spool_limit(self) -> str:
        """The quota plus a margin, since the kubelet also counts whole blocks and report files."""
        return f"{self.quota_bytes * 5 // 4 // _MIB + 64}Mi"

    def _agent(self, pod: Pod) -> Json:
        grace_s = max(0, min(_MAX_GRACE_S, pod.termination_grace_period_seconds - _EXIT_S))
        megabytes, rest = divmod(self.quota_bytes, 10**6)
        flags = {
            "listen": f"0.0.0.0:{self.port}",  # gRPC takes this to mean IPv6 too.
            "name": "$(POD_NAME)",
            "socket": SOCKET,
            # The job may run as any user. An fsGroup would make the kubelet chown its volumes.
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
        pod_name = {"fieldRef": {"fieldPath": "metadata.name"}}
        mounts = [{"name": name, "mountPath": f"/{name}"} for name in (_SPOOL, *self._secrets)]
        return {
            "restartPolicy": "Always",
            "command": ["/bin/sh", "-c", _KEEP_ALIVE, AGENT],
            "args": [f"--{flag}={value}" for flag, value in pairs],
            "env": [{"name": "POD_NAME", "valueFrom": pod_name}],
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
        """Choose resources that keep the pod's QoS class, which governs pinning and eviction."""
        containers = user_containers(pod)
        limits: Json = {}
        requests: Json = {}
        if any(map(_asks_for_compute, containers)) and not has_pod_resources(pod):
            # Half a core: the kubelet would reserve a whole one, and the job could not use it.
            limits = {"cpu": "500m", "memory": f"{self.memory_bytes // _MIB}Mi"}
            if not all(map(_is_guaranteed, containers)):
                limits["cpu"], requests = "2", {"cpu": "50m", "memory": "128Mi"}
        # If any container limits its storage, the sum of those limits caps the whole pod.
        if any("ephemeral-storage" in each.resources.limits for each in containers):
            limits["ephemeral-storage"] = self._spool_limit
        return {key: part for key, part in (("requests", requests), ("limits", limits)) if part}


def shared_mount() -> Json:
    return {"name": SHARED, "mountPath": SHARED_FOLDER}


def user_containers(pod: Pod) -> list[Container]:
    return [c for c in (*pod.init_containers, *pod.containers) if c.name not in (AGENT, COPIER)]


def has_pod_resources(pod: Pod) -> bool:
    return bool(pod.resources.requests or pod.resources.limits)


def _asks_for_compute(container: Container) -> bool:
    return bool({"cpu", "memory"} & {*container.resources.requests, *container.resources.limits})


def _is_guaranteed(container: Container) -> bool:
    limits = container.resources.limits
    requests = limits | container.resources.requests
    return all(
        name in limits and _parse_quantity(requests[name]) == _parse_quantity(limits[name])
        for name in ("cpu", "memory")
    )


def _parse_quantity(quantity: object) -> Decimal | str:
    """Return a value for which `1024Mi` equals `1Gi`. Invalid text is returned as it is."""
    if not (match := _QUANTITY.fullmatch(str(quantity))):
        return str(quantity)
    number, prefix, binary = match.groups()
    power = "m_kMGTPE".index((prefix or "_").replace("K", "k")) - 1
    return Decimal(number) * Decimal(1024 if binary else 1000) ** power
