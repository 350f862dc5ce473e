"""Turns pods into members: works out their ranks, and why some cannot be captured."""

import re
from dataclasses import replace
from typing import Any

from xbaton._discovery.members import Member, Membership, NotYetError
from xbaton._discovery.queries import Kubernetes
from xbaton_core.address import Address
from xbaton_core.problems import Code, Problem, problem
from xbaton_core.text import plural

Json = dict[str, Any]

# The labels or annotations in which controllers number their pods.
_INDEX_KEYS = (
    "batch.kubernetes.io/job-completion-index",
    "leaderworkerset.sigs.k8s.io/worker-index",
    "apps.kubernetes.io/pod-index",
    "training.kubeflow.org/replica-index",
)
# Where a job has several sets of pods, each numbered from 0, this tells the sets apart.
_SET_INDEX_KEY = "jobset.sigs.k8s.io/job-global-index"
_ROLE_KEY = "training.kubeflow.org/replica-type"
_LEADING_ROLES = ("master", "chief")


def pods_as_members(pods: list[Json], query: Kubernetes) -> Membership:
    ranks = _ranks(pods)
    live = [pod for pod in pods if _phase(pod) not in ("Succeeded", "Failed")]
    if not live:
        but = f", except {len(pods)} that finished" if pods else ""
        raise NotYetError(
            f"no pod matches{but}; compare `kubectl get pods -n {query.namespace} --show-labels`"
        )
    # Finished pods are left out, since another pod may have their address by now. A failed pod is
    # still reported, as a gap in the job, until another pod takes its rank.
    filled = {None, *(ranks[_name(pod)] for pod in pods if _phase(pod) != "Failed")}
    gaps = {rank: pod for pod in pods if (rank := ranks[_name(pod)]) not in filled}
    members: dict[str, Member] = {}
    for pod in [*live, *gaps.values()]:
        name, absence = _name(pod), _absence(pod)
        address = str(Address(pod["status"].get("podIP", ""), query.port))
        if not absence and address in members:
            absence = problem(Code.POD_SHARES_ADDRESS, address=address, pod=members[address].pod)
        member = Member(address, name, pod["spec"].get("nodeName"), ranks[name], absence)
        if absence:
            member = replace(member, address=f"{name}:{query.port}")
        members[member.address] = member
    finished = len(pods) - len(members)
    warnings = [f"left out: {plural(finished, 'finished pod')}"] if finished else []
    return Membership.in_rank_order(members.values(), warnings)


def _absence(pod: Json) -> Problem | None:
    """Say why a pod cannot be captured. It need not be Ready: a stuck job is worth capturing."""
    metadata, status = pod["metadata"], pod["status"]
    namespace = metadata["namespace"]
    code = {"Failed": Code.POD_FAILED, "Pending": Code.POD_PENDING}.get(_phase(pod))
    if metadata.get("deletionTimestamp"):
        return problem(Code.POD_TERMINATING)
    if code:
        return problem(code, reason=_reason(status), namespace=namespace)
    return None if status.get("podIP") else problem(Code.POD_WITHOUT_ADDRESS, namespace=namespace)


def _reason(status: Json) -> str | None:
    containers = [*status.get("initContainerStatuses", []), *status.get("containerStatuses", [])]
    causes = [
        status,
        *(each.get("state", {}).get("waiting", {}) for each in containers),
        *(each for each in status.get("conditions", []) if each["status"] == "False"),
    ]
    return next((each["reason"] for each in causes if each.get("reason")), None)


def _ranks(pods: list[Json]) -> dict[str, int | None]:
    """Map each pod's name to its rank: its index in its set, plus the sizes of all earlier sets."""
    indexes = {_name(pod): _set_and_index(pod) for pod in pods}
    sizes: dict[tuple[bool, str, int], int] = {}
    for group, index in indexes.values():
        if index is not None:
            sizes[group] = max(sizes.get(group, 0), index + 1)
    first_ranks = {group: sum(sizes[each] for each in sizes if each < group) for group in sizes}
    return {
        name: None if index is None else first_ranks[group] + index
        for name, (group, index) in indexes.items()
    }


def _set_and_index(pod: Json) -> tuple[tuple[bool, str, int], int | None]:
    """Return a sort key for the pod's set (a Kubeflow role or a JobSet's job), and its index."""
    labels = {**pod["metadata"].get("annotations", {}), **pod["metadata"].get("labels", {})}

    def number(*keys: str) -> int | None:
        texts = (labels.get(key, "") for key in keys)
        return next((int(text) for text in texts if re.fullmatch(r"[0-9]{1,9}", text)), None)

    role = labels.get(_ROLE_KEY, "").lower()
    return (role not in _LEADING_ROLES, role, number(_SET_INDEX_KEY) or 0), number(*_INDEX_KEYS)


def _name(pod: Json) -> str:
    return str(pod["metadata"]["name"])


def _phase(pod: Json) -> str:
    return str(pod["status"].get("phase", "Pending"))
