"""The routes under /api/v1/sessions."""

import gzip
import hashlib
import json
import zlib
from contextlib import aclosing, suppress
from dataclasses import astuple
from functools import partial
from pathlib import Path

import msgspec
from aiohttp import web

from xbaton._daemon.api import models, tickets
from xbaton._daemon.api.app import token_of, validated
from xbaton._daemon.api.downloads import send_file
from xbaton._daemon.api.routes import ApiRequest, Route
from xbaton._daemon.config.requests import SessionRequest
from xbaton._daemon.context import Context
from xbaton._daemon.db import store
from xbaton._daemon.db.damage import DamagedError
from xbaton._daemon.db.database import DatabaseError
from xbaton._daemon.sessions.service import EXPIRED, ConflictError, NotFoundError, Sessions
from xbaton._model.manifest import Manifest
from xbaton._model.totals import Totals
from xbaton_core.logs import log
from xbaton_core.tasks import in_thread
from xbaton_core.text import plural

_ALL = "/api/v1/sessions"
_ONE = f"{_ALL}/{{id}}"
_FILE = "application/octet-stream"
_JSON = "application/json"
_EVENTS = "text/event-stream"
# Progress that has not changed is still sent after this many polls, to keep the connection open.
_KEEP_ALIVE_POLLS = 25


class SessionRoutes:
    def __init__(self, context: Context, sessions: Sessions, root: Path) -> None:
        self._context = context
        self._sessions = sessions
        self._root = root

    def routes(self) -> list[Route]:
        get = partial(Route, "GET", access="read")
        post = partial(Route, "POST", access="full", reply=Manifest, status=202)
        create = partial(post, body=SessionRequest, errors=(409, 429), headers=("Idempotency-Key",))
        download = partial(get, reply=_FILE, errors=(409, 416), headers=("Range",))
        return [
            create(_ALL, self.create_session, minds_scope=True),
            get(
                _ALL,
                self.list_sessions,
                reply=models.SessionPage,
                query=models.SessionQuery,
                minds_scope=True,
            ),
            get(_ONE, self.get_session, reply=Manifest),
            Route("PATCH", _ONE, self.pin_session, "full", Manifest, body=models.SessionChange),
            Route("DELETE", _ONE, self.delete_session, "full", None, 204, errors=(409,)),
            post(f"{_ONE}/stop", self.stop_session, query=models.StopQuery),
            post(f"{_ONE}/gather", self.gather_session, query=models.GatherQuery, errors=(409,)),
            get(f"{_ONE}/events", self.follow_session, reply=_EVENTS),
            get(
                f"{_ONE}/analysis",
                self.get_analysis,
                reply=_JSON,
                errors=(409,),
                query=models.AnalysisQuery,
            ),
            get(f"{_ONE}/ticket", self.get_ticket, reply=models.Ticket),
            download(f"{_ONE}/merged", self.download_merged, query=models.PartQuery),
            download(f"{_ONE}/report", self.download_report),
            download(f"{_ONE}/sources/{{name}}", self.download_source, query=models.SourceQuery),
        ]

    async def create_session(self, request: ApiRequest) -> Manifest:
        """Begin a session. A capture waits in a queue while another is using one of its hosts.

        With `since_ms` the session is a diagnosis, which never waits and makes no other wait.
        """
        idempotency = idempotency_of(request, request.body)
        # Look the key up before validating: a start time, say, may have passed since.
        if idempotency and (earlier := await self._sessions.begun_by(idempotency)):
            return earlier
        pending = await self._context.admit_from(request.caller, request.scope, request.body)
        manifest = await self._sessions.submit(pending, idempotency)
        log.info(
            "A session was asked for.",
            session=manifest.id,
            group=manifest.group,
            hosts=len(manifest.hosts),
            duration_ms=manifest.options["profiler_options"]["duration_ms"],
        )
        return manifest

    async def list_sessions(self, request: ApiRequest) -> web.Response:
        """List sessions, newest first."""
        query: models.SessionQuery = request.query
        config = self._context.settings.config
        wanted = store.SessionFilter(
            states=query.state,
            group=query.group,
            schedule=query.schedule,
            trigger=query.trigger,
            labels=[label.partition("=")[::2] for label in query.label],
            id_part=query.id,
            pinned=query.pinned,
            with_hosts=query.hosts,
            scope=request.scope,
            group_has_jobs=query.group in config.parents,
            schedule_has_jobs=query.schedule in config.parents_schedules,
        )
        page = await self._sessions.page(wanted, query.cursor, query.limit)
        sessions, damaged = page.sessions, page.damaged_ids
        reply = models.SessionPage(sessions=sessions, next=page.cursor, damaged=damaged)
        if query.totals:
            ids = [each.id for each in page.sessions if not each.hosts]
            reply.totals = await self._context.database.run(store.totals_of, ids)
            # A session that runs here comes from memory with its hosts, and is ahead of its row.
            reply.totals |= {each.id: Totals.of(each) for each in page.sessions if each.hosts}
        if not query.hosts:
            reply.sessions = [each.model_copy(update={"hosts": []}) for each in page.sessions]
        return web.json_response(text=reply.model_dump_json(include=reply.model_fields_set))

    async def get_session(self, request: ApiRequest) -> Manifest:
        """Get a session's manifest."""
        return await self._sessions.get(request.session_id)

    async def pin_session(self, request: ApiRequest) -> Manifest:
        """Pin a session, which keeps it from retention and deletion, or unpin it."""
        change = validated(models.SessionChange, request.body)
        return await self._sessions.pin(request.session_id, change.pinned)

    async def delete_session(self, request: ApiRequest) -> None:
        """Delete an ended session and all it holds. A copy at its repository_path stays."""
        await self._sessions.delete(request.session_id)

    async def stop_session(self, request: ApiRequest) -> Manifest:
        """End the recording and keep its data, or cancel a session that has not started."""
        await self._sessions.stop(request.session_id, abandon=request.query.abandon)
        return await self._sessions.get(request.session_id)

    async def gather_session(self, request: ApiRequest) -> Manifest:
        """Fetch what an ended session's agents still hold, and merge it anew."""
        query: models.GatherQuery = request.query
        return await self._sessions.gather_again(
            request.session_id, merge=query.merge, merge_only=query.merge_only, only=query.only
        )

    async def follow_session(self, request: ApiRequest) -> web.StreamResponse:
        """Follow a session as server-sent events.

        Each `progress` event has the `stage`, what each of the `hosts` is doing, and the `findings`
        and `notes` so far. The last event is `end`, with the manifest.
        """
        await self._sessions.get(request.session_id)
        headers = {"Content-Type": _EVENTS, "Cache-Control": "no-store", "X-Accel-Buffering": "no"}
        response = web.StreamResponse(headers=headers)
        await response.prepare(request.http)
        # On an error the stream just stops. The client then asks again, and gets the error.
        with suppress(ConnectionError, DamagedError, DatabaseError, NotFoundError):
            last, quiet_polls = None, 0
            async with aclosing(self._sessions.follow(request.session_id)) as stream:
                async for update in stream:
                    quiet_polls += 1
                    if isinstance(update, Manifest):
                        await response.write(_event("end", update.model_dump_json()))
                    elif update != last or quiet_polls > _KEEP_ALIVE_POLLS:
                        text = msgspec.json.format(msgspec.json.encode(update), indent=0).decode()
                        await response.write(_event("progress", text))
                        last, quiet_polls = update, 0
        return response

    async def get_analysis(self, request: ApiRequest) -> web.Response:
        """Get a session's report, as `xbaton analyze --json` prints it.

        The answer is 409 until it is ready, and 404 with the reason if there will be none.
        """
        report = await self._sessions.report(request.session_id, early=request.query.early)
        try:
            plain = await in_thread(gzip.decompress, report)
        except (EOFError, OSError, zlib.error):
            raise NotFoundError(
                f"the session's report is damaged; `xbaton sessions gather {request.session_id}` "
                "makes it again"
            ) from None
        return await request.reply_with_json(report, plain)

    async def get_ticket(self, request: ApiRequest) -> models.Ticket:
        """Get a ticket, which for five minutes stands in for the token in a session's downloads."""
        manifest, token = await self._sessions.get(request.session_id), token_of(request.http)
        is_needed, now_ns = bool(self._context.settings.callers), self._context.clock.now_ns()
        ticket = tickets.issue(token, manifest.id, now_ns) if is_needed else None
        return models.Ticket(ticket=ticket)

    async def download_merged(self, request: ApiRequest) -> web.StreamResponse:
        """Download the merged file, or a further part of it."""
        manifest, part = await self._ended_manifest(request), request.query.part
        if part > len(manifest.merged):
            raise NotFoundError(f"the session has {plural(len(manifest.merged), 'merged file')}")
        return await send_file(request.http, manifest, manifest.merged[part - 1], self._root)

    async def download_report(self, request: ApiRequest) -> web.StreamResponse:
        """Download the session's `report_file`, which was made from its agents' summaries."""
        manifest = await self._ended_manifest(request)
        if not manifest.report_file:
            raise NotFoundError("the session was analysed from its traces; see its /analysis")
        return await send_file(request.http, manifest, manifest.report_file, self._root)

    async def download_source(self, request: ApiRequest) -> web.StreamResponse:
        """Download one source's file."""
        manifest = await self._ended_manifest(request)
        files = {
            source.name: source.kineto_file if request.query.kineto else source.file
            for source in manifest.stored_sources
        }
        if not (name := files.get(request.http.match_info["name"])):
            raise NotFoundError("the session has no such file for a source of that name")
        return await send_file(request.http, manifest, name, self._root)

    async def _ended_manifest(self, request: ApiRequest) -> Manifest:
        manifest = await self._sessions.get(request.session_id)
        if not manifest.has_ended:
            raise ConflictError("the session has not ended; wait for it, or follow its /events")
        if manifest.expired:
            raise NotFoundError(EXPIRED)
        return manifest


def idempotency_of(request: ApiRequest, asked: object) -> store.Idempotency | None:
    """Return the request's Idempotency-Key, if it has one, bound to what it asks for."""
    key = request.http.headers.get("Idempotency-Key")
    # One team's keys must neither block another's, nor show which sessions those began.
    owned = [key, *astuple(request.scope)] if request.scope else key
    return store.Idempotency(_digest(owned), _digest(asked)) if key else None


def _digest(value: object) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()


def _event(name: str, data: str) -> bytes:
    return f"event: {name}\ndata: {data}\n\n".encode()
