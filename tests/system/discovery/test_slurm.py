"""The example script and docs/slurm.md's commands, on a real Slurm cluster of two nodes."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.paths import ROOT
from tests.support.processes import XBATON, Cluster, Worker, environment
from tests.support.waiting import wait_for

pytestmark = pytest.mark.heavy

SCRIPT = ROOT / "deploy/slurm/train.sbatch"
NAMESPACES = ["--net", "--mount", "--uts", "--pid"]
JOB = """
import os, time, xbaton_agent
open(f"started-{os.environ['SLURM_PROCID']}", "w").close()
while not os.path.exists("stop"):
    with xbaton_agent.span("work"):
        time.sleep(0.05)
raise SystemExit(7)
"""


class Slurm:
    def __init__(self, cluster, root):
        self.folder = cluster.folder
        (self.folder / ".xbaton-token").write_text("secret\n")
        libraries = [*root.glob("usr/lib/*-linux-*"), *root.glob("usr/lib/*/slurm-wlm")]
        self.env = {
            "SLURM_CONF": str(self.folder / "slurm.conf"),
            "LD_LIBRARY_PATH": os.pathsep.join(map(str, libraries)),
            "PATH": f"{Path(XBATON).parent}:{root}/usr/bin:{os.environ['PATH']}",
            "HOME": str(self.folder),
            "TMPDIR": "/dev/shm",
        }
        command = ["unshare", *NAMESPACES, "--mount-proc", "--kill-child"]
        command += [Path(__file__).with_name("slurm-cluster"), root]
        holder = cluster.start(Worker, command, self.env)
        assert holder.next_line() == "started"
        self._pid = holder.process.pid
        wait_for(lambda: self.run("sinfo", "--noheader", "--format=%D %t").stdout == "2 idle\n")

    def run(self, *command, **env):
        """Run a command on the login node."""
        inside = ["nsenter", f"--target={self._pid}", "--net", "--uts", *map(str, command)]
        env = environment(self.env | env)
        return subprocess.run(
            inside, capture_output=True, text=True, cwd=self.folder, env=env, check=False
        )

    def submit(self, *arguments, **env):
        done = self.run("sbatch", "--parsable", *arguments, **env)
        assert done.returncode == 0, done.stderr
        return done.stdout.strip()

    def wait_for_end(self, job):
        asked = ["squeue", "--noheader", "--states=CD,F", f"--jobs={job}", "--Format=exit_code"]
        return os.waitstatus_to_exitcode(int(wait_for(lambda: self.run(*asked).stdout)))

    def xbaton(self, *arguments, **env):
        return self.run(XBATON, *arguments, "--token-file", ".xbaton-token", **env)


@pytest.fixture(scope="module")
def slurm(program, tmp_path_factory):
    root = Path(program("sbatch")).resolve().parents[2]
    program("ip")
    if subprocess.run([program("unshare"), *NAMESPACES, "true"], check=False).returncode:
        pytest.skip("Slurm's nodes need root, in namespaces of their own")
    with Cluster(tmp_path_factory.mktemp("slurm")) as cluster:
        yield Slurm(cluster, root)


def test_a_job_is_captured_by_its_id_and_ends_with_its_own_status(slurm):
    job = slurm.submit(SCRIPT, sys.executable, "-c", JOB)

    def attached():
        checked = slurm.xbaton("doctor", f"slurm://{job}", SQUEUE_PARTITION="another")
        return checked.returncode == 0 and checked.stdout.count("2 python") == 2

    wait_for(lambda: len(list(slurm.folder.glob("started-*"))) == 4)  # Cheaper to poll.
    wait_for(attached)
    done = slurm.xbaton("capture", f"slurm://{job}", "--duration=500ms", "--json")
    assert done.returncode == 0, done.stdout
    assert [
        (host["address"], host["node"], host["rank"], [each["name"] for each in host["sources"]])
        for host in json.loads(done.stdout)["hosts"]
    ] == [
        ("192.0.2.9:8471", "n9", 0, ["n9-rank0", "n9-rank1"]),
        ("192.0.2.10:8471", "n10", 1, ["n10-rank2", "n10-rank3"]),
    ]
    inside = ["srun", "--jobid", job, "--overlap", "-N1", "-n1", "xbaton", "doctor"]
    assert slurm.run(*inside, f"slurm://{job}", "--token-file=.xbaton-token").returncode == 0
    (slurm.folder / "stop").touch()
    assert slurm.wait_for_end(job) == 7
    assert "has ended (FAILED)" in slurm.xbaton("capture", f"slurm://{job}").stderr


def test_a_job_runs_although_its_agents_cannot(slurm):
    until_they_fail = "until grep -qs error xbaton-$SLURM_JOB_ID-n10.log; do sleep 0.1; done"
    job = slurm.submit(SCRIPT, "sh", "-c", until_they_fail, XBATON_PORT="none")
    assert slurm.wait_for_end(job) == 0
    assert "--listen" in (slurm.folder / f"xbaton-{job}-n10.log").read_text()


def test_a_heterogeneous_job_has_the_nodes_of_all_its_parts(slurm):
    parts = ["-N1", "--nodelist=n10", ":", "-N1", "--nodelist=n9"]
    job = slurm.submit("--wrap=sleep 600", *parts)
    states = "squeue", "--noheader", f"--jobs={job}", "--format=%T"
    wait_for(lambda: slurm.run(*states).stdout.split() == ["RUNNING"] * 2)
    hosts = json.loads(slurm.xbaton("doctor", f"slurm://{job}", "--json").stdout)["hosts"]
    slurm.run("scancel", job)
    assert [(host["node"], host["rank"]) for host in hosts] == [("n10", 0), ("n9", 1)]


def test_a_job_that_has_no_nodes_is_explained(slurm):
    held = slurm.submit("--hold", "--wrap=true")
    array = slurm.submit("--hold", "--array=1-2", "--wrap=true")
    for job, cause in (
        (held, "the job is pending (JobHeld"),
        (array, f"name one of them, such as {array}_1"),
        (f"{array}_2", "the job is pending"),
        ("999", "Slurm knows no such job"),
    ):
        done = slurm.xbaton("capture", f"slurm://{job}")
        assert (done.returncode, cause in done.stderr) == (1, True), done.stderr
