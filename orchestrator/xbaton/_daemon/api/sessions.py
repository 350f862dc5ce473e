"""The routes under /api/v1/sessions."""

import gzip
import hashlib
import json
import re
import zlib
from contextlib import aclosing, suppress
from dataclasses import asdict
from pathlib import Path

import structlog
from aiohttp import web

from xbaton._daemon.api import tickets
from xbaton._daemon.api.downloads import send_file
from xbaton._daemon.api.gate import token_of, validated
from xbaton._daemon.api.routes import Call, Route
from xbaton._daemon.api.shapes import (
    GatherQuery,
    PartQuery,
    SessionChange,
    SessionPage,
    SessionQuery,
    SourceQuery,
    StopQuery,
    Ticket,
)
from xbaton._daemon.config.requests import SessionRequest
from xbaton._daemon.context import Context
from xbaton._daemon.db import store
from xbaton._daemon.db.damage import DamagedError
from xbaton._daemon.db.database import DatabaseError
from xbaton._daemon.sessions.service import EXPIRED, ConflictError, NotFoundError, Sessions
from xbaton._model.manifest import Manifest
from xbaton_core.tasks import in_thread
from xbaton_core.text import plural

log = structlog.get_logger()

_ALL = "/api/v1/sessions"
_ONE = f"{_ALL}/{{id}}"
_FILE = "application/octet-stream"
_JSON = "application/json"
_EVENTS = "text/event-stream"
_KEEP_ALIVE_TICKS = 25


class SessionRoutes:
    def __init__(self, context: Context, sessions: Sessions, root: Path) -> None:
        self._context = context
        self._sessions = sessions
        self._root = root

    def routes(self) -> list[Route]:
        return [
            Route(
                "POST",
                _ALL,
                self.create_session,
                "full",
                Manifest,
                202,
                body=SessionRequest,
                errors=(409, 429),
                headers=("Idempotency-Key",),
            ),
            Route("GET", _ALL, self.list_sessions, "read", SessionPage, query=SessionQuery),
            Route("GET", _ONE, self.get_session, "read", Manifest),
            Route("PATCH", _ONE, self.pin_session, "full", Manifest, body=SessionChange),
            Route("DELETE", _ONE, self.delete_session, "full", None, 204, errors=(409,)),
            Route(
                "POST", f"{_ONE}/stop", self.stop_session, "full", Manifest, 202, query=StopQuery
            ),
            Route(
                "POST",
                f"{_ONE}/gather",
                self.gather_session,
                "full",
                Manifest,
                202,
                query=GatherQuery,
                errors=(409,),
            ),
            Route("GET", f"{_ONE}/events", self.follow_session, "read", _EVENTS),
            Route("GET", f"{_ONE}/analysis", self.get_analysis, "read", _JSON, errors=(409,)),
            Route("GET", f"{_ONE}/ticket", self.get_ticket, "read", Ticket),
            Route(
                "GET",
                f"{_ONE}/merged",
                self.download_merged,
                "read",
                _FILE,
                query=PartQuery,
                errors=(409, 416),
                headers=("Range",),
            ),
            Route(
                "GET",
                f"{_ONE}/sources/{{name}}",
                self.download_source,
                "read",
                _FILE,
                query=SourceQuery,
                errors=(409, 416),
                headers=("Range",),
            ),
        ]

    async def create_session(self, call: Call) -> Manifest:
        """Begin a session. It waits in a queue while another is using one of its hosts."""
        idempotency = None
        if key := call.request.headers.get("Idempotency-Key"):
            idempotency = store.Idempotency(_digest(key), _digest(call.body))
            # Before validating: what was valid then, such as a start time, may not be now.
            if earlier := await self._sessions.begun_by(idempotency):
                return earlier
        await self._context.groups.wait_until_known(call.body.get("group", ""))
        pending = await in_thread(self._context.admit, call.body, call.caller)
        manifest = await self._sessions.submit(pending, idempotency)
        log.info(
            "A session was asked for.",
            session=manifest.id,
            group=manifest.group,
            hosts=len(manifest.hosts),
            duration_ms=manifest.options["profiler_options"]["duration_ms"],
        )
        return manifest

    async def list_sessions(self, call: Call) -> SessionPage:
        """List sessions, newest first."""
        query: SessionQuery = call.query
        labels = [label.partition("=")[::2] for label in query.label]
        wanted = store.Filter(query.state, query.group, query.schedule, labels)
        page = await self._sessions.page(wanted, query.cursor, query.limit)
        sessions = page.sessions
        if not query.hosts:
            sessions = [each.model_copy(update={"hosts": []}) for each in sessions]
        return SessionPage(sessions=sessions, next=page.cursor, damaged=page.damaged_ids)

    async def get_session(self, call: Call) -> Manifest:
        """Get a session's manifest."""
        return await self._sessions.get(call.session_id)

    async def pin_session(self, call: Call) -> Manifest:
        """Pin a session, which keeps it from retention and deletion, or unpin it."""
        return await self._sessions.pin(call.session_id, validated(SessionChange, call.body).pinned)

    async def delete_session(self, call: Call) -> None:
        """Delete an ended session and all it holds. A copy at its repository_path stays."""
        await self._sessions.delete(call.session_id)

    async def stop_session(self, call: Call) -> Manifest:
        """End the recording and keep its data, or cancel a session that has not started."""
        await self._sessions.stop(call.session_id, abandon=call.query.abandon)
        return await self._sessions.get(call.session_id)

    async def gather_session(self, call: Call) -> Manifest:
        """Fetch what an ended session's agents still hold, and merge it anew."""
        query: GatherQuery = call.query
        return await self._sessions.gather_again(
            call.session_id, merge=query.merge, merge_only=query.merge_only
        )

    async def follow_session(self, call: Call) -> web.StreamResponse:
        """Follow a session as server-sent events.

        Each `progress` event has the `stage` and what each of the `hosts` is doing. The last event
        is `end`, with the manifest.
        """
        await self._sessions.get(call.session_id)
        response = web.StreamResponse(
            headers={"Content-Type": _EVENTS, "Cache-Control": "no-store"}
        )
        response.headers["X-Accel-Buffering"] = "no"
        await response.prepare(call.request)
        # Without an `end` a client asks again, and then gets the error.
        with suppress(ConnectionError, DamagedError, DatabaseError, NotFoundError):
            last, quiet_ticks = None, 0
            async with aclosing(self._sessions.follow(call.session_id)) as stream:
                async for news in stream:
                    quiet_ticks += 1
                    if isinstance(news, Manifest):
                        await response.write(_event("end", news.model_dump_json()))
                    elif news != last or quiet_ticks > _KEEP_ALIVE_TICKS:
                        await response.write(_event("progress", json.dumps(asdict(news))))
                        last, quiet_ticks = news, 0
        return response

    async def get_analysis(self, call: Call) -> web.Response:
        """Get a session's report, as `xbaton analyze --json` prints it.

        The answer is 409 until it is ready, and 404 with the reason if there will be none.
        """
        report, headers = await self._sessions.report(call.session_id), {"Vary": "Accept-Encoding"}
        try:
            plain = await in_thread(gzip.decompress, report)
        except (EOFError, OSError, zlib.error):
            raise NotFoundError(
                f"the session's report is damaged; `xbaton sessions gather {call.session_id}` "
                "makes it again"
            ) from None
        if re.search(r"\bgzip *(,|$)", call.request.headers.get("Accept-Encoding", "")):
            headers["Content-Encoding"] = "gzip"
        else:
            report = plain
        return web.Response(body=report, content_type=_JSON, headers=headers)

    async def get_ticket(self, call: Call) -> Ticket:
        """Get a ticket, which for five minutes stands in for the token in a session's downloads."""
        manifest, token = await self._sessions.get(call.session_id), token_of(call.request)
        is_needed = bool(self._context.settings.callers)
        return Ticket(ticket=tickets.issue(token, manifest.id) if is_needed else None)

    async def download_merged(self, call: Call) -> web.StreamResponse:
        """Download the merged file, or a further part of it."""
        manifest = await self._ended(call)
        if call.query.part > len(manifest.merged):
            raise NotFoundError(f"the session has {plural(len(manifest.merged), 'merged file')}")
        return await send_file(
            call.request, manifest, manifest.merged[call.query.part - 1], self._root
        )

    async def download_source(self, call: Call) -> web.StreamResponse:
        """Download one source's file."""
        manifest = await self._ended(call)
        files = {
            source.name: source.kineto_file if call.query.kineto else source.file
            for source in manifest.stored_sources
        }
        if not (name := files.get(call.request.match_info["name"])):
            raise NotFoundError("the session has no such file for a source of that name")
        return await send_file(call.request, manifest, name, self._root)

    async def _ended(self, call: Call) -> Manifest:
        manifest = await self._sessions.get(call.session_id)
        if not manifest.has_ended:
            raise ConflictError("the session has not ended; wait for it, or follow its /events")
        if manifest.expired:
            raise NotFoundError(EXPIRED)
        return manifest


def _digest(value: object) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()


def _event(name: str, data: str) -> bytes:
    return f"event: {name}\ndata: {data}\n\n".encode()
