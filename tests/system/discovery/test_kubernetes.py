"""Against a real API server. The tests play the kubelet: they run agents, and set pods' status."""

import re
from itertools import count

import pytest

from tests.support.cli import invoke
from tests.support.processes import free_address
from tests.support.waiting import wait_for
from xbaton._discovery import kubernetes_api
from xbaton._discovery.lookup import look_up
from xbaton._discovery.members import DiscoveryError
from xbaton._discovery.queries import parse_query
from xbaton_core.address import Address

pytestmark = pytest.mark.heavy

INDEX = "batch.kubernetes.io/job-completion-index"
_numbers = count()


class Namespace:
    """It has one service account, which may do nothing until `allow_listing`."""

    def __init__(self, plane, cluster):
        self.plane, self.cluster, self.name = plane, cluster, f"ml{next(_numbers)}"
        self.port = int(free_address().split(":")[1])
        self.path = f"/api/v1/namespaces/{self.name}"
        plane.call("POST", "/api/v1/namespaces", {"metadata": {"name": self.name}})
        plane.call("POST", f"{self.path}/serviceaccounts", {"metadata": {"name": "xbaton"}})
        self.token = plane.token_of(self.name, "xbaton")
        self.kubeconfig = plane.kubeconfig(cluster.folder / "kubeconfig", self.token)
        self.agents = {}
        self.env = {"KUBECONFIG": str(self.kubeconfig)}
        self.address = f"k8s://{self.name}/app=train:{self.port}"

    def allow_listing(self):
        path = f"/apis/rbac.authorization.k8s.io/v1/namespaces/{self.name}"
        named = {"metadata": {"name": "xbaton"}}
        rules = [{"apiGroups": [""], "resources": ["pods"], "verbs": ["list"]}]
        self.plane.call("POST", f"{path}/roles", {**named, "rules": rules})
        binding = {
            "roleRef": {"kind": "Role", "name": "xbaton"},
            "subjects": [{"kind": "ServiceAccount", "name": "xbaton"}],
        }
        self.plane.call("POST", f"{path}/rolebindings", {**named, **binding})
        wait_for(
            lambda: self.plane.http("GET", f"{self.path}/pods", None, self.token).status == 200
        )
        return self

    def pod(self, name, rank=None, ip=None, labels=None, **status):
        labels = {"app": "train", **({} if rank is None else {INDEX: str(rank)}), **(labels or {})}
        spec = {"containers": [{"name": "job", "image": "job"}], "nodeName": f"node-of-{name}"}
        body = {"metadata": {"name": name, "labels": labels}, "spec": spec}
        self.plane.call("POST", f"{self.path}/pods", body)
        if ip or status:
            self.set_status(name, ip, **status)

    def set_status(self, name, ip, **status):
        status = {"phase": "Running", **({"podIP": ip} if ip else {}), **status}
        self.plane.call("PATCH", f"{self.path}/pods/{name}/status", {"status": status})

    def running(self, name, rank, ip):
        self.agents[name] = self.cluster.agent(name=name, listen=Address(ip, self.port))
        self.pod(name, rank, ip)

    def delete(self, name, grace_s):
        self.plane.call("DELETE", f"{self.path}/pods/{name}?gracePeriodSeconds={grace_s}")

    def daemon(self, **more):
        pods = {"namespace": self.name, "label_selector": "app=train", "port": self.port}
        config = {"groups": {"train": {"kubernetes": pods}}, "allowed_addresses": []}
        return self.cluster.daemon({**config, "agents": {"track_every": "200ms"}, **more}, self.env)


@pytest.fixture
def namespace(control_plane, cluster):
    return Namespace(control_plane, cluster)


def facts(hosts, *names):
    return [tuple(host[name] for name in names) for host in hosts]


def test_a_daemon_names_a_missing_permission_and_then_follows_pods(namespace):
    namespace.running("w-10", 10, "127.0.0.5")
    daemon = namespace.daemon()
    missing = f"the permission to list pods in the namespace {namespace.name} is missing"
    refused = daemon.capture()
    assert refused["state"] == "failed"
    assert missing in refused["errors"][0]
    listing = invoke("hosts", "--coordinator", daemon.url)
    assert listing.returncode == 3
    assert missing in listing.stdout

    namespace.allow_listing()
    namespace.running("w-9", 9, "::1")
    namespace.pod("w-11", 11)
    partial = daemon.capture()
    assert partial["state"] == "partial"
    assert facts(partial["hosts"], "pod", "node", "rank", "status") == [
        ("w-9", "node-of-w-9", 9, "ok"),
        ("w-10", "node-of-w-10", 10, "ok"),
        ("w-11", "node-of-w-11", 11, "unreachable"),
    ]
    assert "the pod is pending" in partial["hosts"][2]["errors"][0]

    def tracked():
        return facts(daemon.get("groups")["groups"][0]["hosts"], "pod", "status")

    namespace.delete("w-11", grace_s=0)
    namespace.delete("w-10", grace_s=600)
    wait_for(lambda: tracked() == [("w-9", "ok"), ("w-10", "unreachable")])
    assert "the pod is terminating" in invoke("hosts", "--coordinator", daemon.url).stdout
    namespace.delete("w-10", grace_s=0)
    assert daemon.capture()["state"] == "complete"
    assert tracked() == [("w-9", "ok")]
    assert daemon.get(f"sessions/{partial['id']}")["hosts"] == partial["hosts"]


def test_capture_reports_pods_that_it_lacks_and_waits_for_them_if_asked(namespace, cluster):
    namespace.allow_listing().running("w0", 0, "127.0.0.5")
    unschedulable = {"type": "PodScheduled", "status": "False", "reason": "Unschedulable"}
    namespace.pod("w1", 1, phase="Pending", conditions=[unschedulable])
    namespace.pod("w0-before", 0, "127.0.0.5", phase="Failed")
    namespace.pod("w2", 2, "127.0.0.7", phase="Failed", reason="Evicted")
    namespace.pod("other", ip="127.0.0.8", labels={"app": "other"})

    result = cluster.capture(namespace.address, env=namespace.env)
    assert (result.status, result.manifest["found_by"]) == (3, [namespace.address])
    assert result.manifest["warnings"] == ["left out: 1 finished pod"]
    assert [host["name"] for host in result.hosts] == ["w0", "w1", "w2"]
    assert "pending (Unschedulable)" in result.hosts[1]["errors"][0]
    assert "failed (Evicted), and none has replaced it" in result.hosts[2]["errors"][0]
    again = cluster.gather()
    assert (again.status, again.hosts[1:]) == (3, result.hosts[1:])
    assert facts(again.hosts[:1], "pod", "node", "rank") == [("w0", "node-of-w0", 0)]

    checked = invoke("doctor", namespace.address, env=namespace.env)
    assert (checked.returncode, "w1: the pod is pending" in checked.stdout) == (3, True)

    flags = ["--wait", "2m", "--only", "w[01]"]
    waiting = cluster.start_capture(namespace.address, *flags, env=namespace.env)
    waiting.wait_until_it_says("waiting for w1: the pod is pending")
    for agent in (
        cluster.agent(name="w1", listen=f"127.0.0.6:{namespace.port}"),
        namespace.agents["w0"],
    ):
        cluster.run("python", socket=agent.socket)
    namespace.set_status("w1", "127.0.0.6")
    assert waiting.result().statuses == ["ok", "ok"]


def test_capture_and_doctor_name_a_missing_permission(namespace, cluster):
    result = cluster.capture(namespace.address, env=namespace.env)
    checked = invoke("doctor", namespace.address, env=namespace.env)
    assert (result.status, result.manifest["state"], checked.returncode) == (1, "failed", 1)
    for text in result.manifest["errors"][0], result.stderr, checked.stdout:
        assert f"list pods in the namespace {namespace.name}" in text
        assert "the verb `list` on the resource `pods`" in text


@pytest.fixture
def find(namespace, monkeypatch):
    monkeypatch.setenv("KUBECONFIG", str(namespace.allow_listing().kubeconfig))
    return lambda selector="app=train": look_up(parse_query(f"k8s://{namespace.name}/{selector}"))


def test_pages_are_joined_and_sets_of_pods_are_ranked_one_after_another(
    namespace, find, monkeypatch
):
    monkeypatch.setattr(kubernetes_api, "_PAGE_SIZE", 5)
    for number in range(12):
        labels = {"jobset.sigs.k8s.io/job-global-index": str(number // 6)}
        namespace.pod(f"p{11 - number}", number % 6, f"127.0.1.{number}", labels)
    for name in "x10", "x9":
        namespace.pod(name, ip="127.0.2.1")
    members = find("app in (train,eval),!absent").members
    ranked = [(f"p{11 - number}", number) for number in range(12)]
    assert [(each.pod, each.rank) for each in members] == [*ranked, ("x9", None), ("x10", None)]
    assert "shares 127.0.2.1:8471 with the pod x10" in str(members[-2].absence)
    with pytest.raises(DiscoveryError, match="check the label selector"):
        find("app in train")
    with pytest.raises(DiscoveryError, match="no pod matches"):
        find("app=none")


def test_a_list_that_expires_between_pages_is_read_again_from_its_start(
    namespace, find, monkeypatch
):
    from kubernetes_asyncio.client import ApiClient

    for number in range(3):
        namespace.pod(f"w{number}", number, f"127.0.1.{number}")
    real, expiries = ApiClient.call_api, [410]

    async def expiring(self, *args, **options):
        response = await real(self, *args, **options)
        if "continue" in dict(options["query_params"]) and expiries:
            response.status = expiries.pop()
        return response

    monkeypatch.setattr(kubernetes_api, "_PAGE_SIZE", 2)
    monkeypatch.setattr(ApiClient, "call_api", expiring)
    found = find()
    assert ([each.pod for each in found.members], found.warnings, expiries) == (
        ["w0", "w1", "w2"],
        (),
        [],
    )


def test_in_a_pod_the_service_account_is_used_and_its_token_read_anew(
    namespace, find, monkeypatch, tmp_path
):
    from kubernetes_asyncio.config import incluster_config

    namespace.pod("w0", 0, "127.0.0.5")
    host, port = namespace.plane.address.split(":")
    monkeypatch.delenv("KUBECONFIG")
    monkeypatch.setenv("KUBERNETES_SERVICE_HOST", host)
    monkeypatch.setenv("KUBERNETES_SERVICE_PORT", port)
    monkeypatch.setattr(incluster_config, "SERVICE_CERT_FILENAME", str(namespace.plane.ca_file))
    monkeypatch.setattr(incluster_config, "SERVICE_TOKEN_FILENAME", str(token := tmp_path / "t"))
    with pytest.raises(DiscoveryError, match="automountServiceAccountToken"):
        find()
    token.write_text("expired")
    with pytest.raises(DiscoveryError, match="refused our credentials"):
        find()
    token.write_text(f"{namespace.token}\n")
    assert find().addresses == ("127.0.0.5:8471",)


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (lambda text: "", "is unusable"),
        (lambda text: text.replace("token: ", "token: [secret "), "is unusable"),
        (lambda text: text.replace("name: test\ncurrent", "name: x\ncurrent"), "is unusable"),
        (
            lambda text: re.sub(r"127\.0\.0\.1:\d+", free_address(), text),
            "cannot ask Kubernetes at",
        ),
    ],
)
def test_a_bad_kubeconfig_is_named_and_never_quoted(namespace, find, spoil, cause):
    namespace.kubeconfig.write_text(spoil(namespace.kubeconfig.read_text()))
    with pytest.raises(DiscoveryError, match=cause) as caught:
        find()
    assert namespace.token[:12] not in str(caught.value)
