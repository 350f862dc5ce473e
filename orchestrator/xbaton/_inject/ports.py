"""Choosing the agent's port. The agent starts first, so it would take a port from the job."""

import re
import secrets
from itertools import count

from xbaton._inject.pod import Container, ManifestError, Pod

_TPU_PORTS = range(8470, 8480)
# Above Ray's workers and PyTorchJob's port, and below torchrun's, NodePorts and ephemeral ports.
_FIRST_SPARE = 28471
# Above NodePorts and Linux's ephemeral ports.
_HOST_PORTS = range(61000, 65536)


def check_port(pod: Pod, port: int) -> None:
    """Raise ManifestError if the pod is known to need a port that a user has chosen."""
    for container in pod.own_containers:
        if port in _declared(container):
            raise ManifestError(
                f"{container.name} needs port {port}; give the agent another with --port"
            )


def free_port(pod: Pod, preferred: int) -> int:
    """Return the preferred port, or a spare one if anything hints that the pod uses it."""
    taken = _suspected(pod)
    if preferred not in taken:
        return preferred
    return next(port for port in count(_FIRST_SPARE) if port not in taken)


def random_host_port(pod: Pod) -> int:
    """Return a port for a pod on its node's network.

    It is not derived from the pod's name, which may be yet to be generated. Nor is it declared as
    a hostPort, since a collision should cost an agent and not keep a job from being scheduled.
    """
    taken = _suspected(pod)
    start = secrets.choice(_HOST_PORTS)
    candidates = (*range(start, _HOST_PORTS.stop), *_HOST_PORTS)
    return next((port for port in candidates if port not in taken), start)


def _declared(container: Container) -> set[int]:
    has_tpu = any("tpu" in name for name in container.resources.devices)
    return {*(each.container_port for each in container.ports), *(_TPU_PORTS if has_tpu else ())}


def _suspected(pod: Pod) -> set[int]:
    """Return the declared ports, and every number in a command or a variable that could be one."""
    ports: set[int] = set()
    for container in pod.own_containers:
        text = " ".join([*container.words, *(each.value for each in container.env)])
        ports |= _declared(container) | set(map(int, re.findall(r"(?<!\d)\d{4,5}(?!\d)", text)))
    return ports
