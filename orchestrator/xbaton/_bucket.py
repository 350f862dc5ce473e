"""Object storage, laid out as a log folder is. Credentials come from the usual variables."""

import asyncio
import os
import re
from collections.abc import AsyncGenerator, Iterator, Sequence
from contextlib import contextmanager, suppress
from datetime import timedelta
from pathlib import Path

from xbaton._folder import SessionFolder
from xbaton._manifest import Manifest
from xbaton_agent._tasks import entered_in_thread, in_thread
from xbaton_xspace._files import PendingFile

_UPLOADS_AT_ONCE = 4
_CHUNK_BYTES = 1 << 20


class StorageError(Exception):
    pass


class Bucket:
    """Each method raises StorageError."""

    def __init__(self, url: str) -> None:
        from obstore.store import from_url

        self.url = url.rstrip("/")
        # Plain HTTP is used only where the user's own endpoint says so.
        endpoints = (
            value
            for name, value in os.environ.items()
            if re.match("AWS_ENDPOINT|GOOGLE_BASE_URL", name)
        )
        plain = any(endpoint.startswith("http://") for endpoint in endpoints)
        with self._failing("use"):
            self._store = from_url(
                self.url,
                client_options={"allow_http": plain, "timeout": timedelta(minutes=10)},
                retry_config={"max_retries": 4, "retry_timeout": timedelta(minutes=1)},
            )

    async def upload(self, manifest: Manifest, folder: SessionFolder) -> None:
        """Copy a session here. Its manifest goes last, so whoever finds that finds it all."""
        slots = asyncio.Semaphore(_UPLOADS_AT_ONCE)

        async def put(name: str) -> None:
            async with slots:
                await self._store.put_async(name, folder.root / name, max_concurrency=4)

        with self._failing("upload to"):
            async with asyncio.TaskGroup() as group:
                for name in manifest.files:
                    group.create_task(put(name))
            content = manifest.model_copy(update={"location": self.url}).to_json().encode()
            await self._store.put_async(folder.relative(folder.manifest_path), content)

    async def download(self, name: str, path: Path) -> None:
        await in_thread(lambda: path.parent.mkdir(parents=True, exist_ok=True))
        async with entered_in_thread(lambda: PendingFile(path)) as pending:
            async for block in self.read(name, 0, await self.size(name)):
                await in_thread(pending.file.write, block)
            await in_thread(lambda: pending.publish(durable=True))

    async def size(self, name: str) -> int:
        with self._failing("read from"):
            return (await self._store.head_async(name))["size"]

    async def read(self, name: str, start: int, end: int) -> AsyncGenerator[bytes, None]:
        with self._failing("read from"):
            result = await self._store.get_async(name, options={"range": (start, end)})
            async for block in result.stream(min_chunk_size=_CHUNK_BYTES):
                yield bytes(block)

    async def delete(self, names: Sequence[str]) -> None:
        for name in names:
            with self._failing("delete from"), suppress(FileNotFoundError):
                await self._store.delete_async(name)

    @contextmanager
    def _failing(self, action: str) -> Iterator[None]:
        try:
            yield
        except Exception as error:  # The library's errors share no base class.
            first = error.exceptions[0] if isinstance(error, ExceptionGroup) else error
            raise StorageError(f"cannot {action} {self.url} ({_cause(first)})") from error


def _cause(error: Exception) -> str:
    """Boil down the library's account, which runs to many lines and may quote a signed request."""
    text = str(error)
    if match := re.search(r"<Message>(.*?)</Message>", text):
        return match[1].rstrip(".")
    if match := re.search(r'message: "(.*?)"', text):
        return match[1]
    return " ".join(text.partition("Debug source")[0].split())[:300]
