"""The blocking client."""

import json
import re
import shutil
import time
import uuid
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path, PurePosixPath
from typing import Any
from urllib.parse import quote, urlencode

from xbaton._client.http import CoordinatorError, FilePath, HttpTransport
from xbaton._storage.layout import MANIFEST, RUNS
from xbaton_core.files import PendingFile, write_whole
from xbaton_core.units import parse_duration_ms
from xbaton_xspace._merge.xprof_cache import clear_xprof_cache

Json = dict[str, Any]

POLL_S = 0.1
_MAX_OUTAGE_S = 60
_MAX_PAGE_SIZE = 500
_DOWNLOAD_TRIES = 3
_FILE_IN_A_RUN = re.compile(rf"{RUNS}/\w[\w.-]*(/kineto)?/\w[\w.-]*")


class Client:
    """A client of `xbaton serve`. Every method raises CoordinatorError if it is refused.

    The URL defaults to $XBATON_COORDINATOR or else loopback, and the token to $XBATON_API_TOKEN.
    """

    def __init__(
        self,
        url: str | None = None,
        *,
        token: str | None = None,
        ca_file: FilePath | None = None,
        timeout_s: float = 15,
    ) -> None:
        self._connection = HttpTransport(url, token, ca_file, timeout_s)

    def start(  # noqa: PLR0913
        self,
        group: str | None = None,
        *,
        duration: str | None = None,
        steps: int | None = None,
        first_step: int | None = None,
        labels: Mapping[str, str] | None = None,
        options: Mapping[str, Any] | None = None,
        idempotency_key: str | None = None,
    ) -> "Session":
        """Ask for a session, and return without waiting for it.

        With `first_step`, the `steps` are recorded from that step on, once the job gets there.
        `options` is the rest of the request's body, such as `service_addresses`. Calls with one
        `idempotency_key` share one session, so every rank of a job can make the same call.
        """
        body = dict(options or {})
        named = {"group": group, "steps": steps, "labels": dict(labels) if labels else None}
        named["first_step"] = first_step or None  # An older daemon refuses even a 0.
        body |= {name: value for name, value in named.items() if value is not None}
        if duration is not None:
            duration_ms = parse_duration_ms(str(duration))  # A bare 2 could mean 2 s or 2 ms.
            given = body.get("profiler_options", {})
            body["profiler_options"] = {**given, "duration_ms": duration_ms}
        return self._begin("/sessions", body, idempotency_key)

    def run_schedule(self, name: str, *, idempotency_key: str | None = None) -> "Session":
        """Like `start`, with the group, options and labels of one of the daemon's schedules."""
        return self._begin(f"/schedules/{quote(name, safe='')}/run", None, idempotency_key)

    def session(self, session_id: str) -> "Session":
        return Session(self._connection, session_id)

    def sessions(  # noqa: PLR0913
        self,
        *,
        state: str | None = None,
        group: str | None = None,
        schedule: str | None = None,
        trigger: str | None = None,
        labels: Mapping[str, str] | None = None,
        pinned: bool | None = None,
        limit: int = 50,
    ) -> list[Json]:
        """Return the manifests of the newest sessions that match."""
        query = {"state": state, "group": group, "schedule": schedule, "trigger": trigger}
        pages = session_pages(self._connection, limit, labels, pinned=pinned, **query)
        return [manifest for page in pages for manifest in page["sessions"]]

    def _begin(self, route: str, body: Json | None, idempotency_key: str | None) -> "Session":
        key = {"Idempotency-Key": quote(idempotency_key or uuid.uuid4().hex)}
        return self.session(self._connection.call("POST", route, body, key)["id"])


class Session:
    """A handle on one session, from `Client.start` or `Client.session`."""

    def __init__(self, connection: HttpTransport, session_id: str) -> None:
        self.id = session_id
        self._connection = connection
        self._path = session_path(session_id)

    def manifest(self) -> Json:
        return dict(self._connection.call("GET", self._path))

    def stop(self) -> None:
        """End the recording and keep its data, or cancel the session if it has not started."""
        self._connection.call("POST", f"{self._path}/stop")

    def wait(self, timeout_s: float | None = None) -> Json:
        """Return the final manifest, or raise TimeoutError. The daemon may restart meanwhile."""
        waiting = SessionPoller(self, timeout_s)
        while not (manifest := waiting.poll()):
            time.sleep(POLL_S)
        return manifest

    def analysis(self, timeout_s: float | None = None) -> Json:
        """Return the daemon's report once it is ready, or raise TimeoutError."""
        waiting = SessionPoller(self, timeout_s)
        while not (report := waiting.poll_analysis()):
            time.sleep(POLL_S)
        return report

    def download(self, folder: FilePath) -> Path:
        """Save an ended session in a log folder for XProf, and return its manifest's path."""
        manifest = self.manifest()
        if not has_ended(manifest):
            raise CoordinatorError("the session has not ended; wait for it", 409)
        if manifest.get("expired"):
            raise CoordinatorError("retention has removed the session's traces", 404)
        run = RUNS / self.id
        for route, name in [*_files(manifest), ("", f"{run}/{MANIFEST}")]:
            if not _FILE_IN_A_RUN.fullmatch(name):
                raise CoordinatorError(f"the manifest names a file outside its folder: {name!r}")
            path = Path(folder, PurePosixPath(name))
            path.parent.mkdir(parents=True, exist_ok=True)
            if route:
                self._download_file(self._path + route, path)
        text = json.dumps({**manifest, "location": None}, indent=2)
        write_whole(path, text.encode(), durable=False)
        return path

    def _analysis_if_ready(self) -> Json | None:
        try:
            return dict(self._connection.call("GET", f"{self._path}/analysis"))
        except CoordinatorError as error:
            if error.status != 409:
                raise
        return None

    def _download_file(self, route: str, path: Path) -> None:
        """Save a file. A broken transfer is retried from where it broke."""
        with PendingFile(path) as pending:
            headers: dict[str, str] = {}
            for tries_left in reversed(range(_DOWNLOAD_TRIES)):
                try:
                    with self._connection.open("GET", route, headers=headers) as response:
                        if response.status != 206:
                            pending.file.truncate(pending.file.seek(0))
                        headers["If-Range"] = response.headers.get("ETag", "")
                        shutil.copyfileobj(response, pending.file, 1 << 20)
                        if response.length:
                            raise ConnectionError("the download was cut off")
                    break
                except CoordinatorError as error:
                    if error.status or not tries_left:
                        raise
                    headers["Range"] = f"bytes={pending.file.tell()}-"
            pending.publish(durable=False)
        clear_xprof_cache(path)


class SessionPoller:
    """Polls a session until a timeout. The daemon may be down for up to a minute meanwhile."""

    def __init__(self, session: Session, timeout_s: float | None) -> None:
        self._session = session
        self._last_reply_s = time.monotonic()
        self._deadline_s = None if timeout_s is None else self._last_reply_s + timeout_s

    def poll(self) -> Json | None:
        """Return the manifest if the session has ended."""
        return self._poll(self._final_manifest, "has not ended")

    def poll_analysis(self) -> Json | None:
        return self._poll(self._session._analysis_if_ready, "has not been analysed")  # noqa: SLF001

    def _final_manifest(self) -> Json | None:
        return manifest if has_ended(manifest := self._session.manifest()) else None

    def _poll(self, fetch: Callable[[], Json | None], unfinished: str) -> Json | None:
        try:
            if answer := fetch():
                return answer
            self._last_reply_s = time.monotonic()
        except CoordinatorError as error:
            if (error.status or 500) < 500 or time.monotonic() - self._last_reply_s > _MAX_OUTAGE_S:
                raise
        if self._deadline_s is not None and time.monotonic() >= self._deadline_s:
            raise TimeoutError(f"session {self._session.id} {unfinished} yet")
        return None


def session_pages(
    connection: HttpTransport, limit: int, labels: Mapping[str, str] | None = None, **query: object
) -> Iterator[Json]:
    """Yield the pages of a listing until they hold `limit` sessions. None in `query` is skipped."""
    query = {name: value for name, value in query.items() if value is not None}
    query["label"] = [f"{name}={value}" for name, value in (labels or {}).items()]
    while limit > 0:
        query["limit"] = min(_MAX_PAGE_SIZE, limit)
        yield (page := connection.call("GET", f"/sessions?{urlencode(query, doseq=True)}"))
        limit = limit - len(page["sessions"]) if page["next"] else 0
        query["cursor"] = page["next"]


def session_path(session_id: str) -> str:
    return f"/sessions/{quote(session_id, safe='')}"


def has_ended(manifest: Json) -> bool:
    return manifest["state"] not in ("pending", "running")


def _files(manifest: Json) -> Iterator[tuple[str, str]]:
    """Yield the route and the name of each of a session's files."""
    for host in manifest["hosts"]:
        for source in host["sources"]:
            route = f"/sources/{quote(source['name'], safe='')}"
            if source["file"]:
                yield route, source["file"]
            if source.get("kineto_file"):
                yield f"{route}?kineto=true", source["kineto_file"]
    for number, name in enumerate(manifest["merged"], start=1):
        yield f"/merged?part={number}", name
    if name := manifest.get("report_file"):
        yield "/report", name
