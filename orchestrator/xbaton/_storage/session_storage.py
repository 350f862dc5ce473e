"""Where a running session's results go: a folder, and perhaps a bucket and a shared database."""

from collections.abc import Awaitable, Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial

from xbaton._model.manifest import Manifest, SourceRecord
from xbaton._storage.bucket import Bucket, StorageError
from xbaton._storage.folder import NoRoomError, SessionFolder
from xbaton_core.failpoints import failpoint
from xbaton_core.files import write_whole
from xbaton_core.status import Status
from xbaton_core.tasks import in_thread, map_concurrently

_TRANSFERS_AT_ONCE = 8

Share = Callable[[Manifest], Awaitable[bool]]
"""Saves a manifest in the replicas' shared database, and returns whether that worked."""


def unmatched_error(manifest: Manifest, patterns: Sequence[str]) -> str | None:
    """Return an error if no source of a whole session matches, which must be a slip."""
    is_whole = manifest.has_ended and all(host.status is Status.OK for host in manifest.hosts)
    if patterns and is_whole and not manifest.matching(patterns):
        return f"{', '.join(patterns)} matches no source, host or address of the session"
    return None


@dataclass(frozen=True, slots=True)
class SessionStorage:
    folder: SessionFolder
    bucket: Bucket | None = None
    share: Share | None = None

    async def save(self, manifest: Manifest, *, durable: bool = True) -> bool:
        """Save a manifest. Return whether a coordinator that takes over would find it."""
        is_shared = not self.share or await self.share(manifest)
        await in_thread(self.folder.save, manifest, durable)
        return is_shared

    async def save_report(self, content: bytes) -> str:
        """Store the report where a successor would find it, and return its name. Raise OSError."""
        path = self.folder.report_path
        await in_thread(partial(write_whole, path, content, durable=True))
        if self.bucket:
            with suppress(StorageError):  # `upload` tries again.
                await self.bucket.put(self.folder.relative(path), path)
        return self.folder.relative(path)

    async def recover_report(self, manifest: Manifest) -> None:
        """Bring an earlier coordinator's report into the folder, or unlist it if it is gone."""
        path = self.folder.report_path
        if manifest.report_file and self.bucket and not await in_thread(path.exists):
            with suppress(OSError, StorageError):
                await in_thread(partial(path.parent.mkdir, parents=True, exist_ok=True))
                await self.bucket.download(self.folder.relative(path), path)
        if manifest.report_file and not await in_thread(path.exists):
            manifest.forget_report()

    def is_safe(self, source: SourceRecord) -> bool:
        """Whether a trace would survive our death, so that its agent may delete its own copy."""
        return bool(source.location if self.share and self.bucket else source.file)

    async def upload_traces(self, sources: Iterable[SourceRecord]) -> None:
        """Upload the traces that agents did not. After a failure, `upload` tries those again."""
        if not (bucket := self.bucket):
            return

        async def put(source: SourceRecord) -> None:
            for name in source.files:
                await bucket.put(name, self.folder.root / name)
            source.location = bucket.url

        with suppress(StorageError):
            local = (source for source in sources if source.file and not source.location)
            await map_concurrently(put, local, _TRANSFERS_AT_ONCE)

    async def download_traces(self, sources: Iterable[SourceRecord], *, with_kineto: bool) -> None:
        """Download the files that the folder lacks. Raise StorageError, NoRoomError or OSError."""
        root, remote = self.folder.root, [source for source in sources if source.location]
        if not remote:
            return
        max_files = None if with_kineto else 1
        wanted = {name: source for source in remote for name in source.files[:max_files]}
        absent = await in_thread(lambda: [name for name in wanted if not (root / name).exists()])
        buckets = {url: Bucket(url) for url in {source.location or "" for source in remote}}

        async def get(name: str) -> None:
            await buckets[wanted[name].location or ""].download(name, root / name)

        await in_thread(lambda: self.folder.path.mkdir(parents=True, exist_ok=True))
        size_bytes = sum(wanted[name].size_bytes for name in absent if name == wanted[name].file)
        with self.folder.room_for(size_bytes, await in_thread(self.folder.free_bytes)):
            await map_concurrently(get, absent, _TRANSFERS_AT_ONCE)

    async def download_merge_inputs(self, manifest: Manifest) -> bool:
        """Download the traces chosen for merging. Return whether the folder holds any trace."""
        policy, root = manifest.policy, self.folder.root
        chosen = [
            source.model_copy(update={"location": manifest.location or source.location})
            for _, source in manifest.stored_matching(policy.merge_only)
        ]
        if policy.merge:
            await self.download_traces(chosen, with_kineto=False)
        sources = manifest.stored_sources
        return await in_thread(lambda: any((root / each.files[0]).exists() for each in sources))

    async def upload(self, manifest: Manifest, bucket: Bucket) -> None:
        """Upload what the bucket lacks. The manifest goes last, so it names no absent file."""
        failpoint("bucket.upload_session")
        owed = [source for source in manifest.stored_sources if source.location != bucket.url]
        try:
            await self.download_traces(owed, with_kineto=True)
        except (NoRoomError, OSError) as error:
            raise StorageError(f"cannot pass the traces on to {bucket.url} ({error})") from None

        async def put(name: str) -> None:
            await bucket.put(name, self.folder.root / name)

        names = [name for source in owed for name in source.files] + manifest.derived_files
        await map_concurrently(put, names, _TRANSFERS_AT_ONCE)
        stored = manifest.copied()
        stored.set_location(bucket.url)
        await bucket.put(self.folder.relative(self.folder.manifest_path), stored.to_json().encode())
        await self._drop_further_parts(manifest, bucket)

    async def _drop_further_parts(self, manifest: Manifest, bucket: Bucket) -> None:
        """Delete the extra parts of an earlier, larger merge, if we have permission to."""
        with suppress(StorageError):
            run = self.folder.relative(self.folder.merged_path.parent)
            await bucket.delete([n for n in await bucket.names(run) if n not in manifest.merged])
