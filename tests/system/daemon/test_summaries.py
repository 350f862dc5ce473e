"""The process that analyses a session, and who shows its verdict. See also tests/sim."""

import asyncio
import gzip
import json
import os
from pathlib import Path

import pytest

from tests.support.cli import invoke
from tests.support.faults import Receiver
from tests.support.forking import NEW_INTERPRETER
from tests.support.processes import free_address, group_of
from tests.support.verdicts import (
    Hindrance,
    Pace,
    has_exited,
    paced_hosts,
    report_of,
    without_analyses,
)
from tests.support.waiting import wait_for
from xbaton import AsyncClient, Client, CoordinatorError


@pytest.fixture
def group(fake):
    return group_of(*paced_hosts(fake, Pace(10), Pace(14), Pace(10)))


def reason(reply, status):
    assert reply.status == status, reply.content
    return reply.json["error"]["message"]


def test_the_verdict_is_in_the_api_the_webhook_and_the_metrics(cluster, fake, group):
    receiver = fake(Receiver)
    env = NEW_INTERPRETER
    daemon = cluster.daemon({**group, "webhook": {"url": receiver.url}}, env)
    queued = daemon.start(delay_ms="1h")
    assert "has not ended" in reason(daemon.http("GET", f"sessions/{queued}/analysis"), 409)
    session_id = daemon.start()
    path, report = f"sessions/{session_id}", report_of(daemon, session_id).json
    run = daemon.data / "plugins/profile" / session_id
    assert report == json.loads(invoke("analyze", run, "--json").stdout)
    summary = daemon.get(path)["summary"]
    fields = "kind", "sources", "cost_ms", "gain_ms", "where", "text", "advice"
    assert summary == {
        "verdict": "straggler",
        "headline": report["headline"],
        "step_ms": 10,
        "straggler": "w1",
        "excess_ms": pytest.approx(4),
        "kind": "slow_rank",
        "sources": ["w1"],
        "findings": [{name: each[name] for name in fields} for each in report["findings"]],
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


def test_the_api_and_the_client_say_that_retention_has_removed_the_traces(cluster, fake):
    config = {**group_of(fake(host="w0")), "retention": {"max_count": 1}}
    daemon = cluster.daemon(config, without_analyses(cluster.folder))
    first = daemon.capture()["id"]
    path = f"sessions/{first}"
    daemon.capture()
    wait_for(lambda: daemon.get(path)["expired"])
    assert daemon.http("GET", f"{path}/analysis").status == 200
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


def test_the_analyst_has_low_priority_and_ends_with_a_delete_or_the_daemon(cluster, group):
    hindrance = Hindrance(cluster.folder, "analyst.start", keeps_priority=True)
    hindrance.set(Hindrance.HANG)
    daemon = cluster.daemon(group, hindrance.env)
    path, analyst = f"sessions/{daemon.capture()['id']}", hindrance.next_analyst()
    assert analyst.nice() > os.nice(0)
    assert daemon.http("GET", f"{path}/merged").status == 200
    assert "being analysed" in reason(daemon.http("GET", f"{path}/analysis"), 409)
    # The delete asks the analysis to end, and is refused until the analyst has done so.
    wait_for(lambda: daemon.http("DELETE", path).status == 204)
    assert has_exited(analyst)

    daemon.capture()
    analyst = hindrance.next_analyst()
    daemon.kill()
    wait_for(lambda: has_exited(analyst))


def test_an_analyst_that_is_killed_or_fails_is_explained(cluster, group):
    hindrance = Hindrance(cluster.folder, "analyst.start")
    daemon = cluster.daemon(group, hindrance.env)
    # It leaves a worker behind, which holds its pipes.
    killed = "import subprocess; subprocess.Popen(['sleep', '600']); os.kill(os.getpid(), 9)"
    for statement, cause in (killed, "lack of memory"), ("1 / 0", "ZeroDivisionError"):
        hindrance.set(statement)
        assert cause in reason(report_of(daemon, daemon.capture()["id"]), 404)
    assert daemon.metric('xbaton_failures_total{what="analysis"}') == 2


def test_the_commands_and_clients_give_the_verdict_and_diff_guards_the_job(cluster, fake):
    pace = Pace(10)
    hosts = paced_hosts(fake, Pace(10), pace, Pace(10))
    daemon = cluster.daemon(group_of(*hosts))

    def run(words, status=0):
        done = invoke(*words.split(), env={"XBATON_COORDINATOR": daemon.url}, cwd=cluster.folder)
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
