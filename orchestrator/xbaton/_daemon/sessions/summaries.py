"""Analysing sessions, a few at a time, each in a child process."""

import asyncio
from contextlib import suppress

from xbaton._daemon.context import Context
from xbaton._daemon.db import store
from xbaton._daemon.db.database import DatabaseError
from xbaton._daemon.sessions.archive import Archive
from xbaton._engine.analysing import AnalysisError
from xbaton._model.analysis import Analysis
from xbaton._model.manifest import Manifest
from xbaton._storage.bucket import StorageError
from xbaton._storage.folder import NoRoomError
from xbaton._storage.session_storage import SessionStorage
from xbaton_core.failpoints import failpoint
from xbaton_core.logs import log
from xbaton_core.tasks import with_helpers
from xbaton_core.text import format_ns, printable

_MAX_RUNNING = 2
# Retention cannot remove the files of a session that waits for its analysis.
_MAX_PENDING = 32
# An analysis that runs out of memory can end the whole container, so it is not retried for ever.
_MAX_TRIES = 3


class Summariser:
    def __init__(self, context: Context, archive: Archive) -> None:
        self._context = context
        self._archive = archive
        self._slots = asyncio.Semaphore(_MAX_RUNNING)
        self._pending = 0

    async def analyse(self, manifest: Manifest, skip: asyncio.Event) -> Analysis:
        """Return the analysis or why there is none. Stop if `skip` is set. Raise DatabaseError."""
        failpoint("daemon.analyse")
        if manifest.has_ended and not manifest.has_data:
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
            write = self._context.database.run_fenced
            if await write(store.add_analysis_attempt, manifest.id) > _MAX_TRIES:
                raise AnalysisError(f"the daemon went down during it {_MAX_TRIES} times")
            limit_ms = self._context.settings.config.limits.max_analysis
            try:
                async with asyncio.timeout(limit_ms / 1000):
                    storage = SessionStorage(self._archive.folder(manifest.id))
                    needs_traces = manifest.has_ended and not manifest.report_file
                    if (
                        needs_traces
                        and not await storage.download_merge_inputs(manifest)
                        and manifest.location
                    ):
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
