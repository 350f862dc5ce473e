"""Analysing ended sessions, a few at a time, each in a child process."""

import asyncio
import os
import signal
import sys
from asyncio.subprocess import PIPE
from contextlib import suppress
from pathlib import Path

from xbaton._daemon.context import Context
from xbaton._daemon.db import store
from xbaton._daemon.db.database import DatabaseError
from xbaton._daemon.db.store import Analysis
from xbaton._daemon.sessions import analyst
from xbaton._daemon.sessions.archive import Archive
from xbaton._model.manifest import Manifest, Summary
from xbaton._storage.bucket import StorageError
from xbaton._storage.folder import NoRoomError
from xbaton._storage.session_storage import SessionStorage
from xbaton_core.failpoints import failpoint
from xbaton_core.logs import log
from xbaton_core.tasks import signal_group, with_helpers
from xbaton_core.text import format_ns, printable

_MAX_RUNNING = 2
# Retention cannot remove the files of a session that waits for its analysis.
_MAX_PENDING = 32
# An analysis that runs out of memory can end the whole container, so it is not retried for ever.
_MAX_TRIES = 3


class AnalysisError(Exception):
    pass


class Summariser:
    def __init__(self, context: Context, archive: Archive) -> None:
        self._context = context
        self._archive = archive
        self._slots = asyncio.Semaphore(_MAX_RUNNING)
        self._pending = 0

    async def analyse(self, manifest: Manifest, skip: asyncio.Event) -> Analysis:
        """Return the analysis or why there is none. Stop if `skip` is set. Raise DatabaseError."""
        failpoint("daemon.analyse")
        if not manifest.stored_sources:
            return Analysis(absence="it has no traces")
        self._pending += 1
        try:
            return await with_helpers(self._analyse_in_turn(manifest), _interrupt_when(skip))
        except InterruptedError:
            cause = "a request to delete or gather it came first"
        except (AnalysisError, StorageError, NoRoomError, OSError) as error:
            cause = printable(str(error))
            self._context.metrics.failures.labels("analysis").inc()
            log.warning("A session could not be analysed.", cause=cause)
        finally:
            self._pending -= 1
        return Analysis(absence=f"{cause}; `xbaton sessions gather {manifest.id}` tries again")

    async def _analyse_in_turn(self, manifest: Manifest) -> Analysis:
        if self._pending > _MAX_PENDING:
            raise AnalysisError(f"{_MAX_PENDING} other sessions were waiting for theirs")
        async with self._slots:
            write = self._context.database.run_as_leader
            if await write(store.add_analysis_attempt, manifest.id) > _MAX_TRIES:
                raise AnalysisError(f"the daemon went down during it {_MAX_TRIES} times")
            limit_ms = self._context.settings.config.limits.max_analysis
            try:
                async with asyncio.timeout(limit_ms / 1000):
                    storage = SessionStorage(self._archive.folder(manifest.id))
                    if not await storage.download_merge_inputs(manifest) and manifest.location:
                        return Analysis(
                            absence="its traces are in the bucket, and no merge brought them to "
                            f"the daemon; `xbaton sessions gather {manifest.id} --merge` does"
                        )
                    return await self._context.run_analyst(manifest, storage.folder.path)
            except asyncio.CancelledError:  # Only a crash counts as a try.
                with suppress(DatabaseError):
                    await write(store.add_analysis_attempt, manifest.id, -1)
                raise
            except TimeoutError:
                limit = format_ns(limit_ms * 10**6)
                raise AnalysisError(f"it took longer than limits.max_analysis, {limit}") from None


async def _interrupt_when(skip: asyncio.Event) -> None:
    await skip.wait()
    raise InterruptedError


async def run_analyst(manifest: Manifest, run: Path) -> Analysis:
    """Analyse the traces in the folder `run` in a child process, or raise AnalysisError."""
    # Start a process group, so that killing it kills the workers too. Not `setsid`: a new Unix
    # session would get a CPU share equal to the daemon's.
    child = await asyncio.create_subprocess_exec(
        *(sys.executable, "-P", "-m", analyst.__name__, run),
        stdin=PIPE,
        stdout=PIPE,
        stderr=PIPE,
        process_group=0,
        env={**os.environ, "OPENBLAS_NUM_THREADS": "1"},
    )
    assert child.stdin and child.stdout and child.stderr  # noqa: PT018

    async def kill_orphans() -> None:
        """If only the child is killed, its workers would hold the pipes open."""
        while child.returncode is None:  # noqa: ASYNC110
            await asyncio.sleep(1)
        signal_group(child)

    async def read_all(*pipes: asyncio.StreamReader) -> list[bytes]:
        contents = await asyncio.gather(*(pipe.read() for pipe in pipes))
        await child.wait()
        return contents

    try:
        child.stdin.write(f"{manifest.model_dump_json()}\n".encode())
        output, errors = await with_helpers(read_all(child.stdout, child.stderr), kill_orphans())
    except asyncio.CancelledError:
        signal_group(child)
        await read_all(child.stdout, child.stderr)
        raise
    finally:
        child.stdin.close()
    if child.returncode == -signal.SIGKILL:
        raise AnalysisError("its process was killed, probably for lack of memory")
    line, _, report = output.partition(b"\n")
    if not child.returncode:
        with suppress(ValueError):
            return Analysis(Summary.model_validate_json(line), report)
    last_line = errors.decode(errors="replace").strip().rpartition("\n")[2][:500]
    raise AnalysisError(f"its process failed ({last_line or f'status {child.returncode}'})")
