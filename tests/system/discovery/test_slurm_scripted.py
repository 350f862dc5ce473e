"""What a real Slurm cannot be held in or brought to, with scripts in place of its programs."""

import os
import signal
import sys

import pytest

from tests.support.cli import invoke
from tests.support.processes import xbaton
from tests.support.slurm import write_program
from tests.support.waiting import wait_for
from xbaton._discovery.members import DiscoveryError, NotYetError
from xbaton._discovery.queries import Slurm
from xbaton._discovery.slurm import find_jobs, find_nodes

# It prints the rows in a file, with the mark that it was asked for in place of each `;`.
SQUEUE = """#!/bin/sh
echo squeue >>"${0%/*}/calls"
case $* in *--steps*) exit ;; esac
sed "s/;/${SQUEUE_FORMAT2##*:}/g" "${0%/*}/rows"
"""
SCONTROL = """#!/bin/sh
echo scontrol >>"${0%/*}/calls"
case $* in *config*) echo "PrEpParameters = xbaton" ;; esac
"""


def row(number, state="RUNNING", *, nodes="n1", restarts=0, uid=1000, user="alice"):
    return f"{number};{number};{state};None;{restarts};{nodes};{uid};{user};ml;gpu;(null);train;\n"


@pytest.fixture
def programs(tmp_path, monkeypatch):
    write_program(tmp_path / "squeue", SQUEUE)
    write_program(tmp_path / "scontrol", SCONTROL)
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
    return tmp_path


@pytest.fixture
def queue(programs):
    """Make these the rows of a site that has the prolog, and return its jobs' addresses."""

    def fill(*rows):
        (programs / "rows").write_text("".join(rows))
        return {job.key[0]: job.found.addresses for job in find_jobs(Slurm())}

    return fill


@pytest.mark.parametrize("state", ["RUNNING", "RESIZING", "SIGNALING"])
def test_a_job_that_is_being_resized_or_signalled_runs(queue, state):
    assert queue(row(7, state)) == {"7": ("n1:61007",)}
    assert find_nodes(Slurm(job="7")).addresses == ("n1:61007",)


@pytest.mark.parametrize(
    "state",
    [
        *("PENDING", "CONFIGURING", "REQUEUED", "REQUEUE_FED", "REQUEUE_HOLD", "RESV_DEL_HOLD"),
        *("SPECIAL_EXIT", "STAGE_OUT", "OF_A_LATER_SLURM"),
    ],
)
def test_a_job_that_may_yet_run_is_waited_for_and_listed_once_it_has_run(queue, state):
    assert queue(row(7, state)) == {}
    assert queue(row(7, state, restarts=1)) == {"7": ()}
    with pytest.raises(NotYetError, match=f"(?i){state}"):
        find_nodes(Slurm(job="7"))


@pytest.mark.parametrize(
    ("state", "watched"), [("SUSPENDED", ()), ("STOPPED", ()), ("COMPLETING", ("n1:61007",))]
)
def test_a_paused_job_is_not_watched_and_a_completing_one_is(queue, state, watched):
    assert queue(row(7, state)) == {"7": watched}
    with pytest.raises(NotYetError, match=state.lower()):
        find_nodes(Slurm(job="7"))


@pytest.mark.parametrize(
    "state",
    [
        *("COMPLETED", "CANCELLED", "FAILED", "TIMEOUT", "DEADLINE", "NODE_FAIL", "BOOT_FAIL"),
        *("OUT_OF_MEMORY", "PREEMPTED", "REVOKED"),
    ],
)
def test_an_ended_job_is_not_waited_for(queue, state):
    assert queue(row(7, state, restarts=1)) == {}
    with pytest.raises(DiscoveryError, match=rf"has ended \({state}\)"):
        find_nodes(Slurm(job="7"))


def test_jobs_whose_ids_give_one_port_lose_only_the_node_that_they_share(queue):
    found = queue(row(7, nodes="n[1-2]"), row(4007, nodes="n[2-3]"), row(8, nodes="n2"))
    assert found == {"7": ("n1:61007",), "4007": ("n3:61007",), "8": ("n2:61008",)}


def test_users_that_this_machine_does_not_know_are_not_one_tenant(queue):
    queue(row(7, uid=1001, user="nobody"), row(8, uid=1002, user="nobody"))
    assert [job.tenant for job in find_jobs(Slurm())] == ["user/1001", "user/1002"]


def test_any_number_of_jobs_takes_four_commands(queue, programs):
    assert len(queue(*(row(number, nodes=f"n{number}") for number in range(2000)))) == 2000
    assert len((programs / "calls").read_text().split()) == 4


def test_a_controller_that_fails_is_not_taken_for_hidden_nodes(queue, programs):
    failing = 'case $* in *nodes*) echo "Unable to contact slurm controller"; exit 1 ;; esac\n'
    write_program(programs / "scontrol", SCONTROL + failing)
    with pytest.raises(DiscoveryError, match="Unable to contact"):
        queue(row(7))


@pytest.mark.parametrize(
    ("flags", "changes", "cause"),
    [
        ([], {"SLURM_JOB_ID": ""}, "not a Slurm job"),
        ([], {"XBATON_TOKEN": ""}, "they need a token"),
        (["--token-file=missing"], {}, "cannot read the token"),
        ([], {"XBATON_PORT": "none"}, "a port is a number"),
        (["--agent-flags='"], {}, "No closing quotation"),
        ([], {}, "srun is not on the PATH"),
    ],
)
def test_a_command_runs_although_no_agents_can_start(tmp_path, flags, changes, cause):
    env = {"SLURM_JOB_ID": "7", "SLURM_JOB_NUM_NODES": "1", "XBATON_TOKEN": "secret"}
    env |= {"HOME": str(tmp_path), "PATH": str(tmp_path), **changes}
    done = xbaton("slurm", *flags, "--", "/bin/sh", "-c", "exit 9", env=env, cwd=tmp_path)
    assert (done.returncode, cause in done.stderr) == (9, True), done.stderr


def test_the_command_cannot_notice_srun_and_dies_of_its_own_signal(programs):
    write_program(programs / "srun", '#!/bin/sh\nenv >part && mv part "env-of-srun"\n')
    command = """
import os, signal
try:
    os.wait()
except ChildProcessError:
    assert "XBATON_TOKEN" not in os.environ
    os.kill(os.getpid(), signal.SIGUSR1)
"""
    (programs / ".xbaton-token").write_text("secret")
    env = {"SLURM_JOB_ID": "7", "SLURM_JOB_NUM_NODES": "1", "SLURM_MEM_PER_CPU": "100"}
    env["HOME"] = str(programs)
    done = xbaton("slurm", sys.executable, "-c", command, env=env, cwd=programs)
    assert (done.returncode, done.stderr) == (-signal.SIGUSR1, "")
    wait_for((programs / "env-of-srun").exists)
    assert "SLURM_MEM_PER_CPU" not in (programs / "env-of-srun").read_text()


def test_a_token_is_only_made_for_a_tenant(tmp_path):
    (key := tmp_path / "key").write_text("key")
    for name in "alice", "user/", "secret name":
        done = invoke("token", name, "--key-file", key)
        assert (done.returncode, "write user/NAME" in done.stderr) == (2, True)
