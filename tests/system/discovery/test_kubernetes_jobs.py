"""Finding jobs in a real API server. No operator runs, so `support.operators` makes the pods."""

from itertools import count

import pytest

from tests.support.operators import KINDS, manifests_of, pods_of
from tests.support.waiting import wait_for
from xbaton._discovery import kubernetes
from xbaton._discovery.members import DiscoveryError
from xbaton._discovery.queries import Kubernetes
from xbaton._inject.admitting import review_pod
from xbaton._inject.sidecar import Sidecar
from xbaton_core.rpc.tenants import secret_name

pytestmark = pytest.mark.heavy

RBAC = "/apis/rbac.authorization.k8s.io/v1"
SIDECAR = Sidecar(
    image="xbaton",
    port=9471,
    targets=(),
    token_secret=secret_name("key"),
    tls_secret=None,
    quota_bytes=10**9,
    memory_bytes=1 << 30,
)
_numbers = count(1)


@pytest.fixture
def plane(control_plane, tmp_path, monkeypatch):
    monkeypatch.setenv("KUBECONFIG", str(control_plane.kubeconfig(tmp_path / "kubeconfig")))
    return control_plane


def new_namespace(plane, **labels):
    metadata = {"name": f"team{next(_numbers)}", "labels": labels}
    plane.call("POST", "/api/v1/namespaces", {"metadata": metadata})
    return metadata["name"]


def run(plane, pods, *, sidecar=True):
    for pod in pods:
        review = review_pod(pod, SIDECAR, allow_outside_stacks=False)
        path = f"/api/v1/namespaces/{pod['metadata']['namespace']}/pods"
        plane.call("POST", path, (sidecar and review.patched) or pod)
        status = {"phase": "Running", "podIP": f"127.0.3.{next(_numbers)}"}
        plane.call("PATCH", f"{path}/{pod['metadata']['name']}/status", {"status": status})


def test_each_operators_pods_are_found_as_one_ranked_job(plane):
    namespace = new_namespace(plane)
    for kind in KINDS:
        run(plane, pods_of(manifests_of(kind, kind.lower(), namespace)))
    run(plane, pods_of(manifests_of("PyTorchJob", "unwatched", namespace)), sidecar=False)

    jobs = kubernetes.find_jobs(Kubernetes(namespace=namespace))
    assert {
        (job.kind, job.name): [each.rank for each in job.found.members if each.rank is not None]
        for job in jobs
    } == {
        ("PyTorchJob", "pytorchjob"): [0, 1],
        ("JobSet", "trainjob"): [0, 1],
        ("MPIJob", "mpijob"): [0, 1],
        ("LeaderWorkerSet", "leaderworkerset"): [0, 1],
        ("RayCluster", "raycluster"): [0],
        ("VolcanoJob", "volcanojob"): [0, 1],
    }
    members = [member for job in jobs for member in job.found.members]
    assert {(each.address.split(":")[1], each.token_of, each.absence) for each in members} == {
        ("9471", f"namespace/{namespace}", None)
    }


def test_a_job_that_restarts_at_another_size_keeps_its_key_and_shows_a_missing_sidecar(plane):
    query = Kubernetes(namespace=(namespace := new_namespace(plane)))
    run(plane, pods_of(manifests_of("JobSet", "train", namespace)))
    (before,) = kubernetes.find_jobs(query)
    plane.call("DELETE", f"/api/v1/namespaces/{namespace}/pods?gracePeriodSeconds=0")
    assert kubernetes.find_jobs(query) == []

    pods = pods_of(manifests_of("JobSet", "train", namespace, replicas=3))
    run(plane, pods[:2])
    run(plane, pods[2:], sidecar=False)
    (after,) = kubernetes.find_jobs(query)
    assert after.key == before.key
    assert [(each.rank, each.absence.code) for each in after.found.absent] == [
        (2, "pod_without_sidecar")
    ]


@pytest.mark.parametrize("max_to_ask", [1, 2])
def test_a_namespace_selector_finds_the_same_by_either_listing(plane, monkeypatch, max_to_ask):
    monkeypatch.setattr(kubernetes, "_MAX_NAMESPACES_TO_ASK", max_to_ask)
    chosen = [new_namespace(plane, listing=str(max_to_ask)) for _ in range(2)]
    for namespace in *chosen, new_namespace(plane):
        run(plane, pods_of(manifests_of("PyTorchJob", "train", namespace)))
    query = Kubernetes(namespace_selector=f"listing={max_to_ask}")

    assert {job.key[0] for job in kubernetes.find_jobs(query)} == set(chosen)
    members = kubernetes.find_pods(query).members
    assert {(each.namespace, each.pod, each.rank) for each in members} == {
        (namespace, *pod)
        for namespace in chosen
        for pod in (("train-master-0", 0), ("train-worker-0", 1))
    }
    assert kubernetes.find_jobs(Kubernetes(namespace_selector="listing=none")) == []


def test_each_right_that_a_namespace_selector_needs_is_named_in_turn(plane, tmp_path, monkeypatch):
    namespace = new_namespace(plane, rights="few")
    run(plane, pods_of(manifests_of("PyTorchJob", "train", namespace)))
    accounts = f"/api/v1/namespaces/{namespace}/serviceaccounts"
    plane.call("POST", accounts, {"metadata": {"name": "xbaton"}})
    plane.kubeconfig(tmp_path / "kubeconfig", token := plane.token_of(namespace, "xbaton"))
    query = Kubernetes(namespace_selector="rights=few")

    def allow_listing(resource):
        named = {"metadata": {"name": f"{namespace}-{resource}"}}
        rules = [{"apiGroups": [""], "resources": [resource], "verbs": ["list"]}]
        plane.call("POST", f"{RBAC}/clusterroles", {**named, "rules": rules})
        binding = {
            "roleRef": {"kind": "ClusterRole", **named["metadata"]},
            "subjects": [{"kind": "ServiceAccount", "name": "xbaton", "namespace": namespace}],
        }
        plane.call("POST", f"{RBAC}/clusterrolebindings", {**named, **binding})
        wait_for(lambda: plane.http("GET", f"/api/v1/{resource}", None, token).status == 200)

    with pytest.raises(DiscoveryError, match=r"list namespaces in the whole cluster.*ClusterRole"):
        kubernetes.find_jobs(query)
    allow_listing("namespaces")
    with pytest.raises(DiscoveryError, match=f"list pods in the namespace {namespace} is missing"):
        kubernetes.find_jobs(query)
    monkeypatch.setattr(kubernetes, "_MAX_NAMESPACES_TO_ASK", 0)
    with pytest.raises(DiscoveryError, match="list pods in the whole cluster is missing"):
        kubernetes.find_jobs(query)
    allow_listing("pods")
    assert [job.name for job in kubernetes.find_jobs(query)] == ["train"]
