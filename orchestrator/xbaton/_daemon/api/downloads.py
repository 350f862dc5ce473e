"""Sending a file, or a range of it, from the data folder or from a bucket."""

import os
import re
import zlib
from collections.abc import AsyncGenerator, Callable
from contextlib import ExitStack, aclosing
from functools import partial
from pathlib import Path, PurePosixPath
from typing import BinaryIO

from aiohttp import web

from xbaton._daemon.api.errors import HttpError
from xbaton._model.manifest import Manifest
from xbaton._storage.bucket import Bucket, StorageError
from xbaton_core.tasks import in_thread

_BLOCK_BYTES = 1 << 20

_Read = Callable[[int, int], AsyncGenerator[bytes, None]]


async def send_file(
    request: web.Request, manifest: Manifest, name: str, root: Path
) -> web.StreamResponse:
    with ExitStack() as stack:
        read: _Read
        if location := manifest.location_of(name):
            bucket = Bucket(location)
            size, read = await bucket.size(name), partial(bucket.read, name)
        else:
            try:
                file = stack.enter_context(await in_thread(lambda: (root / name).open("rb")))
            except FileNotFoundError:
                raise HttpError(
                    404,
                    f"{name} is gone from the daemon's data folder, or is in another replica's; "
                    f"`xbaton sessions gather {manifest.id}` fetches what the agents still hold",
                ) from None
            size, read = os.fstat(file.fileno()).st_size, partial(_read, file)
        selection = zlib.crc32(repr(manifest.policy.merge_only).encode())
        # Merging the same sources again can only add data, so the size shows a change.
        version = f"{manifest.id}-{size}-{selection:x}"
        return await _send(request, PurePosixPath(name).name, version, size, read)


async def send_made_file(
    request: web.Request, file: BinaryIO, name: str, version: str
) -> web.StreamResponse:
    """Send a file that was made on demand. `version` differs whenever its content does."""
    size = os.fstat(file.fileno()).st_size
    return await _send(request, name, version, size, partial(_read, file))


async def _send(
    request: web.Request, name: str, version: str, size: int, read: _Read
) -> web.StreamResponse:
    response = web.StreamResponse(
        headers={
            "Content-Type": "application/octet-stream",
            "Content-Disposition": f'attachment; filename="{name}"',
            "Accept-Ranges": "bytes",
            "ETag": (tag := f'"{version}"'),
        }
    )
    wanted = _range(request, size) if request.headers.get("If-Range", tag) == tag else None
    start, end = wanted or (0, size)
    if wanted:
        response.set_status(206)
        response.headers["Content-Range"] = f"bytes {start}-{end - 1}/{size}"
    response.content_length = end - start
    await response.prepare(request)
    if request.method == "GET":
        await _send_blocks(read(start, end), request, response)
    return response


def _range(request: web.Request, size: int) -> tuple[int, int] | None:
    """Parse the Range header. HTTP lets a server ignore an unusual one, such as several ranges."""
    match = re.fullmatch(r"bytes=([0-9]{0,20})-([0-9]{0,20})", request.headers.get("Range", ""))
    if not match or not any(match.groups()):
        return None
    first, last = match.groups()
    if first:
        start, end = int(first), min(size, int(last or size) + 1)
    else:
        start, end = max(0, size - int(last)), size
    if start >= end:
        raise HttpError(416, f"the file has {size} bytes", {"Content-Range": f"bytes */{size}"})
    return start, end


async def _read(file: BinaryIO, start: int, end: int) -> AsyncGenerator[bytes, None]:
    for position in range(start, end, _BLOCK_BYTES):
        yield await in_thread(os.pread, file.fileno(), min(_BLOCK_BYTES, end - position), position)


async def _send_blocks(
    blocks: AsyncGenerator[bytes, None], request: web.Request, response: web.StreamResponse
) -> None:
    try:
        async with aclosing(blocks):
            async for block in blocks:
                await response.write(block)
    except (StorageError, OSError):
        # The status is already sent, so signal the error by closing short of Content-Length.
        if request.transport:
            request.transport.close()
