"""Kubeflow's TrainJob, which has no pod template, and cannot add a container to its runtime's.

So the sidecar goes into the runtime. But the operator replaces the command, the variables and the
resources there with the TrainJob's. So the template is injected as it will be then, and each
edited field is handed back to the object that it came from.
"""

from collections.abc import Iterator
from contextlib import contextmanager

from xbaton._inject.pod import Container, Json
from xbaton._inject.templates import RUNTIMES, Template, field_at, kind_of

_STEP = "trainer.kubeflow.org/trainjob-ancestor-step"
# The operator builds the real command only if it finds exactly this one.
_TORCHTUNE = ["tune", "run"]


def runtime_of(job: Json) -> tuple[str, str]:
    """Return the kind and the name of a TrainJob's runtime."""
    kind = field_at(job, "spec.runtimeRef.kind") or "ClusterTrainingRuntime"
    return str(kind), str(field_at(job, "spec.runtimeRef.name"))


def is_overridable(template: Template) -> bool:
    """Whether this is the template of a runtime to which a TrainJob's `trainer` applies."""
    jobs = field_at(template.owner, "spec.template.spec.replicatedJobs")
    if kind_of(template.owner) not in RUNTIMES or not isinstance(jobs, list):
        return False
    (job,) = (each for each in jobs if field_at(each, "template.spec.template") is template.body)
    labels = field_at(job, "template.metadata.labels")
    return isinstance(labels, dict) and labels.get(_STEP) == "trainer"


def uses(job: Json, template: Template) -> bool:
    runtime = template.owner
    namespaces = {field_at(each, "metadata.namespace") for each in (job, runtime)} - {None}
    identity = runtime["kind"], field_at(runtime, "metadata.name")
    return is_overridable(template) and runtime_of(job) == identity and len(namespaces) < 2


def has_pythonpath(job: Json) -> bool:
    return _overrides(job).variable("PYTHONPATH") is not None


@contextmanager
def overriding(job: Json, spec: Json) -> Iterator[None]:
    """For the block, give a runtime's pod what the TrainJob will. Edits go back to their owners."""
    trainer, given = _trainer(job), _overrides(job)
    node = next((c for c in spec["containers"] if c["name"] == "node"), spec["containers"][0])
    sources = {"command": "command", "args": "args", "resources": "resourcesPerNode"}
    fields = {key: trainer[name] for key, name in sources.items() if trainer.get(name)}
    if given.command == _TORCHTUNE:
        fields["command"] = []
    own = {key: node[key] for key in fields if key in node}
    first = len(node.get("env") or [])
    node |= fields | {"env": [*(node.get("env") or []), *(trainer.get("env") or [])]}
    yield
    if given.env:
        variables = slice(first, first + len(given.env))
        trainer["env"] = node["env"][variables]
        del node["env"][variables]
    if fields.get("command"):
        trainer["command"] = node["command"]
    for key in fields.keys() - own.keys():
        del node[key]
    node |= own
    if not node["env"]:
        del node["env"]


def _trainer(job: Json) -> Json:
    trainer = field_at(job, "spec.trainer")
    return trainer if isinstance(trainer, dict) else {}


def _overrides(job: Json) -> Container:
    return Container.read(_trainer(job) | {"name": "trainer"})
