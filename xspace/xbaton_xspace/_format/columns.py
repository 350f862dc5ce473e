"""Reading a line's events as NumPy arrays, without running Python code for each event.

Making an object for each event would cost more than the whole analysis. So protobuf's C parser
strips the events down to their id, offset and duration, and serialises them again. The result is
nothing but varints, tags and values in turn, which NumPy can decode all at once.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from xbaton_protos.xplane_pb2 import XEvent, XLineOutline, XLineTimes
from xbaton_xspace._format.lines import Line, windows_with_spans
from xbaton_xspace._format.wire import Data, Span, parse

Ints = NDArray[np.int64]

_EVENT, _ID, _OFFSET, _DURATION, _OCCURRENCES = 0x22, 0x08, 0x10, 0x18, 0x28


@dataclass(frozen=True)
class Columns:
    """Consecutive events of one line."""

    metadata_ids: Ints
    offsets_ps: Ints
    durations_ps: Ints
    is_timed: NDArray[np.bool_]
    """False for an event that only counts occurrences."""
    _data: Data
    _span: Span

    @cached_property
    def encoded(self) -> XLineOutline:
        return parse(XLineOutline, self._data.read(*self._span), self._span.start)

    def event(self, index: int) -> XEvent:
        """Parse one event in full, with its stats."""
        return parse(XEvent, self.encoded.events[index], self._span.start)


def columns(data: Data, line: Line) -> Iterator[Columns]:
    for span, window in windows_with_spans(data, line.body, XLineTimes):
        if not (count := len(window.events)):
            continue
        window.DiscardUnknownFields()
        numbers = _varints(window.SerializeToString())
        tags, values = numbers[::2].astype(np.uint8), numbers[1::2]
        owners = np.cumsum(tags == _EVENT, dtype=np.int32) - 1
        found = np.zeros((3, count), np.int64)
        for row, tag in enumerate((_ID, _OFFSET, _DURATION)):
            places = np.flatnonzero(tags == tag)
            found[row][owners[places]] = values[places]
        is_timed = np.ones(count, bool)
        is_timed[owners[tags == _OCCURRENCES]] = False
        yield Columns(found[0], found[1], found[2], is_timed, data, span)


def _varints(encoded: bytes) -> Ints:
    octets = np.frombuffer(encoded, np.uint8)
    # For each byte: whether the previous byte belongs to the same number.
    follows = np.append(False, octets[:-1] >= 0x80)
    lasts = np.flatnonzero(octets < 0x80)
    values = octets[lasts].astype(np.uint64)
    # Add seven bits per round, highest first. Few numbers are long, so later rounds are quick.
    longer = np.flatnonzero(follows[lasts])
    positions = lasts[longer] - 1
    while len(longer):
        values[longer] = values[longer] << np.uint64(7) | octets[positions] & np.uint8(0x7F)
        goes_on = follows[positions]
        longer, positions = longer[goes_on], positions[goes_on] - 1
    return values.view(np.int64)
