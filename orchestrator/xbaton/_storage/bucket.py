"""Object storage, laid out as a log folder is. Credentials come from the usual variables."""

import os
import re
from collections.abc import AsyncGenerator, Iterator, Sequence
from contextlib import contextmanager, suppress
from datetime import timedelta
from pathlib import Path
from typing import TYPE_CHECKING, cast

from xbaton._storage.google_credentials import credentials_fault, signing_advice, signing_fault
from xbaton_core.failpoints import failpoint
from xbaton_core.files import PendingFile
from xbaton_core.tasks import entered_in_thread, in_thread, map_concurrently

if TYPE_CHECKING:
    from obstore import SignCapableStore

_SIGNED_FOR = timedelta(minutes=10)
_DELETES_AT_ONCE = 8
_CHUNK_BYTES = 1 << 20


class StorageError(Exception):
    pass


class Bucket:
    """An S3 or GCS prefix. Failures raise StorageError, or OSError for a download's local file."""

    def __init__(self, url: str) -> None:
        from obstore.store import from_url

        self.url = url.rstrip("/")
        if fault := credentials_fault(url):
            raise StorageError(f"cannot use {self.url}: {fault}")
        self._signing_fault = signing_fault(url)
        # Plain HTTP is used only where the user's own endpoint says so.
        names = [name for name in os.environ if re.match("AWS_ENDPOINT|GOOGLE_BASE_URL", name)]
        plain = any(os.environ[name].startswith("http://") for name in names)
        with self._failing("use"):
            self._store = from_url(
                self.url,
                client_options={"allow_http": plain, "timeout": timedelta(minutes=10)},
                retry_config={"max_retries": 4, "retry_timeout": timedelta(minutes=1)},
            )

    async def put(self, name: str, content: Path | bytes) -> None:
        with self._failing("upload to"):
            await self._store.put_async(name, content, max_concurrency=4)

    async def signed_for_upload(self, name: str) -> str:
        """Return a short-lived URL with which anybody can write this one object."""
        from obstore import sign_async

        if self._signing_fault:
            raise StorageError(self._signing_fault)
        with self._failing("sign a URL for"):
            return await sign_async(cast("SignCapableStore", self._store), "PUT", name, _SIGNED_FOR)

    async def download(self, name: str, path: Path) -> None:
        await in_thread(lambda: path.parent.mkdir(parents=True, exist_ok=True))
        async with entered_in_thread(lambda: PendingFile(path)) as pending:
            async for block in self.read(name, 0, await self.size(name)):
                await in_thread(pending.file.write, block)
            await in_thread(lambda: pending.publish(durable=True))

    async def names(self, folder: str) -> list[str]:
        with self._failing("list"):
            return [each["path"] for each in await self._store.list(folder).collect_async()]

    async def size(self, name: str) -> int:
        failpoint("bucket.confirm")
        with self._failing("read from"):
            return (await self._store.head_async(name))["size"]

    async def read(self, name: str, start: int, end: int) -> AsyncGenerator[bytes, None]:
        with self._failing("read from"):
            result = await self._store.get_async(name, options={"range": (start, end)})
            async for block in result.stream(min_chunk_size=_CHUNK_BYTES):
                yield bytes(block)

    async def delete(self, names: Sequence[str]) -> None:
        async def delete(name: str) -> None:
            with self._failing("delete from"), suppress(FileNotFoundError):
                await self._store.delete_async(name)

        await map_concurrently(delete, names, _DELETES_AT_ONCE)

    @contextmanager
    def _failing(self, action: str) -> Iterator[None]:
        try:
            yield
        except Exception as error:  # The library's errors share no base class.
            failure = f"cannot {action} {self.url} ({_cause(error)})"
            advice = signing_advice(str(error))
            raise StorageError(f"{failure}; {advice}" if advice else failure) from error


def _cause(error: Exception) -> str:
    """Shorten obstore's error message, which has many lines and may quote a signed request."""
    text = str(error)
    if match := re.search(r"<Message>(.*?)</Message>", text):
        return match[1].rstrip(".")
    if match := re.search(r'message"?: "(.*?)"', text):  # In Rust's debug output, or Google's JSON.
        return match[1].rstrip(".")
    if match := re.match(r"Object at location (.*?) not found", text):
        return f"it has no {match[1]}"
    return " ".join(text.partition("Debug source")[0].split())[:300]
