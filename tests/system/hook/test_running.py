"""`xbaton run`, `xbaton hook` and `attach()`: getting in, and leaving the job as it was."""

import io
import json
import os
import shutil
import signal
import socket
import stat
import subprocess
import sys
import tarfile
from pathlib import Path

import pytest

from tests.support.cli import invoke
from tests.support.hooked import record, stop
from tests.support.paths import ROOT
from tests.support.processes import HERE, XBATON, Worker, environment, xbaton
from tests.support.traces import events_of, load
from tests.support.waiting import wait_for

WORKER = [HERE / "worker.py", "python"]
FIRST_RELEASE = "0b49934"
# Each collection lets the other threads leave their frames, as freeing a tensor does.
AMID_COLLECTIONS = """
import gc, os, threading, time
from xbaton_agent._hook.frameworks.scopes import StaleScopes

def descend(depth):
    return descend(depth - 1) if depth else time.sleep(0.0002)

def serve():
    while True:
        descend(400)
        time.sleep(0.0002)

for _ in range(3):
    threading.Thread(target=serve).start()
looker, scopes = threading.get_ident(), StaleScopes(None)
gc.callbacks.append(lambda *_: threading.get_ident() == looker and time.sleep(0.0005))
gc.set_threshold(1)
for _ in range(20):
    scopes.note_stop()
os._exit(0)
"""


def python(code, *, under=(XBATON, "run", "--quiet", "--"), env=None, **settings):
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


def test_one_line_says_whether_an_agent_is_there(cluster):
    path = cluster.new_socket()
    before = xbaton("run", "--socket", path, "true")
    agent = cluster.agent(socket=path)
    after = xbaton("run", "--socket", path, "true")
    assert before.stderr.startswith(f"xbaton: no agent at {path}; the job runs as usual")
    assert after.stderr == f"xbaton: the agent at {path} watches this job\n"
    assert (before.stderr.count("\n"), before.stdout, after.stdout) == (1, "", "")
    assert "warning" not in agent.log.read_text()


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
    assert invoke("hook", tmp_path / "hook").returncode == 0
    done = python(
        "import sitecustomize; print(sitecustomize.VALUE)",
        under=(tmp_path / "hook/run", XBATON, "run", "--quiet", "--"),
        env={"PYTHONPATH": str(tmp_path)},
    )
    assert (done.stdout, done.stderr) == ("theirs\ntheirs\n3\n", "")  # xbaton is Python too.
    assert "of its own" in invoke("hook", tmp_path).stderr


def test_every_module_is_copied_and_open_to_all_users_whatever_the_umask(tmp_path):
    folder, before = tmp_path / "hook", os.umask(0o077)
    try:
        assert invoke("hook", folder).returncode == 0
    finally:
        os.umask(before)
    package = ROOT / "agent/xbaton_agent"
    modules = [package / "__init__.py", *package.glob("_hook/**/*.py")]
    wanted = {
        Path("lib", path.relative_to(package.parent)): 0o644
        for path in modules
        if path.parent.name != "boot"
    }
    wanted |= {parent: 0o755 for path in wanted for parent in path.parents}
    wanted |= {Path("run"): 0o755, Path("sitecustomize.py"): 0o644}
    copies = folder, *folder.rglob("*")
    assert {
        path.relative_to(folder): stat.S_IMODE(path.stat().st_mode) for path in copies
    } == wanted


def pythons():
    """The oldest and the newest interpreter that pyenv has, or else the one beneath ours."""
    found = Path.home().glob(".pyenv/versions/3.*/bin/python")
    by_minor = {int(path.parts[-3].split(".")[1]): path for path in found}
    fit = sorted(minor for minor in by_minor if minor >= 9)
    return [by_minor[fit[0]], by_minor[fit[-1]]] if fit else [Path(sys.base_prefix, "bin/python3")]


def start_from(cluster, folder, agent):
    variables = {"PYTHONPATH": str(folder), "XBATON_SOCKET": str(agent.socket)}
    return cluster.start(Worker, [pythons()[-1], *WORKER], variables)


@pytest.mark.parametrize("way", ["run", "variable"])
def test_a_python_without_xbaton_is_captured(cluster, way):
    agent = cluster.agent()
    if way == "run":
        job = cluster.run(pythons()[0], *WORKER, socket=agent.socket, env={"PYTHONPATH": ""})
    else:
        assert invoke("hook", cluster.folder / "hook").returncode == 0
        job = start_from(cluster, cluster.folder / "hook", agent)
    job.wait_until_ready()
    assert "ModuleNotFoundError" in job.tell("__import__('xbaton_xspace')")
    assert record(cluster, [job], agent, "--wait", "10m").sources[0]["framework"] == "python"


def fill_as_the_first_release_did(folder):
    command = ["git", "-C", ROOT, "archive", f"{FIRST_RELEASE}:agent", "xbaton_agent/_hook"]
    done = subprocess.run([*command, "xbaton_agent/__init__.py"], capture_output=True, check=False)
    if done.returncode:
        pytest.skip(f"this checkout lacks commit {FIRST_RELEASE}")
    with tarfile.open(fileobj=io.BytesIO(done.stdout)) as archive:
        archive.extractall(folder / "lib", filter="data")
    for path in list(folder.glob("lib/xbaton_agent/_hook/boot/*")):
        path.rename(folder / path.name)


def test_a_folder_from_the_first_release_can_be_refilled_under_a_running_job(cluster):
    agent, folder = cluster.agent(), cluster.folder / "hook"
    fill_as_the_first_release_did(folder)
    old = start_from(cluster, folder, agent).wait_until_ready()
    assert invoke("hook", folder).returncode == 0
    new = start_from(cluster, folder, agent).wait_until_ready()
    # The hook loads these only when the job imports a framework.
    for job, package in (old, "xbaton_agent._hook"), (new, "xbaton_agent._hook.frameworks"):
        for name in "pytorch", "xla":
            assert job.tell(f"__import__('{package}.{name}') and None") == "None"
    agent.wait_for_sources(2)
    result = record(cluster, [old, new], agent)
    assert [source["status"] for source in result.sources] == ["ok", "ok"]
    assert (old.log.read_text(), new.log.read_text()) == ("", "")


def test_attach_is_one_line_and_spans_show_what_was_open(cluster):
    agent = cluster.agent()
    code = f"""if True:
        import threading, time, xbaton_agent
        xbaton_agent.attach({str(agent.socket)!r})
        with xbaton_agent.span("epoch", number=3, model=object()):
            while True:
                with xbaton_agent.span("load", path="a\\udcff"):
                    time.sleep(0.01)
                    if xbaton_agent.is_recording():
                        print("recorded", flush=True)"""
    job = cluster.start(Worker, [sys.executable, "-c", code], None)
    capture = cluster.start_capture(agent, "--wait", "10m", duration="0")
    assert job.next_line() == "recorded"
    events = events_of(load(stop(capture).files[0]))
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
    assert invoke("hook", folder / "hook").returncode == 0
    jobs = []
    shutil.copy(HERE / "worker.py", folder)
    for user, group in (4001, os.getegid()), (4002, 4002):
        become = [setpriv, f"--reuid={user}", f"--regid={group}", "--clear-groups"]
        command = [*become, folder / "hook/run", "/usr/bin/python3", folder / "worker.py", "python"]
        variables = {"XBATON_SOCKET": str(agent.socket), "RANK": str(user), "WORLD_SIZE": "5000"}
        variables |= {"PYTHONPATH": "", "TMPDIR": "/tmp"}
        jobs.append(cluster.start(Worker, command, variables).wait_until_ready())
    result = record(cluster, jobs[:1], agent, "--wait", "10m")
    assert [(source["rank"], source["status"]) for source in result.sources] == [(4001, "ok")]


def test_a_socket_that_cannot_be_used_is_refused_with_the_cause(cluster):
    taken, precious = cluster.agent().socket, cluster.new_socket()
    precious.write_text("data")
    for path, cause in (
        (taken, "another agent is listening"),
        (precious, "something else lies there"),
        (f"/tmp/{'x' * 120}", "at most 107 bytes"),
    ):
        done = invoke("agent", "--listen", "127.0.0.1:0", "--socket", path)
        assert (done.returncode, cause in done.stderr) == (2, True)
    assert precious.read_text() == "data"


def test_frames_can_be_read_while_other_threads_leave_theirs():
    done = python(AMID_COLLECTIONS, under=(), env={"PYTHONFAULTHANDLER": "1"}, timeout=120)
    assert done.returncode == 0, done.stderr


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
    agent.wait_for_sources()
    assert record(cluster, [job], agent).status == 0
    assert job.tell(f"os.write({ours}, b'mine')") == "4"
    assert (cluster.folder / "precious").read_text() == "mine"
