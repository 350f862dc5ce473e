"""An agent that lives for one diagnosis, to look at processes of this machine that have no hook."""

import asyncio
import tempfile
import threading
from collections.abc import Iterator
from concurrent.futures import Future
from contextlib import contextmanager
from pathlib import Path

import psutil

from xbaton_agent._attach.pyspy import find_py_spy
from xbaton_agent._serving.server import AgentSettings, serving
from xbaton_core.address import Address
from xbaton_core.logs import silence_logging
from xbaton_core.rpc.security import Security
from xbaton_core.status import SetupError


@contextmanager
def local_agent(pids: tuple[int, ...], security: Security) -> Iterator[Address]:
    """Run the agent on a thread, and yield its address. Raise SetupError."""
    for pid in pids:
        if not psutil.pid_exists(pid):
            raise SetupError(f"--pid: there is no process {pid} on this machine")
    if not find_py_spy():
        raise SetupError("--pid needs py-spy; install the `pyspy` extra, xbaton[pyspy]")
    silence_logging()
    started: Future[Address] = Future()
    done: Future[None] = Future()

    async def serve(spool: Path) -> None:
        settings = AgentSettings(Address("127.0.0.1", 0), spool=spool, security=security, pids=pids)
        try:
            async with serving(settings) as address:
                started.set_result(address)
                await asyncio.wrap_future(done)
        except Exception as error:  # noqa: BLE001  The caller's thread raises it.
            started.set_exception(error)

    with tempfile.TemporaryDirectory(prefix="xbaton-") as spool:
        thread = threading.Thread(target=asyncio.run, args=[serve(Path(spool))], daemon=True)
        thread.start()
        try:
            yield started.result()
        finally:
            done.set_result(None)
            thread.join()
