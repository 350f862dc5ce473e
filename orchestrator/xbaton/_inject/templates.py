"""Finding the pod templates in a manifest."""

import re
from collections.abc import Iterator
from dataclasses import dataclass

from xbaton._inject.pod import Json, ManifestError, Metadata
from xbaton._inject.roles import VOLCANO_LAUNCHER, Role, is_initializer, ray_keeps_command

_BATCH = "spec.template"
_JOB_SET = f"spec.replicatedJobs.*.template.{_BATCH}"
_TRAINER = "trainer.kubeflow.org"
RUNTIMES = (_TRAINER, "ClusterTrainingRuntime"), (_TRAINER, "TrainingRuntime")
TRAIN_JOB = _TRAINER, "TrainJob"


def _ray(cluster: str) -> tuple[str, ...]:
    return f"{cluster}.headGroupSpec.template", f"{cluster}.workerGroupSpecs?.*.template"


# The paths to the templates, by API group and kind. `*` is every item, and `?` marks an option.
_PATHS: dict[tuple[str, str], tuple[str, ...]] = {
    ("", "Pod"): ("",),
    ("apps", "DaemonSet"): (_BATCH,),
    ("apps", "Deployment"): (_BATCH,),
    ("apps", "ReplicaSet"): (_BATCH,),
    ("apps", "StatefulSet"): (_BATCH,),
    ("batch", "CronJob"): (f"spec.jobTemplate.{_BATCH}",),
    ("batch", "Job"): (_BATCH,),
    ("batch.volcano.sh", "Job"): ("spec.tasks.*.template",),
    ("jobset.x-k8s.io", "JobSet"): (_JOB_SET,),
    ("kubeflow.org", "JAXJob"): ("spec.jaxReplicaSpecs.*.template",),
    ("kubeflow.org", "MPIJob"): ("spec.mpiReplicaSpecs.*.template",),
    ("kubeflow.org", "PyTorchJob"): ("spec.pytorchReplicaSpecs.*.template",),
    ("kubeflow.org", "TFJob"): ("spec.tfReplicaSpecs.*.template",),
    ("leaderworkerset.x-k8s.io", "LeaderWorkerSet"): (
        "spec.leaderWorkerTemplate.leaderTemplate?",
        "spec.leaderWorkerTemplate.workerTemplate",
    ),
    ("ray.io", "RayCluster"): _ray("spec"),
    ("ray.io", "RayJob"): _ray("spec.rayClusterSpec?"),
    ("ray.io", "RayService"): _ray("spec.rayClusterConfig"),
    **dict.fromkeys(RUNTIMES, (f"spec.template.{_JOB_SET}",)),
}
_NAMED_STEPS = "leaderTemplate", "workerTemplate", "headGroupSpec"
# What lies under such a key looks like a template, but is a part of one, a rule or an example.
_NO_TEMPLATES = re.compile(r"(?i)^(status|versions|validation)$|patch|pattern|overrid|mutat|schema")


@dataclass(frozen=True, slots=True)
class Template:
    owner: Json
    """The object that holds the template."""
    parts: tuple[str, ...]
    """The names on the way to it, such as `Worker`."""
    body: Json
    """It has a `spec`, and may have `metadata`."""

    @property
    def where(self) -> str:
        return "/".join([describe(self.owner), *self.parts])

    @property
    def is_of_known_kind(self) -> bool:
        return kind_of(self.owner) in _PATHS

    @property
    def role(self) -> Role | None:
        """What the operator will do with the template, if that is anything special."""
        kind, name = kind_of(self.owner), "".join(self.parts)
        if kind[0] == "ray.io" and self.is_of_known_kind:
            # KubeRay copies this annotation from the object to each of its templates.
            metadata = Metadata.read(self.owner.get("metadata") or {})
            return None if ray_keeps_command(metadata) else Role.RAY_TEMPLATE
        if kind in RUNTIMES and is_initializer(name):
            return Role.HELPER
        if kind in RUNTIMES and name == "node" and field_at(self.owner, "spec.mlPolicy.mpi"):
            return Role.MPI_WORKER
        if kind == ("batch.volcano.sh", "Job"):
            has_plugin = field_at(self.owner, "spec.plugins.mpi") is not None
            launches = name == VOLCANO_LAUNCHER or (has_plugin and name == "master")
            return Role.MPI_LAUNCHER if launches else None
        return self._role_in_mpi_job(name) if kind == ("kubeflow.org", "MPIJob") else None

    def _role_in_mpi_job(self, name: str) -> Role | None:
        if name == "Launcher":
            return None if field_at(self.owner, "spec.runLauncherAsWorker") else Role.MPI_LAUNCHER
        # The workers of the older versions are entered by `kubectl exec`.
        return Role.MPI_WORKER if "/v2" in self.owner["apiVersion"] else None

    @property
    def default_command(self) -> list[str]:
        """What the operator gives the first container, if that has no command and no arguments."""
        is_mpi_job = self.role is Role.MPI_WORKER and kind_of(self.owner) not in RUNTIMES
        return ["/usr/sbin/sshd", "-De"] if is_mpi_job else []


def objects_in(document: object) -> Iterator[Json]:
    """Yield a document, or the items of one that is a list of objects."""
    if not isinstance(document, dict):
        return
    if kind_of(document)[1].endswith("List") and isinstance(items := document.get("items"), list):
        for item in items:
            yield from objects_in(item)
    else:
        yield document


def templates_of(owner: Json) -> Iterator[Template]:
    """Raise ManifestError if an object of a known kind lacks a template that it must have."""
    if (paths := _PATHS.get(kind_of(owner))) is None:
        if owner.get("kind") and owner.get("apiVersion"):
            yield from _search(owner, owner, ())
        return
    for path in paths:
        try:
            for parts, body in _follow(owner, path.split(".") if path else [], ()):
                yield Template(owner, parts, body)
        except LookupError:
            whole = f"{path}.spec".replace("?", "").lstrip(".")
            lack = f"{describe(owner)} has no {whole}; check its indentation"
            raise ManifestError(lack) from None


def has_containers(node: object) -> bool:
    if isinstance(node, dict):
        return isinstance(node.get("containers"), list) or has_containers(list(node.values()))
    return isinstance(node, list) and any(map(has_containers, node))


def kind_of(owner: Json) -> tuple[str, str]:
    return str(owner.get("apiVersion")).rpartition("/")[0], str(owner.get("kind"))


def describe(owner: Json) -> str:
    kind, name = owner.get("kind") or "(no kind)", field_at(owner, "metadata.name")
    return f"{kind} {name}" if name else str(kind)


def field_at(node: object, path: str) -> object:
    for step in path.split("."):
        node = node.get(step) if isinstance(node, dict) else None
    return node


def _follow(
    node: object, steps: list[str], parts: tuple[str, ...]
) -> Iterator[tuple[tuple[str, ...], Json]]:
    if not steps and isinstance(node, dict) and isinstance(node.get("spec"), dict):
        yield parts, node
    elif steps[:1] == ["*"] and isinstance(node, dict | list):
        for name, item in _children(node):
            yield from _follow(item, steps[1:], (*parts, name))
    elif steps and isinstance(node, dict):
        key = steps[0].removesuffix("?")
        if node.get(key) is not None or key == steps[0]:
            named = (*parts, key) if key in _NAMED_STEPS else parts
            yield from _follow(node.get(key), steps[1:], named)
    else:
        raise LookupError


def _children(node: Json | list[object]) -> Iterator[tuple[str, object]]:
    if isinstance(node, dict):
        return ((str(key), item) for key, item in node.items())
    return (
        (str(field_at(item, "name") or field_at(item, "groupName") or index), item)
        for index, item in enumerate(node)
    )


def _search(owner: Json, node: Json | list[object], parts: tuple[str, ...]) -> Iterator[Template]:
    """Look through an object of an unknown kind for whole pod templates, and for known objects."""
    for key, item in _children(node):
        is_field = isinstance(node, dict)
        if not isinstance(item, dict | list) or (is_field and _NO_TEMPLATES.search(key)):
            continue
        if isinstance(item, dict) and kind_of(item) in _PATHS and has_containers(item):
            yield from templates_of(item)
        elif isinstance(item, dict) and "template" in key.lower() and _is_template(item):
            yield Template(owner, parts, item)
        else:
            is_name = key not in ("spec", "template")
            yield from _search(owner, item, (*parts, key) if is_name else parts)


def _is_template(node: Json) -> bool:
    containers = field_at(node, "spec.containers")
    if not isinstance(containers, list) or not containers:
        return False
    fields = (field_at(each, key) for each in containers for key in ("name", "image"))
    return node.keys() <= {"metadata", "spec"} and all(isinstance(each, str) for each in fields)
