"""Writing edited copies of sources, in parallel, each in constant memory."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

from xbaton_core.text import format_ns
from xbaton_protos.xplane_pb2 import XLine, XLineOutline, XPlane, XSpace
from xbaton_xspace._errors import MergeError, TraceError
from xbaton_xspace._format.file_types import SUFFIX, explaining_damage
from xbaton_xspace._format.lines import Line, windows
from xbaton_xspace._format.outline import read_outline
from xbaton_xspace._format.pieces import write_pieces
from xbaton_xspace._format.rewrite import Shift
from xbaton_xspace._format.wire import MAX_MESSAGE_BYTES, Data, delimited_header, open_data, parse
from xbaton_xspace._merge.editing.edits import Drift, EditCounts, Edits
from xbaton_xspace._merge.editing.events import SourceEditor
from xbaton_xspace._workers import in_processes

# Smaller inputs are edited in less time than worker processes take to start.
_PARALLEL_BYTES = 4_000_000
_MAX_WORKERS = 8
_LENGTH_BYTES = 5
_TOO_LARGE = "edited, it would pass 2 GiB; take less of it with --from, --to or --min-duration"


@dataclass(frozen=True, slots=True)
class EditSource:
    """A source to edit: a plain XSpace, and the shift that puts it on the timeline's axis."""

    path: Path
    name: str
    shift: Shift
    drift: Drift | str
    """A string says why the drift cannot be corrected."""


def edit_all(
    originals: Sequence[EditSource], edits: Edits, folder: Path, *, to_merge: bool
) -> list[Path | TraceError]:
    """Return each source's edited copy in `folder`, or its error. Warnings record the edits."""
    jobs = [
        (original, edits, original.name if to_merge else None, folder / f"edited-{number}{SUFFIX}")
        for number, original in enumerate(originals)
    ]
    is_large = sum(each.path.stat().st_size for each in originals) > _PARALLEL_BYTES
    killed = "a process that edits events was killed, probably for lack of memory"
    results = in_processes(_edit, jobs, _MAX_WORKERS if is_large else 1, if_killed=killed)
    counted = [each for each in results if isinstance(each, EditCounts) and each.events]
    if counted and all(counts.outside == counts.events for counts in counted):
        end = format_ns(max(counts.last_ns for counts in counted))
        raise MergeError(
            f"--from, --to: there are no events from {edits.range}; times count from the "
            f"timeline's start, and its last event ends at {end}"
        )
    return [
        result if isinstance(result, TraceError) else path
        for result, (*_, path) in zip(results, jobs, strict=True)
    ]


def _edit(
    original: EditSource, edits: Edits, name: str | None, copy: Path
) -> EditCounts | TraceError:
    drift = original.drift if edits.correct_drift and isinstance(original.drift, Drift) else None
    editor, path = SourceEditor(edits, drift, name), original.path
    try:
        with explaining_damage(path), open_data(path) as data, copy.open("wb") as output:
            _write(data, original, editor, output)
    except TraceError as error:
        return error
    return editor.counts


def _write(data: Data, original: EditSource, editor: SourceEditor, output: BinaryIO) -> None:
    outline = read_outline(data)
    for plane in outline.planes:
        editor.begin_plane(plane)
        with _delimited(output, XSpace.PLANES_FIELD_NUMBER):
            output.write(plane.header.SerializeToString(deterministic=True))
            for line in plane.lines:
                header, zero_ns = _line_header(data, line, original.shift, editor.drift)
                events = editor.edited(data, line, zero_ns)
                if (first := next(events, b"")) or not line.has_events:
                    with _delimited(output, XPlane.LINES_FIELD_NUMBER):
                        output.write(header.SerializeToString() + first)
                        output.writelines(events)
            write_pieces(data, plane.event_metadata, output)
    tail = outline.header
    tail.planes.extend(filter(None, [outline.environment_plane]))
    tail.warnings.extend(editor.counts.warnings(editor.edits, original.drift))
    output.write(tail.SerializeToString(deterministic=True))
    if output.tell() > MAX_MESSAGE_BYTES:
        raise TraceError(_TOO_LARGE)


def _line_header(data: Data, line: Line, shift: Shift, drift: Drift | None) -> tuple[XLine, int]:
    """Return the line without its events, and its start relative to the timeline's start."""
    header = XLine()
    for window in windows(data, line.body, XLineOutline):
        window.ClearField("events")
        header.MergeFrom(parse(XLine, window.SerializeToString(), line.body.start))
    zero_ns = shift.apply(line.timestamp_ns) if line.has_events else 0
    recorded_ns = shift.zero_ns + zero_ns
    later_ns = drift.true_ns(recorded_ns) - recorded_ns if drift else 0
    header.timestamp_ns = line.timestamp_ns + later_ns
    return header, zero_ns + later_ns


@contextmanager
def _delimited(output: BinaryIO, number: int) -> Iterator[None]:
    """Write a length-delimited field, and fill in its length afterwards as a padded varint."""
    output.write(delimited_header(number, 0) + bytes(_LENGTH_BYTES - 1))
    start = output.tell()
    yield
    end = output.tell()
    *low, high = ((end - start) >> 7 * place & 0x7F for place in range(_LENGTH_BYTES))
    output.seek(start - _LENGTH_BYTES)
    output.write(bytes([*(bits | 0x80 for bits in low), high]))
    output.seek(end)
