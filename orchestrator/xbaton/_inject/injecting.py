"""Injecting one pod, for both `xbaton inject` and the webhook."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from pathlib import PurePosixPath

from xbaton._inject import hooking, ports
from xbaton._inject.choices import Choices
from xbaton._inject.pod import AGENT, COPIER, Container, Json, ManifestError, Metadata, Pod
from xbaton._inject.resources import has_pod_resources
from xbaton._inject.roles import Role
from xbaton._inject.sidecar import DEFAULT_IMAGE, JOB_VOLUMES, VOLUMES, Sidecar

_LABEL = "xbaton/inject"
_DEFAULT_CONTAINER = "kubectl.kubernetes.io/default-container"


@dataclass(slots=True)
class Outcome:
    can_record: bool = True
    """False if the pod got neither the hook nor a target."""
    obstacles: list[str] = field(default_factory=list)
    """Why a container that should have the hook lacks it."""
    warnings: list[str] = field(default_factory=list)

    def note(self, container: Container, result: hooking.Hooking) -> None:
        if result.obstacle:
            self.obstacles.append(f"{container.name} gets no hook: {result.obstacle}")
        self.warnings += [f"{container.name}: {caveat}" for caveat in result.caveats]


def opts_out(metadata: Metadata) -> bool:
    return str(metadata.labels.get(_LABEL)).lower() == "false"


def inject_pod(spec: Json, metadata: Metadata, role: Role, choices: Choices) -> Outcome:
    """Edit a pod's spec in place. After a ManifestError, the spec must not be used."""
    pod, outcome = Pod.read(spec), Outcome()
    if "xbaton/container" in metadata.annotations:
        _check_names(pod, choices.containers)
        role = Role.TRAINER if role in (Role.HELPER, Role.MPI_LAUNCHER) else role
    if role is Role.MPI_LAUNCHER and not pod.first.has_accelerator:
        launcher = spec["containers"][pod.containers.index(pod.first)]
        result = hooking.hook_passed_pythonpath(launcher, choices)
        if result.obstacle:
            outcome.obstacles.append(f"{pod.first.name}: {result.obstacle}")
    elif role is not Role.HELPER and (chosen := _choose(pod, metadata, choices, outcome)):
        if clash := next(_clashes(pod, chosen), None):
            raise ManifestError(clash)
        sidecar = _with_free_port(pod, choices, outcome)
        for entry, container in zip(spec["containers"], pod.containers, strict=True):
            if container in chosen:
                own_role = role if container is pod.first else Role.TRAINER
                outcome.note(container, hooking.add_hook(entry, choices, own_role, metadata))
        outcome.can_record = bool(sidecar.targets) or len(outcome.obstacles) < len(chosen)
        sidecar.add_to(spec, pod, chosen[0])
        outcome.warnings += _risks(pod, chosen, sidecar)
    return outcome


def _check_names(pod: Pod, names: tuple[str, ...]) -> None:
    known = [each.name for each in pod.containers]
    if unknown := [name for name in names if name not in known]:
        raise ManifestError(
            f"the annotation xbaton/container: no container is named {unknown[0]}; "
            f"it has {', '.join(known)}"
        )


def _choose(pod: Pod, metadata: Metadata, choices: Choices, outcome: Outcome) -> list[Container]:
    """Return the containers that run the job."""
    if choices.containers:
        return [each for each in pod.containers if each.name in choices.containers]
    candidates = pod.job_containers
    default = metadata.annotations.get(_DEFAULT_CONTAINER)
    chosen = (
        list(filter(hooking.has_hook, candidates))
        or [each for each in candidates if each.has_accelerator]
        or [each for each in candidates if each.name == default]
    )
    if not chosen and len(candidates) > 1:
        first = candidates[0].name
        outcome.warnings.append(f"{first} is taken for the job; if not, give --container")
    return chosen or candidates[:1]


def _with_free_port(pod: Pod, choices: Choices, outcome: Outcome) -> Sidecar:
    wanted = choices.sidecar.port
    if choices.is_port_fixed:
        ports.check_port(pod, wanted)
        return choices.sidecar
    if (port := ports.free_port(pod, wanted)) != wanted:
        outcome.warnings.append(f"the job may use port {wanted}, so the agent gets {port}")
    return replace(choices.sidecar, port=port)


def _clashes(pod: Pod, chosen: list[Container]) -> Iterator[str]:
    if pod.is_for_windows:
        yield f"the agent does not run on Windows; label the pod {_LABEL}=false"
    for container in chosen:
        for mount in container.volume_mounts:
            top = PurePosixPath("/", mount.mount_path).parts[1:2]
            if top and top[0] in JOB_VOLUMES and mount.name != top[0]:
                yield f"{container.name} mounts {mount.name} at {mount.mount_path}; move it"
    taken = [each.name for each in pod.containers if each.name in (AGENT, COPIER)]
    if not pod.agent:
        taken += [each.name for each in pod.init_containers if each.name == COPIER]
        taken += [each.name for each in pod.volumes if each.name in VOLUMES]
    for name in taken:
        yield f"the sidecar needs the name {name}; rename the container or volume that has it"


def _risks(pod: Pod, chosen: list[Container], added: Sidecar) -> Iterator[str]:
    if not added.image and added.image_for(pod) == DEFAULT_IMAGE:
        yield f"it will not start on a node that lacks {DEFAULT_IMAGE}; give --image"
    if has_pod_resources(pod):
        yield "the agent shares the pod's own `resources`; leave it room to convert a trace"
    limited = {each.name for each in pod.volumes if each.empty_dir.get("sizeLimit")}
    for container in chosen:
        variable = container.variable("TMPDIR")
        scratch = PurePosixPath(variable.value if variable and variable.value else "/tmp")
        mounts = {m.name for m in container.volume_mounts if scratch.is_relative_to(m.mount_path)}
        if "ephemeral-storage" in container.resources.limits or limited & mounts:
            yield (
                f"a trace passes through {scratch} in {container.name}, and a pod that goes over "
                "its storage limit is evicted; leave room there for the largest"
            )
