"""Works out the ranks of a job's pods, from the labels that its operator gives them.

No operator labels a pod with its rank. Each numbers the pods of a role from 0, and JobSet and
LeaderWorkerSet repeat a role in several replicas of one size. So a pod has a place, and ranks
count through the roles, their replicas and their indexes in turn. Sizes are taken from labels
where there are any, so that a pod that is missing for a moment does not shift the others.
"""

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from xbaton._discovery.pod import Pod
from xbaton._discovery.pod_owners import top_owner

_JOBSET, _LWS = "jobset.sigs.k8s.io", "leaderworkerset.sigs.k8s.io"
_KUBEFLOW, _VOLCANO = "training.kubeflow.org", "volcano.sh"
_ROLE_LABELS = (
    f"{_JOBSET}/replicatedjob-name",
    f"{_KUBEFLOW}/replica-type",
    f"{_KUBEFLOW}/job-role",
    f"{_VOLCANO}/task-spec",
    "ray.io/node-type",
)
_INDEX_LABELS = (
    "batch.kubernetes.io/job-completion-index",
    f"{_LWS}/worker-index",  # Before the StatefulSet's index, which for a leader is its group's.
    "apps.kubernetes.io/pod-index",
    f"{_KUBEFLOW}/replica-index",
    f"{_VOLCANO}/task-index",
)
_LEADING_ROLES = "master", "chief"
_WORKING_ROLES = "", "worker", "workers", "node"
_MAX_RANK = 2**31 - 1


@dataclass(frozen=True, slots=True, order=True)
class _Role:
    """Roles sort in the order of their ranks."""

    owner: str
    position: int
    """In a JobSet, the global index of its first Job."""
    precedence: int
    """Workers follow their leader at once, before such roles as a TFJob's ps and evaluator."""
    name: str


@dataclass(frozen=True, slots=True)
class _Place:
    role: _Role
    replica: int
    index: int


def role_of(pod: Pod) -> str:
    """Such as `worker`. Empty if its operator has no roles."""
    return next((pod.labels[key].lower() for key in _ROLE_LABELS if key in pod.labels), "")


def surely_trains(pod: Pod) -> bool:
    return role_of(pod) in (*_LEADING_ROLES, *_WORKING_ROLES) and not only_assists(pod)


def only_assists(pod: Pod) -> bool:
    """Whether the pod is an initializer, or a launcher that runs no MPI rank itself."""
    role = role_of(pod)
    if _is_kubeflows(pod) and role == "launcher":
        # Both MPI operators hide the GPUs from a launcher unless it is in the host file.
        return pod.variables.get("NVIDIA_VISIBLE_DEVICES") == ""
    if f"{_VOLCANO}/task-spec" in pod.labels:
        return role == "mpimaster" or "MPI_HOST" in pod.variables
    return role.endswith("initializer")


def ranks_of(pods: Sequence[Pod]) -> dict[str, int]:
    """Map the name of each of one job's pods to its rank, if it has one."""
    roles: dict[_Role, list[tuple[Pod, _Place]]] = defaultdict(list)
    for pod in pods:
        if place := _place(pod):
            roles[place.role].append((pod, place))
    ranks: dict[str, int] = {}
    first = 0
    for role, placed in sorted(roles.items()):
        if role.name not in _LEADING_ROLES and _is_done(placed):
            continue
        size = max(max(at.index + 1, _number(pod, f"{_LWS}/size") or 0) for pod, at in placed)
        ranks |= {pod.name: first + at.replica * size + at.index for pod, at in placed}
        first += size * max(
            max(at.replica + 1, _number(pod, f"{_JOBSET}/replicatedjob-replicas") or 0)
            for pod, at in placed
        )
    return {name: rank for name, rank in _as_stated(pods, ranks).items() if rank <= _MAX_RANK}


def _place(pod: Pod) -> _Place | None:
    if only_assists(pod) or (index := _index(pod)) is None:
        return None
    name, owner = role_of(pod), top_owner(pod)
    replica = _number(pod, f"{_JOBSET}/job-index", f"{_LWS}/group-index") or 0
    overall = _number(pod, f"{_JOBSET}/job-global-index")
    leads = name in (*_LEADING_ROLES, "launcher")
    role = _Role(
        owner=owner.name if owner else "",
        position=0 if overall is None else overall - replica,
        precedence=0 if leads else 1 if name in _WORKING_ROLES else 2,
        name=name,
    )
    return _Place(role, replica, index)


def _index(pod: Pod) -> int | None:
    role = role_of(pod)
    if "ray.io/node-type" in pod.labels:
        return 0 if role == "head" else None
    if _is_kubeflows(pod) and role == "launcher":
        return 0
    if pod.labels.get(f"{_KUBEFLOW}/operator-name") == "mpi-operator":
        # The host file goes by the workers' names. Their label may count the launcher too.
        return _parse(pod.name.rpartition("-")[2])
    return _number(pod, *_INDEX_LABELS)


def _is_done(placed: Sequence[tuple[Pod, _Place]]) -> bool:
    """Whether a role has succeeded as a whole. While others run, it was a step before them."""
    succeeded = {place for pod, place in placed if pod.phase == "Succeeded"}
    return all(pod.has_finished and place in succeeded for pod, place in placed)


def _as_stated(pods: Sequence[Pod], counted: Mapping[str, int]) -> Mapping[str, int]:
    """Prefer the variable RANK, as Kubeflow and Volcano set it: it holds without the master's pod.

    A RANK that a user wrote into a template is the same in several pods, and is ignored.
    """
    ranked = (pod for pod in pods if pod.name in counted and role_of(pod))
    found = {pod.name: _parse(pod.variables.get("RANK", "")) for pod in ranked}
    stated = {name: rank for name, rank in found.items() if rank is not None}
    is_whole = len(stated) == len(counted)
    return stated if is_whole and len({*stated.values()}) == len({*counted.values()}) else counted


def _is_kubeflows(pod: Pod) -> bool:
    return f"{_KUBEFLOW}/job-name" in pod.labels


def _number(pod: Pod, *labels: str) -> int | None:
    numbers = (_parse(pod.labels.get(label, "")) for label in labels)
    return next((each for each in numbers if each is not None), None)


def _parse(text: str) -> int | None:
    return int(text) if re.fullmatch(r"[0-9]{1,9}", text) else None
