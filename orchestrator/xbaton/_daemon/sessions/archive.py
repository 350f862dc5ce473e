"""Storing and deleting the files of ended sessions, in the data folder or in a bucket."""

import shutil
from contextlib import suppress
from pathlib import Path

from xbaton._daemon.config.admission import permitted_destination
from xbaton._daemon.context import Context
from xbaton._engine.finishing import tidy_folder, upload_session
from xbaton._model.destinations import scheme_of
from xbaton._model.manifest import Manifest
from xbaton._storage.bucket import Bucket, StorageError
from xbaton._storage.folder import NoRoomError, SessionFolder
from xbaton._storage.layout import MERGED_RUN_SUFFIX, runs_under
from xbaton._storage.session_storage import SessionStorage, Share
from xbaton_core.failpoints import failpoint
from xbaton_core.files import PendingFile
from xbaton_core.logs import log
from xbaton_core.problems import Code, problem
from xbaton_core.tasks import in_thread
from xbaton_core.text import distinct, file_safe
from xbaton_xspace._merge.xprof_cache import clear_xprof_cache


class Archive:
    def __init__(self, context: Context) -> None:
        self._context = context
        self.root = context.settings.data_dir

    def folder(self, session_id: str) -> SessionFolder:
        return SessionFolder(self.root, session_id)

    def storage(self, session_id: str, share: Share | None = None) -> SessionStorage:
        bucket, url = None, self._context.settings.config.storage
        with suppress(StorageError):  # `store` reports a bad URL.
            bucket = Bucket(url) if url else None
        return SessionStorage(self.folder(session_id), bucket, share)

    def size_bytes(self, manifest: Manifest) -> int:
        remote = [source for source in manifest.stored_sources if source.location]
        local = {*manifest.files} - {each.file for each in remote}
        paths = (self.root / name for name in local)
        here = sum(path.stat().st_size for path in paths if path.exists())
        return here + sum(source.size_bytes for source in remote)

    async def store(self, manifest: Manifest) -> None:
        """Copy a session to its repository_path and to `storage`. Note failures in `manifest`."""
        failpoint("daemon.archive")
        settings, storage = self._context.settings, SessionStorage(self.folder(manifest.id))
        if not manifest.files:
            return
        if asked := manifest.options["profiler_options"]["repository_path"]:
            try:
                await self._copy_to(manifest, storage, asked)
            except (StorageError, NoRoomError, OSError) as error:
                self._context.metrics.failures.labels("repository_path").inc()
                manifest.add_error(problem(Code.NOT_COPIED, cause=str(error)))
        url = settings.config.storage
        if url and (failure := await upload_session(manifest, storage.folder, url)):
            self._context.metrics.failures.labels("upload").inc()
            manifest.warn(problem(Code.KEPT_IN_DATA_FOLDER, cause=failure))

    async def tidy(self, manifest: Manifest) -> None:
        """Update or remove a session's folder. Call this only once the database has `manifest`."""
        try:
            await in_thread(tidy_folder, manifest, self.folder(manifest.id))
        except OSError as error:
            log.warning("The session's folder could not be updated.", error=str(error))

    def forget_absent(self, manifest: Manifest) -> None:
        """Unlist traces that are only in another replica's folder, so they are fetched again."""
        for host in manifest.hosts:
            for source in host.sources:
                if source.file and not (source.location or (self.root / source.file).exists()):
                    source.file, source.kineto_file, host.holds_more = None, None, True

    async def local_ids(self) -> set[str]:
        runs = await in_thread(runs_under, self.root)
        return {run.name.removesuffix(MERGED_RUN_SUFFIX) for run in runs}

    async def delete(self, manifest: Manifest) -> None:
        folder = self.folder(manifest.id)
        places = {manifest.location, *(source.location for source in manifest.stored_sources)}
        # A reopened session no longer lists its earlier merged file, which the bucket still has.
        others = map(folder.relative, (folder.merged_path, folder.manifest_path))
        names = distinct([*manifest.files, *others])
        for url in filter(None, places):
            await Bucket(url).delete(names)
        await self._delete_late_uploads(manifest)
        await in_thread(folder.remove)

    async def delete_by_id(self, session_id: str) -> None:
        """Remove a session's folders here and in `storage`, whatever they hold."""
        if file_safe(session_id) != session_id:  # It could name another folder, such as "..".
            return
        folder = self.folder(session_id)
        if url := self._context.settings.config.storage:
            bucket = Bucket(url)
            for run in folder.merged_path.parent, folder.path:
                await bucket.delete(await bucket.names(folder.relative(run)))
        await in_thread(folder.remove)

    async def _delete_late_uploads(self, manifest: Manifest) -> None:
        """Delete uploads that arrived after their host had failed, which no manifest lists."""
        folder = self.folder(manifest.id)
        names = [
            folder.relative(path_of(source.name))
            for host in manifest.hosts
            for source in host.sources
            if host.holds_more and not source.file
            for path_of in (folder.trace_path, folder.kineto_path)
        ]
        if names and (url := manifest.location or self._context.settings.config.storage):
            with suppress(StorageError):  # There may be none, so a failure must not block deletion.
                await Bucket(url).delete(names)

    async def _copy_to(self, manifest: Manifest, storage: SessionStorage, asked: str) -> None:
        settings = self._context.settings
        # Validate again: the configuration and the folder's symlinks may have changed.
        if not (destination := permitted_destination(asked, settings.config, settings.base)):
            raise StorageError("it is no longer under repository_roots")
        if scheme_of(destination):
            await storage.upload(manifest, Bucket(destination))
        elif Path(destination) != self.root.resolve():
            await storage.download_traces(manifest.stored_sources, with_kineto=True)
            await in_thread(_copy_locally, manifest, storage.folder, Path(destination))


def _copy_locally(manifest: Manifest, folder: SessionFolder, root: Path) -> None:
    for name in manifest.files:
        if not (path := root / name).resolve().is_relative_to(root):
            raise StorageError(f"a link leads out of {root}")
        path.parent.mkdir(parents=True, exist_ok=True)
        with (folder.root / name).open("rb") as source, PendingFile(path) as pending:
            shutil.copyfileobj(source, pending.file, 1 << 20)
            pending.publish(durable=False)
        clear_xprof_cache(path)
    copy = manifest.copied()
    copy.set_location(None)
    SessionFolder(root, manifest.id).save(copy)
