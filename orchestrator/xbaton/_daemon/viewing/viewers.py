"""A daemon's few viewers: the child processes that read traces for it.

Indexing a trace takes seconds and as much memory as analysing it. In a thread it would hold the
GIL against the clock probes, and a lack of memory would end the daemon. A new process for each
request would have to index again. So a viewer stays while its session is being looked at, and
then ends, which returns all its memory and disk space.
"""

import asyncio
import pickle
import shutil
import signal
import tempfile
from asyncio.subprocess import DEVNULL, Process
from collections.abc import AsyncIterator, Hashable
from contextlib import asynccontextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any

from xbaton._daemon.viewing import viewer
from xbaton._daemon.viewing.jobs import LENGTH, Crash, Job, framed
from xbaton._engine.children import start_module
from xbaton_core.tasks import in_thread, signal_group
from xbaton_core.text import format_ns

_VIEWERS = 3
_MAX_WAITING = 32
_IDLE_S = 300
_SCRATCH = ".viewers"


class ViewerError(Exception):
    """A job was not done, though it might be on another try."""


class Viewer:
    """One child process, which starts with its first job. Hold `turn` to call `do`."""

    def __init__(self, parent: Path) -> None:
        self.topic: Hashable = None
        self.users = 0
        self.turn = asyncio.Lock()
        self._parent = parent
        self._running: tuple[Process, Path] | None = None
        self._idle_timer: asyncio.Task[None] | None = None

    async def do(self, job: Job, limit_ms: int) -> Any:  # noqa: ANN401
        """Return the job's answer, or raise ViewerError."""
        if self._idle_timer:
            self._idle_timer.cancel()
        if self._running and self._running[0].returncode is not None:
            await self._kill()
        child, _ = self._running = self._running or await self._start()
        try:
            async with asyncio.timeout(limit_ms / 1000):
                answer = await _exchange(child, job)
        except BaseException as error:  # Its next answer would be to the wrong job.
            await self._kill()
            if isinstance(error, TimeoutError):
                cause = f"took longer than limits.max_analysis, {format_ns(limit_ms * 10**6)}"
            elif not isinstance(error, asyncio.IncompleteReadError):
                raise
            elif child.returncode == -signal.SIGKILL:
                cause = "was killed, probably for lack of memory"
            else:
                cause = f"ended with status {child.returncode}"
            raise ViewerError(f"the process that reads the traces {cause}") from None
        self._idle_timer = asyncio.create_task(self._kill_when_idle(), name="idle viewer")
        if isinstance(answer, Crash):
            raise RuntimeError(answer.traceback)
        return answer

    async def close(self) -> None:
        async with self.turn:
            if self._idle_timer:
                self._idle_timer.cancel()
            await self._kill()

    async def _kill(self) -> None:
        if self._running:
            (child, scratch), self._running = self._running, None
            if child.returncode is None:
                signal_group(child)
            await child.communicate(b"")
            await in_thread(partial(shutil.rmtree, scratch, ignore_errors=True))

    async def _start(self) -> tuple[Process, Path]:
        await in_thread(partial(self._parent.mkdir, exist_ok=True))
        scratch = await in_thread(partial(tempfile.mkdtemp, dir=self._parent))
        child = await start_module(viewer, scratch, stderr=DEVNULL)
        return child, Path(scratch)

    async def _kill_when_idle(self) -> None:
        await asyncio.sleep(_IDLE_S)
        async with self.turn:
            await self._kill()


async def _exchange(child: Process, job: Job) -> object:
    assert child.stdin and child.stdout  # noqa: PT018
    child.stdin.write(await in_thread(framed, job))
    with suppress(ConnectionError):  # The read then fails too.
        await child.stdin.drain()
    (size_bytes,) = LENGTH.unpack(await child.stdout.readexactly(LENGTH.size))
    return pickle.loads(await child.stdout.readexactly(size_bytes))


class Viewers:
    def __init__(self, data_dir: Path) -> None:
        self._scratch = data_dir / _SCRATCH
        self._viewers = [Viewer(self._scratch) for _ in range(_VIEWERS)]
        """The one that was used longest ago comes first."""

    @asynccontextmanager
    async def open(self) -> AsyncIterator[None]:
        """Remove what a killed daemon's viewers left, and end our own with the block."""
        await in_thread(partial(shutil.rmtree, self._scratch, ignore_errors=True))
        try:
            yield
        finally:
            for each in self._viewers:
                await each.close()

    @asynccontextmanager
    async def turn_for(self, topic: Hashable) -> AsyncIterator[Viewer]:
        """Wait for a viewer. A topic stays with its viewer, which has its indexes."""
        if sum(each.users for each in self._viewers) >= _MAX_WAITING:
            raise ViewerError(f"{_MAX_WAITING} requests for traces are waiting; try again shortly")
        chosen = min(self._viewers, key=lambda each: (each.topic != topic, each.users))
        self._viewers.remove(chosen)
        self._viewers.append(chosen)
        chosen.topic = topic
        chosen.users += 1
        try:
            async with chosen.turn:
                yield chosen
        finally:
            chosen.users -= 1
