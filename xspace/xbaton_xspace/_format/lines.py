"""Scanning a line of any length, in constant memory and at the speed of C.

A line can hold millions of events, and its name and timestamp may stand before or after them.
Stepping over the events in Python is twenty times slower than copying them. Protobuf's parser
skips them quickly, but it needs a whole message in memory.

Any run of whole fields is itself a valid message, though. So we cut the line into windows at
places that look like the start of an event, and parse each window. A guess cannot mislead: a window
that starts on a boundary parses only if it also ends on one. When a guess fails we find the
boundary the slow way, which also pinpoints real damage.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass

from xbaton_protos.xplane_pb2 import XLine, XLineHeader, XLineOutline
from xbaton_xspace._errors import FramingError
from xbaton_xspace._format.wire import Data, M, Span, fields, parse

WINDOW_BYTES = 256 * 1024
_SEARCH_BYTES = 2048

# An event's tag and length, its metadata_id unless that is 0, and the tag of its offset_ps. A stat
# inside an event starts the same way, but never has that last tag.
_VARINT = rb"[\x80-\xff]{0,9}[\x00-\x7f]"
EVENT_START = re.compile(rb"\x22%s(?:\x08%s)?\x10" % (_VARINT, _VARINT))


@dataclass(frozen=True, slots=True)
class Line:
    body: Span
    timestamp_ns: int
    has_events: bool
    name: str
    display_name: str


def scan_line(data: Data, body: Span) -> Line:
    """Check the framing of every event, and find the line's timestamp and names."""
    timestamp_ns, name, display_name = 0, "", ""
    for header in windows(data, body, XLineHeader):
        name, display_name = header.name or name, header.display_name or display_name
        if header.HasField("timestamp_ns"):
            timestamp_ns = header.timestamp_ns
    has_events = any(field.number == XLine.EVENTS_FIELD_NUMBER for field in fields(data, body))
    return Line(body, timestamp_ns, has_events, name, display_name)


def count_events(data: Data, line: Line) -> int:
    return sum(len(window.events) for window in windows(data, line.body, XLineOutline))


def windows(data: Data, body: Span, message_type: type[M]) -> Iterator[M]:
    """Parse a line as consecutive messages of about `WINDOW_BYTES` each."""
    return (window for _, window in windows_with_spans(data, body, message_type))


def windows_with_spans(data: Data, body: Span, message_type: type[M]) -> Iterator[tuple[Span, M]]:
    position = body.start
    while position < body.end:
        rest = Span(position, body.end)
        try:
            end = _guess_boundary(data, rest)
            window = parse(message_type, data.read(position, end), position)
        except FramingError:
            end = _find_boundary(data, rest)
            window = parse(message_type, data.read(position, end), position)
        yield Span(position, end), window
        position = end


def _guess_boundary(data: Data, rest: Span) -> int:
    near = rest.start + WINDOW_BYTES
    if near + _SEARCH_BYTES >= rest.end:
        return rest.end
    match = EVENT_START.search(data.read(near, near + _SEARCH_BYTES))
    return near + match.start() if match else _find_boundary(data, rest)


def _find_boundary(data: Data, rest: Span) -> int:
    ends = (field.end for field in fields(data, rest))
    return next((end for end in ends if end >= rest.start + WINDOW_BYTES), rest.end)
