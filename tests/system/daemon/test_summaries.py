"""The daemon's analysis of each session."""

import asyncio
import gzip
import json
import os
from pathlib import Path

import pytest

from tests.support.faults import Receiver
from tests.support.processes import free_address, group_of, xbaton
from tests.support.verdicts import Hindrance, Pace, has_exited, paced_hosts, report_of
from tests.support.waiting import wait_for
from xbaton import AsyncClient, Client, CoordinatorError
from xbaton._daemon.metrics import Metrics
from xbaton._model.manifest import Manifest, Summary


@pytest.fixture
def group(fake):
    return group_of(*paced_hosts(fake, Pace(10), Pace(14), Pace(10)))


def reason(reply, status):
    assert reply.status == status, reply.content
    return reply.json["error"]["message"]


def test_the_verdict_is_in_the_api_the_webhook_and_the_metrics(cluster, fake, group):
    receiver = fake(Receiver)
    daemon = cluster.daemon({**group, "webhook": {"url": receiver.url}})
    queued = daemon.start(delay_ms="1h")
    assert "has not ended" in reason(daemon.http("GET", f"sessions/{queued}/analysis"), 409)
    session_id = daemon.start()
    path, report = f"sessions/{session_id}", report_of(daemon, session_id).json
    run = daemon.data / "plugins/profile" / session_id
    assert report == json.loads(xbaton("analyze", run, "--json").stdout)
    summary = daemon.get(path)["summary"]
    assert summary == {
        "verdict": "straggler",
        "headline": report["headline"],
        "step_ms": 10,
        "straggler": "w1",
        "excess_ms": pytest.approx(4),
    }
    packed = daemon.http("GET", f"{path}/analysis", headers={"Accept-Encoding": "gzip, br"})
    assert json.loads(gzip.decompress(packed.content)) == report
    assert wait_for(lambda: receiver.deliveries)[0][1]["session"]["summary"] == summary
    assert daemon.metric('xbaton_verdicts_total{verdict="straggler"}') == 1
    assert daemon.metric('xbaton_step_seconds{group="train",schedule=""}') == 0.01
    assert daemon.metric("xbaton_straggler_excess_seconds") == pytest.approx(0.004)
    assert "numpy" not in Path(f"/proc/{daemon.process.pid}/maps").read_text()

    failed = daemon.capture(service_addresses=free_address())["id"]
    assert "it has no traces" in reason(report_of(daemon, failed), 404)
    assert daemon.metric("xbaton_failures_total") == 0


def test_step_metrics_follow_the_newest_session_and_only_what_is_configured():
    metrics = Metrics()

    def count(session_id, verdict, step_ms, group="g"):
        summary = Summary(verdict=verdict, headline="", step_ms=step_ms)
        metrics.count_verdict(Manifest(id=session_id, group=group, schedule="s"), summary)

    def shown():
        names = "xbaton_step_seconds", "xbaton_straggler_excess_seconds"
        labels = {"group": "g", "schedule": "s"}
        return [metrics.registry.get_sample_value(name, labels) for name in names]

    count("2", "healthy", 20)
    count("1", "healthy", 10)
    assert shown() == [0.02, 0]
    count("3", "unknown", 30)
    metrics.keep_latest_of(["g"], ["s"])
    assert shown() == [0.03, None]
    metrics.keep_latest_of(["g"], [])
    assert shown() == [None, None]


def test_a_report_outlasts_its_traces_until_its_own_rule_or_a_delete(cluster, group):
    daemon = cluster.daemon({**group, "retention": {"max_count": 1}})
    first, second, last = (daemon.capture()["id"] for _ in range(3))
    path = f"sessions/{first}"
    wait_for(lambda: all(daemon.get(f"sessions/{each}")["expired"] for each in (first, second)))
    manifest = daemon.get(path)
    assert (manifest["merged"], manifest["summary"]["straggler"]) == ([], "w1")
    assert [source["file"] for host in manifest["hosts"] for source in host["sources"]] == [
        None
    ] * 3
    assert not list(daemon.data.glob(f"plugins/profile/{first}*"))
    assert daemon.get(f"{path}/analysis")["verdict"] == "straggler"
    for method, route, status in (
        ("GET", "merged", 404),
        ("GET", "sources/w0", 404),
        ("POST", "gather", 409),
    ):
        assert "retention has removed" in reason(daemon.http(method, f"{path}/{route}"), status)
    with pytest.raises(CoordinatorError, match="retention has removed"):
        Client(daemon.url).session(first).download(cluster.out)
    assert daemon.http("DELETE", path).status == 204
    assert "no such session" in reason(daemon.http("GET", f"{path}/analysis"), 404)

    daemon.config.write_text("{listen: '127.0.0.1:0', retention: {max_report_bytes: 1B}}")
    wait_for(lambda: daemon.http("GET", f"sessions/{second}").status == 404)
    assert "max_report_bytes" in reason(daemon.http("GET", f"sessions/{last}/analysis"), 404)
    assert daemon.http("GET", f"sessions/{last}/merged").status == 200


def test_an_analysis_under_way_yields_to_everything(cluster, fake, group):
    hindrance, receiver = Hindrance(cluster.folder), fake(Receiver)
    hindrance.set(Hindrance.HANG)
    daemon = cluster.daemon({**group, "webhook": {"url": receiver.url}}, hindrance.env)
    manifest = daemon.capture()
    path, analyst = f"sessions/{manifest['id']}", hindrance.next_analyst()
    assert (manifest["summary"], daemon.http("GET", f"{path}/merged").status) == (None, 200)
    assert analyst.nice() > os.nice(0)
    assert daemon.http("PATCH", path, {"pinned": True}).status == 200
    assert "pinned" in reason(daemon.http("DELETE", path), 409)
    assert "being analysed" in reason(daemon.http("GET", f"{path}/analysis"), 409)
    daemon.http("PATCH", path, {"pinned": False})

    assert daemon.http("POST", f"{path}/gather").status == 202
    second = hindrance.next_analyst()
    assert daemon.http("DELETE", path).status == 204
    assert (has_exited(analyst), has_exited(second), len(receiver.deliveries)) == (True, True, 2)
    assert daemon.metric("xbaton_failures_total") == 0


def test_a_failed_analysis_is_explained_and_counted_and_gather_tries_again(cluster, group):
    hindrance = Hindrance(cluster.folder)
    hindrance.set(Hindrance.HANG)
    daemon = cluster.daemon({**group, "limits": {"max_analysis": "1ms"}}, hindrance.env)
    session_id = daemon.capture()["id"]
    assert "longer than limits.max_analysis" in reason(report_of(daemon, session_id), 404)
    daemon.config.write_text(json.dumps({**group, "listen": "127.0.0.1:0"}))
    wait_for(lambda: daemon.logged("is reloaded"))

    def again(statement):
        hindrance.set(statement)
        assert daemon.http("POST", f"sessions/{session_id}/gather").status == 202
        return report_of(daemon, session_id)

    # It leaves a worker behind, which holds its pipes.
    killed = "import subprocess; subprocess.Popen(['sleep', '600']); os.kill(os.getpid(), 9)"
    assert "lack of memory" in reason(again(killed), 404)
    assert "ZeroDivisionError" in reason(again("1 / 0"), 404)
    manifest = daemon.get(f"sessions/{session_id}")
    assert (manifest["state"], manifest["summary"]) == ("complete", None)
    assert daemon.metric('xbaton_failures_total{what="analysis"}') == 3
    assert again("").json["verdict"] == "straggler"


@pytest.mark.parametrize(("crashes", "status"), [(1, 200), (3, 404)])
def test_an_analysis_dies_with_the_daemon_and_is_redone_but_not_for_ever(
    cluster, group, crashes, status
):
    hindrance = Hindrance(cluster.folder)
    hindrance.set(Hindrance.HANG)
    daemon = cluster.daemon(group, hindrance.env)
    session_id = daemon.capture()["id"]
    for left in reversed(range(crashes)):
        analyst = hindrance.next_analyst()
        daemon.kill()
        wait_for(lambda: has_exited(analyst))  # noqa: B023
        daemon = cluster.daemon(env=hindrance.env if left else None)
    assert report_of(daemon, session_id).status == status


def test_the_commands_and_clients_give_the_verdict_and_diff_guards_the_job(cluster, fake):
    pace = Pace(10)
    daemon = cluster.daemon(group_of(*paced_hosts(fake, Pace(10), pace, Pace(10))))

    def run(words, status=0):
        done = xbaton(*words.split(), env={"XBATON_COORDINATOR": daemon.url}, cwd=cluster.folder)
        assert done.returncode == status, done.stderr
        return done.stdout

    daemon.start()
    (cluster.folder / "baseline.json").write_text(run("sessions analyze latest --json"))
    pace.step_ms = 14
    shown = run("capture --group train --duration 300ms")
    session_id = daemon.get("sessions")["sessions"][0]["id"]
    report = Client(daemon.url).session(session_id).analysis()
    assert report == asyncio.run(AsyncClient(daemon.url).session(session_id).analysis())
    assert shown.partition("Fetch it")[2].count(report["headline"]) == 1
    assert report["headline"] in run("sessions show latest")
    assert "Against peers" in run("sessions analyze latest")
    _, slow, healthy = run("sessions list").splitlines()
    assert ("w1 +4 ms" in slow, "no straggler" in healthy) == (True, True)
    (cluster.folder / "now.json").write_text(json.dumps(report))
    run("diff baseline.json now.json --threshold 5%", 1)
