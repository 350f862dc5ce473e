"""What the webhook does to pods that nobody has reviewed."""

import copy

import pytest

from tests.support.operators import KINDS, MORE_KINDS, manifests_of, pods_of
from tests.support.pods import (
    annotated,
    flags_of,
    injected,
    named,
    pod_of,
    reviewed,
    sidecar_of,
    variables_of,
)
from xbaton._inject.admitting import Review

NO_COMMAND = {"command": None}
FROM_ELSEWHERE = {"env": [{"name": "PYTHONPATH", "valueFrom": {"configMapKeyRef": {}}}]}
ENV_FROM = {"envFrom": [{"configMapRef": {"name": "settings"}}]}
USER = {"runAsUser": 1000, "runAsGroup": 100}


def job_of(pod):
    return pod["spec"]["containers"][0]


def port_of(pod):
    return int(flags_of(reviewed(pod).patched)["--listen"].rpartition(":")[2])


def limited(limits, **requests):
    return pod_of({"resources": {"limits": limits, "requests": requests}})


@pytest.mark.parametrize("kind", [*KINDS, *MORE_KINDS])
def test_just_the_pods_that_train_are_edited_and_only_once(kind):
    pods = pods_of(manifests_of(kind, replicas=3))
    given = copy.deepcopy(pods)
    reviews = [reviewed(pod) for pod in pods]
    patched = [each.patched for each in reviews if each.patched]

    assert pods == given
    assert [(each.refusal, each.warnings) for each in reviews] == [(None, [])] * len(pods)
    assert [sidecar_of(pod)["restartPolicy"] for pod in patched] == ["Always"] * 3
    assert [reviewed(pod) for pod in patched] == [Review()] * 3


@pytest.mark.parametrize("kind", ["MPIJob", "RayJob"])
def test_a_proxy_that_a_mesh_has_put_first_changes_no_pods_role(kind):
    def meshed(pod):
        proxy = {"name": "linkerd-proxy"}
        return pod and pod | {"spec": pod["spec"] | {"containers": [proxy, job_of(pod)]}}

    for pod in pods_of(manifests_of(kind)):
        assert reviewed(meshed(pod)) == Review(meshed(reviewed(pod).patched))


def test_it_does_what_the_command_does():
    assert reviewed(pod_of()).patched == injected(pod_of())


def test_what_a_later_webhook_added_is_left_alone():
    pod = reviewed(pod_of()).patched
    pod["spec"]["containers"].insert(0, {"name": "proxy", "command": ["envoy"]})
    pod["spec"]["containers"][1]["command"].insert(0, "/vault/vault-env")
    assert reviewed(pod) == Review()


def test_a_restart_policy_that_an_old_webhook_dropped_is_restored():
    pod = reviewed(pod_of()).patched
    broken = copy.deepcopy(pod)
    del sidecar_of(broken)["restartPolicy"]
    assert reviewed(broken) == Review(pod)


@pytest.mark.parametrize(
    "metadata",
    [
        {"labels": {"xbaton/inject": "false"}},
        {"annotations": {"kubernetes.io/config.mirror": "hash"}},
        {"labels": {"volcano.sh/task-spec": "mpimaster"}},
        {"labels": {"ray.io/node-type": "redis-cleanup"}},
    ],
)
def test_some_pods_are_passed_over_in_silence(metadata):
    assert reviewed(pod_of() | {"metadata": metadata}) == Review()


@pytest.mark.parametrize(
    ("command", "starter"),
    [
        (["/usr/bin/bash", "-lc"], "/usr/bin/bash"),
        (["sh", "train.sh"], "sh"),
        (["/opt/conda/bin/python3.11", "train.py", "-I"], "/opt/conda/bin/python3.11"),
        (["python", "-mIPython"], "python"),
        (["torchrun", "--nnodes=$(SIZE)"], "/xbaton-exec/exec"),
        (["$(PYTHON)"], "/xbaton-exec/exec"),
    ],
)
@pytest.mark.parametrize("hidden", [{}, FROM_ELSEWHERE, ENV_FROM])
def test_an_unseen_pythonpath_is_extended_by_a_program_that_must_exist(command, starter, hidden):
    job = job_of(reviewed(pod_of({"command": command, **hidden})).patched)
    assert (job["command"][0], job["command"][-len(command) :]) == (starter, command)
    assert job["env"][:-1] == hidden.get("env", [])


def test_an_annotation_serves_a_container_without_a_command():
    review = reviewed(annotated(pod_of(NO_COMMAND | ENV_FROM), pythonpath="/app"))
    assert variables_of(job_of(review.patched))["PYTHONPATH"] == "/xbaton/hook:/app"
    assert "replaces any PYTHONPATH of its envFrom" in review.warnings[0]


@pytest.mark.parametrize(
    ("command", "advice"),
    [
        (["sleep", "365d"], "give the annotation xbaton/pythonpath"),
        (["sh", "-c", "mkdir -p /var/run/sshd; /usr/sbin/sshd -D;"], "make sshd its command"),
        (["bash", "-c", "service ssh start && sleep infinity"], "make sshd its command"),
        (["bash", "-c", "export PYTHONPATH=/app; echo $PYTHONPATH"], "add :$PYTHONPATH"),
        (["env", "PYTHONPATH=.", "python", "train.py"], "add :$PYTHONPATH"),
    ],
)
def test_ranks_that_will_lack_the_hook_show_in_the_stored_pod_too(command, advice):
    review = reviewed(pod_of({"command": command}))
    assert advice in review.gap
    assert review.warnings == [review.gap]
    assert reviewed(review.patched) == Review(gap=review.gap)


@pytest.mark.parametrize("value", ["$(pwd -P):$PYTHONPATH", '"${PYTHONPATH}:."', "/xbaton/hook:."])
def test_a_command_may_extend_pythonpath(value):
    assert reviewed(pod_of({"command": ["sh", "-c", f"PYTHONPATH={value} python"]})).gap is None


def test_a_pod_that_idles_has_no_gap_once_its_pythonpath_is_known():
    assert reviewed(annotated(pod_of({"command": ["sleep", "365d"]}), pythonpath="")).gap is None


def test_a_target_is_enough_to_record():
    review = reviewed(annotated(pod_of(NO_COMMAND), target="localhost:9012"))
    assert flags_of(review.patched)["--target"] == "localhost:9012"
    assert "gets no hook" in review.warnings[0]


@pytest.mark.parametrize(
    ("pod", "advice"),
    [
        (pod_of(NO_COMMAND), "give the annotation xbaton/pythonpath with the image's own"),
        (pod_of(NO_COMMAND | ENV_FROM), "PYTHONPATH of its envFrom or its image"),
        (pod_of(NO_COMMAND | FROM_ELSEWHERE), "as a plain value"),
        (pod_of({"command": ["python", "-E", "x"]}), "python -E does not load it"),
        (pod_of({"command": ["/usr/sbin/sshd"]}), "name it with the annotation xbaton/container"),
        (pod_of({"env": [{"name": "XBATON_SOCKET", "value": "/s"}]}), "has an agent already"),
        (pod_of(os={"name": "windows"}), "Windows"),
        (pod_of(nodeSelector={"kubernetes.io/os": "windows"}), "Windows"),
        (pod_of(volumes=[{"name": "xbaton-spool"}]), "needs the name xbaton-spool"),
        (pod_of(initContainers=[{"name": "xbaton-hook"}]), "needs the name xbaton-hook"),
        (pod_of({"volumeMounts": [{"name": "v", "mountPath": "/xbaton-exec"}]}), "move it"),
        (limited({"memory": "128Mi"}), "give the annotation xbaton/memory"),
        (limited({"ephemeral-storage": "50Mi"}), "give the annotation xbaton/quota"),
        (
            annotated(pod_of({"ports": [{"containerPort": 9000}]}), port="9000"),
            "needs port 9000; give the agent another with the annotation xbaton/port",
        ),
        ({"spec": {"containers": []}}, "containers: list should have at least 1"),
        ({"metadata": {}}, "pod: it must be a mapping"),
    ],
)
def test_a_pod_with_no_safe_way_is_refused_with_what_would_help(pod, advice):
    review = reviewed(pod)
    assert review.patched is None
    assert advice in review.refusal


@pytest.mark.parametrize(
    ("name", "value", "cause"),
    [
        ("container", "nobody", "no container is named nobody; it has trainer"),
        ("container", " ", "it is empty"),
        ("port", "80", "'80' is no port from 1024"),
        ("port", "http", "'http' is no port"),
        ("target", "9012", "'9012' has no port"),
        ("quota", "0", "it must be more than 0"),
        ("memory", "lots", "'lots' is not a size"),
        ("memory", "1Mi", "the agent needs at least 256MiB"),
        ("outside-stacks", "true", "'true' is neither same-user nor ptrace"),
        ("image", "theirs", "it is unknown"),
        ("inject", "false", "it must be a label"),
    ],
)
def test_a_bad_annotation_is_named(name, value, cause):
    review = reviewed(annotated(pod_of(), **{name: value}))
    assert review.refusal.startswith(f"the annotation xbaton/{name}: {cause}")


@pytest.mark.parametrize(
    ("other", "annotations", "hooked"),
    [
        ({"name": "istio-proxy"}, {}, ["trainer"]),
        ({}, {"kubectl.kubernetes.io/default-container": "trainer"}, ["trainer"]),
        ({}, {"xbaton/container": "other, trainer"}, ["other", "trainer"]),
        ({"resources": {"claims": [{"name": "gpu"}]}}, {}, ["other"]),
    ],
)
def test_the_jobs_container_is_found(other, annotations, hooked):
    pod = pod_of() | {"metadata": {"annotations": annotations}}
    pod["spec"]["containers"].insert(0, {"name": "other", "command": ["x"], **other})
    review = reviewed(pod)
    edited = [each["name"] for each in review.patched["spec"]["containers"] if "env" in each]
    assert (edited, review.warnings) == (hooked, [])


@pytest.mark.parametrize(
    ("container", "port"),
    [
        ({}, 8471),
        ({"resources": {"limits": {"google.com/tpu": 0}}}, 8471),
        ({"resources": {"limits": {"google.com/tpu": 4}}}, 28471),
        ({"ports": [{"containerPort": 8471}, {"containerPort": 28471}]}, 28472),
        ({"args": ["--coordinator=w0:8471"]}, 28471),
        ({"env": [{"name": "MASTER_PORT", "value": "8471"}]}, 28471),
    ],
)
def test_the_agent_gives_way_to_the_jobs_ports(container, port):
    assert port_of(pod_of(container)) == port


def test_agents_on_a_nodes_network_spread_over_ports_that_nothing_else_is_given():
    pod = pod_of(hostNetwork=True) | {"metadata": {"generateName": "train-"}}
    ports = {port_of(pod) for _ in range(20)}

    assert len(ports) > 10
    assert min(ports) >= 61000
    assert "ports" not in sidecar_of(reviewed(pod).patched)
    assert port_of(annotated(pod, port="9000")) == 9000


@pytest.mark.parametrize(
    ("pod", "requests", "limits"),
    [
        (limited({}, cpu=4), ["50m", "128Mi"], ["2", "2048Mi"]),
        (limited({"memory": "1Gi"}, memory="512Mi"), ["50m", "1024Mi"], ["2", "1024Mi"]),
        (limited({"cpu": "200m", "memory": "64Gi"}, cpu=0.1), *[["200m", "2048Mi"]] * 2),
        (annotated(limited({"memory": "128Mi"}), memory="1Gi"), ["50m", "1024Mi"], ["2", "1024Mi"]),
    ],
)
def test_the_sidecar_passes_a_limit_range_that_the_job_passes(pod, requests, limits):
    for container in reviewed(pod).patched["spec"]["initContainers"]:
        assert container["resources"] == {
            "requests": dict(zip(["cpu", "memory"], requests, strict=True)),
            "limits": dict(zip(["cpu", "memory"], limits, strict=True)),
        }


@pytest.mark.parametrize("own", [{}, {"seccompProfile": {"type": "RuntimeDefault"}}])
def test_on_openshift_the_sidecar_has_a_seccomp_profile_only_if_the_job_has(own):
    pod = pod_of({"securityContext": own})
    pod["metadata"]["annotations"] = {"openshift.io/scc": "anyuid"}
    for container in reviewed(pod).patched["spec"]["initContainers"]:
        assert container["securityContext"].get("seccompProfile") == own.get("seccompProfile")


def test_the_sidecar_takes_no_defaults_that_would_exceed_the_pods_own_resources():
    pod = limited({"cpu": "1500m", "memory": "1G"})
    pod["spec"]["resources"] = job_of(pod)["resources"]
    assert sidecar_of(reviewed(pod).patched)["resources"] == {
        "requests": {"cpu": "0", "memory": "0"},
        "limits": {"cpu": "1.500", "memory": "1000000000"},
    }


def test_the_spool_shrinks_to_a_storage_limit_that_is_known_to_be_allowed():
    pod = reviewed(limited({"ephemeral-storage": "1Gi"})).patched
    assert sidecar_of(pod)["resources"] == {"limits": {"ephemeral-storage": "1024Mi"}}


def test_the_sidecar_claims_no_gpu_and_sees_none():
    sidecar = sidecar_of(reviewed(limited({"nvidia.com/gpu": 8, "cpu": 8})).patched)
    assert sidecar["resources"]["limits"].keys() == {"cpu", "memory"}
    assert "NVIDIA_VISIBLE_DEVICES" not in variables_of(sidecar)


def test_an_mpi_launcher_gets_only_the_hooks_path_to_pass_on():
    launcher, *_ = pods_of(manifests_of("MPIJob", command=["-x", "PYTHONPATH", "python"]))
    assert "the annotation xbaton/pythonpath" in reviewed(launcher).refusal
    assert reviewed(annotated(launcher, pythonpath="")) == Review()

    pod = reviewed(annotated(launcher, pythonpath="/app")).patched
    assert variables_of(job_of(pod))["PYTHONPATH"] == "/xbaton/hook:/app"
    assert "initContainers" not in pod["spec"]
    assert reviewed(pod) == Review()


def test_an_mpi_launcher_that_runs_ranks_gets_the_sidecar():
    launcher, *_ = pods_of(manifests_of("MPIJob"))
    assert sidecar_of(reviewed(annotated(launcher, container="launcher")).patched)
    job_of(launcher)["env"].remove(named(job_of(launcher)["env"], "NVIDIA_VISIBLE_DEVICES"))
    assert sidecar_of(reviewed(launcher).patched)


@pytest.mark.parametrize(("value", "is_refused"), [("/app", True), ("/xbaton/hook:/app", False)])
def test_an_mpi_launcher_that_gives_its_ranks_a_pythonpath_must_name_the_hook(value, is_refused):
    launcher, *_ = pods_of(manifests_of("MPIJob", command=["-x", f"PYTHONPATH={value}", "python"]))
    assert bool(reviewed(launcher).refusal) == is_refused


def test_the_sshd_of_a_train_jobs_mpi_node_hooks_its_sessions():
    pod = pods_of(manifests_of("TrainJob", command=["/usr/sbin/sshd", "-De"]))[-1]
    pod["spec"]["volumes"] = [{"name": "mpi-ssh-auth"}]
    assert job_of(reviewed(pod).patched)["command"][1].startswith("-oForceCommand=")


def test_outside_stacks_need_the_clusters_permission():
    review = reviewed(annotated(pod_of(), outside_stacks="ptrace"))
    assert review.patched["spec"] == reviewed(pod_of(), allow_outside_stacks=True).patched["spec"]
    assert "xbaton/outside-stacks is ignored" in review.warnings[0]


@pytest.mark.parametrize(
    ("way", "added"),
    [
        ("same-user", USER),
        (
            "ptrace",
            {
                "runAsUser": 0,
                "runAsNonRoot": False,
                "capabilities": {"drop": ["ALL"], "add": ["SYS_PTRACE"]},
            },
        ),
    ],
)
def test_outside_stacks_give_only_the_agent_only_what_it_needs(way, added):
    pod = pod_of({"securityContext": {"runAsUser": 1000}}, securityContext=USER | {"runAsUser": 7})
    patched = reviewed(annotated(pod, outside_stacks=way), allow_outside_stacks=True).patched
    plain = sidecar_of(reviewed(pod).patched)["securityContext"]

    assert patched["spec"]["shareProcessNamespace"] is True
    assert sidecar_of(patched)["securityContext"] == plain | added
    assert named(patched["spec"]["initContainers"], "xbaton-hook")["securityContext"] == plain
    assert patched["spec"] == injected(pod, f"--outside-stacks={way}")["spec"]


def test_a_pod_with_the_nodes_processes_does_not_also_share_its_own():
    pod = annotated(pod_of(hostPID=True), outside_stacks="ptrace")
    assert "shareProcessNamespace" not in reviewed(pod, allow_outside_stacks=True).patched["spec"]


@pytest.mark.parametrize("identity", [{"runAsUser": 1000}, {"runAsUser": 0, "runAsGroup": 0}])
def test_the_same_user_must_be_known_and_not_root(identity):
    pod = annotated(pod_of(securityContext=identity), outside_stacks="same-user")
    assert (
        "xbaton/outside-stacks the value ptrace" in reviewed(pod, allow_outside_stacks=True).refusal
    )
