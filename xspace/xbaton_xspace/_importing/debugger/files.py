"""The files of a debugger dump: finding them, and reading their records."""

import gzip
import io
import os
import re
import zlib
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass, field
from pathlib import Path

from google.protobuf.message import DecodeError

from xbaton_core.text import natural_key, plural
from xbaton_protos.debug_event_pb2 import DebugEvent
from xbaton_xspace._errors import TraceError
from xbaton_xspace._format.file_types import is_gzipped, read_head, readable
from xbaton_xspace._importing.debugger.tfrecord import RecordReader, record_length

SOURCE_FILES, STACK_FRAMES, GRAPHS = "source_files", "stack_frames", "graphs"
EXECUTIONS, TRACES = "execution", "graph_execution_traces"

_NAME = re.compile(
    rf"([^.].*)\.(metadata|{SOURCE_FILES}|{STACK_FRAMES}|{GRAPHS}|{EXECUTIONS}|{TRACES})(\.gz)?"
)
_PREFIX = re.compile(r".*?tfdbg_events\.\d+\.(.+)")
# The byte at _KIND_AT, after a record's header and time, is the tag of the event's type.
_KINDS = {b"\x4a": EXECUTIONS, b"\x52": TRACES}
_KIND_AT = 12 + 9


class EventReader(RecordReader):
    """Reads the intact DebugEvents of one file, each with its Unix time."""

    def __iter__(self) -> Iterator[tuple[int, DebugEvent]]:
        for payload in self.payloads():
            if timed := _parse(payload):
                yield timed
            else:
                self.lost += 1

    def skip_to(self, at_ns: int) -> None:
        """Skip most of the records before that time, without reading them."""
        self.skip_while(lambda payload: (timed := _parse(payload)) is not None and timed[0] < at_ns)

    def fault(self) -> str:
        faults = [f"lost at least {plural(self.lost, 'record')} to damage"] if self.lost else []
        if self.is_cut_off:
            faults.append("ends in the middle of a record, which is left out")
        return " and ".join(faults)


@dataclass(slots=True)
class DumpFiles:
    """The files that one process wrote, and any faults found in them, both by kind of file."""

    prefix: str
    files: dict[str, Path] = field(default_factory=dict)
    faults: dict[str, str] = field(default_factory=dict)

    @property
    def host(self) -> str | None:
        return match[1] if (match := _PREFIX.fullmatch(self.prefix)) else None

    @contextmanager
    def open(self, kind: str) -> Iterator[EventReader]:
        if (path := self.files.get(kind)) is None:
            self.faults[kind] = f"{self.prefix} has no .{kind} file; copy all six files of a dump"
            yield EventReader(io.BytesIO())
            return
        try:
            with _unpacked(path) as plain, plain.open("rb") as file:
                yield (events := EventReader(file))
        except OSError as error:
            raise TraceError(f"{path.name} cannot be read ({error.strerror})") from None
        except TraceError as error:
            raise TraceError(f"{path.name}: {error}") from None
        if fault := events.fault():
            self.faults[kind] = f"{path.name} {fault}"


def _unpacked(path: Path) -> AbstractContextManager[Path]:
    if not _is_packed(path):
        return nullcontext(path)
    # `readable` refuses what unpacks to nothing, but a dump's file may well be empty.
    return readable(path) if _unpacked_head(path) else nullcontext(Path(os.devnull))


def _is_packed(path: Path) -> bool:
    """Whether the file is gzipped. A record's length can also begin with gzip's magic bytes."""
    return record_length(read_head(path, _KIND_AT)) is None and is_gzipped(path)


def _parse(payload: bytes) -> tuple[int, DebugEvent] | None:
    try:
        event = DebugEvent.FromString(payload)
    except (DecodeError, UnicodeDecodeError):
        return None
    # A double holds today's date to a quarter of a microsecond.
    return (round(event.wall_time * 1e6) * 1000, event) if 0 < event.wall_time < 9e9 else None


def find_dumps(path: Path) -> tuple[list[DumpFiles], list[DumpFiles]]:
    """Return the dumps that a folder or file selects, and all the dumps in the same folder."""
    if path.is_dir():
        return (dumps := _dumps_in(path)), dumps
    if not path.is_file():
        return [], []
    if match := _NAME.fullmatch(path.name):
        dumps = _dumps_in(path.parent)
        return [dump for dump in dumps if dump.prefix == match[1]], dumps
    head = _unpacked_head(path)
    kind = _KINDS.get(head[_KIND_AT:]) if _is_record(head) else None
    return (dumps := [DumpFiles(path.name, {kind: path})] if kind else []), dumps


def _dumps_in(folder: Path) -> list[DumpFiles]:
    dumps: dict[str, DumpFiles] = {}
    for path in sorted(folder.iterdir(), key=lambda path: natural_key(path.name)):
        if (match := _NAME.fullmatch(path.name)) and path.is_file():
            dumps.setdefault(match[1], DumpFiles(match[1])).files.setdefault(match[2], path)
    return [
        dump
        for dump in dumps.values()
        if any(_is_record(_unpacked_head(path)) for path in dump.files.values())
    ]


def _is_record(head: bytes) -> bool:
    return bool(record_length(head)) and head[12:13] == b"\x09"


def _unpacked_head(path: Path) -> bytes:
    try:
        with gzip.open(path) if _is_packed(path) else path.open("rb") as file:
            return file.read(_KIND_AT + 1)
    except (gzip.BadGzipFile, EOFError, zlib.error):
        return b"damaged"
