"""What the admission webhook does to a pod."""

import copy
from dataclasses import dataclass, field

from xbaton._inject.documents import ManifestError
from xbaton._inject.pod import Json
from xbaton._inject.sidecar import AGENT, Sidecar
from xbaton._inject.workloads import Injection


@dataclass(frozen=True, slots=True)
class Review:
    patched: Json | None = None
    """The whole pod with the sidecar, or None if it is left alone."""
    refusal: str | None = None
    """Why it is left alone, and which annotation would help. None if nothing is wrong."""
    warnings: list[str] = field(default_factory=list)


def review_pod(pod: Json, sidecar: Sidecar, *, allow_outside_stacks: bool) -> Review:  # noqa: ARG001
    """Add the sidecar and the hook to a copy of a pod that has opted in, if that is safe."""
    opts_out = (pod["metadata"].get("labels") or {}).get("xbaton/inject") == "false"
    if opts_out or any(each["name"] == AGENT for each in pod["spec"].get("initContainers") or []):
        return Review()
    patched = copy.deepcopy(pod)
    injection = Injection(sidecar, (), None)
    try:
        injection.apply([{"apiVersion": "v1", "kind": "Pod", "spec": patched["spec"]}])
    except ManifestError as error:
        return Review(refusal=str(error))
    if injection.is_partial:
        return Review(refusal=injection.warnings[0])
    return Review(patched, warnings=injection.warnings)
