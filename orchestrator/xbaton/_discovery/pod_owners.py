"""Tells which job a pod belongs to, from the pod alone.

Following owner references upwards would need the right to read every operator's kinds. But an
operator that owns its pods through a Job or a StatefulSet names itself in their labels.

Two owners leave no such trace. A TrainJob counts as the JobSet that it makes, which has its name.
Each run of a CronJob counts as a Job: a name that ends in a time proves nothing, and runs that
overlap are not one job.
"""

from dataclasses import dataclass

from xbaton._discovery.pod import Controller, Pod

_JOB_LABEL = "xbaton/job"
_KIND_OF_LABEL = {
    "jobset.sigs.k8s.io/jobset-name": "JobSet",
    "leaderworkerset.sigs.k8s.io/name": "LeaderWorkerSet",
}
_BUILT_IN_GROUPS = "", "apps", "batch"
_BUILT_IN_KINDS = "Pod", "Job", "Deployment", "ReplicaSet", "StatefulSet", "DaemonSet"
_MAX_NAME_LENGTH = 253


@dataclass(frozen=True, slots=True)
class Owner:
    kind: str
    name: str


def job_of(pod: Pod) -> Owner | None:
    """The job that the pod's label names, or else its top owner. None for a bare pod."""
    return Owner("Pods", name) if (name := pod.labels.get(_JOB_LABEL)) else top_owner(pod)


def top_owner(pod: Pod) -> Owner | None:
    labels, controller = pod.labels, pod.controller
    for label, kind in _KIND_OF_LABEL.items():
        if name := labels.get(label):
            return Owner(kind, name)
    is_mpi = labels.get("training.kubeflow.org/operator-name") == "mpi-operator"
    if is_mpi and (name := labels.get("training.kubeflow.org/job-name")):
        return Owner("MPIJob", name)
    if not controller:
        return None
    suffix = f"-{labels.get('pod-template-hash')}"
    if controller.kind == "ReplicaSet" and controller.name.endswith(suffix):
        return Owner("Deployment", controller.name.removesuffix(suffix))
    # Kubernetes does not check what an owner reference says.
    return Owner(_kind(controller)[:_MAX_NAME_LENGTH], controller.name[:_MAX_NAME_LENGTH])


def _kind(controller: Controller) -> str:
    """Tell namesakes from Kubernetes' own kinds: batch.volcano.sh's Job becomes VolcanoJob."""
    if controller.api_group in _BUILT_IN_GROUPS or controller.kind not in _BUILT_IN_KINDS:
        return controller.kind
    project = controller.api_group.split(".")[-2:][0]
    return project.capitalize() + controller.kind
