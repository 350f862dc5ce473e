"""Cutting a window from the indexes of some sources."""

from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from heapq import nsmallest
from itertools import islice

import numpy as np

from xbaton_core.text import plural
from xbaton_xspace._format.columns import Ints
from xbaton_xspace._timeline.index import Index, Row
from xbaton_xspace._timeline.model import (
    TimelineRow,
    TimelineSource,
    TimelineTrack,
    TimelineWindow,
)

# When rows are short, a track's first row is worth as much as this many more of the track before.
_ROWS_PER_TRACK = 2
_MAX_NAMED = 3

Sources = Mapping[str, Index | str]
"""Each source's index, or a sentence that says why it has none."""


@dataclass(frozen=True, slots=True)
class View:
    """What to show. Times count from `origin_ns`, the report's."""

    origin_ns: int | None
    from_ns: int
    to_ns: int
    pixel_ns: int
    rows: int
    """The most for each source."""


def extent_ns(sources: Sources, origin_ns: int | None) -> tuple[int, int]:
    """Return the first start and the last end of all sources."""
    indexes = (each for each in sources.values() if isinstance(each, Index))
    times_ns = [each.zero_ns(origin_ns) + at for each in indexes for at in each.extent_ns]
    return min(times_ns, default=0), max(times_ns, default=0)


def cut_window(sources: Sources, view: View, max_marks: int) -> TimelineWindow:
    """Cut a window. Its pixels are widened for as long as it would have over `max_marks` marks."""
    cutters = {
        name: _Cutter(name, index, view)
        for name, index in sources.items()
        if isinstance(index, Index)
    }
    pixel_ns = view.pixel_ns
    while (
        sum(each.find_marks(pixel_ns) for each in cutters.values()) > max_marks
        and pixel_ns < view.to_ns - view.from_ns
    ):
        pixel_ns *= 2
    cut = [
        TimelineSource(name, each) if isinstance(each, str) else cutters[name].source()
        for name, each in sources.items()
    ]
    return TimelineWindow(view.from_ns / 1e6, view.to_ns / 1e6, pixel_ns / 1e6, cut)


class _Cutter:
    """Cuts one source's part of a window."""

    def __init__(self, name: str, index: Index, view: View) -> None:
        self._name, self._index, self._zero_ns = name, index, index.zero_ns(view.origin_ns)
        self._stretch_ns = view.from_ns - self._zero_ns, view.to_ns - self._zero_ns
        depths = _share_out(index, view.rows)
        self._rows = [
            track.rows[: depths[n]] for n, track in enumerate(index.tracks[: len(depths)])
        ]
        self._bounds: list[list[Ints]] = []
        self._names: dict[str, int] = {}

    def find_marks(self, pixel_ns: int) -> int:
        """Group the events into marks, and return how many those are."""
        self._bounds = [
            [_bounds(row, *self._stretch_ns, pixel_ns) for row in rows] for rows in self._rows
        ]
        return sum(len(each) - 1 for bounds in self._bounds for each in bounds)

    def source(self) -> TimelineSource:
        tracks = [
            TimelineTrack(track.name, track.kind, track.depth, list(map(self._row, rows, bounds)))
            for track, rows, bounds in zip(
                self._index.tracks, self._rows, self._bounds, strict=False
            )
        ]
        first_ms, last_ms = ((self._zero_ns + each) / 1e6 for each in self._index.extent_ns)
        notes = list(_left_out(self._index, tracks))
        return TimelineSource(self._name, None, (first_ms, last_ms), [*self._names], tracks, notes)

    def _row(self, row: Row, bounds: Ints) -> TimelineRow:
        firsts, lasts, totals_ns = bounds[:-1], bounds[1:] - 1, row.busy_ns[bounds]
        starts_ns = row.starts_ns[firsts]
        ends_ns = row.starts_ns[lasts] + totals_ns[1:] - row.busy_ns[lasts]
        middles_ns = totals_ns[:-1] + np.diff(totals_ns) // 2
        naming = (np.searchsorted(row.busy_ns, middles_ns, "right") - 1).clip(firsts, lasts)
        symbols = [self._index.symbols[each] for each in row.symbols[naming].tolist()]
        return TimelineRow(
            start_ms=_in_ms(self._zero_ns + starts_ns),
            ms=_in_ms(ends_ns - starts_ns),
            name=[self._names.setdefault(each.name, len(self._names)) for each in symbols],
            kinds="".join(each.kind for each in symbols),
            count=np.diff(bounds).tolist(),
            busy_ms=_in_ms(np.diff(totals_ns)),
            compute_ms=_in_ms(np.diff(row.compute_ns[bounds])),
            wait_ms=_in_ms(np.diff(row.wait_ns[bounds])),
        )


def _bounds(row: Row, from_ns: int, to_ns: int, pixel_ns: int) -> Ints:
    """Return the index of each mark's first event, and last the index after the last mark."""
    starts_ns, busy_ns = row.starts_ns, row.busy_ns
    first, stop = np.searchsorted(starts_ns, [from_ns, to_ns]).tolist()
    if stop - first <= (width := -((from_ns - to_ns) // pixel_ns)):
        pixels = (starts_ns[first:stop] - from_ns) // pixel_ns
        openers = first + np.flatnonzero(np.diff(pixels, prepend=-1))
    else:
        openers = np.searchsorted(starts_ns, from_ns + pixel_ns * np.arange(width))
    bounds = _without_repeats(np.append(openers, stop))
    # An event of a pixel or more is the last that begins in its pixel, and is split off.
    lasts = bounds[1:] - 1
    alone = lasts[busy_ns[lasts + 1] - busy_ns[lasts] >= pixel_ns]
    if first and starts_ns[first - 1] + busy_ns[first] - busy_ns[first - 1] > from_ns:
        alone = np.append(alone, first - 1)  # It began before the window, and reaches into it.
    return _without_repeats(np.sort(np.append(bounds, alone), kind="stable"))


def _without_repeats(ascending: Ints) -> Ints:
    """Like `np.unique`, which is many times slower since it does not know that these are sorted."""
    return ascending.compress(np.append(True, ascending[1:] != ascending[:-1]))


def _share_out(index: Index, rows: int) -> Counter[int]:
    """Return how many rows each of the first tracks gets, by its position."""
    wanted = (
        (position * _ROWS_PER_TRACK + depth, position)
        for position, track in enumerate(islice(index.tracks, rows))
        for depth in range(len(track.rows))
    )
    return Counter(position for _, position in nsmallest(rows, wanted))


def _left_out(index: Index, shown: list[TimelineTrack]) -> Iterator[str]:
    if cut := [each.name for each in shown if len(each.rows) < each.depth]:
        yield f"The most deeply nested events are left out of {_some(cut)}."
    if rest := [each.name for each in index.tracks[len(shown) :]]:
        yield f"This leaves out {plural(len(rest), 'further track')}: {_some(rest)}."


def _some(names: list[str]) -> str:
    more = len(names[_MAX_NAMED:])
    return ", ".join(names[:_MAX_NAMED]) + (f" and {plural(more, 'other')}" if more else "")


def _in_ms(times_ns: Ints) -> list[float]:
    return (times_ns / 1e6).tolist()  # type: ignore[no-any-return]
