"""A real API server's own rules admit a reviewed pod wherever they admit the original."""

import secrets

import pytest

from tests.support.pods import annotated, pod_of, reviewed

pytestmark = pytest.mark.heavy

RESTRICTED = {
    "runAsUser": 1000,
    "runAsGroup": 100,
    "runAsNonRoot": True,
    "allowPrivilegeEscalation": False,
    "capabilities": {"drop": ["ALL"]},
    "seccompProfile": {"type": "RuntimeDefault"},
}


@pytest.fixture
def namespace(control_plane):
    """The URL path of a namespace that enforces the restricted Pod Security level."""
    labels = {"pod-security.kubernetes.io/enforce": "restricted"}
    metadata = {"name": f"n{secrets.token_hex(4)}", "labels": labels}
    control_plane.call("POST", "/api/v1/namespaces", {"metadata": metadata})
    return f"/api/v1/namespaces/{metadata['name']}"


def test_a_limit_range_that_the_job_just_fits_admits_the_sidecar(control_plane, namespace):
    limits = {"cpu": "400m", "memory": "1Gi", "ephemeral-storage": "1Gi"}
    rule = {"type": "Container", "max": limits, "min": {"cpu": "100m", "memory": "256Mi"}}
    rule["maxLimitRequestRatio"] = {"cpu": "2", "memory": "2"}
    limit_range = {"metadata": {"name": "small"}, "spec": {"limits": [rule]}}
    control_plane.call("POST", f"{namespace}/limitranges", limit_range)
    pod = pod_of({"securityContext": RESTRICTED, "resources": {"requests": {"cpu": "200m"}}})
    defaulted = control_plane.call("POST", f"{namespace}/pods?dryRun=All", pod)
    patched = pod | {"spec": reviewed(defaulted).patched["spec"]}

    stored = control_plane.call("POST", f"{namespace}/pods?fieldValidation=Strict", patched)
    assert stored["status"]["qosClass"] == defaulted["status"]["qosClass"] == "Burstable"


@pytest.mark.parametrize(("way", "status"), [("same-user", 201), ("ptrace", 403)])
def test_only_the_same_user_meets_the_restricted_level(control_plane, namespace, way, status):
    pod = annotated(pod_of({"securityContext": RESTRICTED}), outside_stacks=way)
    patched = reviewed(pod, allow_outside_stacks=True).patched
    path = f"{namespace}/pods?fieldValidation=Strict"
    assert control_plane.http("POST", path, patched).status == status
