"""`xbaton profile` on real jobs: what it says, and that the job stays its own master."""

import json
import os
import signal
import subprocess
import sys

import psutil
import pytest

from tests.support.cli import invoke
from tests.support.paths import ROOT
from tests.support.processes import XBATON, Worker, environment, xbaton
from tests.support.waiting import wait_for

STEPPING = """
import os, sys, time, xbaton_agent
while not xbaton_agent._hook.calls._hook._connection: time.sleep(0.001)
def fetch_shard():
    sys.stdin.readline()
def check_loss():
    raise ValueError("the loss is NaN")
for step in range(60):
    time.sleep(0.01)
    if step == int(sys.argv[2]):
        globals()[sys.argv[1]]()
    xbaton_agent.step()
"""
# Signals come in the order of their numbers, so all that were sent before SIGALRM are listed.
LISTENING = """
import signal
awaited = {signal.SIGHUP, signal.SIGINT, signal.SIGUSR1, signal.SIGALRM}
signal.pthread_sigmask(signal.SIG_BLOCK, awaited)
print("ready", flush=True)
while True:
    print(signal.sigwait(awaited).name, flush=True)
"""


def profile(cluster, code, *arguments, flags=()):
    """Start it as a shell would: as the leader of a process group."""
    (script := cluster.folder / "train.py").write_text(code)
    command = [XBATON, "profile", *flags, "--", sys.executable, script, *arguments]
    with cluster.through("setsid"):
        job = cluster.start(Worker, command, None)
    job.should_stay = False
    return job


def ended(job):
    return job.process.wait(), " ".join(job.log.read_text().split())


def test_a_slow_function_of_a_plain_jax_script_is_named(cluster):
    code = (ROOT / "examples/slow_function.py").read_text().replace("range(150)", "range(10**9)")
    job = profile(cluster, code)
    wait_for(lambda: "Page: " in job.log.read_text(), needs=job)
    job.process.terminate()
    status, said = ended(job)
    assert status == -signal.SIGTERM
    assert "log_metrics, train.py:19" in said
    assert "<html" in (cluster.folder / said.split("Page: ")[1].split()[0]).read_text()


def test_the_steps_that_were_named_are_recorded_however_short_the_job(cluster):
    job = profile(cluster, STEPPING, "", "-1", flags=["--first-step=40", "--steps=5", "--out=o"])
    status, said = ended(job)
    assert (status, "captured steps 40 to 44" in said) == (0, True), said
    assert json.loads(invoke("inspect", cluster.folder / "o", "--json").stdout)["first_step"] == 40


def test_a_hang_is_named_and_taken_back_when_the_job_moves(cluster):
    job = profile(cluster, STEPPING, "fetch_shard", "30", flags=["--steps=5"])
    wait_for(lambda: "Hang: " in job.log.read_text(), needs=job)
    assert "is in fetch_shard, train.py:5" in " ".join(job.log.read_text().split())
    job.process.stdin.close()
    status, said = ended(job)
    assert (status, "that was a stall and no hang" in said) == (0, True), said


@pytest.mark.parametrize("step", [2, 30], ids=["while warming up", "while recorded"])
def test_a_death_is_explained_once(cluster, step):
    status, said = ended(profile(cluster, STEPPING, "check_loss", str(step)))
    assert (status, said.count("Died: ")) == (1, 1), said
    assert "raised ValueError: the loss is NaN" in said
    assert "in check_loss, train.py:7" in said


@pytest.mark.parametrize("first_step", [60, 500])
def test_a_job_that_ends_too_soon_is_told_so(cluster, first_step):
    status, said = ended(profile(cluster, STEPPING, "", "-1", flags=[f"--first-step={first_step}"]))
    assert not list(cluster.folder.glob("xbaton-traces/*.html"))
    assert (status, "nothing was captured: the job got only to step " in said) == (0, True), said


@pytest.mark.heavy
def test_a_job_that_never_makes_a_step_is_told_where_it_is(cluster):
    job = profile(cluster, "def wait_for_lock():\n    input()\nimport jax\nwait_for_lock()")
    wait_for(lambda: "is in wait_for_lock, train.py:2" in job.log.read_text(), needs=job)
    assert "no steps are to be seen" in job.log.read_text()


def test_the_jobs_input_output_and_status_are_its_own(tmp_path):
    script = 'grep "^Sig[BI]" /proc/self/status; cat; echo "$0"; exit 7'
    bare, profiled = (
        subprocess.run(
            [*under, "sh", "-c", script, "--help"],
            input=b"\xff in\n",
            capture_output=True,
            cwd=tmp_path,
            env=environment(),
            check=False,
        )
        for under in ([], [XBATON, "profile"])
    )
    assert (profiled.returncode, profiled.stdout) == (7, bare.stdout)
    assert b"no Python" in profiled.stderr


def test_each_signal_reaches_the_job_once_whoever_it_was_sent_to(cluster):
    job = profile(cluster, LISTENING)
    assert job.next_line() == "ready"
    for send, number in 3 * [(os.killpg, signal.SIGINT), (os.kill, signal.SIGINT), (os.killpg, 1)]:
        send(job.process.pid, number)
        assert job.next_line() == signal.Signals(number).name
        os.kill(job.process.pid, signal.SIGALRM)
        assert job.next_line() == "SIGALRM"


def test_nothing_outlives_a_profile_that_is_killed(cluster):
    job = profile(cluster, LISTENING)
    assert job.next_line() == "ready"
    family = psutil.Process(job.process.pid).children()
    job.process.kill()
    assert len(family) == 3
    assert job.process.stdout.read() == ""
    wait_for(lambda: not any(map(is_alive, family)))


def is_alive(process):
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def test_the_job_outlives_its_watcher(cluster):
    job = profile(cluster, "print('ready', flush=True); input(); raise SystemExit(5)")
    assert job.next_line() == "ready"
    (watcher,) = (p for p in psutil.Process(job.process.pid).children() if XBATON in p.cmdline())
    watcher.kill()
    print(file=job.process.stdin, flush=True)
    status, said = ended(job)
    assert (status, "its watcher was killed by SIGKILL" in said) == (5, True), said


@pytest.mark.parametrize(
    ("words", "status", "cause"),
    [
        (["--steps=5", "--duration=2s", "true"], 2, "keep one"),
        (["--out=/proc/none", "true"], 2, "cannot be written"),
        (["train.py"], 127, "try: python train.py"),
    ],
)
def test_bad_input_is_refused_before_the_job_starts(tmp_path, words, status, cause):
    done = xbaton("profile", *words, cwd=tmp_path)
    assert (done.returncode, cause in done.stderr) == (status, True), done.stderr
