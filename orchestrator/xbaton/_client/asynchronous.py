"""The client for asyncio. Each request runs in a thread, so any event loop can use it."""

import asyncio
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from xbaton._client.blocking import POLL_S, Client, Json, Session, SessionPoller
from xbaton._client.http import FilePath


class AsyncClient:
    """Like `Client`, with coroutines."""

    def __init__(
        self,
        url: str | None = None,
        *,
        token: str | None = None,
        ca_file: FilePath | None = None,
        timeout_s: float = 15,
    ) -> None:
        self._client = Client(url, token=token, ca_file=ca_file, timeout_s=timeout_s)

    async def start(  # noqa: PLR0913
        self,
        group: str | None = None,
        *,
        duration: str | None = None,
        steps: int | None = None,
        first_step: int | None = None,
        labels: Mapping[str, str] | None = None,
        options: Mapping[str, Any] | None = None,
        idempotency_key: str | None = None,
    ) -> "AsyncSession":
        session = await asyncio.to_thread(
            self._client.start,
            group,
            duration=duration,
            steps=steps,
            first_step=first_step,
            labels=labels,
            options=options,
            idempotency_key=idempotency_key,
        )
        return AsyncSession(session)

    async def run_schedule(
        self, name: str, *, idempotency_key: str | None = None
    ) -> "AsyncSession":
        run = self._client.run_schedule
        return AsyncSession(await asyncio.to_thread(run, name, idempotency_key=idempotency_key))

    def session(self, session_id: str) -> "AsyncSession":
        return AsyncSession(self._client.session(session_id))

    async def sessions(  # noqa: PLR0913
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
        names = {"state": state, "group": group, "schedule": schedule, "trigger": trigger}
        return await asyncio.to_thread(
            self._client.sessions, **names, labels=labels, pinned=pinned, limit=limit
        )


class AsyncSession:
    """Like `Session`, with coroutines."""

    def __init__(self, session: Session) -> None:
        self.id = session.id
        self._session = session

    async def manifest(self) -> Json:
        return await asyncio.to_thread(self._session.manifest)

    async def stop(self) -> None:
        await asyncio.to_thread(self._session.stop)

    async def wait(self, timeout_s: float | None = None) -> Json:
        waiting = SessionPoller(self._session, timeout_s)
        while not (manifest := await asyncio.to_thread(waiting.poll)):  # noqa: ASYNC110
            await asyncio.sleep(POLL_S)
        return manifest

    async def analysis(self, timeout_s: float | None = None) -> Json:
        waiting = SessionPoller(self._session, timeout_s)
        while not (report := await asyncio.to_thread(waiting.poll_analysis)):  # noqa: ASYNC110
            await asyncio.sleep(POLL_S)
        return report

    async def download(self, folder: FilePath) -> Path:
        return await asyncio.to_thread(self._session.download, folder)
