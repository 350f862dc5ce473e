"""Turns pods into jobs and members, and says why some cannot be captured. It does no I/O."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

from xbaton._discovery.members import Job, Member, Membership, NotYetError
from xbaton._discovery.pod import Pod
from xbaton._discovery.pod_owners import Owner, job_of, top_owner
from xbaton._discovery.pod_ranks import only_assists, ranks_of, role_of, surely_trains
from xbaton._discovery.queries import Kubernetes
from xbaton_core.address import Address
from xbaton_core.problems import Code, Problem, problem
from xbaton_core.rpc.tenants import SECRET_PREFIX, namespace_tenant
from xbaton_core.text import natural_key, plural

_MAX_NAMES_SHOWN = 3


def pods_as_jobs(pods: Iterable[Pod], query: Kubernetes) -> list[Job]:
    jobs = []
    for key, own in sorted(_by_job(pods, query).items()):
        if not all(pod.has_finished for pod in own):
            owner, tenant = _owner(own[0]), namespace_tenant(own[0].namespace)
            jobs.append(Job(key, owner.kind, owner.name, tenant, _membership([own], query)))
    return jobs


def pods_as_members(pods: Iterable[Pod], query: Kubernetes) -> Membership:
    """Make one list of all jobs' pods. A namespace's bare pods count as one job here."""
    jobs: dict[tuple[str, ...], list[Pod]] = defaultdict(list)
    for key, own in _by_job(pods, query).items():
        for pod in own:
            jobs[key if job_of(pod) else (pod.namespace,)].append(pod)
    found = _membership(list(jobs.values()), query)
    if not found.members:
        raise _nothing_found([pod for own in jobs.values() for pod in own], query)
    return found


def _needs_sidecar(query: Kubernetes) -> bool:
    """Pods that a selector picks in one namespace may run an agent in some other way."""
    return bool(query.namespace_selector or not query.label_selector)


def _owner(pod: Pod) -> Owner:
    return job_of(pod) or Owner("Pod", pod.name)


def _by_job(pods: Iterable[Pod], query: Kubernetes) -> dict[tuple[str, ...], list[Pod]]:
    jobs: dict[tuple[str, ...], list[Pod]] = defaultdict(list)
    for pod in pods:
        owner = _owner(pod)
        jobs[pod.namespace, owner.kind.lower(), owner.name].append(pod)
    if _needs_sidecar(query):
        return {key: own for key, own in jobs.items() if any(pod.has_sidecar for pod in own)}
    return jobs


def _membership(jobs: Sequence[Sequence[Pod]], query: Kubernetes) -> Membership:
    members: dict[str, Member] = {}
    finished, bystanders = 0, []
    for pods in jobs:
        present = list(_present(pods))
        shown = {pod.name for pod, _ in present}
        finished += sum(pod.name not in shown and not only_assists(pod) for pod in pods)
        watched_roles = {role_of(pod) for pod in pods if pod.has_sidecar}
        for pod, rank in present:
            lacks_sidecar = bool(watched_roles) and not pod.has_sidecar
            if lacks_sidecar and only_assists(pod):
                continue
            if lacks_sidecar and _needs_sidecar(query) and not _is_missed(pod, watched_roles):
                bystanders.append(pod.name)
                continue
            member = _member(pod, rank, query, members)
            members[member.address] = member
    return Membership.in_rank_order(members.values(), _warnings(finished, bystanders))


def _present(pods: Sequence[Pod]) -> Iterator[tuple[Pod, int | None]]:
    """Yield the pods that make up a job now, with their ranks.

    Finished pods are left out, since another pod may have their address by now. A failed pod is
    still reported, as a gap in the job, until another pod takes its rank.
    """
    # A label can join several owners into one job, such as a CronJob's runs.
    active = {top_owner(pod) for pod in pods if not pod.has_finished}
    pods = [pod for pod in pods if top_owner(pod) in active]
    ranks = ranks_of(pods)
    filled = {None, *(ranks.get(pod.name) for pod in pods if pod.phase != "Failed")}
    gaps = {rank: pod for pod in pods if (rank := ranks.get(pod.name)) not in filled}
    yield from ((pod, ranks.get(pod.name)) for pod in pods if not pod.has_finished)
    yield from ((pod, rank) for rank, pod in gaps.items())


def _is_missed(pod: Pod, watched_roles: set[str]) -> bool:
    """Whether a pod without the sidecar leaves a hole in its job, which nobody has asked for."""
    opts_out = pod.labels.get("xbaton/inject") == "false"
    return not opts_out and (surely_trains(pod) or role_of(pod) in watched_roles)


def _member(pod: Pod, rank: int | None, query: Kubernetes, taken: dict[str, Member]) -> Member:
    port, absence = pod.agent_port or query.port, _absence(pod, query)
    address = str(Address(pod.ip or "", port))
    if not absence and address in taken:
        absence = problem(Code.POD_SHARES_ADDRESS, address=address, pod=taken[address].pod)
    # Anyone may make a pod in a selected namespace, so none there is sent the shared token.
    is_tenant = query.namespace_selector or (pod.token_secret or "").startswith(SECRET_PREFIX)
    member = Member(address, pod.name, pod.node, rank, absence, pod.namespace, pod.uid)
    if absence:
        unique_name = f"{pod.name}.{pod.namespace}" if query.namespace_selector else pod.name
        member = replace(member, address=f"{unique_name}:{port}")
    return replace(member, token_of=namespace_tenant(pod.namespace)) if is_tenant else member


def _absence(pod: Pod, query: Kubernetes) -> Problem | None:
    """Say why a pod cannot be captured. It need not be Ready: a stuck job is worth capturing."""
    if pod.is_terminating:
        return problem(Code.POD_TERMINATING)
    if pod.phase == "Failed":
        return problem(Code.POD_FAILED, reason=pod.reason, namespace=pod.namespace)
    if _needs_sidecar(query) and not pod.has_sidecar:
        return problem(Code.POD_WITHOUT_SIDECAR, namespace=pod.namespace)
    if pod.phase == "Pending":
        return problem(Code.POD_PENDING, reason=pod.reason, namespace=pod.namespace)
    return None if pod.ip else problem(Code.POD_WITHOUT_ADDRESS, namespace=pod.namespace)


def _warnings(finished: int, bystanders: list[str]) -> Iterator[str]:
    if finished:
        yield f"left out: {plural(finished, 'finished pod')}"
    if bystanders:
        names = sorted(bystanders, key=natural_key)
        shown = ", ".join(names[:_MAX_NAMES_SHOWN]) + (", ..." * (len(names) > _MAX_NAMES_SHOWN))
        yield f"left out: {plural(len(names), 'pod')} without the sidecar ({shown})"


def _nothing_found(pods: Sequence[Pod], query: Kubernetes) -> NotYetError:
    finished = sum(pod.has_finished for pod in pods)
    but = f", except {finished} that finished" if finished else ""
    which = "no pod with the sidecar" if _needs_sidecar(query) else "no pod"
    listing = f"pods -n {query.namespace}" if query.namespace else "namespaces,pods -A"
    return NotYetError(f"{which} matches{but}; compare `kubectl get {listing} --show-labels`")
