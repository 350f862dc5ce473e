"""Editing a source's events, one window of a line at a time.

NumPy decides which events stay and what their times are. Python touches only those that stay and
must change, and parses an event's stats only if its bytes contain the id of a relevant stat.
"""

import re
from collections.abc import Iterable, Iterator
from itertools import compress

import numpy as np
from numpy.typing import NDArray

from xbaton_protos.xplane_pb2 import XEvent, XLine, XLineOutline, XStat
from xbaton_xspace._format.builder import COUNTERS_LINE, step_stats
from xbaton_xspace._format.columns import Columns, Ints, columns
from xbaton_xspace._format.lines import Line
from xbaton_xspace._format.outline import Plane
from xbaton_xspace._format.stats import stat_names
from xbaton_xspace._format.wire import Data, parse, varint_field
from xbaton_xspace._merge.editing.arrow_ids import ArrowIdRewriter
from xbaton_xspace._merge.editing.edits import Drift, EditCounts, Edits

Mask = NDArray[np.bool_]

_STEP_STATS = step_stats(0).keys()
# --min-duration spares these lines. A TPU's steps are known only by their line's name.
_SPARED_LINES = (COUNTERS_LINE, "Steps")


class SourceEditor:
    """Edits one source's events, and counts those that it removes."""

    def __init__(self, edits: Edits, drift: Drift | None, merged_name: str | None) -> None:
        self.edits, self.drift, self.counts = edits, drift, EditCounts()
        self._merged_name = merged_name

    def begin_plane(self, plane: Plane) -> None:
        """Prepare for the plane's lines. This may add stat names to the plane's header."""
        names = stat_names(plane.header)
        self._step_keys = {key for key, name in names.items() if name in _STEP_STATS}
        self._arrows = ArrowIdRewriter(plane, self._merged_name) if self._merged_name else None

    def edited(self, data: Data, line: Line, zero_ns: int) -> Iterator[bytes]:
        """Yield a line's kept events, serialised. The line starts `zero_ns` into the timeline."""
        from_ns, to_ns = self.edits.from_ns, self.edits.to_ns
        low = -(2**63) if from_ns is None else (from_ns - zero_ns) * 1000
        high = 2**63 - 1 if to_ns is None else (to_ns - zero_ns) * 1000
        for window in columns(data, line):
            starts_ps = self._without_drift(window.offsets_ps)
            # Correct the end, not the duration, so that rounding cannot break the nesting.
            ends_ps = self._without_drift(window.offsets_ps + window.durations_ps)
            outside = (starts_ps >= high) | ((starts_ps < low) & (ends_ps <= low))
            stays = ~(outside & window.is_timed)
            self.counts.events += len(stays)
            self.counts.outside += int((~stays).sum())
            last_ps = int(ends_ps.max(where=window.is_timed, initial=0))
            self.counts.last_ns = max(self.counts.last_ns, zero_ns + last_ps // 1000)
            if self.edits.min_duration_ns and line.name not in _SPARED_LINES:
                stays &= ~self._too_short(window, ends_ps - starts_ps, stays)
            straddles = (starts_ps < low) | (ends_ps > high)
            self.counts.straddling += int((stays & window.is_timed & straddles).sum())
            if not stays.any():
                continue
            encoded = list(compress(window.encoded.events, stays.tolist()))
            kept = parse(XLine, XLineOutline(events=encoded).SerializeToString(), line.body.start)
            if self._arrows:
                indexes = _maybe_with_stats(self._arrows.salts, encoded)
                self._arrows.rewrite(map(kept.events.__getitem__, indexes))
            if self.drift:
                times = window.is_timed[stays], starts_ps[stays], (ends_ps - starts_ps)[stays]
                _retime(kept.events, *times)
            yield kept.SerializeToString()

    def _without_drift(self, times_ps: Ints) -> Ints:
        if not self.drift:
            return times_ps
        excess_ps: Ints = np.rint(times_ps * self.drift.excess).astype(np.int64)
        return times_ps - excess_ps

    def _too_short(self, window: Columns, durations_ps: Ints, among: Mask) -> Mask:
        min_ps = self.edits.min_duration_ns * 1000
        short = among & window.is_timed & (durations_ps > 0) & (durations_ps < min_ps)
        if self._step_keys and short.any():
            indexes = np.flatnonzero(short)
            encoded = compress(window.encoded.events, short.tolist())
            for index in indexes[_maybe_with_stats(self._step_keys, encoded)].tolist():
                keys = (stat.metadata_id for stat in window.event(index).stats)
                short[index] = self._step_keys.isdisjoint(keys)
        self.counts.short += int(short.sum())
        return short


def _maybe_with_stats(keys: Iterable[int], events: Iterable[bytes]) -> list[int]:
    """Return the indexes of events that have one of these stat ids, with a few false matches."""
    # Protobuf does not write an id of 0, so any event may have that one.
    ids = [varint_field(XStat.METADATA_ID_FIELD_NUMBER, key) if key else b"" for key in keys]
    if not ids:
        return []
    search = re.compile(b"|".join(map(re.escape, ids))).search
    return [index for index, found in enumerate(map(search, events)) if found]


def _retime(events: Iterable[XEvent], is_timed: Mask, starts_ps: Ints, durations_ps: Ints) -> None:
    changes = zip(events, starts_ps.tolist(), durations_ps.tolist(), strict=True)
    for event, start_ps, duration_ps in compress(changes, is_timed.tolist()):
        event.offset_ps, event.duration_ps = start_ps, duration_ps
