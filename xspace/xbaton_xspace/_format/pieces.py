"""Describing output as pieces: new bytes, and byte ranges to copy unchanged from an input."""

import errno
import os
from collections.abc import Iterable, Iterator
from typing import BinaryIO

from xbaton_xspace._errors import CutOffError
from xbaton_xspace._format.wire import Data, FileData, Span

Piece = bytes | Span

_BLOCK_BYTES = 1 << 20
# Below this, a system call for each span costs more than passing the bytes through Python.
_KERNEL_COPY_BYTES = 64 * 1024
_NO_KERNEL_COPY = (errno.EXDEV, errno.ENOSYS, errno.EINVAL, errno.EOPNOTSUPP, errno.EPERM)


def size_of(pieces: Iterable[Piece]) -> int:
    return sum(piece.size if isinstance(piece, Span) else len(piece) for piece in pieces)


def read_blocks(
    data: Data, pieces: Iterable[Piece], *, skip: int = 0, block_bytes: int = _BLOCK_BYTES
) -> Iterator[bytes]:
    """Yield the output after its first `skip` bytes. Only the last block may be short."""
    parts: list[bytes] = []
    room = block_bytes
    for piece in pieces:
        start, end = piece if isinstance(piece, Span) else (0, len(piece))
        skipped = min(skip, end - start)
        start, skip = start + skipped, skip - skipped
        while start < end:
            stop = min(end, start + room)
            parts.append(data.read(start, stop) if isinstance(piece, Span) else piece[start:stop])
            start, room = stop, room - (stop - start)
            if not room:
                yield b"".join(parts)
                parts, room = [], block_bytes
    if parts:
        yield b"".join(parts)


def write_pieces(data: Data, pieces: Iterable[Piece], output: BinaryIO) -> None:
    for piece in pieces:
        if not isinstance(piece, Span):
            output.write(piece)
        elif isinstance(data, FileData) and piece.size >= _KERNEL_COPY_BYTES:
            output.flush()
            left = _copy_in_kernel(data.descriptor, piece, output.fileno())
            output.writelines(read_blocks(data, [left]))
        else:
            output.writelines(read_blocks(data, [piece]))


def _copy_in_kernel(source: int, span: Span, destination: int) -> Span:
    """Copy as much as the kernel supports, and return the range that is still to be copied."""
    start, end = span
    while start < end and hasattr(os, "copy_file_range"):
        try:
            copied = os.copy_file_range(source, destination, end - start, start)
        except OSError as error:
            if error.errno in _NO_KERNEL_COPY:
                break
            raise
        if not copied:
            raise CutOffError("it shrank while it was being read")
        start += copied
    return Span(start, end)
