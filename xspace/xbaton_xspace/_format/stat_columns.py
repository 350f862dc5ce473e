"""Reading one stat of many events at once.

Parsing an event and looking through its stats takes several microseconds, which is too slow for
every kernel of a trace. So NumPy steps through all the events together, one field at a time.
"""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from xbaton_protos.xplane_pb2 import XStat
from xbaton_xspace._format.columns import Ints
from xbaton_xspace._format.stats import stat_value
from xbaton_xspace._format.wire import encode_varint, parse
from xbaton_xspace._format.wire_columns import PADDING, Octets, read_varints

ABSENT = -1

_STAT, _DOUBLE, _UNSIGNED, _SIGNED = 0x22, 0x11, 0x18, 0x20
_VARINT, _DELIMITED = 0, 2
_FIXED_BYTES = np.array([0, 8, 0, 0, 0, 4, 0, 0])  # By wire type.
_MAX_FIELDS = 256


class _Found(NamedTuple):
    """The events that have the stat, and the range of bytes that holds each one's value."""

    indexes: Ints
    starts: Ints
    ends: Ints


def read_integers(events: Sequence[bytes], key: int | None) -> Ints:
    """Return each encoded event's number under the stat id `key`, or ABSENT. Doubles are cut."""
    numbers = np.full(len(events), ABSENT, np.int64)
    if key is None:
        return numbers
    octets = np.frombuffer(b"".join([*events, PADDING]), np.uint8)
    indexes, starts, _ = _find(octets, events, key)
    is_whole = np.isin(octets[starts], (_UNSIGNED, _SIGNED))
    numbers[indexes[is_whole]] = read_varints(octets, starts[is_whole] + 1)[0]
    is_double = octets[starts] == _DOUBLE
    doubles = octets[starts[is_double, None] + np.arange(1, 9)].view("<f8").ravel()
    fits = np.abs(doubles) < 2.0**63
    numbers[indexes[is_double][fits]] = doubles[fits]
    return numbers


def read_texts(
    events: Sequence[bytes], key: int | None, names: Mapping[int, str], codes: dict[str, int]
) -> Ints:
    """Return the code of each encoded event's text, or ABSENT. New texts are added to `codes`."""
    found = np.full(len(events), ABSENT, np.int64)
    if key is None:
        return found
    joined = b"".join([*events, PADDING])
    indexes, starts, ends = _find(np.frombuffer(joined, np.uint8), events, key)
    values = [joined[start:end] for start, end in zip(starts.tolist(), ends.tolist(), strict=True)]
    known = {
        value: codes.setdefault(str(stat_value(parse(XStat, value, 0), names)), len(codes))
        for value in dict.fromkeys(values)
    }
    found[indexes] = list(map(known.__getitem__, values))
    return found


def _find(octets: Octets, events: Sequence[bytes], key: int) -> _Found:
    """Find the stats that begin with this id. Protobuf writes fields in the order of numbers."""
    prefix = b"\x08" + encode_varint(key % 2**64)
    sizes = np.fromiter(map(len, events), np.int64, len(events))
    limits = np.cumsum(sizes)
    starts, ends = np.zeros((2, len(events)), np.int64)
    going = np.flatnonzero(sizes)
    at = (limits - sizes)[going]
    for _ in range(_MAX_FIELDS):
        if not len(going):
            break
        tags, at = read_varints(octets, at)
        numbers, bodies = read_varints(octets, at)
        kinds = tags & 7
        at = np.where(kinds == _VARINT, bodies, at + _FIXED_BYTES[kinds])
        at = np.where(kinds == _DELIMITED, bodies + np.maximum(0, numbers), at)
        is_wanted = (tags == _STAT) & (numbers > len(prefix)) & (at <= limits[going])
        for offset, octet in enumerate(prefix):
            is_wanted &= octets[bodies + offset] == octet
        starts[going[is_wanted]] = bodies[is_wanted] + len(prefix)
        ends[going[is_wanted]] = at[is_wanted]
        goes_on = ~is_wanted & (at < limits[going])
        going, at = going[goes_on], at[goes_on]
    indexes = np.flatnonzero(ends)
    return _Found(indexes, starts[indexes], ends[indexes])
