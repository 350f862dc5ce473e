"""What the added containers may do."""

from enum import StrEnum

from xbaton._inject.pod import Container, Json, ManifestError, Pod

_IMAGE_USER = 65532


class OutsideStacks(StrEnum):
    """The ways in which Linux lets py-spy, in the sidecar, read the job's memory."""

    SAME_USER = "same-user"
    """No capability is needed, but a node whose Yama has ptrace_scope 1 or more forbids it."""
    PTRACE = "ptrace"
    """As root with SYS_PTRACE alone. Kubernetes gives other users no effective capability."""


def least_rights(pod: Pod) -> Json:
    """Return a security context that meets the restricted Pod Security level."""
    security: Json = {
        "runAsNonRoot": True,
        "allowPrivilegeEscalation": False,
        "readOnlyRootFilesystem": True,
        "capabilities": {"drop": ["ALL"]},
        "seccompProfile": {"type": "RuntimeDefault"},
    }
    if pod.security_context.run_as_user == 0:  # Or the kubelet would refuse to start it.
        security["runAsUser"] = _IMAGE_USER
    return security


def rights_to_read(job: Container, pod: Pod, way: OutsideStacks) -> Json:
    """Return what to add to `least_rights` so that the agent can read the job's stacks."""
    if way is OutsideStacks.PTRACE:
        capabilities = {"drop": ["ALL"], "add": ["SYS_PTRACE"]}
        return {"runAsNonRoot": False, "runAsUser": 0, "capabilities": capabilities}
    inherited = pod.security_context.model_dump(by_alias=True)
    identity = inherited | job.security_context.model_dump(by_alias=True, exclude_none=True)
    if not identity["runAsUser"] or identity["runAsGroup"] is None:
        raise ManifestError(
            f"{way} needs {job.name} to have a runAsUser other than 0, and a runAsGroup; "
            f"set those, or give --outside-stacks the value {OutsideStacks.PTRACE}"
        )
    return identity
