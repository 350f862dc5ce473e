"""Which pods become hosts, and with which ranks. tests/system/discovery has a real API server."""

import pytest

from xbaton._discovery.members import NotYetError
from xbaton._discovery.pod import Pod
from xbaton._discovery.pods import pods_as_members
from xbaton._discovery.queries import parse_query

INDEX = "batch.kubernetes.io/job-completion-index"
UNSCHEDULABLE = {"type": "PodScheduled", "status": "False", "reason": "Unschedulable"}
CANNOT_PULL = {"state": {"waiting": {"reason": "ImagePullBackOff"}}}


def pod(name, index=None, ip=None, labels=None, metadata=None, **status):
    labels = {**({} if index is None else {INDEX: str(index)}), **(labels or {})}
    return {
        "metadata": {"name": name, "namespace": "ml", "labels": labels, **(metadata or {})},
        "spec": {"nodeName": f"node-of-{name}"},
        "status": {"phase": "Running", **({"podIP": ip} if ip else {}), **status},
    }


def find(*pods):
    return pods_as_members(map(Pod.read, pods), parse_query("k8s://ml/app=train"))


def ranks(*pods):
    return [(member.pod, member.rank) for member in find(*pods).members]


def test_sets_of_pods_are_ranked_one_after_another():
    def in_set(number):
        return {"jobset.sigs.k8s.io/job-global-index": str(number)}

    pods = (
        pod("a", 0, labels=in_set(10)),
        pod("b", 1, labels=in_set(9)),
        pod("c", 0, labels=in_set(9)),
    )
    assert ranks(*pods) == [("c", 0), ("b", 1), ("a", 2)]


def test_kubeflows_workers_come_right_after_their_master():
    def replica(role, index):
        labels = {"replica-type": role, "replica-index": str(index)}
        return pod(
            f"{role}{index}", labels={f"training.kubeflow.org/{k}": v for k, v in labels.items()}
        )

    pods = replica("evaluator", 0), replica("worker", 0), replica("master", 0)
    assert ranks(*pods) == [("master0", 0), ("worker0", 1), ("evaluator0", 2)]


def test_pods_without_an_index_come_last_with_10_after_9():
    assert ranks(pod("x10"), pod("x9"), pod("z", 3)) == [("z", 3), ("x9", None), ("x10", None)]


@pytest.mark.parametrize(
    ("details", "absence"),
    [
        ({"phase": "Pending", "conditions": [UNSCHEDULABLE]}, "is pending (Unschedulable)"),
        ({"phase": "Pending", "containerStatuses": [CANNOT_PULL]}, "is pending (ImagePullBackOff)"),
        ({"phase": "Failed", "reason": "Evicted"}, "failed (Evicted), and none has replaced it"),
        ({"metadata": {"deletionTimestamp": "2026-01-01T00:00:00Z"}}, "is terminating"),
        ({"ip": None}, "has no IP address"),
        ({"ip": "127.0.0.5"}, "shares 127.0.0.5:8471 with the pod w0"),
    ],
)
def test_a_pod_that_cannot_be_captured_is_reported_and_never_contacted(details, absence):
    found = find(pod("w0", 0, "127.0.0.5"), pod("w1", 1, **{"ip": "127.0.0.6", **details}))
    assert absence in str(found.members[1].absence)
    assert found.addresses == ("127.0.0.5:8471",)


def test_a_pod_that_succeeded_or_was_replaced_is_left_out():
    finished = pod("w0-before", 0, "127.0.0.5", phase="Failed"), pod("w1", 1, phase="Succeeded")
    found = find(*finished, pod("w0", 0, "127.0.0.5"))
    assert [member.pod for member in found.members] == ["w0"]
    assert found.warnings == ("left out: 2 finished pods",)


def test_with_only_finished_pods_waiting_could_help():
    with pytest.raises(NotYetError, match="no pod matches, except 1 that finished"):
        find(pod("w0", 0, phase="Succeeded"))
