"""`xbaton inject` on the kinds of operators, judged by the pods that the operators then make."""

import copy
import json

import pytest
import yaml

from tests.support.operators import KINDS, MORE_KINDS, manifests_of, pods_of
from tests.support.pods import (
    flags_of,
    injected,
    injected_all,
    named,
    pod_of,
    run_inject,
    sidecar_of,
    variables_of,
)

TEMPLATE = {"spec": pod_of()["spec"]}
PYTHONPATH = {"name": "PYTHONPATH", "value": "/app"}


def has_sidecar(pod):
    return any(each["name"] == "xbaton-agent" for each in pod["spec"].get("initContainers", []))


def has_hook(pod):
    job = pod["spec"]["containers"][0]
    return "/xbaton/hook" in str([job.get("command"), job.get("args"), job.get("env")])


def errors_of(manifests, *flags):
    result = run_inject("\n---\n".join(map(json.dumps, manifests)), "--image=x", *flags)
    return result.exit_code, result.stderr


def replica(job, name):
    return job["spec"]["mpiReplicaSpecs"][name]["template"]["spec"]["containers"][0]


def node_of(runtime):
    node = named(runtime["spec"]["template"]["spec"]["replicatedJobs"], "node")
    return node["template"]["spec"]["template"]["spec"]["containers"][0]


@pytest.mark.parametrize("flags", [[], ["--pythonpath="]], ids=["command", "variable"])
@pytest.mark.parametrize("kind", [*KINDS, *MORE_KINDS])
def test_just_the_pods_that_train_get_the_sidecar_and_the_hook(kind, flags):
    manifests = manifests_of(kind, replicas=3)
    once = injected_all(manifests, *flags)
    pods = pods_of(once)

    assert sum(map(has_sidecar, pods)) == 3
    assert [has_hook(pod) for pod in pods] == [has_sidecar(pod) for pod in pods]
    assert injected_all(once, *flags) == once
    assert errors_of(manifests, *flags) == (0, "")


@pytest.mark.parametrize("kind", ["TrainJob", "MPIJob", "RayCluster"])
def test_yaml_gives_what_json_gives(kind):
    printed = run_inject(yaml.safe_dump_all(manifests_of(kind)), "--image=xbaton:test").stdout
    assert list(yaml.safe_load_all(printed)) == injected_all(manifests_of(kind))


@pytest.mark.parametrize("command", [(), ("prepare",)])
def test_ray_still_starts_after_the_hook_is_exported(command):
    manifests = manifests_of("RayCluster", command=command)
    for before, after in zip(pods_of(manifests), pods_of(injected_all(manifests)), strict=True):
        (old,), (new,) = (pod["spec"]["containers"][0]["args"] for pod in (before, after))
        assert new.startswith(" export PYTHONPATH=")
        assert new.endswith(old)
    undone = injected_all(injected_all(manifests), "--pythonpath=")
    assert undone == injected_all(manifests, "--pythonpath=")


@pytest.mark.parametrize(
    ("script", "annotations"),
    [("ray start --head", {}), ("./start", {"ray.io/overwrite-container-cmd": "true"})],
)
def test_a_command_that_ray_keeps_is_wrapped_like_any_other(script, annotations):
    (cluster,) = manifests_of("RayCluster", replicas=1)
    template = cluster["spec"]["headGroupSpec"]["template"]
    template["metadata"] = {"annotations": annotations}
    template["spec"]["containers"][0] |= {"command": ["bash", "-lc"], "args": [script]}
    (head,) = pods_of([injected(cluster)])
    job = head["spec"]["containers"][0]

    assert (job["command"][0], job["command"][-2:], job["args"]) == (
        "bash",
        ["bash", "-lc"],
        [script],
    )
    assert has_hook(head)


@pytest.mark.parametrize(("kind", "key"), [("RayCluster", None), ("RayJob", "rayClusterSpec")])
def test_ray_also_keeps_the_commands_of_an_object_with_that_annotation(kind, key):
    (job,) = manifests_of(kind, replicas=1)
    job["metadata"]["annotations"] = {"ray.io/overwrite-container-cmd": "true"}
    cluster = job["spec"].get(key, job["spec"])
    del cluster["workerGroupSpecs"]
    template = cluster["headGroupSpec"]["template"]
    template["spec"]["containers"][0]["command"] = ["bash", "-c", "$KUBERAY_GEN_RAY_START_CMD"]
    head = pods_of([injected(job)])[0]
    assert (head["spec"]["containers"][0]["command"][0], has_hook(head)) == ("bash", True)


def test_an_mpi_worker_keeps_the_sshd_that_the_operator_would_give_it():
    _, worker = pods_of(injected_all(manifests_of("MPIJob", replicas=1)))
    sshd, option, *rest = worker["spec"]["containers"][0]["command"]
    assert (sshd, option.split("=")[0], rest) == ("/usr/sbin/sshd", "-oForceCommand", ["-De"])


def test_an_sshd_behind_the_images_entry_point_stays_behind_it():
    (job,) = manifests_of("MPIJob")
    replica(job, "Worker")["args"] = ["/usr/sbin/sshd", "-De"]
    worker = replica(injected(job), "Worker")
    assert ("command" in worker, worker["args"][1].split("=")[0]) == (False, "-oForceCommand")


def test_a_worker_of_the_first_mpi_operator_gets_no_sshd():
    (job,) = manifests_of("MPIJob")
    job["apiVersion"] = "kubeflow.org/v1"
    worker = replica(injected(job, "--pythonpath="), "Worker")
    assert ("command" in worker, variables_of(worker)["PYTHONPATH"]) == (False, "/xbaton/hook")
    assert errors_of([job])[0] == 3


def test_an_mpi_launcher_passes_the_hook_on_with_its_pythonpath():
    (job,) = manifests_of("MPIJob", command=["-x", "PYTHONPATH", "python"])
    assert "passes that to the ranks in place of the hook" in errors_of([job])[1]
    assert replica(injected(job, "--pythonpath="), "Launcher") == replica(job, "Launcher")

    replica(job, "Launcher")["env"] = [PYTHONPATH]
    assert variables_of(replica(injected(job), "Launcher")) == {"PYTHONPATH": "/xbaton/hook:/app"}


def test_an_mpi_launcher_that_is_a_worker_gets_the_sidecar():
    (job,) = manifests_of("MPIJob")
    job["spec"]["runLauncherAsWorker"] = True
    assert all(map(has_sidecar, pods_of([injected(job)])))


def test_the_master_of_volcanos_mpi_plugin_gets_no_sidecar():
    (job,) = manifests_of("VolcanoJob")
    job["spec"]["plugins"]["mpi"] = []
    assert [has_sidecar(pod) for pod in pods_of([injected(job)])] == [False, True]


def test_a_train_job_without_its_runtime_says_how_to_get_that():
    runtime, job = manifests_of("TrainJob")
    advice = "kubectl get TrainingRuntime train -o yaml"
    runtime["metadata"]["namespace"] = "other"
    for manifests, status in ([job], 2), ([runtime, job], 3):
        assert errors_of(manifests)[0] == status
        assert advice in errors_of(manifests)[1]


def test_a_runtime_alone_warns_of_the_jobs_that_replace_its_command():
    runtime, job = manifests_of("TrainJob")
    assert "a TrainJob with a command of its own gets no hook" in errors_of([runtime])[1]
    assert has_hook(pods_of([injected(runtime, "--pythonpath="), job])[-1])


def test_a_train_jobs_fields_count_but_do_not_end_up_in_its_runtime():
    runtime, job = manifests_of("TrainJob")
    limits = {"cpu": 8, "memory": "8Gi", "google.com/tpu": 4}
    job["spec"]["trainer"] |= {"env": [PYTHONPATH], "resourcesPerNode": {"limits": limits}}
    manifests = injected_all([runtime, job])
    pod, node = pods_of(manifests)[-1], node_of(manifests[0])

    assert variables_of(pod["spec"]["containers"][0])["PYTHONPATH"] == "/xbaton/hook:/app"
    assert sidecar_of(pod)["resources"] == {"limits": {"cpu": "500m", "memory": "2048Mi"}}
    assert flags_of(pod)["--listen"] == "0.0.0.0:28471"
    assert variables_of(node) == {"XBATON_SOCKET": "/xbaton/agent.sock"}
    assert node.keys() - node_of(runtime).keys() == {"env", "volumeMounts"}


def test_train_jobs_that_share_a_runtime_all_get_the_hook():
    runtime, plain = manifests_of("TrainJob", command=())
    with_path, with_command = copy.deepcopy(plain), copy.deepcopy(plain)
    with_path["spec"]["trainer"]["env"] = [PYTHONPATH]
    with_command["spec"]["trainer"]["command"] = ["torchrun"]
    runtime, *jobs = injected_all([runtime, plain, with_command, with_path])
    assert [has_hook(pods_of([runtime, job])[-1]) for job in jobs] == [True] * 3


def test_the_command_by_which_the_operator_knows_torchtune_is_kept():
    manifests = manifests_of("TrainJob", command=["tune", "run"])
    assert errors_of(manifests)[0] == 3
    for flag in "--pythonpath=", "--target=localhost:9012":
        assert injected_all(manifests, flag)[1] == manifests[1]


def test_the_nodes_of_an_mpi_runtime_are_hooked_through_their_sshd():
    runtime, _ = manifests_of("TrainJob")
    runtime["spec"]["mlPolicy"] = {"mpi": {"mpiImplementation": "OpenMPI"}}
    node_of(runtime)["command"] = ["/usr/sbin/sshd"]
    assert node_of(injected(runtime))["command"][1].startswith("-oForceCommand=")


def unknown(**fields):
    return {"apiVersion": "example.org/v1", "kind": "Run", "metadata": {"name": "r"}, **fields}


def test_the_templates_of_an_unknown_kind_are_found_with_a_warning():
    run = unknown(spec={"roles": [{"name": "actor", "podTemplate": TEMPLATE}]})
    assert injected(run)["spec"]["roles"][0]["podTemplate"]["spec"] == injected(pod_of())["spec"]
    assert "Run r: its kind is unknown" in errors_of([run])[1]


def test_a_known_kind_inside_an_unknown_one_is_treated_as_itself():
    (job,) = manifests_of("MPIJob")
    wrapper = unknown(spec={"components": [{"template": job}]})
    assert injected(wrapper)["spec"]["components"][0]["template"] == injected(job)


@pytest.mark.parametrize(
    "fields",
    [
        {"spec": {"versions": [{"schema": {"default": {"template": TEMPLATE}}}]}},
        {"spec": {"template": {"spec": {"containers": {"type": "array"}}}}},
        {"spec": {"template": {"spec": {"containers": [{"name": "only a patch"}]}}}},
        {"spec": {"rules": [{"mutate": {"spec": {"template": TEMPLATE}}}]}},
        {"spec": {"podTemplateOverrides": [TEMPLATE]}},
        {"spec": TEMPLATE["spec"]},
        {"status": {"template": TEMPLATE}},
    ],
)
def test_what_only_looks_like_a_template_is_left_alone(fields):
    assert injected_all([unknown(**fields), pod_of()])[0] == unknown(**fields)


def test_a_fault_is_named_with_its_template():
    (job,) = manifests_of("MPIJob")
    replica(job, "Worker")["env"] = "A=1"
    assert "MPIJob train/Worker: containers.0.env: input should be" in errors_of([job])[1]
