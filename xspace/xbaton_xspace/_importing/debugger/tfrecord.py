"""Reading a TFRecord file that may be damaged, or still growing.

A record is its length in eight bytes, a checksum of those, the payload, and a checksum of that.
Since each length has its own checksum, we can find the next record from any position. That lets us
resume after damage, and bisect a large file.
"""

import os
import re
import struct
from collections.abc import Callable, Iterator
from typing import BinaryIO

import google_crc32c

MAX_RECORD_BYTES = 1 << 30

_HEADER = struct.Struct("<QI")
_FOOTER_BYTES = 4
_BLOCK_BYTES = 1 << 18
# Matches the four high bytes of a possible length: zeros, after four bytes that are not all zero.
_CANDIDATE = re.compile(rb"(?s)(?=\0\0\0\0)(?<=....)(?<!\0\0\0\0)")


def checksum(content: bytes) -> int:
    crc: int = google_crc32c.value(content)
    return ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF


def record_length(header: bytes) -> int | None:
    """Return the payload's length if these bytes are a valid record header, and otherwise None."""
    if len(header) < _HEADER.size:
        return None
    length, expected = _HEADER.unpack_from(header)
    return length if checksum(header[:8]) == expected else None


class RecordReader:
    """Reads a file's intact records, up to the size that the file had when it was opened."""

    def __init__(self, file: BinaryIO) -> None:
        self._file = file
        self._size = file.seek(0, os.SEEK_END)
        self.start = 0
        self.lost = 0
        """A lower bound on the records skipped so far for being damaged or too large."""
        self.is_cut_off = False

    def payloads(self) -> Iterator[bytes]:
        file, position = self._file, self._file.seek(self.start)
        while position + _HEADER.size <= self._size:
            length = record_length(file.read(_HEADER.size))
            if length is None:
                self.lost += 1
                position = file.seek(self._find(position + 1, self._size))
                continue
            end = position + _HEADER.size + length + _FOOTER_BYTES
            if end > self._size:
                break
            if (payload := self._read_payload(length)) is None:
                # Bytes may have gone missing, so the next record can lie before `end`.
                self.lost += 1
                after = end if length > MAX_RECORD_BYTES else position + 1
                position = file.seek(self._find(after, self._size))
                continue
            position = end
            yield payload
        self.is_cut_off = position < self._size

    @property
    def fraction_read(self) -> float:
        return self._file.tell() / self._size

    def skip_while(self, is_early: Callable[[bytes], bool]) -> None:
        """Move `start` to shortly before the first record that is not early, by bisection."""
        high = self._size
        while high - self.start > _BLOCK_BYTES:
            middle = (self.start + high) // 2
            position = self._file.seek(self._find(middle, high))
            length = record_length(self._file.read(_HEADER.size)) if position < high else None
            if length and (payload := self._read_payload(length)) and is_early(payload):
                self.start = position
            else:
                high = middle

    def _read_payload(self, length: int) -> bytes | None:
        if length > min(MAX_RECORD_BYTES, self._size):
            return None
        payload, footer = self._file.read(length), self._file.read(_FOOTER_BYTES)
        return payload if checksum(payload) == int.from_bytes(footer, "little") else None

    def _find(self, start: int, end: int) -> int:
        """Return the position of the first record at or after `start`, or else `end`."""
        step = 256  # The next record is usually near.
        while start < end:
            self._file.seek(start)
            block = self._file.read(step + _HEADER.size)
            for match in _CANDIDATE.finditer(block) if block.strip(b"\0") else ():
                at = match.start() - 4
                if record_length(block[at : at + _HEADER.size]):
                    return min(start + at, end)
            start, step = start + step, min(2 * step, _BLOCK_BYTES)
        return end
