"""The chart and the examples against a real control plane. Pods run as processes: see pods.py."""

import gzip
import json
import subprocess
import sys

import pytest
import trustme
import yaml

from tests.support.charts import RESTRICTED, rights_of
from tests.support.cli import invoke
from tests.support.pods import (
    DEPLOY,
    injected,
    loopback_address,
    pod_of,
    private_network,
    run_inject,
    secret_of,
    tls_secret_of,
)
from tests.support.traces import load
from tests.support.waiting import wait_for

pytestmark = pytest.mark.heavy

EXAMPLE_VALUES = yaml.safe_load((DEPLOY / "kubernetes/values.yaml").read_text())
REPLICATED = {"replicas": 2, "database": {"secret": "db"}, "storage": {"url": "s3://traces/x"}}
TLS = {"api": {"tlsSecret": "tls"}, "agents": {"tlsSecret": "tls"}}
VIEWER = {"viewer": {"enabled": True, "image": "viewer:1"}}
MONITOR = {"serviceMonitor": {"enabled": True, "labels": {"release": "prometheus"}}}
POLICY = {"stockProfilerPolicy": {"enabled": True, "matchLabels": {"app": "train"}}}
EXTRAS = {
    "ipv6": True,
    "jobNamespaces": ["default"],
    "api": {"tokenSecret": "mine"},
    "agents": {"tokenSecret": "theirs"},
    "persistence": {"storageClass": "fast"},
    "networkPolicy": {"from": [{"namespaceSelector": {}}], "egress": [{"ports": [{"port": 53}]}]},
    "serviceAccount": {"annotations": {"a": "b"}},
    "imagePullSecrets": [{"name": "pull"}],
    "podLabels": {"a": "b"},
    "podAnnotations": {"a": "b"},
    "nodeSelector": {"a": "b"},
    "tolerations": [{"operator": "Exists"}],
    "extraEnv": [{"name": "A", "value": "b"}],
    "extraVolumes": [{"name": "more", "emptyDir": {}}],
    "extraVolumeMounts": [{"name": "more", "mountPath": "/more"}],
}


@pytest.mark.parametrize(
    "values",
    [{}, EXAMPLE_VALUES | TLS | VIEWER | MONITOR | POLICY, REPLICATED | MONITOR, EXTRAS],
    ids=["default", "everything", "replicated", "extras"],
)
def test_the_chart_is_accepted(namespace, values):
    manifests = namespace.render(values)
    for manifest in manifests:
        namespace.check(manifest)
    kinds = {manifest["kind"]: manifest for manifest in manifests}
    has_volume = "replicas" not in values
    assert ("PersistentVolumeClaim" in kinds) == has_volume
    assert (kinds["Deployment"]["spec"]["strategy"]["type"] == "Recreate") == has_volume
    assert rights_of(kinds["Role"]) == {"list pods", "create events"}
    assert not {"ClusterRole", "MutatingWebhookConfiguration"} & kinds.keys()


@pytest.mark.parametrize(
    ("values", "cause"),
    [
        ({"replicas": 2}, "set both database.secret and storage.url"),
        (REPLICATED | {"storage": {}}, "set both database.secret and storage.url"),
        (REPLICATED | {"persistence": {"existingClaim": "c"}}, "no volume is used"),
        (REPLICATED | VIEWER, "download a session instead"),
        ({"storage": {"secret": "s"}}, "set storage.url too"),
        ({"storage": {"url": "/traces"}}, "s3|gs"),
        ({"config": {"database": "postgresql://h/d"}}, "use database.secret instead"),
        ({"viewer": {"enabled": True}}, "--target viewer"),
        ({"stockProfilerPolicy": {"enabled": True}}, "say which pods"),
        ({"replicaCount": 2}, "replicaCount"),
    ],
)
def test_values_that_would_not_work_are_refused(namespace, values, cause):
    done = namespace.helm("template", values)
    assert (done.returncode, cause in done.stderr) == (1, True), done.stderr


def test_the_jobs_policy_is_opt_in_and_shuts_one_port(namespace):
    def for_jobs(values):
        return [m for m in namespace.render(values) if m["metadata"]["name"].endswith("profiler")]

    assert not for_jobs(EXAMPLE_VALUES)
    (policy,) = (namespace.check(each)["spec"] for each in for_jobs(POLICY))
    (rule,) = policy["ingress"]
    shut = {protocol: set(range(1, 65536)) for protocol in ("TCP", "UDP", "SCTP")}
    for each in rule.pop("ports"):
        shut[each["protocol"]] -= set(range(each.get("port", 1), each.get("endPort", 65535) + 1))
    assert shut == {"TCP": {9012}, "UDP": set(), "SCTP": set()}
    assert (rule, policy["policyTypes"]) == ({}, ["Ingress"])


def test_every_kind_is_accepted_with_the_sidecar(namespace):
    pod = pod_of({"securityContext": RESTRICTED})
    template = {"metadata": {"labels": {"app": "train"}}, "spec": pod["spec"]}
    serving = {"selector": {"matchLabels": {"app": "train"}}, "template": template}
    job = {"template": {"spec": pod["spec"] | {"restartPolicy": "Never"}}}
    jobs = [{"name": name, "template": {"spec": job}} for name in ("leader", "workers")]
    specs = {
        "v1 Pod": pod["spec"],
        "apps/v1 Deployment": serving,
        "apps/v1 DaemonSet": serving,
        "apps/v1 StatefulSet": serving,
        "batch/v1 Job": job,
        "batch/v1 CronJob": {"schedule": "@daily", "jobTemplate": {"spec": job}},
        "jobset.x-k8s.io/v1alpha2 JobSet": {"replicatedJobs": jobs},
    }
    for name, spec in specs.items():
        version, kind = name.split()
        manifest = injected(
            pod | {"apiVersion": version, "kind": kind, "spec": spec}, "--tls-secret=t"
        )
        stored = namespace.check(manifest)
        assert json.dumps(stored["spec"]).count("xbaton hook") == (2 if kind == "JobSet" else 1)
        for each in stored["spec"].get("replicatedJobs", []):
            namespace.check(pod | {"apiVersion": "batch/v1", "kind": "Job", **each["template"]})


@pytest.mark.parametrize(
    ("resources", "qos"),
    [
        ({}, "BestEffort"),
        ({"requests": {"cpu": "1"}}, "Burstable"),
        ({"limits": {"cpu": 8, "memory": "1Gi"}}, "Guaranteed"),
        (
            {
                "limits": {"cpu": 0.5, "memory": "1Gi"},
                "requests": {"cpu": "500m", "memory": "1024Mi"},
            },
            "Guaranteed",
        ),
    ],
)
def test_a_pod_keeps_its_qos_class(namespace, resources, qos):
    pod = pod_of({"securityContext": RESTRICTED, "resources": resources})
    assert [namespace.check(each)["status"]["qosClass"] for each in (pod, injected(pod))] == [
        qos
    ] * 2


def test_tokens_reach_each_job_namespace_and_survive_an_upgrade(namespace, plane):
    other = namespace.sibling()
    group = {"kubernetes": {"namespace": other.name, "label_selector": "app=train"}}
    seen, keys = [], set()
    for values in {}, {"config": {"groups": {"train": group}}}:
        notes = namespace.install(values)
        seen.append([namespace.token("xbaton-agent"), namespace.token("xbaton-api")])
        keys.add(namespace.token("xbaton-key", "key"))

    assert seen == [[other.token("xbaton-agent"), seen[0][1]]] * 2
    assert len(keys) == 1
    assert [each["metadata"]["name"] for each in other.listed("Secret")] == ["xbaton-agent"]
    assert "xbaton capture --group train" in notes
    token = plane.token_of(namespace.name, "xbaton")
    paths = [other.path_of("Pod"), other.path_of("Secret"), namespace.path_of("Pod")]
    assert [plane.http("GET", path, token=token).status for path in paths] == [200, 403, 403]


def test_the_coordinator_follows_pods_and_names_a_missing_permission(namespace, plane):
    namespace.install(EXAMPLE_VALUES)
    (coordinator,) = namespace.coordinators()
    coordinator.pass_probes()

    def captured():
        result = coordinator.capture()
        assert result.status == 0, result.stderr
        assert [source["name"] for source in result.sources] == load(result.merged).hostnames
        return [host["pod"] for host in result.hosts]

    namespace.worker("w0"), namespace.worker("w1")
    assert captured() == ["w0", "w1"]
    plane.call("DELETE", f"{namespace.path_of('Pod')}/w0")
    namespace.worker("w2")
    assert captured() == ["w1", "w2"]
    folder = coordinator.pod.folder
    env = {"KUBECONFIG": str(folder / "kubeconfig")}
    checked = invoke("doctor", "--config", folder / "config/xbaton.yaml", env=env)
    assert (checked.returncode, "w2" in checked.stdout) == (0, True)

    bindings = namespace.path_of("RoleBinding", "rbac.authorization.k8s.io/v1")
    plane.call("DELETE", bindings)
    token = plane.token_of(namespace.name, "xbaton")
    wait_for(lambda: plane.http("GET", namespace.path_of("Pod"), token=token).status == 403)
    result = coordinator.capture()
    assert result.status == 1
    assert (
        f"permission to list pods in the namespace {namespace.name}" in result.manifest["errors"][0]
    )
    assert coordinator.pod.stop("coordinator") == 0


@pytest.mark.parametrize("framework", ["jax", "pytorch"])
def test_an_example_job_is_captured_by_its_label(namespace, cluster, program, framework):
    namespace.install(EXAMPLE_VALUES)
    example = (DEPLOY / f"kubernetes/{framework}-job.yaml").read_text()
    for manifest in yaml.safe_load_all(run_inject(example, "--image=xbaton:test").stdout):
        namespace.create(manifest)
    pods, network = namespace.pods("app=train", 2), private_network(cluster, program)
    names = {"{hostname}.{subdomain}".format(**pod["spec"]): "127.0.0.1" for pod in pods}
    placed = [namespace.place(pod, names).initialise() for pod in pods]
    (coordinator,) = namespace.coordinators()
    trainers = [pod.start("trainer", {"GLOO_SOCKET_IFNAME": "lo"}, network) for pod in placed]
    for trainer in trainers:
        wait_for(lambda: trainer.next_line() == "step 0")  # noqa: B023
    result = coordinator.capture()

    assert result.status == 0, result.stderr
    assert [host["rank"] for host in result.hosts] == [s["rank"] for s in result.sources] == [0, 1]
    work = b"PjitFunction(update)" if framework == "jax" else b"aten::linear"
    assert all(work in file.read_bytes() for file in result.files)


def test_tls_the_monitor_and_the_viewer_work_as_rendered(namespace, cluster, program):
    address = loopback_address()
    namespace.create(tls_secret_of("tls", trustme.CA(), "xbaton-agent", address))
    values = EXAMPLE_VALUES | TLS | VIEWER | MONITOR
    namespace.install(values)
    (coordinator,) = namespace.coordinators(replacements={"0.0.0.0": address})
    coordinator.pass_probes()
    namespace.worker("w0", "--tls-secret=tls")
    network = private_network(cluster, program)
    viewer = coordinator.pod.start("viewer", prefix=network)

    (monitor,) = (each for each in namespace.render(values) if each["kind"] == "ServiceMonitor")
    (endpoint,) = monitor["spec"]["endpoints"]
    assert endpoint["honorLabels"]
    credentials = endpoint["authorization"]["credentials"]
    headers = {
        "Authorization": f"Bearer {namespace.token(credentials['name'], credentials['key'])}"
    }
    metrics = coordinator.get(endpoint["scheme"], endpoint["port"], endpoint["path"], headers)
    assert "xbaton_config_ok 1" in metrics

    result = coordinator.capture("--tls-ca", coordinator.pod.folder / "api-tls/ca.crt")
    assert result.status == 0, result.stderr
    fetch = (
        "import sys, urllib.request as u; sys.stdout.buffer.write(u.urlopen(sys.argv[1]).read())"
    )
    ask = [*network, sys.executable, "-c", fetch, "http://127.0.0.1:8791/data/plugin/profile/runs"]
    wait_for(lambda: "XProf at" in viewer.log.read_text(), needs=viewer)
    runs = wait_for(lambda: subprocess.run(ask, capture_output=True, check=False, env={}).stdout)
    assert result.manifest["id"].encode() in gzip.decompress(runs)


def test_replicas_share_a_database_and_a_bucket(namespace, postgres, minio):
    keys = {name: value.encode() for name, value in minio.environment.items()}
    namespace.create(secret_of("db", {"url": postgres.new_database().encode()}))
    namespace.create(secret_of("keys", keys))
    namespace.install(
        EXAMPLE_VALUES | REPLICATED | {"storage": {"url": "s3://traces/x", "secret": "keys"}}
    )
    first, second = namespace.coordinators(2)
    namespace.worker("w0")
    for coordinator in first, second:
        coordinator.pass_probes()
    result = second.capture()

    assert result.status == 0, result.stderr
    assert result.sources[0]["file"] in minio.objects("x")
    env = {"XBATON_API_TOKEN": namespace.token("xbaton-api", "read-token")}
    assert (
        result.manifest["id"]
        in invoke("sessions", "list", "--json", "--coordinator", first.url, env=env).stdout
    )
