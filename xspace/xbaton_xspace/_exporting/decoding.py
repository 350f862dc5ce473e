"""Decoding many events in full, with all their stats, as NumPy arrays.

Protobuf's parser gives a Python object for each stat, which is far too slow. But writers put each
field once and in the order of its number, so NumPy can step through all events together, one field
at a time, and check that this accounts for every byte. Events that are laid out in another way go
through protobuf first, which rewrites them in the usual way or finds the damage.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from xbaton_protos.xplane_pb2 import XLine, XLineOutline
from xbaton_xspace._format.wire import parse
from xbaton_xspace._format.wire_columns import (
    PADDING,
    Bools,
    ByteColumn,
    Ints,
    Octets,
    read_fixed64,
    read_varints,
)

_ID, _OFFSET, _DURATION, _STAT, _OCCURRENCES = 0x08, 0x10, 0x18, 0x22, 0x28

# The byte that comes before each kind of value in an XStat.
NO_TAG, DOUBLE_TAG, UINT_TAG, INT_TAG = 0, 0x11, 0x18, 0x20
STRING_TAG, BYTES_TAG, REFERENCE_TAG = 0x2A, 0x32, 0x38
_IS_VALUE_TAG = np.zeros(256, bool)
_IS_VALUE_TAG[[DOUBLE_TAG, UINT_TAG, INT_TAG, STRING_TAG, BYTES_TAG, REFERENCE_TAG]] = True


class EncodedEvents(NamedTuple):
    events: Sequence[bytes]
    position: int
    """Their offset in the file, for an error message."""


@dataclass(frozen=True, slots=True)
class StatColumns:
    """The stats of consecutive events."""

    owners: Ints
    """The index of each stat's event."""
    metadata_ids: Ints
    tags: Octets
    numbers: Ints
    """The bits of a number or reference, an index into `strings`, or the length of bytes."""
    strings: list[str]


@dataclass(frozen=True, slots=True)
class EventColumns:
    metadata_ids: Ints
    offsets_ps: Ints
    durations_ps: Ints
    is_timed: Bools
    """False for an event that only counts occurrences."""
    stats: StatColumns


def decode_events(runs: Sequence[EncodedEvents]) -> EventColumns:
    try:
        return _decode(runs)
    except (ValueError, IndexError):
        return _decode(list(map(_rewritten, runs)))


def _rewritten(run: EncodedEvents) -> EncodedEvents:
    line = parse(XLine, XLineOutline(events=run.events).SerializeToString(), run.position)
    line.DiscardUnknownFields()
    return run._replace(events=XLineOutline.FromString(line.SerializeToString()).events[:])


def _decode(runs: Sequence[EncodedEvents]) -> EventColumns:
    """Raise ValueError or IndexError unless the events have the usual layout."""
    events: list[bytes] = []
    for run in runs:
        events += run.events
    column = ByteColumn.of([*events, PADDING])[:-1]
    octets, limits = column.octets, column.starts + column.sizes
    metadata_ids, at = _optional_field(octets, column.starts, limits, _ID)
    offsets_ps, at = _optional_field(octets, at, limits, _OFFSET)
    durations_ps, at = _optional_field(octets, at, limits, _DURATION)
    counts, stats, stats_ends = _find_stats(octets, at, limits)
    _, ends = _optional_field(octets, stats_ends, limits, _OCCURRENCES)
    if (ends != limits).any():
        raise ValueError
    owners = np.arange(len(events)).repeat(counts)
    is_timed = stats_ends == limits
    return EventColumns(metadata_ids, offsets_ps, durations_ps, is_timed, _stats(stats, owners))


def _optional_field(octets: Octets, at: Ints, limits: Ints, tag: int) -> tuple[Ints, Ints]:
    """Return the varint after `tag`, or 0 where another field comes, and the next position."""
    is_present = (octets.take(at) == tag) & (at < limits)
    if is_present.all():
        return _varints(octets, at + 1)
    values, afters, rows = np.zeros_like(at), at.copy(), is_present.nonzero()[0]
    values[rows], afters[rows] = _varints(octets, at[rows] + 1)
    return values, afters


def _varints(octets: Octets, starts: Ints) -> tuple[Ints, Ints]:
    values, afters = read_varints(octets, starts)
    if (afters - starts).max(initial=0) == 10 and octets[afters - 1].max() >= 0x80:
        raise ValueError
    return values, afters


def _find_stats(octets: Octets, at: Ints, limits: Ints) -> tuple[Ints, ByteColumn, Ints]:
    """Return the number of stats in each event, the stats, and the position after each last one."""
    counts, afters = np.zeros_like(at), at.copy()
    rows, rounds = np.arange(len(at)), []
    while len(going := ((octets.take(at) == _STAT) & (at < limits)).nonzero()[0]):
        if len(going) < len(rows):
            rows, at, limits = rows[going], at[going], limits[going]
        sizes, starts = _varints(octets, at + 1)
        if sizes.view(np.uint64).max() > len(octets):
            raise ValueError
        rounds.append((rows, starts, sizes))
        counts[rows], afters[rows] = len(rounds), (at := starts + sizes)
    firsts = counts.cumsum() - counts
    stats = ByteColumn(octets, *np.empty((2, counts.sum()), np.int64))
    for index, (rows, starts, sizes) in enumerate(rounds):
        places = firsts[rows] + index
        stats.starts[places], stats.sizes[places] = starts, sizes
    return counts, stats, afters


def _stats(stats: ByteColumn, owners: Ints) -> StatColumns:
    octets, limits = stats.octets, stats.starts + stats.sizes
    metadata_ids, at = _optional_field(octets, stats.starts, limits, _ID)
    has_value = at < limits
    tags = octets.take(at) * has_value
    is_double = tags == DOUBLE_TAG
    numbers, ends = read_varints(octets, at + 1)
    is_cut = octets.take(ends - 1) >= 0x80
    if len(rows := (is_double | ~has_value).nonzero()[0]):
        numbers[rows], is_cut[rows] = read_fixed64(octets, at[rows] + 1), False
        ends[rows] = at[rows] + 9 * has_value[rows]
    rows = (tags & 7 == 2).nonzero()[0]
    sizes = numbers[rows]
    ends[rows] += sizes
    if (is_cut | (ends != limits) | (_IS_VALUE_TAG.take(tags) != has_value)).any():
        raise ValueError
    if not len(rows):
        return StatColumns(owners, metadata_ids, tags, numbers, [])
    if sizes.min() < 0:
        raise ValueError
    rows = rows[tags[rows] == STRING_TAG]
    strings = ByteColumn(octets, ends[rows] - numbers[rows], numbers[rows]).tolist()
    indexes = {string: index for index, string in enumerate(dict.fromkeys(strings))}
    numbers[rows] = list(map(indexes.__getitem__, strings))
    return StatColumns(owners, metadata_ids, tags, numbers, list(map(bytes.decode, indexes)))
