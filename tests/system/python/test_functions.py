"""The four functions, against real processes."""

import asyncio
import json
import re
import signal
import sys
import threading
from dataclasses import asdict
from pathlib import Path

import psutil
import pytest

import xbaton
from tests.support.cli import invoke
from tests.support.paths import ROOT
from tests.support.processes import Worker, free_address, group_of
from tests.support.waiting import PATIENCE_S, wait_for
from xbaton._library import hosts, planning

MANUAL = (ROOT / "docs/python.md").read_text()
OF_FUNCTIONS, OF_A_JOB, OF_THE_CLIENT = re.findall(r"```python\n(.*?)```", MANUAL, re.DOTALL)


def on(address, example):
    return example.replace('["w0", "w1"]', repr([address]))


def test_the_manuals_example_gives_what_the_commands_do_inside_an_event_loop(agent, capfd):
    names, lines = {}, []

    async def cell():
        exec(on(agent.address, OF_FUNCTIONS), {"print": lambda *it: lines.append(it)}, names)

    asyncio.run(cell())
    assert capfd.readouterr() == ("", "")
    result, report, changes = names["result"], names["report"], names["changes"]
    manifest = json.loads((result.path / "session.json").read_text())
    assert (result.id, result.state) == (manifest["id"], "complete")
    assert [host.model_dump(mode="json") for host in result.hosts] == manifest["hosts"]
    assert result.merged == [Path("traces", manifest["merged"][0]).absolute()]
    assert (report.path, report.sources[0].name) == (result.path, "w0")
    assert type(report.step_ms) is float
    printed = json.loads(invoke("analyze", "traces", "--json").stdout)
    assert json.loads(Path("baseline.json").read_text()) == printed
    printed = json.loads(invoke("diff", "baseline.json", "traces", "--json").stdout)
    assert json.loads(json.dumps(asdict(changes))) == printed
    assert json.dumps(changes.headline) in Path("changes.html").read_text()
    (diagnosis,) = Path("xbaton-traces").glob("plugins/profile/*/session.json")
    assert json.loads(diagnosis.read_text())["policy"]["since_ms"] == 300_000
    assert lines[-1] == (json.loads(invoke("analyze", diagnosis, "--json").stdout)["headline"],)


def test_the_manuals_client_example_runs(cluster, fake):
    daemon = cluster.daemon(group_of(fake()))
    exec(OF_THE_CLIENT.replace("http://127.0.0.1:8470", daemon.url), {})
    assert list(Path().glob("traces/plugins/profile/*/merged.xplane.pb"))


JOB = """
import os, sys, time, xbaton, xbaton_agent

def train_step():
    time.sleep(0.01)
    xbaton_agent.step()

train_step()
input()
os.close(0)
for function in xbaton.capture, xbaton.diagnose:
    try:
        function({address!r})
    except xbaton.Error as error:
        print(error)
{example}
print([source.name for source in capturing.result().report.sources])
print(sorted(sys.modules.keys() & {{"asyncio", "google", "grpc", "numpy", "structlog"}}))
"""


def test_a_script_without_a_guard_captures_itself_but_never_from_its_steps(cluster):
    agent = cluster.agent(name="w0")
    Path("job.py").write_text(
        JOB.format(address=agent.address, example=on(agent.address, OF_A_JOB))
    )
    Path("socket.py").write_text("")  # Only the child would import this, and not survive it.
    job = cluster.run(sys.executable, "job.py", socket=agent.socket)
    agent.wait_for_sources()
    *refusals, opening, _, sources, imported = job.process.communicate("\n")[0].splitlines()
    assert ["from another thread" in each for each in refusals] == [True, True]
    assert opening.endswith("is complete: 1 of 1 host ok")
    assert (sources, imported) == ("['w0']", "[]")


def test_some_failed_hosts_make_it_partial_and_all_an_error(fake):
    good, dead = fake(), free_address()
    options = {"python_tracer_level": 1, "profilerOptions": {"hostTracerLevel": 3}}
    result = xbaton.capture([good.address, dead], duration="50ms", options=options, labels={"a": 1})
    asked = good.requests[-1].opts
    assert (asked.duration_ms, asked.python_tracer_level, asked.host_tracer_level) == (50, 1, 3)
    assert (result.state, result.labels) == ("partial", {"a": "1"})
    assert result.errors[0].startswith(f"{dead}: cannot connect")
    assert f"error: {dead}: cannot connect" in repr(result)
    with pytest.raises(xbaton.Error, match=f"{dead}: cannot connect.*with `wait`"):
        xbaton.diagnose(dead)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: xbaton.capture(free_address(), duration="900d"), "^duration: reaches 900 days"),
        (lambda: xbaton.analyze("."), "holds no"),
    ],
)
def test_what_only_the_child_can_refuse_is_an_error_too(call, message):
    with pytest.raises(xbaton.Error, match=message):
        call()


def when_recording(server, act):
    thread = threading.Thread(target=lambda: server.recording.wait(PATIENCE_S) and act())
    thread.start()
    return thread


def interrupt():
    signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)


def stored_state():
    (path,) = Path().glob("xbaton-traces/plugins/profile/*/session.json")
    return json.loads(path.read_text())["state"]


def test_an_interrupt_is_the_normal_end_of_an_open_ended_capture(fake):
    when_recording(server := fake(), interrupt)
    assert xbaton.capture(server.address, duration=0).state == "complete"


def test_an_interrupt_of_a_timed_capture_is_raised_once_the_traces_are_stored(fake):
    when_recording(server := fake(), interrupt)
    with pytest.raises(KeyboardInterrupt) as caught:
        xbaton.capture(server.address, duration="1h")
    (note,) = caught.value.__notes__
    assert list(Path(note.removeprefix("What was recorded is in ")).glob("*.xplane.pb"))


def test_a_killed_callers_recording_is_stopped_and_stored(cluster, fake):
    code = f"import xbaton; xbaton.capture({(server := fake()).address!r}, duration='1h')"
    caller = cluster.start(Worker, [sys.executable, "-c", code], None)
    wait_for(server.recording.is_set, needs=caller)
    caller.process.kill()
    wait_for(lambda: stored_state() == "complete")


def test_a_killed_child_is_an_error(fake):
    def kill_child():
        children = psutil.Process().children()
        (child,) = (each for each in children if "xbaton._library.child" in each.cmdline())
        child.kill()

    when_recording(server := fake(), kill_child)
    with pytest.raises(xbaton.Error, match="child process was killed"):
        xbaton.capture(server.address, duration="1h")


@pytest.mark.heavy
def test_a_capture_into_a_bucket_keeps_its_report_and_no_local_copy(agent, minio, monkeypatch):
    for name, value in minio.environment.items():
        monkeypatch.setenv(name, value)
    result = xbaton.capture(agent.address, duration="300ms", out="s3://traces/api")
    assert (result.location, result.path, result.merged) == ("s3://traces/api", None, [])
    assert f"plugins/profile/{result.id}/session.json" in minio.objects("api")
    assert list(Path().iterdir()) == []
    result.save("page.html")
    assert json.dumps(result.report.headline) in Path("page.html").read_text()


@pytest.fixture
def make_default(monkeypatch):
    """Have this process take another address for the agent on this machine."""

    def patch(address):
        monkeypatch.setattr(hosts, "AGENT_PORT", int(address.rpartition(":")[2]))
        monkeypatch.setattr(planning, "LOCAL_AGENT", address)

    return patch


@pytest.mark.parametrize("command", [["capture", "--duration=200ms"], ["diagnose"]], ids=str)
def test_with_no_address_a_command_uses_the_agent_on_this_machine(agent, make_default, command):
    make_default(agent.address)
    assert (invoke(*command).returncode, stored_state()) == (0, "complete")
    make_default(free_address())
    done = invoke(*command)
    assert (done.returncode, "`xbaton profile -- COMMAND`" in done.stderr) == (1, True)


def test_with_no_address_and_no_agent_a_function_says_how_to_get_one(make_default, monkeypatch):
    make_default(free_address())
    monkeypatch.setattr("xbaton._library.functions.in_child", lambda task: task())
    for function in xbaton.capture, xbaton.diagnose:
        with pytest.raises(xbaton.Error, match="`xbaton profile -- COMMAND`"):
            function()
