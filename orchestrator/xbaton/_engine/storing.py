"""Transferring each trace from its host to the bucket or, failing that, to the local folder."""

import asyncio
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path

from xbaton._engine.links.agent import AgentLink, NoUploadError
from xbaton._engine.links.agent_replies import contents_of
from xbaton._engine.links.link import Link
from xbaton._model.manifest import SourceRecord
from xbaton._session.events import Contents, Fetch, Stored
from xbaton._storage.bucket import Bucket, StorageError
from xbaton._storage.session_storage import SessionStorage
from xbaton_core.failpoints import failpoint
from xbaton_core.files import PendingFile
from xbaton_core.problems import Code, Problem, problem, relayed
from xbaton_core.tasks import entered_in_thread, in_thread
from xbaton_protos.agent_pb2 import UploadReport
from xbaton_xspace._errors import TraceError
from xbaton_xspace._format.outline import Outline, read_outline
from xbaton_xspace._format.verify import verify
from xbaton_xspace._format.wire import MAX_MESSAGE_BYTES, open_data
from xbaton_xspace._merge.xprof_cache import clear_xprof_cache

_MAX_FETCHES = 16
_MAX_UPLOADS = 256

OnProgress = Callable[[int], None]


class TraceTransfers:
    def __init__(self, storage: SessionStorage, *, verifies: bool) -> None:
        self._folder, self._bucket = storage.folder, storage.bucket
        self._verifies = verifies
        self._fetch_slots = asyncio.Semaphore(_MAX_FETCHES)
        self._upload_slots = asyncio.Semaphore(_MAX_UPLOADS)
        self._published: set[Path] = set()

    async def store(self, order: Fetch, link: Link, progress: OnProgress) -> Stored:
        """Transfer one trace, or raise CaptureError, TraceError, NoRoomError or OSError."""
        failpoint("trace.store")
        if order.size_bytes > MAX_MESSAGE_BYTES:
            raise TraceError("it is larger than 2 GiB, the most that XProf can read")
        warnings: tuple[Problem, ...] = ()
        if self._bucket and isinstance(link, AgentLink):
            try:
                async with self._upload_slots:
                    return await self._upload_from_agent(order, link, self._bucket, progress)
            except (NoUploadError, StorageError) as error:
                warnings = (problem(Code.AGENT_COULD_NOT_UPLOAD, cause=str(error)),)
        async with self._fetch_slots:
            stored = await self._fetch(order, link, progress)
        contents = replace(stored.contents, warnings=stored.contents.warnings + warnings)
        return replace(stored, contents=contents)

    def remove_unlisted(self, records: Iterable[SourceRecord]) -> None:
        """Remove the files that we wrote for sources that then failed, or XProf would show them.

        An earlier coordinator's files stay, since they may be the only copy.
        """
        listed = {self._folder.root / name for record in records for name in record.files}
        for path in self._published - listed:
            with suppress(OSError):
                path.unlink()

    async def _upload_from_agent(
        self, order: Fetch, link: AgentLink, bucket: Bucket, progress: OnProgress
    ) -> Stored:
        async def upload(which: Fetch, name: str, progress: OnProgress) -> UploadReport:
            url = await bucket.signed_for_upload(name)
            report = await link.upload(which, url, progress, verify=self._verifies)
            if await bucket.size(name) != report.position:
                raise NoUploadError("the storage holds something of another size")
            return report

        file = self._folder.relative(self._folder.trace_path(order.name))
        report = await upload(replace(order, kineto_bytes=0), file, progress)
        kineto_file = None
        if order.kineto_bytes:
            kineto_file = self._folder.relative(self._folder.kineto_path(order.name))
            await upload(order, kineto_file, lambda _: None)
        return Stored(
            order.address,
            order.key,
            file,
            report.position,
            contents_of(report),
            kineto_file=kineto_file,
            location=bucket.url,
        )

    async def _fetch(self, order: Fetch, link: Link, progress: OnProgress) -> Stored:
        path = self._folder.trace_path(order.name)
        free_bytes = await in_thread(self._folder.free_bytes)
        with self._folder.room_for(order.size_bytes + order.kineto_bytes // 4, free_bytes):
            async with entered_in_thread(partial(PendingFile, path)) as pending:
                await link.fetch(replace(order, kineto_bytes=0), pending.file, progress)
                kineto_file = await self._fetch_kineto(order, link) if order.kineto_bytes else None
                outline, size_bytes = await in_thread(self._check_and_publish, pending, order)
        contents = Contents(
            outline.active_planes,
            outline.active_devices,
            errors=tuple(map(relayed, outline.header.errors)),
            warnings=tuple(map(relayed, outline.header.warnings)),
        )
        file = self._folder.relative(path)
        return Stored(order.address, order.key, file, size_bytes, contents, kineto_file)

    async def _fetch_kineto(self, order: Fetch, link: Link) -> str:
        path = self._folder.kineto_path(order.name)
        await in_thread(partial(path.parent.mkdir, exist_ok=True))
        async with entered_in_thread(partial(PendingFile, path)) as pending:
            await link.fetch(order, pending.file, lambda _: None)
            await in_thread(self._publish, pending)
        return self._folder.relative(path)

    def _check_and_publish(self, pending: PendingFile, order: Fetch) -> tuple[Outline, int]:
        pending.file.flush()
        with open_data(pending.hidden_path) as data:
            outline = read_outline(data)
            if outline.environment.start_ns != order.origin_ns:
                raise TraceError("it is not on the session's time axis")
            if self._verifies:
                verify(data, outline)
        self._publish(pending)
        failpoint("trace.stored")
        clear_xprof_cache(pending.path)
        return outline, data.size

    def _publish(self, pending: PendingFile) -> None:
        self._published.add(pending.path)
        pending.publish(durable=True)
