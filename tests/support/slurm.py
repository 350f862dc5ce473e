"""A real Slurm cluster, with the nodes n9 and n10 and the users alice and bob."""

import ctypes
import os
import re
import shlex
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path
from unittest import mock

import psutil
import pytest

from tests.support.paths import ROOT
from tests.support.processes import XBATON, Cluster, Worker, environment
from tests.support.waiting import wait_for
from xbaton._discovery.queries import Slurm as Query
from xbaton._discovery.slurm import find_jobs

HERE = ROOT / "tests/system/discovery"
UIDS = {"root": 0, "alice": 60001, "bob": 60002}
_NAMESPACES = ["--net", "--mount", "--uts", "--pid"]


class User:
    """Runs commands on the login node, in the user's home."""

    def __init__(self, slurm, name):
        self._slurm, self._uid = slurm, UIDS[name]
        self.home = slurm.folder / name if self._uid else slurm.folder

    def run(self, *command, **env):
        inside = [*self._slurm.enter, f"--setuid={self._uid}", f"--setgid={self._uid}"]
        inside += ["env", f"--chdir={self.home}"]
        return subprocess.run(
            [*inside, *map(str, command)],
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            env=environment({**self._slurm.env, "HOME": str(self.home), **env}),
            check=False,
        )

    def submit(self, *arguments, **env):
        done = self.run("sbatch", "--parsable", *arguments, **env)
        assert done.returncode == 0, done.stderr
        return done.stdout.strip()

    def xbaton(self, *arguments, **env):
        return self.run(XBATON, *arguments, "--token-file", ".xbaton-token", **env)

    def output(self, job):
        path = self.home / f"slurm-{job}.out"
        return path.read_text() if path.exists() else ""


class Slurm:
    def __init__(self, cluster, root, settings):
        self.folder, self._cancelled = cluster.folder, set()
        (self.folder / "slurm.conf").write_text(settings)
        libraries = [*root.glob("usr/lib/*-linux-*"), *root.glob("usr/lib/*/slurm-wlm")]
        self.env = {
            "SLURM_CONF": str(self.folder / "slurm.conf"),
            "LD_LIBRARY_PATH": os.pathsep.join(map(str, libraries)),
            "PATH": f"{Path(XBATON).parent}:{root}/usr/bin:{os.environ['PATH']}",
            "TMPDIR": "/dev/shm",
        }
        command = ["unshare", *_NAMESPACES, "--mount-proc", "--kill-child", HERE / "slurm-cluster"]
        command += [root, ROOT, sys.prefix, sys.base_prefix]
        holder = cluster.start(Worker, command, self.env)
        assert holder.next_line() == "started"
        self.pid = psutil.Process(holder.process.pid).children()[0].pid
        self.enter = ["nsenter", f"--target={self.pid}", *_NAMESPACES]
        # For look-ups from outside the cluster's mounts, where the users have no names.
        (self.folder / "bin").mkdir()
        for name in "squeue", "scontrol":
            inside = shlex.join([*self.enter, f"{root}/usr/bin/{name}"])
            write_program(self.folder / "bin" / name, f'#!/bin/sh\nexec {inside} "$@"\n')
        self.root, self.alice, self.bob = (User(self, name) for name in UIDS)
        wait_for(lambda: self.ask("sinfo", "--partition=all", "--format=%D %t") == "2 idle")

    def ask(self, program, *flags):
        return self.root.run(program, "--noheader", *flags).stdout.strip()

    def wait_for_state(self, job, state):
        asked = "squeue", "--states=all", f"--jobs={job}", "--format=%T"
        wait_for(lambda: set(self.ask(*asked).split()) == {state})

    def wait_for_end(self, job):
        """Return the job's exit status, and the worst of its steps'."""
        asked = ["squeue", "--states=CD,F", f"--jobs={job}", "--Format=state,exit_code,derivedec"]
        wait_for(lambda: self.ask(*asked).startswith(("COMPLETED", "FAILED")))
        _, status, derived = self.ask(*asked).split()
        return tuple(os.waitstatus_to_exitcode(int(each)) for each in (status, derived))

    def cancel_all(self):
        """The jobs take seconds to complete, so `jobs` leaves them out and nothing waits."""
        self._cancelled |= set(re.findall(r"(?m)^\d+", self.ask("squeue", "--all", "--format=%i")))
        self.root.run("scancel", *self._cancelled)

    def jobs(self, **filters):
        with self.on_login_node():
            found = {job.key[0]: job for job in find_jobs(Query(**filters))}
        return {key: job for key, job in found.items() if key.split("_")[0] not in self._cancelled}

    def processes(self, text):
        """The cluster's processes whose command line holds a text."""
        inside = psutil.Process(self.pid).children(recursive=True)
        return [each for each in inside if text in _command_line(each)]

    def path_on(self, node, path):
        """Where the test finds one of a node's own files."""
        daemons = self.processes("slurmd -D")
        (daemon,) = (each for each in daemons if each.environ()["NODE"] == node)
        return Path(f"/proc/{daemon.pid}/root{path}")

    @contextmanager
    def on_login_node(self):
        """Meanwhile, this thread and what it starts have the login node's network and variables."""
        with (
            Path("/proc/thread-self/ns/net").open() as outside,
            Path(f"/proc/{self.pid}/ns/net").open() as inside,
            mock.patch.dict(os.environ, self.env, PATH=f"{self.folder}/bin:{self.env['PATH']}"),
        ):
            _enter(inside)
            try:
                yield
            finally:
                _enter(outside)


@contextmanager
def running_slurm(program, folder, settings=""):
    root = Path(program("sbatch")).resolve().parents[2]
    program("ip")
    if subprocess.run([program("unshare"), *_NAMESPACES, "true"], check=False).returncode:
        pytest.skip("Slurm's nodes need root, in namespaces of their own")
    with Cluster(folder) as cluster:
        yield Slurm(cluster, root, settings)


def write_program(path, text):
    path.write_text(text)
    path.chmod(0o755)


def _enter(namespace):
    if ctypes.CDLL(None, use_errno=True).setns(namespace.fileno(), 0):
        raise OSError(ctypes.get_errno(), "setns failed")


def _command_line(process):
    try:
        return " ".join(process.cmdline())
    except psutil.NoSuchProcess:
        return ""
