"""The routes that read a session's traces: its timeline, and the files that are made of them."""

from collections.abc import Collection, Hashable
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Annotated, Any, Self

from aiohttp import web
from pydantic import Field, model_validator

from xbaton._daemon.api.analysed import AnalysedSessions
from xbaton._daemon.api.downloads import send_made_file
from xbaton._daemon.api.errors import HttpError
from xbaton._daemon.api.models import Pattern, Query
from xbaton._daemon.api.routes import ApiRequest, Route
from xbaton._daemon.context import Context
from xbaton._daemon.sessions.service import EXPIRED, ConflictError, NotFoundError, Sessions
from xbaton._daemon.viewing import jobs
from xbaton._daemon.viewing.viewers import Viewer, ViewerError, Viewers
from xbaton._model.manifest import Manifest
from xbaton._storage.layout import RUNS
from xbaton._traces.places import NO_EVENTS_IN_DIAGNOSIS, StoredTrace, locate
from xbaton_core.tasks import in_thread
from xbaton_core.text import format_bytes
from xbaton_xspace._timeline.model import MAX_ROWS

_ONE = "/api/v1/sessions/{id}"
# Perfetto's file is up to twice as large as the traces, and a browser's tab must hold all of it.
_MAX_PERFETTO_BYTES = 300 * 10**6
# Thirty years. Sums of such times, in nanoseconds, still fit into 64 bits.
_Time = Annotated[float, Field(ge=-1e12, le=1e12, allow_inf_nan=False)]


class TimelineQuery(Query):
    source: list[Pattern] = Field(min_length=1, max_length=8, description="Names, 1 to 8.")
    from_ms: _Time | None = Field(None, description="From the report's `origin_ns`.")
    to_ms: _Time | None = Field(None, description="Without both, all that the sources recorded.")
    width: int = Field(1000, ge=1, le=16_000, description="Shorter events than a pixel are joined.")
    rows: int = Field(40, ge=1, le=MAX_ROWS, description="The most rows for each source.")

    @property
    def stretch_ns(self) -> tuple[int, int] | None:
        if self.from_ms is None or self.to_ms is None:
            return None
        return round(self.from_ms * 1e6), round(self.to_ms * 1e6)

    @model_validator(mode="after")
    def _check_stretch(self) -> Self:
        if (self.from_ms is None) != (self.to_ms is None):
            raise ValueError("give both from_ms and to_ms, or neither")
        if self.stretch_ns and self.stretch_ns[0] >= self.stretch_ns[1]:
            raise ValueError("to_ms must be at least a nanosecond after from_ms")
        return self


class PerfettoQuery(Query):
    source: list[Pattern] = Field([], max_length=64, description="Only these sources.")


class TimelineRoutes:
    def __init__(self, context: Context, sessions: Sessions, root: Path, viewers: Viewers) -> None:
        self._context = context
        self._sessions = AnalysedSessions(context.database, sessions)
        self._runs = root / RUNS
        self._viewers = viewers

    def routes(self) -> list[Route]:
        get = partial(Route, "GET", access="read", reply="application/json", errors=(409,))
        download = partial(
            get, reply="application/octet-stream", errors=(409, 416), headers=("Range",)
        )
        return [
            get(f"{_ONE}/timeline", self.get_timeline, query=TimelineQuery),
            download(f"{_ONE}/page", self.download_page),
            download(f"{_ONE}/perfetto", self.download_perfetto, query=PerfettoQuery),
        ]

    async def get_timeline(self, request: ApiRequest) -> web.Response:
        """Get the named events of some sources in a stretch of time, on the report's clock.

        The first request for a source indexes its trace, which can take seconds. A source without
        a trace has an `absence` that says why.
        """
        query: TimelineQuery = request.query
        session = await self._sessions.recent(request.session_id)
        manifest = session.manifest
        traces: dict[str, StoredTrace | str] = (
            dict.fromkeys(query.source, NO_EVENTS_IN_DIAGNOSIS)
            if manifest.policy.since_ms
            else self._locate(manifest, query.source)
        )
        view = session.origin_ns, query.stretch_ns, query.width, query.rows
        job = jobs.WindowJob(manifest.id, traces, *view)
        async with self._viewers.turn_for(manifest.id) as viewer:
            window = await self._answer(viewer, job, request)
        return await request.reply_with_json(window)

    async def download_page(self, request: ApiRequest) -> web.StreamResponse:
        """Download the session's page as one file, as `xbaton analyze --html` writes it."""
        session = await self._sessions.read(request.session_id)
        manifest = session.manifest
        job = jobs.PageJob(manifest, self._runs / manifest.id, session.report)
        return await self._send(job, manifest.id, f"{manifest.id}.html", request)

    async def download_perfetto(self, request: ApiRequest) -> web.StreamResponse:
        """Download the session's traces as one file in Perfetto's format."""
        manifest = await self._sessions.ended_manifest(request.session_id)
        if manifest.expired:
            raise NotFoundError(EXPIRED)
        names = request.query.source or [each.name for each in manifest.stored_sources]
        size_bytes = 0
        for name, trace in self._locate(manifest, names).items():
            if isinstance(trace, str):
                raise NotFoundError(f"{name}: {trace}")
            size_bytes += trace.size_bytes
        if not names:
            command = jobs.gather_command(manifest.id)
            raise NotFoundError(f"the session has no traces; `{command}` fetches any that are left")
        if size_bytes > _MAX_PERFETTO_BYTES:
            raise ConflictError(
                f"these traces take {format_bytes(size_bytes)}, and the limit for Perfetto is "
                f"{format_bytes(_MAX_PERFETTO_BYTES)}; choose fewer sources, or download the "
                "session and cut a stretch from it with `xbaton convert`"
            )
        job = jobs.PerfettoJob(manifest, self._runs / manifest.id, frozenset(names))
        # As a topic of its own, it does not hold the session's timeline up.
        return await self._send(job, (manifest.id, "perfetto"), f"{manifest.id}.pftrace", request)

    async def _send(
        self, job: jobs.Job, topic: Hashable, name: str, request: ApiRequest
    ) -> web.StreamResponse:
        with ExitStack() as stack:
            async with self._viewers.turn_for(topic) as viewer:
                made: jobs.MadeFile = await self._answer(viewer, job, request)
                file = stack.enter_context(await in_thread(lambda: made.path.open("rb")))
            return await send_made_file(request.http, file, name, made.digest)

    async def _answer(self, viewer: Viewer, job: jobs.Job, request: ApiRequest) -> Any:  # noqa: ANN401
        if not request.http.transport:  # A page gives up on a window as the user moves on.
            raise ViewerError("the client left before its turn")
        answer = await viewer.do(job, self._context.settings.config.limits.max_analysis)
        if isinstance(answer, jobs.Refusal):
            raise HttpError(404, answer.message)
        return answer

    def _locate(self, manifest: Manifest, names: Collection[str]) -> dict[str, StoredTrace | str]:
        found = locate(manifest, self._runs / manifest.id, names, jobs.gather_command(manifest.id))
        if unknown := [name for name in names if name not in found]:
            raise NotFoundError(f"the session has no source named {unknown[0]!r}; see its manifest")
        return found
