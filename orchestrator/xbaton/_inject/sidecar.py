"""The containers and volumes that are added to a pod, designed never to harm the job.

The kubelet starts a job only once its init containers have succeeded and its sidecars are running.
It calls the pod unready while a sidecar is down, which takes it out of DNS, and a Job can count a
sidecar's restarts against its backoffLimit. So both containers run a shell that survives any
failure of xbaton, and neither has a probe.
"""

from dataclasses import dataclass
from importlib.metadata import version

from xbaton._discovery.pod import TOKEN_VOLUME
from xbaton._inject.pod import AGENT, COPIER, Container, Json, Pod, upsert
from xbaton._inject.resources import sidecar_resources, spool_limit
from xbaton._inject.rights import OutsideStacks, least_rights, rights_to_read

DEFAULT_IMAGE = f"xbaton:{version('xbaton')}"

_SHARED, _EXEC = "xbaton", "xbaton-exec"
_SPOOL, _TOKEN, _TLS = "xbaton-spool", TOKEN_VOLUME, "xbaton-tls"
VOLUMES = _SHARED, _EXEC, _SPOOL, _TOKEN, _TLS
JOB_VOLUMES = _SHARED, _EXEC
"""The volumes that the job's container mounts."""

HOOK_FOLDER, SOCKET = f"/{_SHARED}/hook", f"/{_SHARED}/agent.sock"
EXEC_PROGRAM = f"/{_EXEC}/exec"
"""A copy of deploy/xbaton-exec.c's program. A job that starts through it cannot do without it."""

_MAX_GRACE_S, _EXIT_S = 20, 3

# The program is copied by `cp` into memory, so that neither a fault of xbaton's nor a full disk
# keeps the job from starting. An image that lacks it gets a script that does the same.
_COPY = f"""\
cp "`command -v xbaton-exec`" {EXEC_PROGRAM} ||
  printf '#!/bin/sh\\nexport PYTHONPATH="$1${{PYTHONPATH:+:$PYTHONPATH}}"; shift; exec "$@"' \\
    >{EXEC_PROGRAM}
chmod 755 {EXEC_PROGRAM}
timeout -s KILL 20 xbaton hook {HOOK_FOLDER} || echo 'The job will run without the hook.'
"""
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
    outside_stacks: OutsideStacks | None = None
    has_strict_resources: bool = False
    """Whether the requests must pass a LimitRange that nobody has looked at."""
    sets_seccomp_profile: bool = True

    def add_to(self, spec: Json, pod: Pod, job: Container) -> None:
        """Add our init containers last, so that the agent stops before a service mesh's proxy."""
        copier = {"command": ["/bin/sh", "-c", _COPY], "volumeMounts": mounts_of(*JOB_VOLUMES)}
        agent = self._container(AGENT, self._agent(pod), pod)
        if self.outside_stacks:
            agent["securityContext"] |= rights_to_read(job, pod, self.outside_stacks)
            if not pod.host_pid:  # The API server refuses a pod that has both.
                spec["shareProcessNamespace"] = True
        upsert(spec, "initContainers", self._container(COPIER, copier, pod))
        upsert(spec, "initContainers", agent)
        folders: dict[str, Json] = {
            # No sizeLimit: the hook may write a trace of any size, and a pod over it is evicted.
            _SHARED: {},
            _EXEC: {"medium": "Memory", "sizeLimit": "8Mi"},
            _SPOOL: {"sizeLimit": spool_limit(self.quota_bytes)},
        }
        for name, folder in folders.items():
            upsert(spec, "volumes", {"name": name, "emptyDir": folder})
        if not self.tls_secret:  # An earlier injection may have added it.
            spec["volumes"] = [each for each in spec["volumes"] if each["name"] != _TLS]
        for name, secret in self._secrets.items():
            source = {"secretName": secret, "optional": True}
            upsert(spec, "volumes", {"name": name, "secret": source})

    def image_for(self, pod: Pod) -> str:
        return self.image or (pod.agent and pod.agent.image) or DEFAULT_IMAGE

    @property
    def _secrets(self) -> dict[str, str]:
        return {_TOKEN: self.token_secret} | ({_TLS: self.tls_secret} if self.tls_secret else {})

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
        return {
            "restartPolicy": "Always",
            "command": ["/bin/sh", "-c", _KEEP_ALIVE, AGENT],
            "args": [f"--{flag}={value}" for flag, value in pairs],
            "env": [{"name": "POD_NAME", "valueFrom": pod_name}],
            "volumeMounts": mounts_of(_SHARED, _SPOOL, *self._secrets),
        }

    def _container(self, name: str, own: Json, pod: Pod) -> Json:
        container = {"name": name, "image": self.image_for(pod), **own}
        container["securityContext"] = least_rights(pod)
        if not self.sets_seccomp_profile:
            del container["securityContext"]["seccompProfile"]
        resources = sidecar_resources(
            pod, self.memory_bytes, self.quota_bytes, is_strict=self.has_strict_resources
        )
        return container | ({"resources": resources} if resources else {})


def mounts_of(*volumes: str) -> list[Json]:
    return [{"name": name, "mountPath": f"/{name}"} for name in volumes]
