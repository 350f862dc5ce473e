"""Having ended sessions analysed, a few at a time, each in a process of its own."""

import asyncio
import os
import signal
import sys
from asyncio.subprocess import PIPE
from contextlib import suppress
from pathlib import Path

import structlog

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
from xbaton_core.tasks import with_helpers
from xbaton_core.text import format_ns, printable

log = structlog.get_logger()

_AT_ONCE = 2
# A session that waits holds its files, out of retention's reach.
_MAX_UNDER_WAY = 32
# Where running out of memory ends a whole container, one session must not do that for ever.
_MAX_TRIES = 3


class _FailedError(Exception):
    pass


class Summariser:
    def __init__(self, context: Context, archive: Archive) -> None:
        self._context = context
        self._archive = archive
        self._slots = asyncio.Semaphore(_AT_ONCE)
        self._under_way = 0

    async def analyse(self, manifest: Manifest, unwanted: asyncio.Event) -> Analysis:
        """Give up once `unwanted` is set. Only the database's failure raises."""
        failpoint("daemon.analyse")
        if not manifest.stored_sources:
            return Analysis(absence="it has no traces")
        self._under_way += 1
        try:
            return await with_helpers(self._in_turn(manifest), _give_up_when(unwanted))
        except InterruptedError:
            cause = "a request to delete or gather it came first"
        except (_FailedError, StorageError, NoRoomError, OSError) as error:
            cause = printable(str(error))
            self._context.metrics.failures.labels("analysis").inc()
            log.warning("A session could not be analysed.", cause=cause)
        finally:
            self._under_way -= 1
        return Analysis(absence=f"{cause}; `xbaton sessions gather {manifest.id}` tries again")

    async def _in_turn(self, manifest: Manifest) -> Analysis:
        if self._under_way > _MAX_UNDER_WAY:
            raise _FailedError(f"{_MAX_UNDER_WAY} other sessions were waiting for theirs")
        async with self._slots:
            tries = await self._context.database.run_as_leader(store.count_analysis, manifest.id)
            if tries > _MAX_TRIES:
                raise _FailedError(f"the daemon went down during it {_MAX_TRIES} times")
            limit_ms = self._context.settings.config.limits.max_analysis
            try:
                async with asyncio.timeout(limit_ms / 1000):
                    storage = SessionStorage(self._archive.folder(manifest.id))
                    if not await storage.have_merged_sources(manifest) and manifest.location:
                        return Analysis(absence=_all_in_the_bucket(manifest))
                    return await _run_analyst(manifest, storage.folder.path)
            except asyncio.CancelledError:  # An orderly exit is no fault of this session's.
                with suppress(DatabaseError):
                    await self._context.database.run_as_leader(
                        store.count_analysis, manifest.id, -1
                    )
                raise
            except TimeoutError:
                limit = format_ns(limit_ms * 10**6)
                raise _FailedError(f"it took longer than limits.max_analysis, {limit}") from None


async def _give_up_when(unwanted: asyncio.Event) -> None:
    await unwanted.wait()
    raise InterruptedError


def _all_in_the_bucket(manifest: Manifest) -> str:
    return (
        "its traces are in the bucket, and no merge brought them to the daemon; "
        f"`xbaton sessions gather {manifest.id} --merge` does"
    )


async def _run_analyst(manifest: Manifest, run: Path) -> Analysis:
    # A group, so that its workers end with it. A session would be scheduled as our equal.
    child = await asyncio.create_subprocess_exec(
        *(sys.executable, "-P", "-m", analyst.__name__, run),
        stdin=PIPE,
        stdout=PIPE,
        stderr=PIPE,
        process_group=0,
        env={**os.environ, "OPENBLAS_NUM_THREADS": "1"},
    )
    assert child.stdin and child.stdout and child.stderr  # noqa: PT018

    def end_its_group() -> None:
        with suppress(ProcessLookupError):
            os.killpg(child.pid, signal.SIGKILL)

    async def end_orphans() -> None:
        """Its workers would hold the pipes open if it alone were killed."""
        while child.returncode is None:  # noqa: ASYNC110
            await asyncio.sleep(1)
        end_its_group()

    async def listen(*pipes: asyncio.StreamReader) -> list[bytes]:
        heard = await asyncio.gather(*(pipe.read() for pipe in pipes))
        await child.wait()
        return heard

    try:
        child.stdin.write(f"{manifest.model_dump_json()}\n".encode())
        output, complaint = await with_helpers(listen(child.stdout, child.stderr), end_orphans())
    except asyncio.CancelledError:
        end_its_group()
        await listen(child.stdout, child.stderr)
        raise
    finally:
        child.stdin.close()
    if child.returncode == -signal.SIGKILL:
        raise _FailedError("its process was killed, probably for lack of memory")
    line, _, report = output.partition(b"\n")
    if not child.returncode:
        with suppress(ValueError):
            return Analysis(Summary.model_validate_json(line), report)
    last_words = complaint.decode(errors="replace").strip().rpartition("\n")[2][:500]
    raise _FailedError(f"its process failed ({last_words or f'status {child.returncode}'})")
