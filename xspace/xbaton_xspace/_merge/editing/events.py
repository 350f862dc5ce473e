"""Editing one plane's events, a window of a line at a time.

NumPy decides which events stay and when they happened. Python touches only those that stay and
must change, and looks into an event's stats only if its bytes hold the id of one that matters.
"""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import compress

import numpy as np
from numpy.typing import NDArray

from xbaton_protos.xplane_pb2 import XEvent, XLine, XLineOutline, XStat
from xbaton_xspace._format.builder import COUNTERS_LINE, step_stats
from xbaton_xspace._format.columns import Columns, Ints, columns
from xbaton_xspace._format.lines import Line
from xbaton_xspace._format.outline import Plane
from xbaton_xspace._format.wire import Data, parse, varint_field
from xbaton_xspace._merge.editing.edits import Drift, Edits, Tally
from xbaton_xspace._merge.editing.linking import Linker

Mask = NDArray[np.bool_]

# A TPU marks its steps by their line, where a host marks them by their stats.
_LINES_OF_ANY_DURATION = (COUNTERS_LINE, "Steps")


@dataclass(frozen=True, slots=True)
class Editor:
    edits: Edits
    drift: Drift | None
    source: str | None
    """Its name, if it is to be merged."""
    tally: Tally


class PlaneEditor:
    """Making one may add to the plane's header."""

    def __init__(self, plane: Plane, editor: Editor) -> None:
        self._edits, self._drift, self._tally = editor.edits, editor.drift, editor.tally
        names = step_stats(0)
        self._step_keys = {
            k for k, each in plane.header.stat_metadata.items() if each.name in names
        }
        self._linker = Linker(plane, editor.source) if editor.source else None

    def edited(self, data: Data, line: Line, zero_ns: int) -> Iterator[bytes]:
        """Yield the events of a line that begins `zero_ns` into the timeline, as its fields."""
        for window in columns(data, line):
            starts_ps = self._true(window.offsets_ps)
            # From the ends, so that rounding cannot push an event out of the one around it.
            ends_ps = self._true(window.offsets_ps + window.durations_ps)
            stays = self._in_range(window, starts_ps, ends_ps, zero_ns)
            if self._edits.min_duration_ns and line.name not in _LINES_OF_ANY_DURATION:
                stays &= ~self._too_short(window, ends_ps - starts_ps, stays)
            self._count_straddling(starts_ps, ends_ps, zero_ns, stays & window.is_timed)
            if not stays.any():
                continue
            encoded = list(compress(window.encoded.events, stays.tolist()))
            kept = parse(XLine, XLineOutline(events=encoded).SerializeToString(), line.body.start)
            if self._linker:
                places = _that_may_have(self._linker.keys, encoded)
                self._linker.relink(map(kept.events.__getitem__, places))
            if self._drift:
                times = window.is_timed[stays], starts_ps[stays], (ends_ps - starts_ps)[stays]
                _retime(kept.events, *times)
            yield kept.SerializeToString()

    def _true(self, times_ps: Ints) -> Ints:
        if not self._drift:
            return times_ps
        excess_ps: Ints = np.rint(times_ps * self._drift.excess).astype(np.int64)
        return times_ps - excess_ps

    def _range_ps(self, zero_ns: int) -> tuple[int, int]:
        """The range as offsets on a line, as far as those can go."""
        least, most = -(2**63), 2**63 - 1
        low, high = (
            default if end_ns is None else min(max((end_ns - zero_ns) * 1000, least), most)
            for end_ns, default in ((self._edits.from_ns, least), (self._edits.to_ns, most))
        )
        return low, high

    def _in_range(self, window: Columns, starts_ps: Ints, ends_ps: Ints, zero_ns: int) -> Mask:
        low, high = self._range_ps(zero_ns)
        outside = window.is_timed & ((starts_ps >= high) | ((starts_ps < low) & (ends_ps <= low)))
        self._tally.events += len(outside)
        self._tally.outside += int(outside.sum())
        last_ps = int(ends_ps.max(where=window.is_timed, initial=0))
        self._tally.last_ns = max(self._tally.last_ns, zero_ns + last_ps // 1000)
        return ~outside

    def _too_short(self, window: Columns, durations_ps: Ints, among: Mask) -> Mask:
        least_ps = min(self._edits.min_duration_ns * 1000, 2**63 - 1)
        short = among & window.is_timed & (durations_ps > 0) & (durations_ps < least_ps)
        if self._step_keys and short.any():
            places = np.flatnonzero(short)
            encoded = compress(window.encoded.events, short.tolist())
            for place in places[_that_may_have(self._step_keys, encoded)].tolist():
                keys = (stat.metadata_id for stat in window.event(place).stats)
                short[place] = self._step_keys.isdisjoint(keys)
        self._tally.short += int(short.sum())
        return short

    def _count_straddling(self, starts_ps: Ints, ends_ps: Ints, zero_ns: int, among: Mask) -> None:
        low, high = self._range_ps(zero_ns)
        self._tally.straddling += int((among & ((starts_ps < low) | (ends_ps > high))).sum())


def _that_may_have(keys: Iterable[int], events: Iterable[bytes]) -> list[int]:
    """The places of all events that have a stat with one of these keys, and of a few more."""
    # A key of 0 is not written, so any event may have it.
    ids = [varint_field(XStat.METADATA_ID_FIELD_NUMBER, key) if key else b"" for key in keys]
    if not ids:
        return []
    search = re.compile(b"|".join(map(re.escape, ids))).search
    return [place for place, found in enumerate(map(search, events)) if found]


def _retime(events: Iterable[XEvent], is_timed: Mask, starts_ps: Ints, durations_ps: Ints) -> None:
    changes = zip(events, starts_ps.tolist(), durations_ps.tolist(), strict=True)
    for event, start_ps, duration_ps in compress(changes, is_timed.tolist()):
        event.offset_ps, event.duration_ps = start_ps, duration_ps
