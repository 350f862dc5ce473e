"""Recognising a file's real type, so that an error can say why it is not a usable XSpace."""

import gzip
import re
import stat
import tempfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from xbaton_xspace._errors import CutOffError, FramingError, TraceError, refusing_unreadable
from xbaton_xspace._format import wire

SUFFIX = ".xplane.pb"
# Real traces compress 4 to 40 times. Small files are not checked, since they do no harm.
MAX_GZIP_RATIO = 500
GZIP_BOMB = (
    f"it unpacks to more than {MAX_GZIP_RATIO} times its size, which no real trace does; "
    "if it is one, unpack it first"
)

_UNCHECKED_BYTES = 1 << 20
_HEAD_BYTES = 4096
GZIP_MAGIC = b"\x1f\x8b"
_RIEGELI_MAGIC = b"\x83\xaf\x70\xd1\x0d\x88\x4a\x3f"
_ENDINGS = re.compile(
    r"((\.xplane)?(\.pb|\.riegeli)?|(\.pt)?(\.trace)?\.json|\.(pbtxt|txtpb|textproto|txt))(\.gz)?$"
)
_TOO_LARGE = "it is larger than 2 GiB, the most that a protobuf message can hold"


def stem(path: Path) -> str:
    return _ENDINGS.sub("", path.name, count=1) or path.name


def read_head(path: Path, size_bytes: int) -> bytes:
    with path.open("rb") as file:
        return file.read(size_bytes)


def is_gzipped(path: Path) -> bool:
    return read_head(path, len(GZIP_MAGIC)) == GZIP_MAGIC


@contextmanager
def readable(path: Path, scratch: Path | None = None) -> Iterator[Path]:
    """Yield `path`, or a copy unpacked in `scratch` if gzipped. Refuse known unusable files."""
    head = _validated_head(path)
    if head.startswith(_RIEGELI_MAGIC) or path.suffix == ".riegeli":
        raise TraceError(
            "it is in Riegeli format, which xbaton cannot read; "
            "have the runtime write .xplane.pb, or capture with `xbaton capture`"
        )
    if not head.startswith(GZIP_MAGIC):
        yield path
        return
    packed_bytes = path.stat().st_size
    with tempfile.NamedTemporaryFile(dir=scratch, prefix=".xbaton-", suffix=".part") as copy:
        try:
            with gzip.open(path) as packed:
                while block := packed.read(1 << 20):
                    if copy.tell() + len(block) > wire.MAX_MESSAGE_BYTES:
                        raise TraceError(f"unpacked, {_TOO_LARGE}")
                    copy.write(block)
                    if copy.tell() > max(_UNCHECKED_BYTES, MAX_GZIP_RATIO * packed_bytes):
                        raise TraceError(GZIP_BOMB)
        except (gzip.BadGzipFile, EOFError, zlib.error) as error:
            raise TraceError(f"its gzip data is cut off or damaged ({error})") from None
        copy.flush()
        _validated_head(Path(copy.name))
        yield Path(copy.name)


@contextmanager
def explaining_damage(path: Path) -> Iterator[None]:
    """Replace a FramingError with a TraceError that names the likely cause, given the file."""
    try:
        yield
    except FramingError as error:
        raise TraceError(_explain(read_head(path, _HEAD_BYTES), error)) from None


def _validated_head(path: Path) -> bytes:
    with refusing_unreadable():
        status = path.stat()
        if not stat.S_ISREG(status.st_mode):
            raise TraceError("it is not a regular file")
        head = read_head(path, _HEAD_BYTES)
    if not head:
        raise TraceError("it is empty; its process may have died while writing it")
    if _is_perfetto(head):
        raise TraceError(
            "it is a Perfetto trace, which xbaton writes but cannot read; "
            "name what it was made from, or export it from Perfetto as JSON"
        )
    if status.st_size > wire.MAX_MESSAGE_BYTES:
        raise TraceError(_TOO_LARGE)
    return head


def _is_perfetto(head: bytes) -> bool:
    """Recognise a Perfetto packet. It parses as a nameless plane, but has a sequence id too."""
    data = wire.MemoryData(head)
    with suppress(FramingError):
        first = next(wire.fields(data, wire.Span(0, data.size)))
        found = {(field.number, field.wire_type) for field in wire.fields(data, first.body)}
        return first.number == 1 and (10, wire.VARINT) in found and (2, wire.DELIMITED) not in found
    return False


def _explain(head: bytes, error: FramingError) -> str:
    if head.startswith(b"version https://git-lfs"):
        return "it is a Git LFS pointer, not the trace; run `git lfs pull`"
    if not re.search(rb"[\x00-\x08\x0e-\x1f]", head) and len(head) > 16:
        return "it is text, but neither a Chrome trace nor a StepStats or RunMetadata"
    if damage := _text_mode_damage(head):
        return f"it was altered by a copy in text mode ({damage}); copy it again in binary mode"
    if not head.startswith(b"\n"):
        return f"it is not an XSpace: {error}"
    if isinstance(error, CutOffError):
        return f"it is cut off: {error}; copy it again, or wait until it is fully written"
    return f"it is damaged: {error}"


def _text_mode_damage(head: bytes) -> str | None:
    # An XSpace begins with the tag of its first plane, which happens to be a line feed.
    if head.startswith(b"\r\n"):
        return "its line feeds became CRLF"
    if head.startswith((b"\xff\xfe", b"\xfe\xff", b"\xef\xbb\xbf")):
        return "it starts with a byte-order mark"
    if head.count(b"\xef\xbf\xbd") > 1:
        return "bytes became U+FFFD"
    high_bytes = sum(byte > 0x7F for byte in head)
    if len(re.findall(rb"[\xc2\xc3][\x80-\xbf]", head)) * 2 >= max(16, high_bytes - 1):
        return "it was recoded as UTF-8"
    return None
