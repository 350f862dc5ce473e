"""What the admission webhook does to a pod.

Nobody looks at the result before it runs. So where `xbaton inject` warns and goes on, this finds a
way that cannot break the job, or else leaves the pod as it is.
"""

import copy
import re
from dataclasses import dataclass, field

from xbaton._inject import ports
from xbaton._inject.choices import ANNOTATIONS, PREFIX, Choices
from xbaton._inject.hooking import gaps_of, has_hook
from xbaton._inject.injecting import inject_pod, opts_out
from xbaton._inject.limit_ranges import NamespaceLimits
from xbaton._inject.pod import Container, Json, ManifestError, Metadata, Pod
from xbaton._inject.resources import MIN_MEMORY_BYTES, largest_quota_bytes, proven_limit
from xbaton._inject.roles import Role, role_of
from xbaton._inject.sidecar import Sidecar

# A mirror pod only shows a pod that a kubelet runs from a file, and may name no Secret.
_MIRROR = "kubernetes.io/config.mirror"
_OPENSHIFT = "openshift.io/scc"
_OUTSIDE_STACKS = f"{PREFIX}outside-stacks"
_FLAG = re.compile(rf"--({'|'.join(ANNOTATIONS)})\b")


@dataclass(frozen=True, slots=True)
class Review:
    patched: Json | None = None
    """The whole edited pod, or None if it is left alone. An MPI launcher gets no sidecar."""
    refusal: str | None = None
    """Why it is left alone, and which annotation would help. None if nothing is wrong."""
    warnings: list[str] = field(default_factory=list)
    gap: str | None = None
    """Why its ranks are likely to start without the hook, although it has the sidecar."""


def review_pod(
    pod: Json,
    sidecar: Sidecar,
    limits: NamespaceLimits | None = None,
    *,
    allow_outside_stacks: bool,
) -> Review:
    """Add the sidecar and the hook to a copy of a pod that has opted in, if that is safe."""
    try:
        return _review(pod, sidecar, limits, allow_outside_stacks=allow_outside_stacks)
    except ManifestError as error:
        return Review(refusal=_in_annotations(str(error)))


def _review(
    given: Json, sidecar: Sidecar, limits: NamespaceLimits | None, *, allow_outside_stacks: bool
) -> Review:
    metadata, pod = Metadata.read(given.get("metadata") or {}), Pod.read(given.get("spec"))
    if _MIRROR in metadata.annotations:
        return Review()
    if pod.agent:
        return Review(_mended(given, pod.agent), gap=_gap_in(given))
    if opts_out(metadata):
        return Review()
    if hooked := next(filter(has_hook, pod.containers), None):
        raise ManifestError(
            f"{hooked.name} sets XBATON_SOCKET, so it has an agent already; "
            "remove that, or label the pod xbaton/inject=false"
        )
    role, warnings = role_of(metadata, pod), []
    choices = _safe_defaults(pod, metadata, sidecar).with_annotations(metadata.annotations)
    if choices.sidecar.outside_stacks and not allow_outside_stacks:
        choices = choices.with_sidecar(outside_stacks=None)
        warnings.append(f"{_OUTSIDE_STACKS} is ignored, since this cluster does not allow it")
    patched = copy.deepcopy(given)
    outcome = inject_pod(patched["spec"], metadata, role, choices)
    if not outcome.can_record or (role is Role.MPI_LAUNCHER and outcome.obstacles):
        raise ManifestError(outcome.obstacles[0])
    if Pod.read(patched["spec"]).agent:
        _check_room(choices.sidecar)
        if limits:
            limits.fit(patched["spec"])
    if patched == given:
        return Review()
    warnings += [*outcome.obstacles, *outcome.warnings]
    return Review(
        patched, warnings=[_in_annotations(each) for each in warnings], gap=_gap_in(patched)
    )


def _gap_in(given: Json) -> str | None:
    """Say why the ranks of a pod that has the sidecar are likely to start without the hook."""
    metadata, pod = Metadata.read(given.get("metadata") or {}), Pod.read(given.get("spec"))
    role = role_of(metadata, pod)
    for entry, container in zip(given["spec"]["containers"], pod.containers, strict=True):
        if pod.agent and has_hook(container):
            for gap in gaps_of(entry, role if container is pod.first else Role.TRAINER):
                return _in_annotations(f"{container.name}: {gap}")
    return None


def _mended(given: Json, agent: Container) -> Json | None:
    """Restore the sidecar's restartPolicy, without which the job would wait for it for ever.

    An operator or a later webhook drops that field if it was built for Kubernetes before 1.28.
    """
    if agent.restart_policy:
        return None
    patched = copy.deepcopy(given)
    for entry in patched["spec"]["initContainers"]:
        if entry["name"] == agent.name:
            entry["restartPolicy"] = "Always"
    return patched


def _safe_defaults(pod: Pod, metadata: Metadata, sidecar: Sidecar) -> Choices:
    """Fit the sidecar to any LimitRange or SCC that the pod fits, and to the node's other pods."""
    choices = Choices(sidecar).with_sidecar(has_strict_resources=True)
    if limit := proven_limit(pod, "memory"):
        choices = choices.with_sidecar(memory_bytes=min(sidecar.memory_bytes, int(limit)))
    if limit := proven_limit(pod, "ephemeral-storage"):
        quota_bytes = min(sidecar.quota_bytes, largest_quota_bytes(int(limit)))
        choices = choices.with_sidecar(quota_bytes=quota_bytes)
    if pod.host_network:
        choices = choices.with_sidecar(port=ports.random_host_port(pod))
    # Some SCCs, such as anyuid, forbid any profile. Those that demand one set it for the whole pod.
    has_profile = any(each.security_context.seccomp_profile for each in pod.own_containers)
    if _OPENSHIFT in metadata.annotations and not has_profile:
        choices = choices.with_sidecar(sets_seccomp_profile=False)
    return choices


def _check_room(sidecar: Sidecar) -> None:
    danger = "and a LimitRange could refuse the pod for that; if none does, give"
    if sidecar.memory_bytes < MIN_MEMORY_BYTES:
        raise ManifestError(f"the agent needs more memory than the job has, {danger} --memory")
    if sidecar.quota_bytes <= 0:
        raise ManifestError(f"the agent needs more storage than the job has, {danger} --quota")


def _in_annotations(text: str) -> str:
    """Reword advice about the flags of `xbaton inject` for someone who can only annotate."""
    return _FLAG.sub(rf"the annotation {PREFIX}\1", text)
