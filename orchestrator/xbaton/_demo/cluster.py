"""Starts the demo's agents and ranks, and kills them afterwards."""

import os
import selectors
import signal
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

from xbaton_agent._attach.launch import hooked_environment
from xbaton_core.rpc.tokens import TOKEN_VARIABLE

_LOAD_MS, _SLOW_LOAD_MS = 20, 50
_START_TIMEOUT_S = 180
_PROXY_VARIABLES = ("http_proxy", "https_proxy", "grpc_proxy", "all_proxy")


class DemoError(Exception):
    """One of the demo's processes did not do its part."""


@dataclass(frozen=True, slots=True)
class _Child:
    name: str
    process: subprocess.Popen[bytes]
    log: Path


@dataclass(frozen=True, slots=True)
class Cluster:
    addresses: list[str]
    """The agents', by rank."""
    folder: Path
    """It is removed with the cluster."""
    ranks: list[_Child]

    def hang(self, rank: int) -> None:
        """Have a rank block in its next step."""
        child = self.ranks[rank]
        try:
            os.write(child.process.stdin.fileno() if child.process.stdin else -1, b"hang\n")
        except BrokenPipeError:
            raise _failure(child, "exited") from None


@contextmanager
def running_cluster(hosts: int, slow_rank: int, job_name: str) -> Iterator[Cluster]:
    """Yield once the job is training."""
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    rendezvous, *addresses = (f"127.0.0.1:{port}" for port in _free_ports(1 + hosts))
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="xbaton-demo-")))
        ready_words: dict[_Child, bytes] = {}
        workers = []
        for rank, address in enumerate(addresses):
            ranks = {"RANK": str(rank), "WORLD_SIZE": str(hosts)}
            environment = hooked_environment(_environment() | ranks, folder / f"{rank}.sock")
            load_ms = _SLOW_LOAD_MS if rank == slow_rank else _LOAD_MS
            job = f"xbaton._demo.{job_name} {rank} {hosts} {rendezvous} {load_ms}".split()
            agent = f"xbaton agent --listen {address} --name host{rank}".split()
            agent += [f"--spool={folder}/spool{rank}", f"--socket={folder}/{rank}.sock"]
            server = stack.enter_context(_child(f"agent {rank}", agent, _environment(), folder))
            workers.append(stack.enter_context(_child(f"rank {rank}", job, environment, folder)))
            ready_words |= {server: b"listening", workers[-1]: b"ready"}
        _wait_until_ready(ready_words)
        yield Cluster(addresses, folder, workers)


def _free_ports(count: int) -> list[int]:
    with ExitStack() as stack:
        any_port = "127.0.0.1", 0
        listeners = [stack.enter_context(socket.create_server(any_port)) for _ in range(count)]
        return [listener.getsockname()[1] for listener in listeners]


def _environment() -> dict[str, str]:
    unwanted = (TOKEN_VARIABLE.lower(), "local_world_size", *_PROXY_VARIABLES)
    return {key: value for key, value in os.environ.items() if key.lower() not in unwanted}


@contextmanager
def _child(
    name: str, module_and_arguments: list[str], environment: dict[str, str], folder: Path
) -> Iterator[_Child]:
    log = folder / f"{name}.log"
    with (
        log.open("wb") as errors,
        subprocess.Popen(
            [sys.executable, "-P", "-m", *module_and_arguments],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=errors,
            env=environment,
            start_new_session=True,  # Ctrl-C only ends the capture, which needs this child.
        ) as process,
    ):
        try:
            yield _Child(name, process, log)
        finally:
            process.kill()


def _wait_until_ready(ready_words: dict[_Child, bytes]) -> None:
    """Wait until each child has written its ready word to standard output."""
    deadline = time.monotonic() + _START_TIMEOUT_S
    outputs = dict.fromkeys(ready_words, b"")
    with selectors.DefaultSelector() as selector:
        for child in ready_words:
            selector.register(child.process.stdout or -1, selectors.EVENT_READ, child)
        while waiting := selector.get_map():
            if not (ready := selector.select(deadline - time.monotonic())):
                raise _failure(next(iter(waiting.values())).data, "was not ready in time")
            for key, _ in ready:
                if not (output := os.read(key.fd, 4096)):
                    raise _failure(key.data, "exited")
                outputs[key.data] += output
                if ready_words[key.data] in outputs[key.data]:
                    selector.unregister(key.fd)


def _failure(child: _Child, what: str) -> DemoError:
    last_lines = child.log.read_text(errors="replace").splitlines()[-12:]
    return DemoError("\n".join([f"the demo's {child.name} {what}; its last words:", *last_lines]))
