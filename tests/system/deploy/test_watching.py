"""Install the chart, label two namespaces, start a job in each, and let one of them hang."""

import json
import sys
from contextlib import closing
from types import SimpleNamespace

import pytest

from tests.support.cli import invoke
from tests.support.faults import Receiver
from tests.support.operators import manifests_of, pods_of
from tests.support.processes import Cluster
from tests.support.prometheus import firing_alerts, series_of
from tests.support.waiting import wait_for

pytestmark = pytest.mark.heavy

# It knows nothing of xbaton. A line on its standard input makes a rank hang.
TRAIN = """
import os, select, sys, time, torch, torch.distributed as dist

def open_shard():
    time.sleep(3600)

os.environ["GLOO_SOCKET_IFNAME"] = "lo"
torch.set_num_threads(1)
dist.init_process_group("gloo", f"file://{sys.argv[1]}", rank=int(os.environ["RANK"]), world_size=2)
model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(4, 4))
optimizer = torch.optim.SGD(model.parameters(), lr=0)
while True:
    if select.select([0], [], [], 0.05)[0]:
        open_shard()
    model(torch.ones(4)).sum().backward()
    optimizer.step()
"""
SERVE = """
import time, xbaton_agent
while True:
    time.sleep(0.05)
    xbaton_agent.step()
"""
POD, NODE = "llama-worker-0", "node-1"


@pytest.fixture(scope="module")
def receiver():
    with closing(Receiver()) as receiver:
        yield receiver


@pytest.fixture(scope="module")
def chart_values(receiver):
    config = {
        "agents": {"track_every": "500ms"},
        "triggers": [{"name": "all", "group": "all", "when": ["hang"], "alert_after": "1s"}],
        "webhook": {"url": receiver.url},
    }
    return {"config": config}


def start_job(team, kind, name, *command):
    pods = pods_of(manifests_of(kind, name, team.name, command=[sys.executable, *command]))
    for number, pod in enumerate(pods):
        pod["spec"]["nodeName"] = f"node-{number}"
    return [team.run(team.create(pod)) for pod in pods]


@pytest.fixture(scope="module")
def story(installed, chart_values, receiver, tmp_path_factory):
    """The state of things once the webhook has been told of the hang."""
    with Cluster(tmp_path_factory.mktemp("jobs")) as cluster:
        ours, theirs = (installed.new_namespace(cluster=cluster) for _ in range(2))
        teams = {"ours": ours, "theirs": theirs}
        tokens = [{"name": name, "namespaces": [team.name]} for name, team in teams.items()]
        installed.upgrade({"config": chart_values["config"] | {"tokens": tokens}})
        coordinator = installed.coordinator
        coordinator.refresh_volumes()
        for name, text in ("train.py", TRAIN), ("serve.py", SERVE):
            (cluster.folder / name).write_text(text)
        train = str(cluster.folder / "train.py"), str(cluster.folder / "store")
        _, worker = start_job(ours, "PyTorchJob", "llama", *train)
        start_job(theirs, "VolcanoJob", "resnet", str(cluster.folder / "serve.py"))

        def are_under_way():
            gists = [job["gist"] or {} for job in coordinator.api("jobs").json["jobs"]]
            return [(it.get("processes"), (it.get("step") or 0) > 50) for it in gists]

        wait_for(lambda: are_under_way() == [(2, True), (2, True)])
        wait_for(lambda: coordinator.api("jobs", "token-theirs").status == 200)
        print("hang", file=worker.containers["pytorch"].process.stdin, flush=True)
        alert = wait_for(lambda: receiver.deliveries)[0][1]
        group = f"all.{ours.name}.pytorchjob.llama"
        yield SimpleNamespace(api=coordinator.api, alert=alert, group=group, worker=worker, **teams)


def test_two_jobs_appear_as_two_groups_by_themselves(story, installed):
    expected = {story.group: "hang", f"all.{story.theirs.name}.volcanojob.resnet": "running"}

    def as_expected():
        """After a stall of this machine, the healthy job is overdue until its next report."""
        jobs = {job["group"]: job for job in story.api("jobs").json["jobs"]}
        return {group: job["state"] for group, job in jobs.items()} == expected and jobs

    jobs = wait_for(as_expected)
    assert all(job["step_ms"] >= 50 for job in jobs.values())
    env = {"XBATON_API_TOKEN": installed.namespace.token("xbaton-api")}
    printed = invoke("jobs", "--coordinator", installed.coordinator.url, env=env).stdout
    assert f"hang {POD}" in printed
    assert NODE in printed
    printed = invoke("hosts", "--group=all", "--coordinator", installed.coordinator.url, env=env)
    assert (printed.returncode, printed.stdout.count(" ok ")) == (0, 4)


def test_the_session_names_the_pod_and_the_line(story):
    session = story.api(f"sessions/{story.alert['session']['id']}").json
    finding = session["summary"]["findings"][0]
    assert (session["group"], session["state"]) == (story.group, "complete")
    assert (finding["kind"], finding["sources"]) == ("hang", [f"{POD}-rank1"])
    assert finding["where"][0]["function"] == "open_shard"


def test_the_event_is_on_the_pod_and_has_its_node(story):
    (event,) = wait_for(lambda: story.ours.listed("Event", "?fieldSelector=reason=XbatonHang"))
    about = event["involvedObject"]
    assert (about["name"], about["uid"]) == (POD, story.worker.metadata["uid"])
    assert (event["type"], event["source"]["host"]) == ("Warning", NODE)
    assert "open_shard" in event["message"]
    assert story.theirs.listed("Event") == []
    (node,) = story.api("nodes").json["nodes"]
    assert (node["node"], node["kinds"], node["groups"]) == (NODE, {"hang": 1}, [story.group])


def test_the_webhooks_alert_and_prometheus_alert_name_the_pod(story, program):
    assert story.alert["text"].endswith(f"At fault: pod {story.ours.name}/{POD} on node {NODE}.")
    (alert,) = firing_alerts(program, series_of(story.api("/metrics").content.decode()))
    assert (alert.labels["pod"], alert.labels["node"]) == (POD, NODE)
    assert alert.labels["group"] == story.group


def test_the_other_namespaces_api_token_sees_none_of_it(story):
    session = f"sessions/{story.alert['session']['id']}"
    for path in "jobs", "groups", "sessions":
        assert "llama" in json.dumps(story.api(path, "token-ours").json)
        assert "llama" not in json.dumps(story.api(path, "token-theirs").json)
    assert story.api("nodes", "token-theirs").json["nodes"] == []
    for path in session, f"{session}/analysis", f"{session}/merged", f"groups/{story.group}/live":
        assert [story.api(path, f"token-{it}").status for it in ("ours", "theirs")] == [200, 404]


def test_the_other_namespaces_secret_is_denied_by_this_jobs_agents(story):
    def authenticates(team):
        env, address = {"XBATON_TOKEN": team.own_token()}, story.worker.agent_address
        (host,) = json.loads(invoke("doctor", address, "--json", env=env).stdout)["hosts"]
        return host["checks"]["authenticates"]["result"]

    assert [authenticates(story.ours), authenticates(story.theirs)] == ["ok", "failed"]


def test_the_doctor_checks_every_jobs_agents_with_their_own_tokens(story, installed, tmp_path):
    (tmp_path / "key").write_text(installed.namespace.token("xbaton-key", "key"))
    group = {"kubernetes": {"namespace_selector": "xbaton/inject=true"}, "per_job": True}
    config = {"groups": {"all": group}, "agents": {"tenant_key_file": "key"}}
    (path := tmp_path / "xbaton.json").write_text(json.dumps(config))
    env = {"KUBECONFIG": str(story.ours.plane.kubeconfig(tmp_path / "kubeconfig"))}
    hosts = json.loads(invoke("doctor", "--config", path, "--json", env=env).stdout)["hosts"]
    assert [host["checks"]["authenticates"]["result"] for host in hosts] == ["ok"] * 4
