"""The jobs page, in Chromium, with jobs that the daemon finds in a real kube-apiserver."""

import re

import pytest

from tests.support.faulty_cluster import FaultyJob
from tests.support.processes import free_address
from tests.support.served_pages import sign_in
from tests.support.waiting import wait_for
from xbaton_core.history.trends import WARM_UP_STEPS

pytestmark = pytest.mark.heavy

GROUP = "all.vision.pytorchjob.train"
TOKENS = {"XBATON_API_TOKEN": "admin-secret", "SPEECH_TOKEN": "speech-secret"}
CONFIG = {
    "groups": {"all": {"kubernetes": {"namespace_selector": "watched"}, "per_job": True}},
    "triggers": [{"name": "watch", "group": "all", "alert_after": "1s"}],
    "schedules": [{"name": "rare", "group": "all", "every_steps": 10**9}],
    "tokens": [{"name": "speech", "env": "SPEECH_TOKEN", "namespaces": ["speech"]}],
    "agents": {"track_every": "1s"},
}


def add_job(plane, namespace, name, agents):
    """A PyTorchJob's pods, whose sidecars these agents stand in for."""
    metadata = {"name": namespace, "labels": {"watched": "yes"}}
    plane.call("POST", "/api/v1/namespaces", {"metadata": metadata})
    pods = f"/api/v1/namespaces/{namespace}/pods"
    owner = {"apiVersion": "kubeflow.org/v1", "kind": "PyTorchJob", "name": name, "uid": name}
    for rank, agent in enumerate(agents):
        listen = agent.address.replace("127.0.0.1", "--listen=0.0.0.0")
        sidecar = {"name": "xbaton-agent", "image": "xbaton", "args": [listen]}
        spec = {"containers": [{"name": "trainer", "image": "trainer"}], "nodeName": f"gpu-{rank}"}
        spec["initContainers"] = [sidecar | {"restartPolicy": "Always"}]
        metadata = {"name": f"{name}-{rank}", "ownerReferences": [owner | {"controller": True}]}
        plane.call("POST", pods, {"metadata": metadata, "spec": spec})
        status = {"phase": "Running", "podIP": "127.0.0.1", "podIPs": [{"ip": "127.0.0.1"}]}
        plane.call("PATCH", f"{pods}/{name}-{rank}/status", {"status": status})


def step_of(daemon, group):
    signed = {"Authorization": "Bearer admin-secret"}
    return daemon.http("GET", f"groups/{group}/live", headers=signed).json["gist"]["step"] or 0


def row_of(page, card, name):
    return page.get_by_role("region", name=card, exact=True).get_by_role("row", name=name)


def test_a_job_appears_hangs_and_ends_and_another_team_sees_none_of_it(
    cluster, control_plane, page, expect
):
    kubeconfig = control_plane.kubeconfig(cluster.folder / "kubeconfig")
    daemon = cluster.daemon(CONFIG, TOKENS | {"KUBECONFIG": str(kubeconfig)})
    page.goto(f"{daemon.url}/#/jobs")
    sign_in(page, "admin-secret")
    expect(page.get_by_text("No job is running")).to_be_visible()

    job = FaultyJob(cluster, "plain", 2, "--fault=block", "--rank=1")
    add_job(control_plane, "vision", "train", job.agents)
    add_job(control_plane, "speech", "listen", [cluster.agent()])
    row = row_of(page, "Now", "vision")
    expect(row).to_contain_text(re.compile(r"train.*PyTorchJob.*Running.*2.* ms"))

    wait_for(lambda: step_of(daemon, GROUP) > 2 * WARM_UP_STEPS)
    (cluster.folder / "go").write_text("0")
    expect(row).to_contain_text(re.compile("Hang.*train-1 on gpu-1"))
    expect(row_of(page, "Now", "PyTorchJob").first).to_contain_text("vision")
    row.get_by_role("link", name="Hang").click()
    expect(page.get_by_role("region", name="Verdict")).to_contain_text("w1-rank1")
    page.go_back()
    row.get_by_role("link", name="train").click()
    expect(page).to_have_title(f"Hang · {GROUP} · xbaton")

    control_plane.call("DELETE", "/api/v1/namespaces/vision/pods?gracePeriodSeconds=0")
    page.go_back()
    expect(row_of(page, "Nodes blamed", "gpu-1")).to_contain_text("Hang")
    row_of(page, "Ended", "vision").get_by_role("link", name="train").click()
    expect(page.get_by_role("row", name="Diagnosis")).to_contain_text("Hang")

    page.get_by_role("button", name="Sign out").click()
    sign_in(page, "speech-secret")
    for link, own in [
        ("Jobs", "listen"),
        ("Groups", "all.speech.pytorchjob.listen"),
        ("Schedules", "rare.speech.pytorchjob.listen"),
        ("New capture", "all.speech.pytorchjob.listen"),
        ("Sessions", "No sessions yet"),
    ]:
        page.get_by_role("banner").get_by_role("link", name=link).click()
        expect(page.get_by_role("main")).to_contain_text(own)
        expect(page.get_by_role("main")).not_to_contain_text(re.compile("vision|gpu-1|Error"))


def test_a_look_up_that_fails_is_not_shown_as_an_idle_cluster(cluster, control_plane, page, expect):
    kubeconfig = control_plane.kubeconfig(cluster.folder / "kubeconfig", token="unknown")
    daemon = cluster.daemon({"groups": CONFIG["groups"]}, {"KUBECONFIG": str(kubeconfig)})
    page.goto(f"{daemon.url}/#/jobs")
    expect(page.get_by_text(re.compile("jobs of all cannot be looked up.*refused"))).to_have_count(
        1
    )
    expect(page.get_by_text("No job is running")).to_have_count(0)


def test_a_daemon_that_looks_for_no_jobs_says_how_to(cluster, page, expect):
    daemon = cluster.daemon({"groups": {"train": {"service_addresses": [free_address()]}}})
    page.goto(f"{daemon.url}/#/jobs")
    expect(page.locator("pre")).to_contain_text("per_job: true")


def test_a_group_that_is_gone_leads_to_its_sessions(cluster, page, expect):
    page.goto(f"{cluster.daemon({}).url}/#/groups/all.vision.job.old")
    page.get_by_role("link", name="Its sessions").click()
    expect(page.get_by_label("Group")).to_have_value("all.vision.job.old")
