"""Protobuf framing: finding fields without parsing their contents, and writing their headers."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple, TypeVar

from google.protobuf.message import DecodeError, Message

from xbaton_xspace._errors import CutOffError, FramingError

MAX_MESSAGE_BYTES = 2**31 - 1

VARINT, FIXED64, DELIMITED, FIXED32 = 0, 1, 2, 5

_READ_AHEAD_BYTES = 8192
_MAX_HEADER_BYTES = 20  # A tag and a varint.
_ONE_BYTE = [bytes([value]) for value in range(0x80)]
# For each value of 14 bits, its two bytes in a varint that continues.
_FOURTEEN_BITS = [
    b"%c%c" % (low, high) for high in range(0x80, 0x100) for low in range(0x80, 0x100)
]

M = TypeVar("M", bound=Message)


class MemoryData:
    def __init__(self, buffer: bytes | memoryview) -> None:
        self._view = memoryview(buffer)
        self.size = len(self._view)

    def read(self, start: int, end: int) -> bytes:
        return bytes(self._view[start:end])


class FileData:
    """Reads a file with pread. An mmap would count as our memory, and crash if the file shrank."""

    def __init__(self, descriptor: int) -> None:
        self.descriptor = descriptor
        self.size = os.fstat(descriptor).st_size

    def read(self, start: int, end: int) -> bytes:
        block = os.pread(self.descriptor, end - start, start)
        if len(block) < end - start:
            raise CutOffError("it shrank while it was being read")
        return block


Data = MemoryData | FileData


@contextmanager
def open_data(path: Path) -> Iterator[FileData]:
    with path.open("rb", buffering=0) as file:
        yield FileData(file.fileno())


class Span(NamedTuple):
    """The bytes from `start` up to `end`."""

    start: int
    end: int

    @property
    def size(self) -> int:
        return self.end - self.start


class Field(NamedTuple):
    number: int
    wire_type: int
    start: int
    body_start: int
    end: int

    @property
    def whole(self) -> Span:
        return Span(self.start, self.end)

    @property
    def body(self) -> Span:
        """The contents of a length-delimited field."""
        if self.wire_type != DELIMITED:
            raise FramingError(f"field {self.number} at byte {self.start:,} has the wrong type")
        return Span(self.body_start, self.end)


def fields(data: Data, span: Span) -> Iterator[Field]:
    """Walk the fields of the message in `span`, which they must fill exactly."""
    position, limit = span
    block, block_start, block_end = b"", position, position
    while position < limit:
        if position + _MAX_HEADER_BYTES > block_end and block_end < limit:
            block_start, block_end = position, min(limit, position + _READ_AHEAD_BYTES)
            block = data.read(block_start, block_end)
        try:
            tag, body, length = _decode_header(block, position - block_start)
            end = block_start + body + length
        except IndexError:
            end = limit + 1
        except ValueError:
            raise FramingError(f"there is no valid field at byte {position:,}") from None
        if end > limit:
            if span == (0, data.size):
                raise CutOffError(f"the field at byte {position:,} runs past the end, at {limit:,}")
            raise FramingError(f"the field at byte {position:,} overruns the message that holds it")
        yield Field(tag >> 3, tag & 7, position, block_start + body, end)
        position = end


def _decode_header(block: bytes, at: int) -> tuple[int, int, int]:
    """Return a field's tag, where its value starts, and the value's length."""
    tag, body = _decode_varint(block, at)
    wire_type = tag & 7
    if not 8 <= tag < 2**32:
        raise ValueError
    if wire_type == DELIMITED:
        length, body = _decode_varint(block, body)
        return tag, body, length
    if wire_type == VARINT:
        return tag, body, _decode_varint(block, body)[1] - body
    if wire_type in (FIXED64, FIXED32):
        return tag, body, 8 if wire_type == FIXED64 else 4
    raise ValueError


def _decode_varint(block: bytes, at: int) -> tuple[int, int]:
    value = shift = 0
    while (byte := block[at]) & 0x80:
        value |= (byte & 0x7F) << shift
        shift += 7
        at += 1
        if shift > 63:
            raise ValueError
    return value | byte << shift, at + 1


def parse(message_type: type[M], block: bytes, position: int) -> M:
    """Parse `block`. `position` is its offset in the file, for the error message."""
    try:
        return message_type.FromString(block)
    except (DecodeError, UnicodeDecodeError):
        name = message_type.DESCRIPTOR.name
        name = name.removesuffix("Header").removesuffix("Outline").removesuffix("Times")
        raise FramingError(f"the {name} near byte {position:,} does not parse") from None


def varint_field(number: int, value: int) -> bytes:
    return encode_varint(number << 3 | VARINT) + encode_varint(value % 2**64)


def delimited_header(number: int, length: int) -> bytes:
    return encode_varint(number << 3 | DELIMITED) + encode_varint(length)


def encode_varint(value: int) -> bytes:
    if value < 0x80:
        return _ONE_BYTE[value]
    encoded = b""
    while value >> 14:
        encoded += _FOURTEEN_BITS[value & 0x3FFF]
        value >>= 14
    last = _ONE_BYTE[value] if value < 0x80 else bytes((value & 0x7F | 0x80, value >> 7))
    return encoded + last
