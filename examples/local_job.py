"""Stands in for a cluster in notebook.ipynb: an agent, and two ranks of train.py under its hook."""

import atexit
import os
import socket
import subprocess
import sys
import tempfile
from contextlib import ExitStack
from pathlib import Path

XBATON = [sys.executable, "-m", "xbaton"]
TRAIN = [sys.executable, str(Path(__file__).with_name("train.py"))]


class LocalJob:
    """Starts the job, and returns once it has warmed up. `address` is its agent's."""

    def __init__(self) -> None:
        self._stack = ExitStack()
        atexit.register(self.stop)
        folder = self._stack.enter_context(tempfile.TemporaryDirectory(prefix="xbaton-"))
        self._log = self._stack.enter_context(Path(folder, "log").open("a+"))  # noqa: SIM115
        meeting = f"--socket={folder}/agent.sock"
        flags = "--listen=127.0.0.1:0", "--name=w0", f"--spool={folder}/spool"
        agent = self._start([*XBATON, "agent", meeting, *flags])
        self.address = self._wait_for(agent, "listening").split()[-1]
        with socket.create_server(("127.0.0.1", 0)) as probe:
            shared = {"WORLD_SIZE": "2", "RENDEZVOUS": f"127.0.0.1:{probe.getsockname()[1]}"}
        self._ranks = [
            self._start([*XBATON, "run", meeting, "--", *TRAIN], RANK=rank, **shared)
            for rank in "01"
        ]
        for rank in self._ranks:
            self._wait_for(rank, "done")

    def tell(self, order: str) -> None:
        """Give rank 1 one of the orders in train.py, and wait until that step has ended."""
        print(order, file=self._ranks[1].stdin, flush=True)
        self._wait_for(self._ranks[1], "done")

    def stop(self) -> None:
        self._stack.close()

    def _start(self, command: list[str], **variables: str) -> subprocess.Popen[str]:
        process = subprocess.Popen(
            command,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self._log,
            text=True,
            env=os.environ | variables,
            process_group=0,  # An interrupt of the kernel is not meant for the job.
        )
        self._stack.enter_context(process)
        self._stack.callback(process.kill)
        return process

    def _wait_for(self, process: subprocess.Popen[str], word: str) -> str:
        if line := next((line for line in process.stdout if word in line), None):
            return line
        self._log.seek(0)
        raise RuntimeError(f"a process of the job has exited:\n{self._log.read()}")
