"""Which job each operator's pods belong to, and with which ranks."""

from itertools import count

import pytest

from tests.support.operators import manifests_of, pods_of
from xbaton._discovery.members import NotYetError
from xbaton._discovery.pod import Pod
from xbaton._discovery.pods import pods_as_jobs, pods_as_members
from xbaton._discovery.queries import Kubernetes
from xbaton_core.rpc.tenants import secret_name

ONE_NAMESPACE = Kubernetes(namespace="ml")
BY_LABEL = Kubernetes(namespace="ml", label_selector="app=train")
MANY_NAMESPACES = Kubernetes(namespace_selector="xbaton/inject=true")
INDEX = "batch.kubernetes.io/job-completion-index"
_numbers = count(1)


def started(pod, args=("--listen=0.0.0.0:8471",), secret="xbaton-agent"):
    """Give a pod the sidecar and an address, and drop the random end of its name."""
    metadata, number = pod["metadata"], next(_numbers)
    metadata["name"] = metadata.get("generateName", metadata["name"]).rstrip("-")
    pod["spec"]["initContainers"] = [{"name": "xbaton-agent", "args": list(args)}]
    pod["spec"]["volumes"] = [{"name": "xbaton-token", "secret": {"secretName": secret}}]
    pod["status"] = {"phase": "Running", "podIP": f"127.1.{number // 256}.{number % 256}"}
    return pod


def job(kind, edit=lambda _: None, **options):
    manifests = manifests_of(kind, **options)
    edit(manifests[-1]["spec"])
    return [started(each) for each in pods_of(manifests)]


def pod(name, owner=None, labels=None, namespace="ml", **sidecar):
    """`owner` is its controller's API version, kind and name."""
    metadata = {"name": name, "namespace": namespace, "labels": labels or {}, "uid": f"uid-{name}"}
    if owner:
        reference = dict(zip(("apiVersion", "kind", "name"), owner, strict=True))
        metadata["ownerReferences"] = [reference | {"controller": True}]
    return started({"metadata": metadata, "spec": {}}, **sidecar)


def indexed(name, size, labels=None):
    owner = "batch/v1", "Job", name
    return [pod(f"{name}-{i}", owner, {INDEX: str(i), **(labels or {})}) for i in range(size)]


def ended(pods, phase="Succeeded"):
    for each in pods:
        each["status"]["phase"] = phase
    return pods


def without_sidecar(*pods):
    for each in pods:
        del each["spec"]["initContainers"], each["spec"]["volumes"]


def jobs(pods, query=ONE_NAMESPACE):
    return pods_as_jobs(map(Pod.read, pods), query)


def found(pods, query=ONE_NAMESPACE):
    (only,) = jobs(pods, query)
    return only.found


def ranks(pods):
    return {each.pod.removeprefix("train-"): each.rank for each in found(pods).members}


@pytest.mark.parametrize(
    ("kind", "owner", "expected"),
    [
        ("PyTorchJob", "PyTorchJob", {"master-0": 0, "worker-0": 1}),
        ("JobSet", "JobSet", {"workers-0-0": 0, "workers-0-1": 1}),
        ("MPIJob", "MPIJob", {"worker-0": 0, "worker-1": 1, "launcher": None}),
        ("LeaderWorkerSet", "LeaderWorkerSet", {"0": 0, "0-1": 1}),
        ("RayCluster", "RayCluster", {"head": 0, "workers-worker": None}),
        ("VolcanoJob", "VolcanoJob", {"master-0": 0, "worker-0": 1}),
    ],
)
def test_an_operators_pods_are_one_job(kind, owner, expected):
    (only,) = jobs(job(kind))
    assert (only.key, only.kind, only.name) == (("ml", owner.lower(), "train"), owner, "train")
    assert only.tenant == "namespace/ml"
    assert ranks(job(kind)) == expected


@pytest.mark.parametrize(
    ("owner", "labels", "key"),
    [
        (None, {}, "pod/p"),
        (("batch/v1", "Job", "train"), {}, "job/train"),
        (("batch/v1", "Job", "nightly-29979000"), {}, "job/nightly-29979000"),
        (("apps/v1", "StatefulSet", "train"), {}, "statefulset/train"),
        (("apps.kruise.io/v1beta1", "StatefulSet", "train"), {}, "kruisestatefulset/train"),
        (("apps/v1", "ReplicaSet", "web-6d4b"), {"pod-template-hash": "6d4b"}, "deployment/web"),
        (("apps/v1", "ReplicaSet", "web-6d4b"), {}, "replicaset/web-6d4b"),
        (("example.com/v1", "Sweep", "lr"), {}, "sweep/lr"),
        (("batch/v1", "Job", "train"), {"xbaton/job": "ours"}, "pods/ours"),
        (("batch/v1", "Job", "train"), {"xbaton/job": ""}, "job/train"),
    ],
)
def test_a_job_is_named_after_its_top_owner(owner, labels, key):
    (only,) = jobs([pod("p", owner, labels)])
    assert only.key == ("ml", *key.split("/"))


def test_namesakes_of_other_kinds_or_namespaces_are_ranked_apart():
    pods = [*indexed("train", 2), *job("VolcanoJob"), *job("VolcanoJob", namespace="other")]
    assert {it.key: [m.rank for m in it.found.members] for it in jobs(pods, MANY_NAMESPACES)} == {
        ("ml", "job", "train"): [0, 1],
        ("ml", "volcanojob", "train"): [0, 1],
        ("other", "volcanojob", "train"): [0, 1],
    }


def test_owners_that_a_label_joins_are_ranked_one_after_another_while_they_run():
    ours = {"xbaton/job": "ours"}
    earlier_run = ended(indexed("a", 3, ours), "Failed")
    pods = [*indexed("c", 2, ours), *indexed("b", 1, ours), *earlier_run]
    assert ranks(pods) == {"b-0": 0, "c-0": 1, "c-1": 2}


def test_a_leader_worker_sets_groups_follow_each_other_even_with_a_pod_missing():
    pods = job("LeaderWorkerSet", lambda spec: spec.update(replicas=2))
    assert ranks(pods) == {"0": 0, "0-1": 1, "1": 2, "1-1": 3}
    assert ranks(pods[::2]) == {"0": 0, "1": 2}


def test_a_train_jobs_initializers_take_no_rank_and_are_not_missed():
    pods = job("TrainJob")
    nodes = {"node-0-0": 0, "node-0-1": 1}
    assert ranks(pods) == nodes | {"dataset-initializer-0-0": None, "model-initializer-0-0": None}
    ended(pods[:1])
    without_sidecar(pods[1])
    assert (ranks(pods), found(pods).warnings) == (nodes, ())


def job_set(*replicated):
    """Each replicated Job is given as its name, its number of Jobs and their size."""

    def edit(spec):
        template = spec["replicatedJobs"][0]["template"]["spec"]
        spec["replicatedJobs"] = [
            {"name": name, "replicas": n, "template": {"spec": template | {"completions": size}}}
            for name, n, size in replicated
        ]

    return job("JobSet", edit)


def test_a_job_sets_earlier_step_takes_no_rank_once_it_has_succeeded():
    pods = job_set(("download", 1, 1), ("slice", 1, 2))
    first_try = ended(job_set(("download", 1, 1)), "Failed")
    first_try[0]["metadata"]["name"] = "first-try"
    ended(pods[:1])
    assert ranks([*first_try, *pods]) == {"slice-0-0": 0, "slice-0-1": 1}


def test_a_job_sets_ranks_hold_while_its_jobs_end_or_are_made_anew():
    pods = job_set(("z", 3, 2), ("a", 1, 1))
    ended(pods[:2])
    del pods[4:6], pods[1]
    assert ranks(pods) == {"z-1-0": 2, "z-1-1": 3, "a-0-0": 6}


@pytest.mark.parametrize("kind", ["PyTorchJob", "VolcanoJob"])
def test_a_master_that_has_succeeded_keeps_its_rank(kind):
    pods = job(kind)
    ended(pods[:1])
    assert ranks(pods) == {"worker-0": 1}


def test_the_operators_rank_holds_while_the_master_is_gone_but_a_templates_does_not():
    workers = job("PyTorchJob", replicas=3)[1:]
    assert ranks(workers) == {"worker-0": 1, "worker-1": 2}
    for each in workers:
        each["spec"]["containers"][0]["env"] = [{"name": "RANK", "value": "7"}]
    assert ranks(workers) == {"worker-0": 0, "worker-1": 1}


@pytest.mark.parametrize("first_label", [0, 1])
def test_an_mpi_launcher_that_is_a_worker_comes_first(first_label):
    launcher, *workers = pods = job("MPIJob")
    launcher["spec"]["containers"][0]["env"] = []
    for index, each in enumerate(workers, first_label):
        each["metadata"]["labels"]["training.kubeflow.org/replica-index"] = str(index)
    assert ranks(pods) == {"launcher": 0, "worker-0": 1, "worker-1": 2}


def test_volcanos_mpi_master_takes_no_rank():
    pods = job("VolcanoJob")
    pods[0]["spec"]["containers"][0]["env"].append({"name": "MPI_HOST", "value": "worker-0"})
    assert ranks(pods) == {"worker-0": 0, "master-0": None}


@pytest.mark.parametrize("phase", ["Succeeded", "Failed"])
def test_a_job_whose_pods_have_all_finished_is_gone(phase):
    assert jobs(ended(job("PyTorchJob"), phase)) == []


def test_a_job_whose_pods_are_terminating_is_still_there():
    pods = job("PyTorchJob")
    for each in pods:
        each["metadata"]["deletionTimestamp"] = "2026-01-01T00:00:00Z"
    assert [each.absence.code for each in found(pods).members] == ["pod_terminating"] * 2


def test_only_a_selector_in_one_namespace_finds_jobs_without_the_sidecar():
    without_sidecar(*(pods := job("PyTorchJob")))
    assert len(found(pods, BY_LABEL).addresses) == 2
    selective = Kubernetes(namespace_selector="team", label_selector="app=train")
    assert [jobs(pods, query) for query in (ONE_NAMESPACE, selective)] == [[], []]
    with pytest.raises(NotYetError, match="no pod with the sidecar matches"):
        pods_as_members(map(Pod.read, pods), MANY_NAMESPACES)


@pytest.mark.parametrize(
    ("pods", "rank"), [(job("PyTorchJob"), 0), (job("PyTorchJob"), 1), (job_set(("tpu", 2, 1)), 1)]
)
def test_a_rank_without_the_sidecar_is_absent(pods, rank):
    without_sidecar(pods[rank])
    (absent,) = found(pods).absent
    assert (absent.rank, absent.absence.code) == (rank, "pod_without_sidecar")


def test_a_pod_without_the_sidecar_is_only_warned_of_if_it_opted_out_or_may_not_train():
    pods = job_set(("workers", 1, 2), ("tensorboard", 1, 1))
    pods[1]["metadata"]["labels"]["xbaton/inject"] = "false"
    without_sidecar(*pods[1:])
    assert ranks(pods) == {"workers-0-0": 0}
    assert found(pods).warnings == (
        "left out: 2 pods without the sidecar (train-tensorboard-0-0, train-workers-0-1)",
    )


@pytest.mark.parametrize("query", [ONE_NAMESPACE, BY_LABEL])
def test_an_mpi_launcher_without_the_sidecar_is_not_missed(query):
    pods = job("MPIJob")
    without_sidecar(pods[0])
    assert ([m.rank for m in found(pods, query).members], found(pods, query).warnings) == (
        [0, 1],
        (),
    )


@pytest.mark.parametrize(
    ("args", "port"),
    [
        (["--listen=0.0.0.0:9471", "--target=localhost:9012"], 9471),
        (["--listen", "[::]:9471"], 9471),
        (["--listen=0.0.0.0:$(PORT)"], 8000),
        (["--listen=0.0.0.0:65536"], 8000),
        (["--listen=0.0.0.0:947100"], 8000),
        ([], 8000),
    ],
)
def test_the_port_is_the_sidecars_or_else_the_querys(args, port):
    (address,) = found([pod("p", args=args)], Kubernetes(namespace="ml", port=8000)).addresses
    assert address.endswith(f":{port}")


@pytest.mark.parametrize(
    ("secret", "query", "tenant"),
    [
        ("xbaton-agent", ONE_NAMESPACE, None),
        (secret_name("key"), ONE_NAMESPACE, "namespace/ml"),
        ("xbaton-agent", MANY_NAMESPACES, "namespace/ml"),
    ],
)
def test_the_shared_token_is_only_for_a_named_namespaces_pods_that_ask_for_it(
    secret, query, tenant
):
    (member,) = found([pod("p", secret=secret)], query).members
    assert (member.token_of, member.namespace, member.pod_uid) == (tenant, "ml", "uid-p")


def test_pods_of_one_name_in_two_namespaces_are_two_members():
    pods = [pod("p", namespace=name) for name in ("a", "b")]
    members = pods_as_members(map(Pod.read, ended(pods, "Pending")), MANY_NAMESPACES).members
    assert [each.address for each in members] == ["p.a:8471", "p.b:8471"]


def test_an_earlier_jobs_failed_pods_are_no_gaps_in_the_one_that_runs():
    pods = [*ended(indexed("before", 3), "Failed"), *indexed("now", 1)]
    members = pods_as_members(map(Pod.read, pods), BY_LABEL)
    assert [each.pod for each in members.members] == ["now-0"]
    assert members.warnings == ("left out: 3 finished pods",)


@pytest.mark.parametrize("index", ["", "-1", "²", "9" * 5000, "999999999"])
def test_a_pod_with_absurd_labels_gets_no_rank(index):
    labels = {INDEX: index, "jobset.sigs.k8s.io/job-index": "999999999"}
    odd = pod("odd", ("", "K" * 5000, "n" * 5000), labels)
    del odd["status"]
    ours, theirs = jobs([odd, *indexed("train", 2)])
    assert [each.rank for each in ours.found.members] == [0, 1]
    assert ([each.rank for each in theirs.found.members], len(theirs.name)) == ([None], 253)
