"""The route that compares two sessions, from their stored reports.

A child process does the work. Parsing a large job's reports holds the GIL, so even in a thread it
would delay the clock probes of a session that is starting.
"""

import asyncio

import msgspec
from aiohttp import web
from pydantic import Field

from xbaton._daemon.api import models
from xbaton._daemon.api.errors import HttpError
from xbaton._daemon.api.routes import ApiRequest, Route
from xbaton._daemon.api.scoping import require_session
from xbaton._daemon.config.scope import Scope
from xbaton._daemon.context import Context
from xbaton._daemon.db.damage import DamagedError
from xbaton._daemon.sessions.service import ConflictError, NotFoundError, Sessions
from xbaton._engine.children import cause_of_failure, start_module
from xbaton._model.manifest import Manifest
from xbaton._traces import comparer
from xbaton._traces.mismatches import capture_mismatches
from xbaton_core.tasks import signal_group
from xbaton_core.text import format_ns

_JSON = "application/json"
_MAX_RUNNING, _MAX_PENDING = 2, 16


class DiffQuery(models.Query):
    before: models.Name = Field(description="The session to compare with. Required.")
    threshold: float = Field(
        5, ge=0, le=10_000, description="The percentage by which a step may grow unremarked."
    )


class ComparisonRoutes:
    def __init__(self, context: Context, sessions: Sessions) -> None:
        self._context = context
        self._sessions = sessions
        self._slots = asyncio.Semaphore(_MAX_RUNNING)
        self._pending = 0

    def routes(self) -> list[Route]:
        path, errors = "/api/v1/sessions/{id}/diff", (409, 429)
        return [Route("GET", path, self.get_diff, "read", _JSON, query=DiffQuery, errors=errors)]

    async def get_diff(self, request: ApiRequest) -> web.Response:
        """Say what changed since an earlier capture, as `xbaton diff --json` prints it.

        The answer is 409 until both reports are ready, 404 with the reason if either will have
        none, and 422 if the two cannot be compared.
        """
        if self._pending >= _MAX_PENDING:
            raise HttpError(429, f"{_MAX_PENDING} comparisons are under way; try again shortly")
        self._pending += 1
        try:
            async with self._slots:
                diff = await self._compare(request)
        finally:
            self._pending -= 1
        return await request.reply_with_json(diff)

    async def _compare(self, request: ApiRequest) -> bytes:
        """Return the diff as gzipped JSON."""
        query: DiffQuery = request.query
        before, old = await self._side(query.before, request.scope)
        after, new = await self._side(request.session_id, request.scope)
        warnings = capture_mismatches(before, after)
        task = comparer.Task((old, new), (before.id, after.id), query.threshold / 100, warnings)
        limit_ms = self._context.settings.config.limits.max_analysis
        try:
            async with asyncio.timeout(limit_ms / 1000):
                answer = await _run_comparer(task)
        except TimeoutError:
            limit = f"limits.max_analysis, {format_ns(limit_ms * 10**6)}"
            raise HttpError(503, f"the comparison took longer than {limit}") from None
        if answer.refusal:
            raise HttpError(422, answer.refusal)
        return answer.diff

    async def _side(self, session_id: str, scope: Scope | None) -> tuple[Manifest, bytes]:
        """Return a capture's manifest and report. An error names the session, as there are two."""
        try:
            await require_session(session_id, scope, self._context)
            manifest = await self._sessions.get(session_id)
            if manifest.policy.since_ms:
                cause = "the session is a diagnosis, which times no ops; compare two captures"
                raise HttpError(422, f"{session_id}: {cause}")
            return manifest, await self._sessions.report(session_id)
        except (NotFoundError, DamagedError) as error:
            raise NotFoundError(f"{session_id}: {error}") from None
        except ConflictError as error:
            raise ConflictError(f"{session_id}: {error}") from None


async def _run_comparer(task: comparer.Task) -> comparer.Answer:
    child = await start_module(comparer)
    try:
        output, errors = await child.communicate(msgspec.msgpack.encode(task))
    except asyncio.CancelledError:
        signal_group(child)
        await child.communicate()
        raise
    if child.returncode:
        cause = cause_of_failure(child, errors)
        raise HttpError(503, f"the comparison's process failed ({cause})")
    return msgspec.msgpack.decode(output, type=comparer.Answer)
