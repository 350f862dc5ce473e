"""Recognising what a file really is, so that a refusal can name the cause."""

import gzip
import re
import stat
import tempfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from xbaton_xspace._errors import CutOffError, FramingError, TraceError
from xbaton_xspace._format.wire import (
    DELIMITED,
    MAX_MESSAGE_BYTES,
    VARINT,
    MemoryData,
    Span,
    fields,
    open_data,
)

SUFFIX = ".xplane.pb"
# Traces pack 4 to 40 times. Small files may do better, and do no harm.
MAX_PACKING = 500
PACKED_TOO_WELL = (
    f"it unpacks to more than {MAX_PACKING} times its size, which no real trace does; "
    "if it is one, unpack it first"
)

_HARMLESS_BYTES = 1 << 20
_HEAD_BYTES = 4096
_GZIP = b"\x1f\x8b"
_RIEGELI = b"\x83\xaf\x70\xd1\x0d\x88\x4a\x3f"
_ENDINGS = re.compile(
    r"((\.xplane)?(\.pb|\.riegeli)?|(\.pt)?(\.trace)?\.json|\.(pbtxt|txtpb|textproto|txt))(\.gz)?$"
)
_TOO_LARGE = "it is larger than 2 GiB, the most that a protobuf message can hold"
_MANGLED = "it was altered by a copy in text mode ({}); copy it again in binary mode"


def stem(path: Path) -> str:
    return _ENDINGS.sub("", path.name, count=1) or path.name


def is_gzipped(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(len(_GZIP)) == _GZIP


@contextmanager
def readable(path: Path, scratch: Path | None = None) -> Iterator[Path]:
    """Yield a path that holds the plain XSpace: `path` itself, or a copy unpacked in `scratch`."""
    head = _read_head(path)
    if head.startswith(_RIEGELI) or path.suffix == ".riegeli":
        raise TraceError(
            "it is in Riegeli format, which xbaton cannot read; "
            "have the runtime write .xplane.pb, or capture with `xbaton capture`"
        )
    if not head.startswith(_GZIP):
        yield path
        return
    packed_bytes = path.stat().st_size
    with tempfile.NamedTemporaryFile(dir=scratch, prefix=".xbaton-", suffix=".part") as copy:
        try:
            with gzip.open(path) as packed:
                while block := packed.read(1 << 20):
                    if copy.tell() + len(block) > MAX_MESSAGE_BYTES:
                        raise TraceError(f"unpacked, {_TOO_LARGE}")
                    copy.write(block)
                    if copy.tell() > max(_HARMLESS_BYTES, MAX_PACKING * packed_bytes):
                        raise TraceError(PACKED_TOO_WELL)
        except (gzip.BadGzipFile, EOFError, zlib.error) as error:
            raise TraceError(f"its gzip data is cut off or damaged ({error})") from None
        copy.flush()
        _read_head(Path(copy.name))
        yield Path(copy.name)


@contextmanager
def explaining_damage(path: Path) -> Iterator[None]:
    """Turn a framing error in the plain file at `path` into its likely cause."""
    try:
        yield
    except FramingError as error:
        with open_data(path) as data:
            head = data.read(0, min(data.size, _HEAD_BYTES))
        raise TraceError(_explain(head, error)) from None


def _read_head(path: Path) -> bytes:
    try:
        status = path.stat()
        if not stat.S_ISREG(status.st_mode):
            raise TraceError("it is not a regular file")
        with path.open("rb") as file:
            head = file.read(_HEAD_BYTES)
    except OSError as error:
        raise TraceError(f"it cannot be read ({error.strerror})") from None
    if not head:
        raise TraceError("it is empty; its process may have died while writing it")
    if _is_perfetto(head):
        raise TraceError(
            "it is a Perfetto trace, which xbaton writes but cannot read; "
            "name what it was made from, or export it from Perfetto as JSON"
        )
    if status.st_size > MAX_MESSAGE_BYTES:
        raise TraceError(_TOO_LARGE)
    return head


def _is_perfetto(head: bytes) -> bool:
    """Its packets would pass for nameless planes. Each has a sequence id, which no plane has."""
    data = MemoryData(head)
    with suppress(FramingError):
        first = next(fields(data, Span(0, data.size)))
        found = {(field.number, field.wire_type) for field in fields(data, first.body)}
        return first.number == 1 and (10, VARINT) in found and (2, DELIMITED) not in found
    return False


def _explain(head: bytes, error: FramingError) -> str:
    if head.startswith(b"version https://git-lfs"):
        return "it is a Git LFS pointer, not the trace; run `git lfs pull`"
    if not re.search(rb"[\x00-\x08\x0e-\x1f]", head) and len(head) > 16:
        return "it is text, but neither a Chrome trace nor a StepStats or RunMetadata"
    if mangling := _mangling(head):
        return _MANGLED.format(mangling)
    if not head.startswith(b"\n"):
        return f"it is not an XSpace: {error}"
    if isinstance(error, CutOffError):
        return f"it is cut off: {error}; copy it again, or wait until it is fully written"
    return f"it is damaged: {error}"


def _mangling(head: bytes) -> str | None:
    # An XSpace begins with the tag of its first plane, which happens to be a line feed.
    if head.startswith(b"\r\n"):
        return "its line feeds became CRLF"
    if head.startswith((b"\xff\xfe", b"\xfe\xff", b"\xef\xbb\xbf")):
        return "it starts with a byte-order mark"
    if head.count(b"\xef\xbf\xbd") > 1:
        return "bytes became U+FFFD"
    if len(re.findall(rb"[\xc2\xc3][\x80-\xbf]", head)) * 2 >= max(16, _high_bytes(head) - 1):
        return "it was recoded as UTF-8"
    return None


def _high_bytes(head: bytes) -> int:
    return sum(byte > 0x7F for byte in head)
