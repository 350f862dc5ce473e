"""Finding the pods in manifests, and injecting each."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import PurePosixPath

from pydantic import ValidationError

from xbaton._inject import sidecar
from xbaton._inject.documents import ManifestError
from xbaton._inject.hooking import add_hook
from xbaton._inject.pod import Container, Json, Pod
from xbaton._inject.sidecar import Sidecar

_TEMPLATE = "spec.template.spec"
# The path to the pod's spec, by API group and kind. `*` stands for every item of a list.
_POD_SPECS = {
    ("", "Pod"): "spec",
    ("apps", "DaemonSet"): _TEMPLATE,
    ("apps", "Deployment"): _TEMPLATE,
    ("apps", "StatefulSet"): _TEMPLATE,
    ("batch", "CronJob"): f"spec.jobTemplate.{_TEMPLATE}",
    ("batch", "Job"): _TEMPLATE,
    ("jobset.x-k8s.io", "JobSet"): f"spec.replicatedJobs.*.template.{_TEMPLATE}",
}
_KINDS = ", ".join(sorted(kind for _, kind in _POD_SPECS))
_TPU, _TPU_PORT = "google.com/tpu", 8471


@dataclass(slots=True)
class Injection:
    sidecar: Sidecar
    container_names: Sequence[str]
    image_pythonpath: str | None
    """The PYTHONPATH of the job's image, if --pythonpath gave it."""
    warnings: list[str] = field(default_factory=list)
    is_partial: bool = False
    """Whether some pod got neither the hook nor a target, so that its agent cannot record it."""

    def apply(self, documents: list[object]) -> None:
        """Edit the documents in place, or raise ManifestError."""
        specs = [found for document in documents for found in self._pod_specs(document)]
        if not specs:
            raise ManifestError(f"it holds none of these kinds: {_KINDS}")
        pods = [(where, spec, _validate(where, spec)) for where, spec in specs]
        names = {container.name for _, _, pod in pods for container in pod.containers}
        if unknown := [name for name in self.container_names if name not in names]:
            known = ", ".join(sorted(names))
            raise ManifestError(f"no container is named {unknown[0]}; it has {known}")
        for where, spec, pod in pods:
            if chosen := self._choose(where, pod):
                self._inject(where, spec, pod, chosen)

    def _pod_specs(self, document: object) -> Iterator[tuple[str, Json]]:
        if not isinstance(document, dict):
            return
        group, kind = str(document.get("apiVersion")).rpartition("/")[0], str(document.get("kind"))
        metadata = document.get("metadata")
        name = metadata.get("name") if isinstance(metadata, dict) else None
        where = f"{kind} {name}" if name else kind
        if kind.endswith("List") and isinstance(items := document.get("items"), list):
            for item in items:
                yield from self._pod_specs(item)
        elif path := _POD_SPECS.get((group, kind)):
            yield from _specs_at(document, path.split("."), where, path)
        elif _has_containers(document):
            self.warnings.append(f"{where} is left as it is; the known kinds are {_KINDS}")

    def _choose(self, where: str, pod: Pod) -> list[Container]:
        if self.container_names:
            return [each for each in pod.containers if each.name in self.container_names]
        hooked = [each for each in pod.containers if each.variable("XBATON_SOCKET")]
        chosen = hooked or list(filter(_has_accelerator, pod.containers))
        if not chosen and len(pod.containers) > 1:
            first = pod.containers[0].name
            self.warnings.append(f"{where}: {first} is taken for the job; if not, give --container")
        return chosen or pod.containers[:1]

    def _inject(self, where: str, spec: Json, pod: Pod, chosen: list[Container]) -> None:
        if clash := next(_clashes(pod, chosen, self.sidecar.port), None):
            raise ManifestError(f"{where}: {clash}")
        can_record = bool(self.sidecar.targets)
        for entry, container in zip(spec["containers"], pod.containers, strict=True):
            if container not in chosen:
                continue
            if obstacle := add_hook(entry, container, self.image_pythonpath):
                self.warnings.append(f"{where}: {container.name} gets no hook: {obstacle}")
            can_record |= not obstacle
        self.is_partial |= not can_record
        self.sidecar.add_to(spec, pod)
        self.warnings += [f"{where}: {risk}" for risk in _risks(pod, chosen, self.sidecar)]


def _specs_at(node: object, steps: list[str], where: str, path: str) -> Iterator[tuple[str, Json]]:
    if not steps and isinstance(node, dict):
        yield where, node
    elif steps[:1] == ["*"] and isinstance(node, list):
        for index, item in enumerate(node):
            name = item.get("name", index) if isinstance(item, dict) else index
            yield from _specs_at(item, steps[1:], f"{where}/{name}", path)
    elif steps and isinstance(node, dict):
        yield from _specs_at(node.get(steps[0]), steps[1:], where, path)
    else:
        raise ManifestError(f"{where} has no {path}; check its indentation")


def _validate(where: str, spec: Json) -> Pod:
    try:
        return Pod.model_validate(spec)
    except ValidationError as error:
        fault = error.errors()[0]
        cause = "it must be a mapping" if fault["type"] == "model_type" else fault["msg"].lower()
        raise ManifestError(f"{where}: {'.'.join(map(str, fault['loc']))}: {cause}") from None


def _has_containers(node: object) -> bool:
    if isinstance(node, dict):
        return isinstance(node.get("containers"), list) or _has_containers(list(node.values()))
    return isinstance(node, list) and any(map(_has_containers, node))


def _has_accelerator(container: Container) -> bool:
    """Whether a container asks for a device: a resource with a domain, like nvidia.com/gpu."""
    return any("/" in name for name in container.resources.limits)


def _clashes(pod: Pod, chosen: list[Container], port: int) -> Iterator[str]:
    is_injected = any(each.name == sidecar.AGENT for each in pod.init_containers)
    for container in sidecar.user_containers(pod):
        # The agent starts first, and would take the port from the job.
        tpu_uses_it = port == _TPU_PORT and _TPU in container.resources.limits
        if tpu_uses_it or any(each.container_port == port for each in container.ports):
            yield f"{container.name} needs port {port}; give the agent another with --port"
    for container in chosen:
        for mount in container.volume_mounts:
            is_inside = PurePosixPath(mount.mount_path).is_relative_to(sidecar.SHARED_FOLDER)
            if is_inside and mount.name != sidecar.SHARED:
                yield f"{container.name} mounts {mount.name} at {mount.mount_path}; move it"
    taken = [each.name for each in pod.containers if each.name in (sidecar.AGENT, sidecar.COPIER)]
    if not is_injected:
        taken += [each.name for each in pod.volumes if each.name in sidecar.VOLUMES]
    for name in taken:
        yield f"the sidecar needs the name {name}; rename the container or volume that has it"


def _risks(pod: Pod, chosen: list[Container], added: Sidecar) -> Iterator[str]:
    if not added.image and added.image_for(pod) == sidecar.DEFAULT_IMAGE:
        yield f"it will not start on a node that lacks {sidecar.DEFAULT_IMAGE}; give --image"
    if pod.host_network:
        yield f"with hostNetwork, only one agent on each node gets port {added.port}"
    if sidecar.has_pod_resources(pod):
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
