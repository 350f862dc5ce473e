"""Starts a job of training/ in its own environment, reads its log, and ends it."""

import json
import os
import subprocess
import tempfile
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import pytest

from tests.support.environments import python_of
from tests.support.processes import HERE, XBATON, Child
from tests.support.waiting import PATIENCE_S, wait_for

SCRIPTS = HERE / "training"
_VARIABLES = {
    # The same losses in every run, and one core for each rank.
    "OMP_NUM_THREADS": "1",
    "CUBLAS_WORKSPACE_CONFIG": ":4096:8",
    # No downloads, usage reports or questions to a cloud's metadata server.
    "HF_HUB_OFFLINE": "1",
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "RAY_USAGE_STATS_ENABLED": "0",
    "TPU_SKIP_MDS_QUERY": "1",
    "NO_GCE_CHECK": "true",
    "AWS_EC2_METADATA_DISABLED": "true",
    "GLOO_SOCKET_IFNAME": "lo",
    "NCCL_SOCKET_IFNAME": "lo",
    # A job sees no GPU unless its case says otherwise.
    "CUDA_VISIBLE_DEVICES": "",
}
# torchrun and Ray listen on every address. The hook's socket is a file, so it is still reached.
_ON_LOOPBACK_ONLY = (
    *("unshare", "--net", "--map-root-user"),
    *("sh", "-c", 'ip link set lo up && exec "$@"', "sh"),
)


@dataclass(frozen=True)
class Case:
    name: str
    title: str
    """What the table calls it."""
    environment: str
    packages: tuple[str, ...]
    """Those whose versions the table gives."""
    command: str
    """A script in training/, and its arguments."""
    event: str
    """The name of an event that the framework records in every iteration."""
    events_per_step: int | None = 1
    """How many of those one step has. None if the job's steps cannot be counted."""
    ranks: int = 1
    uses_torchrun: bool = False
    has_driver: bool = False
    """Other processes import the framework too, and so are sources without a rank."""
    is_bare_server: bool = False
    variables: dict[str, str] = field(default_factory=dict)


class Iteration(NamedTuple):
    loss: float
    time_ns: int


class TrainingJob:
    """With `socket` it runs under `xbaton run`. With `iterations` it makes that many, unpaused."""

    def __init__(self, cluster, case, *, socket=None, iterations=None, flags=(), variables=None):
        self._case = case
        self._folder = Path(tempfile.mkdtemp(prefix="job-", dir=cluster.folder))
        python = python_of(case.environment)
        if iterations:
            (self._folder / "iterations").write_text(str(iterations))
        own = {
            "JOB_FOLDER": str(self._folder),
            "JOB_PAUSE_S": "0" if iterations else "0.04",
            "PATH": f"{python.parent}{os.pathsep}{os.environ['PATH']}",
            "KERAS_HOME": str(self._folder),
            # Ray puts sockets there, for which the test's own folder has too long a path.
            "RAY_TMPDIR": cluster.enter_context(tempfile.TemporaryDirectory()),
        }
        script, *arguments = case.command.split()
        command = [python, *_torchrun(case), SCRIPTS / script, *arguments, *flags]
        if socket:
            command = [XBATON, "run", "--socket", socket, "--", *command]
        if case.ranks > 1:
            command = [*_on_loopback_only(), *command]
        self._child = cluster.start(
            Child, command, _VARIABLES | own | case.variables | (variables or {})
        )

    @property
    def output(self):
        return self._child.log.read_text(errors="replace")[-6000:]

    def iterations(self, rank):
        path = self._folder / f"rank-{rank}.jsonl"
        whole_lines = path.read_text().split("\n")[:-1] if path.exists() else []
        return [Iteration(**json.loads(line)) for line in whole_lines]

    def losses(self):
        return [[each.loss for each in self.iterations(rank)] for rank in range(self._case.ranks)]

    def wait_for_iterations(self, count):
        """Return whether every rank made that many before the job exited."""

        def has_them():
            return min(map(len, self.losses())) >= count

        wait_for(lambda: has_them() or self._child.process.poll() is not None)
        return has_them()

    def end(self):
        """Ask the job to end, and return its exit status, or None if it hangs."""
        (self._folder / "end").touch()
        with suppress(subprocess.TimeoutExpired):
            return self._child.process.wait(PATIENCE_S)
        return None


def _torchrun(case):
    flags = [f"--nproc-per-node={case.ranks}", "--master-addr=127.0.0.1"]
    return ["-m", "torch.distributed.run", *flags] if case.uses_torchrun else []


def _on_loopback_only():
    try:
        subprocess.run([*_ON_LOOPBACK_ONLY, "true"], check=True, capture_output=True)
    except (OSError, subprocess.CalledProcessError) as error:
        pytest.skip(f"it needs `unshare`, `ip` and permission to make a network namespace: {error}")
    return _ON_LOOPBACK_ONLY
