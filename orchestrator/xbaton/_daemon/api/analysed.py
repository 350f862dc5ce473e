"""The manifests and reports of the sessions whose timelines are being looked at.

A page asks for several windows with each move. Of 10,000 ranks, reading the manifest and the report
takes far longer than cutting a window. So they are kept for a few seconds, and only the stored
report's bytes are compared: deleting a session or gathering it again removes those.
"""

import asyncio
import gzip
import json
import zlib
from dataclasses import dataclass

import msgspec

from xbaton._daemon.db import store
from xbaton._daemon.db.database import Database
from xbaton._daemon.sessions.service import ConflictError, NotFoundError, Sessions
from xbaton._daemon.viewing.jobs import gather_command
from xbaton._model.manifest import Manifest
from xbaton_core.tasks import in_thread

_KEPT_S, _MAX_KEPT = 10, 4


@dataclass(frozen=True, slots=True)
class Analysed:
    manifest: Manifest
    report: bytes
    """As gzipped JSON."""
    origin_ns: int | None


class _ReportOrigin(msgspec.Struct):
    origin_ns: int | None = None


class AnalysedSessions:
    def __init__(self, database: Database, sessions: Sessions) -> None:
        self._database = database
        self._sessions = sessions
        self._kept: dict[str, Analysed] = {}
        self._reading = asyncio.Lock()

    async def recent(self, session_id: str) -> Analysed:
        """Like `read`, but the manifest may be a few seconds old."""
        async with self._reading:  # Requests that come together share one reading.
            if kept := self._kept.get(session_id):
                stored = await self._database.run(store.analysis_of, session_id)
                if stored and stored.report == kept.report:
                    return kept
            read = await self.read(session_id)
            if kept or len(self._kept) < _MAX_KEPT:
                self._kept[session_id] = read
                asyncio.get_running_loop().call_later(_KEPT_S, self._kept.pop, session_id, None)
            return read

    async def read(self, session_id: str) -> Analysed:
        """Raise ConflictError if the report is still to come, and NotFoundError if it is not."""
        report = await self._sessions.report(session_id)
        try:
            origin_ns = await in_thread(_origin_ns, report)
        except (EOFError, OSError, ValueError, msgspec.DecodeError, zlib.error):
            cause = (
                f"the session's report is damaged; `{gather_command(session_id)}` makes it again"
            )
            raise NotFoundError(cause) from None
        return Analysed(await self.ended_manifest(session_id), report, origin_ns)

    async def ended_manifest(self, session_id: str) -> Manifest:
        if not (manifest := await self._sessions.get(session_id)).has_ended:
            raise ConflictError("the session has not ended; wait for it, or follow its /events")
        return manifest


def _origin_ns(report: bytes) -> int | None:
    content = gzip.decompress(report)
    try:
        return msgspec.json.decode(content, type=_ReportOrigin).origin_ns
    except msgspec.DecodeError:  # It refuses NaN, which a stored report may hold.
        return msgspec.convert(json.loads(content), _ReportOrigin).origin_ns
