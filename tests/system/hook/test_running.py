"""`xbaton run`, `xbaton hook` and `attach()`: getting in, and leaving the job as it was."""

import json
import os
import shutil
import signal
import socket
import stat
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.processes import HERE, XBATON, Worker, environment, xbaton
from tests.support.traces import events_of, load
from tests.support.waiting import wait_for

WORKER = [HERE / "worker.py", "python"]


def python(code, *, under=(XBATON, "run", "--"), env=None, **settings):
    command = [*map(str, under), sys.executable, "-c", code]
    env = environment({"XBATON_SOCKET": "/nonexistent/agent.sock", **(env or {})})
    return subprocess.run(command, env=env, capture_output=True, text=True, check=False, **settings)


def test_with_no_agent_the_job_sees_nothing_but_the_path():
    code = """if True:
        import json, os, signal, sys, threading
        status = dict(line.split(":", 1) for line in open("/proc/self/status"))
        seen = {k: v for k, v in os.environ.items() if k not in ("PYTHONPATH", "_")}
        print(json.dumps([seen, threading.active_count(), status["SigBlk"], status["SigIgn"]]))
        print(sys.stdin.read(), file=sys.stderr)
        sys.exit(7)"""
    bare, hooked = python(code, under=(), input="in"), python(code, input="in")
    assert (hooked.returncode, hooked.stderr) == (7, "in\n")
    assert json.loads(hooked.stdout) == json.loads(bare.stdout)


def test_a_command_that_is_not_python_keeps_its_signals_and_arguments():
    done = xbaton("run", "sh", "-c", 'grep SigIgn /proc/self/status; echo "$0"', "--help")
    bare = subprocess.check_output(["grep", "SigIgn", "/proc/self/status"], text=True)
    assert done.stdout == f"{bare}--help\n"


def test_signals_reach_the_job(cluster):
    job = cluster.run("python", socket=cluster.new_socket()).wait_until_ready()
    job.process.terminate()
    assert job.process.wait() == -signal.SIGTERM


def test_a_command_that_cannot_run_has_a_shells_status(tmp_path):
    missing, folder = xbaton("run", "--", "no-such-program"), xbaton("run", "--", tmp_path)
    assert (missing.returncode, folder.returncode) == (127, 126)
    assert "cannot run 'no-such-program'" in missing.stderr


def test_the_hook_loads_only_the_standard_library():
    loaded = set(python("import sys; print(*sys.modules)").stdout.split())
    loaded -= set(python("import sys; print(*sys.modules)", under=()).stdout.split())
    tops = {name.partition(".")[0] for name in loaded}
    assert tops - sys.stdlib_module_names == {"xbaton_agent", "sitecustomize"}
    assert not tops & {"logging", "socket", "threading", "typing"}


def test_an_existing_sitecustomize_runs_once_also_under_two_hooks(tmp_path):
    (tmp_path / "sitecustomize.py").write_text("print('theirs'); VALUE = 3")
    assert xbaton("hook", tmp_path / "hook").returncode == 0
    done = python(
        "import sitecustomize; print(sitecustomize.VALUE)",
        under=(tmp_path / "hook/run", XBATON, "run", "--"),
        env={"PYTHONPATH": str(tmp_path)},
    )
    assert (done.stdout, done.stderr) == ("theirs\ntheirs\n3\n", "")  # xbaton is Python too.
    assert "of its own" in xbaton("hook", tmp_path).stderr


def pythons():
    """The oldest and the newest interpreter that pyenv has, or else the one beneath ours."""
    found = Path.home().glob(".pyenv/versions/3.*/bin/python")
    by_minor = {int(path.parts[-3].split(".")[1]): path for path in found}
    fit = sorted(minor for minor in by_minor if minor >= 9)
    return [by_minor[fit[0]], by_minor[fit[-1]]] if fit else [Path(sys.base_prefix, "bin/python3")]


@pytest.mark.parametrize("way", ["run", "variable"])
def test_a_python_without_xbaton_is_captured(cluster, way):
    agent, interpreter = cluster.agent(), pythons()[0 if way == "run" else -1]
    if way == "run":
        job = cluster.run(interpreter, *WORKER, socket=agent.socket, env={"PYTHONPATH": ""})
    else:
        assert xbaton("hook", cluster.folder / "hook").returncode == 0
        variables = {"PYTHONPATH": str(cluster.folder / "hook"), "XBATON_SOCKET": str(agent.socket)}
        job = cluster.start(Worker, [interpreter, *WORKER], variables)
    job.wait_until_ready()
    assert "ModuleNotFoundError" in job.tell("__import__('xbaton_xspace')")
    assert cluster.capture(agent, "--wait", "30s").sources[0]["framework"] == "python"


def test_attach_is_one_line_and_spans_show_what_was_open(cluster):
    agent = cluster.agent()
    code = f"""if True:
        import threading, time, xbaton_agent
        xbaton_agent.attach({str(agent.socket)!r})
        with xbaton_agent.span("epoch", number=3, model=object()):
            while True:
                with xbaton_agent.span("load", path="a\\udcff"):
                    time.sleep(0.01)"""
    cluster.start(Worker, [sys.executable, "-c", code], None)
    events = events_of(load(cluster.capture(agent, "--wait", "30s").files[0]))
    (epoch,) = [event for event in events if event.name == "epoch"]
    assert epoch.stats.pop("began_earlier_ns") > 0
    assert epoch.stats == {"number": 3, "model": "<object>", "finished": "false"}
    assert {event.line for event in events if event.name == "load"} == {"MainThread spans"}


def test_the_socket_is_open_to_its_owner_and_group_only(cluster):
    if os.geteuid() or not (setpriv := shutil.which("setpriv")):
        pytest.skip("changing users needs root and setpriv")
    agent = cluster.agent()
    folder = agent.socket.parent
    folder.chmod(0o755)
    assert stat.S_IMODE(agent.socket.stat().st_mode) == 0o660
    assert xbaton("hook", folder / "hook").returncode == 0
    shutil.copy(HERE / "worker.py", folder)
    for user, group in (4001, os.getegid()), (4002, 4002):
        become = [setpriv, f"--reuid={user}", f"--regid={group}", "--clear-groups"]
        command = [*become, folder / "hook/run", "/usr/bin/python3", folder / "worker.py", "python"]
        variables = {"XBATON_SOCKET": str(agent.socket), "RANK": str(user), "WORLD_SIZE": "5000"}
        cluster.start(
            Worker, command, variables | {"PYTHONPATH": "", "TMPDIR": "/tmp"}
        ).wait_until_ready()
    result = cluster.capture(agent, "--wait", "30s")
    assert [(source["rank"], source["status"]) for source in result.sources] == [(4001, "ok")]


def test_a_socket_that_cannot_be_used_is_refused_with_the_cause(cluster):
    taken, precious = cluster.agent().socket, cluster.new_socket()
    precious.write_text("data")
    for path, cause in (
        (taken, "another agent is listening"),
        (precious, "something else lies there"),
        (f"/tmp/{'x' * 120}", "at most 107 bytes"),
    ):
        done = xbaton("agent", "--listen", "127.0.0.1:0", "--socket", path)
        assert (done.returncode, cause in done.stderr) == (2, True)
    assert precious.read_text() == "data"


def test_nonsense_on_the_socket_harms_neither_side(cluster):
    agent = cluster.agent()
    for packet in b"{", b"[]", b'{"role": 3}', b"[" * 60_000:
        with socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as peer:
            peer.connect(str(agent.socket))
            peer.send(packet)
            assert peer.recv(100) == b""
    assert (
        "start the job with `xbaton run --socket" in cluster.capture(agent).hosts[0]["warnings"][0]
    )
    with socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as listener:
        listener.bind(str(path := cluster.new_socket()))
        listener.listen()
        job = cluster.run("python", socket=path).wait_until_ready()
        for packet in b"{", b'{"id": 1, "do": "record"}':
            with listener.accept()[0] as peer:
                peer.recv(10_000)
                peer.send(packet)
    assert (job.exit(), job.log.read_text()) == (0, "")


def test_a_job_that_closes_our_descriptor_keeps_its_own_file(cluster):
    agent = cluster.agent()
    job = cluster.run("python", socket=agent.socket).wait_until_ready()
    agent.wait_for_sources()
    links = Path(f"/proc/{job.process.pid}/fd").iterdir()
    (ours,) = [link.name for link in links if str(link.readlink()).startswith("socket")]
    key = agent.sources()[0].key
    job.tell(f"os.dup2(os.open('precious', os.O_RDWR | os.O_CREAT), {ours})")
    wait_for(lambda: [source for source in agent.sources() if source.key != key])
    assert cluster.capture(agent).status == 0
    assert job.tell(f"os.write({ours}, b'mine')") == "4"
    assert (cluster.folder / "precious").read_text() == "mine"
