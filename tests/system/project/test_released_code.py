"""What the released commit stored, and its client, agent and hook, work with today's code.

Its source comes from git, and runs on today's dependencies.
"""

import json
import os
import signal
import subprocess
import sys

import pytest
import yaml

from tests.support.cli import invoke
from tests.support.manifests import known_fields
from tests.support.paths import ROOT
from tests.support.processes import HERE, Agent, Daemon, Worker, environment, free_address, group_of
from tests.support.traces import load
from tests.support.verdicts import report_of
from tests.support.waiting import wait_for

COMMIT = "0b49934"
FOLDERS = ("orchestrator", "agent", "xspace", "protos")
# Each released process lists, in a file named for its pid, the xbaton source files that it runs.
RECORD_SOURCES = """
import os, sys
def record(event, arguments):
    if event == "exec" and "/xbaton" in (path := getattr(arguments[0], "co_filename", "")):
        if "/site-packages/" not in path and "/tests/" not in path:
            with open(os.path.join(os.path.dirname(__file__), f"{os.getpid()}.ran"), "a") as file:
                print(path, file=file)
sys.addaudithook(record)
"""


class Release:
    """The released source, unpacked in `root`, and ways to run it."""

    def __init__(self, root):
        self.root = root
        (root / "sitecustomize.py").write_text(RECORD_SOURCES)
        folders = [root, *(root / name for name in FOLDERS)]
        self.env = {"PYTHONPATH": os.pathsep.join(map(str, folders))}

    def start(self, cluster, kind, *words, env=None):
        command = [sys.executable, "-P", "-m", "xbaton", *words]
        return cluster.start(kind, command, self.env | (env or {}))

    def daemon(self, cluster, config, env=None):
        (path := cluster.folder / "released.yaml").write_text(
            yaml.safe_dump({"listen": "127.0.0.1:0", **config})
        )
        daemon = self.start(cluster, Daemon, "serve", "--config", path, env=env)
        daemon.url = daemon.next_line().split()[-1]
        self.assert_runs(daemon.process, "orchestrator/xbaton/_daemon/store.py")
        return daemon

    def python(self, *words, cwd, runs):
        """Run Python to its end, and return what it prints."""
        with subprocess.Popen(
            [sys.executable, "-P", *words],
            stdout=subprocess.PIPE,
            text=True,
            env=environment(self.env),
            cwd=cwd,
        ) as process:
            output = process.communicate()[0]
        assert process.returncode == 0
        self.assert_runs(process, runs)
        return output

    def assert_runs(self, process, source):
        """The process has run this released file, and none of today's."""
        paths = (self.root / f"{process.pid}.ran").read_text().splitlines()
        assert str(self.root / source) in paths
        assert [path for path in paths if not path.startswith(str(self.root))] == []


@pytest.fixture(scope="module")
def release(program, tmp_path_factory):
    command = [program("git"), "-C", ROOT, "archive", COMMIT, *FOLDERS]
    if (done := subprocess.run(command, capture_output=True, check=False)).returncode:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"git has no commit {COMMIT}")
    root = tmp_path_factory.mktemp("released")
    subprocess.run([program("tar"), "-x", "-C", root], input=done.stdout, check=True)
    return Release(root)


def test_a_released_daemons_data_folder_is_served_whole(cluster, fake, release):
    config = {**group_of(fake(host="w0"), free_address()), "limits": {"max_duration": "1h"}}
    old = release.daemon(cluster, config)
    body, key = {"group": "train", "delay_ms": "1h"}, {"Idempotency-Key": "k"}
    ended = old.capture(labels={"run": "7"})["id"]
    report = report_of(old, ended).json
    old.http("PATCH", f"sessions/{ended}", {"pinned": True})
    queued = old.http("POST", "sessions", body, key).json["id"]
    routes = ["sessions", "sessions?hosts=false", "sessions?label=run=7", f"sessions/{ended}"]
    replies = [old.get(route) for route in routes]
    files = [f"sessions/{ended}/{name}" for name in ("merged", "sources/w0")]
    contents = [old.http("GET", route).content for route in files]
    old.kill()

    new = cluster.daemon(config)
    for route, reply in zip(routes, replies, strict=True):
        assert known_fields(new.get(route), reply) == reply
    assert [new.http("GET", route).content for route in files] == contents
    assert load(new.data / replies[-1]["merged"][0]).hostnames == ["w0"]
    assert new.get(f"sessions/{ended}/analysis") == report
    assert new.http("POST", "sessions", body, key).json["id"] == queued
    new.http("POST", f"sessions/{queued}/stop")
    assert new.wait(queued)["state"] == "cancelled"


CLIENT = """
import json, sys
from xbaton import Client
client = Client(sys.argv[1])
session = client.start("train", duration="300ms", labels={"by": "python"})
verdict = session.analysis()["verdict"]
assert client.sessions(labels={"by": "python"}) == [session.wait()]
print(json.dumps([session.id, verdict, str(session.download("traces"))]))
"""
COMMANDS = """
import sys
from xbaton._cli import xbaton
for words in "capture --group train --duration 300ms --out out", "sessions list", "hosts":
    try:
        xbaton([*words.split(), "--coordinator", sys.argv[1]])
    except SystemExit as end:
        assert not end.code, words
"""


def test_the_released_client_and_commands_drive_todays_daemon(cluster, fake, release):
    daemon = cluster.daemon(group_of(server := fake(host="w0")))
    client, folder = "orchestrator/xbaton/_client/blocking.py", cluster.folder
    output = release.python("-c", CLIENT, daemon.url, cwd=folder, runs=client)
    session_id, verdict, saved = json.loads(output)
    manifest = daemon.get(f"sessions/{session_id}")
    assert json.loads((folder / saved).read_text()) == manifest
    assert (manifest["state"], verdict) == ("complete", manifest["summary"]["verdict"])
    assert load(folder / "traces" / manifest["merged"][0]).hostnames == ["w0"]

    output = release.python("-c", COMMANDS, daemon.url, cwd=folder, runs=client)
    latest = daemon.get("sessions")["sessions"][0]
    assert load(cluster.out / latest["merged"][0]).hostnames == ["w0"]
    rows = [line.split()[:5] for line in output.splitlines()]
    assert [session_id, "complete", "1", "of", "1"] in rows
    assert ["train", server.address] in [row[:2] for row in rows]


def start_released_job(cluster, release, socket):
    job = sys.executable, HERE / "worker.py", "python"
    worker = release.start(cluster, Worker, "run", "--socket", socket, "--", *job)
    release.assert_runs(worker.wait_until_ready().process, "agent/xbaton_agent/_hook/hook.py")
    return worker


def assert_is_captured(cluster, agent, worker):
    agent.wait_for_sources()
    capture = cluster.start_capture(agent, duration="0")
    wait_for(lambda: worker.tell("sys.modules['xbaton_agent'].is_recording()") == "True")
    worker.tell("'It makes a whole step before it answers this.'")
    capture.process.send_signal(signal.SIGINT)
    result = capture.result()
    assert (result.status, result.statuses) == (0, ["ok"]), result.stderr
    assert b"mark " in result.merged.read_bytes()


def test_a_released_agent_serves_todays_coordinator(cluster, release):
    socket, spool = cluster.new_socket(), cluster.folder / "spool"
    flags = "--listen", "127.0.0.1:0", "--spool", spool, "--socket", socket
    agent = release.start(cluster, Agent, "agent", *flags)
    agent.address, agent.spool = agent.next_line().split()[-1], spool
    worker = start_released_job(cluster, release, socket)
    assert_is_captured(cluster, agent, worker)
    wait_for(lambda: not agent.spooled())
    result = cluster.capture(agent, "--fetch", "none")
    assert "gave no summary (it is too old" in "".join(result.hosts[0]["warnings"])
    assert not any(source["left_on_agent"] for source in result.sources)
    done = invoke("diagnose", agent.address, "--out", cluster.out)
    assert (done.returncode, "upgrade" in done.stdout + done.stderr) == (1, True)
    release.assert_runs(agent.process, "agent/xbaton_agent/_service.py")


def test_a_released_hook_is_captured_by_todays_agent(cluster, release):
    agent = cluster.agent()
    worker = start_released_job(cluster, release, agent.socket)
    assert_is_captured(cluster, agent, worker)
    release.assert_runs(worker.process, "agent/xbaton_agent/_hook/capture.py")
    done = invoke("diagnose", agent.address, "--out", cluster.out)
    assert "has no history" in done.stdout + done.stderr
    assert worker.exit() == 0


@pytest.mark.heavy
def test_a_released_replica_beside_a_migrated_database_fails_loudly_and_loses_nothing(
    cluster, fake, release, postgres, minio
):
    server = fake()
    config = group_of(cluster.agent(server, name="w0")) | {"agents": {"timeout": "2m"}}
    config |= {"database": postgres.new_database(), "storage": "s3://traces/upgrade"}
    old = release.daemon(cluster, {**config, "data_dir": "old"}, minio.environment)
    ended = old.capture()["id"]
    report_of(old, ended)
    manifest = old.get(f"sessions/{ended}")
    server.recording.clear()
    running = old.start(0)
    server.recording.wait()
    old.wait_until_saved_as_armed()

    new = cluster.daemon(config, minio.environment)
    for method, route, body in (
        ("GET", "sessions", None),
        ("GET", f"sessions/{ended}", None),
        ("POST", "sessions", {"group": "train"}),
        ("DELETE", f"sessions/{ended}", None),
    ):
        assert old.http(method, route, body).status == 503
    new.http("POST", f"sessions/{running}/stop")
    wait_for(lambda: old.logged("not recorded yet"), needs=old)
    queued = new.start()  # The old leader cannot read it, and so gives up the lead.
    assert [new.wait(each)["state"] for each in (running, queued)] == ["complete", "complete"]
    assert new.http("GET", f"sessions/{running}/sources/w0").status == 200
    assert known_fields(new.get(f"sessions/{ended}"), manifest) == manifest
    assert len(new.get("sessions")["sessions"]) == 3
