"""What a pod does in its job, as far as that changes how it is injected."""

from enum import Enum, auto

from xbaton._inject.pod import Metadata, Pod

_KUBEFLOW = "training.kubeflow.org"
_MPI_OPERATORS = "mpi-operator", "mpijob-controller"
VOLCANO_LAUNCHER = "mpimaster"
"""The customary name of the task that runs mpirun."""


class Role(Enum):
    TRAINER = auto()
    HELPER = auto()
    """It runs no rank, and is left alone."""
    MPI_LAUNCHER = auto()
    """It runs no rank, but may pass its PYTHONPATH on to them."""
    MPI_WORKER = auto()
    """Its ranks start through sshd."""
    RAY_TEMPLATE = auto()
    """KubeRay will join its command's words into a script."""


def role_of(metadata: Metadata, pod: Pod) -> Role:
    """Tell the role of a pod by what its operator has put on it."""
    labels, first = metadata.labels, pod.first
    replicated_job = str(labels.get("jobset.sigs.k8s.io/replicatedjob-name"))
    is_rays_helper = labels.get("ray.io/node-type") == "redis-cleanup"
    if is_initializer(replicated_job) or is_rays_helper or first.variable("RAY_JOB_SUBMISSION_ID"):
        return Role.HELPER
    if replicated_job == "node" and any(each.name == "mpi-ssh-auth" for each in pod.volumes):
        return Role.MPI_WORKER
    if task := labels.get("volcano.sh/task-spec"):
        launches = task == VOLCANO_LAUNCHER or first.variable("MPI_HOST")
        return Role.MPI_LAUNCHER if launches else Role.TRAINER
    if labels.get(f"{_KUBEFLOW}/operator-name") not in _MPI_OPERATORS:
        return Role.TRAINER
    if labels.get(f"{_KUBEFLOW}/job-role") == "worker":
        return Role.MPI_WORKER
    # The operators hide the GPUs from a launcher, unless it is a worker too.
    devices = first.variable("NVIDIA_VISIBLE_DEVICES")
    return Role.MPI_LAUNCHER if devices and not devices.value else Role.TRAINER


def ray_keeps_command(metadata: Metadata) -> bool:
    return str(metadata.annotations.get("ray.io/overwrite-container-cmd")).lower() == "true"


def is_initializer(replicated_job: str) -> bool:
    """Whether this is one of a TrainJob's Jobs that only download a model or a data set."""
    return replicated_job.endswith("initializer")
