"""Playing the sources' calls forward, in an order that respects who waited for whom.

An event is a call's start, or its end. A source's time is its position plus its lag, which only
waiting increases. A meeting ends one transfer after its last member arrives.

A few sources are played one event at a time. Many are played in waves, each of which advances all
the sources that need not wait. Both give the same times, unless the clocks' error puts an arrival
after its meeting's end: that end then sees only the arrivals played so far, which depend on the
order. One event at a time follows the clocks more closely, but takes too long for thousands.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from xbaton_xspace._analysis.compare.replay.timelines import Timelines
from xbaton_xspace._analysis.intervals import Floats
from xbaton_xspace._analysis.rows import batches
from xbaton_xspace._format.columns import Ints

Indexes = NDArray[np.int32]

_ARRIVE, _ARRIVE_QUEUED, _LEAVE, _PASS = range(4)
_MIN_SOURCES_IN_WAVES, _MAX_SOURCES_ONE_BY_ONE = 128, 1000


@dataclass(frozen=True, slots=True)
class Script:
    """What depends on what. Each array has an element for each call."""

    timelines: Timelines
    rows: Indexes
    meetings: Indexes
    is_held: NDArray[np.bool_]
    """Whether the call cannot end before all members have arrived."""


def choose_player(script: Script, events: Indexes, times_ns: Ints) -> "Player":
    """Take the results of `order_events`."""
    sources = len(script.timelines.by_source)
    are_many = sources > _MAX_SOURCES_ONE_BY_ONE
    if sources >= _MIN_SOURCES_IN_WAVES and not are_many:
        are_many = np.array_equal(_waits_for_all(script, times_ns), script.is_held)
    return (InWaves if are_many else OneByOne)(script, events, times_ns)


def order_events(script: Script, times_ns: Ints, last_arrivals_ns: Ints) -> Indexes:
    """Return each source's events in turn, as indexes into the flattened `times_ns`.

    Also delay `times_ns` where needed, so that a meeting's ends follow its starts despite the
    clocks' error, while each source's events keep their order.
    """
    by_source, events = script.timelines.by_source, np.empty(times_ns.size, np.int32)
    for some in batches(2 * by_source.lengths):
        first, last = by_source.firsts[[some.start, some.stop]]
        own_ns, counts = times_ns[first:last], by_source.lengths[some]
        delayed_ns, is_held = own_ns.copy(), script.is_held[first:last]
        earliest_ns = last_arrivals_ns[script.meetings[first:last]] + 1
        np.maximum(own_ns[:, 1], earliest_ns, out=delayed_ns[:, 1], where=is_held)
        # With the sources laid end to end, one sort serves them all.
        span_ns = delayed_ns.max(initial=0) - own_ns.min(initial=0) + 1
        offsets_ns = np.repeat(span_ns * np.arange(len(counts)), 2 * counts)
        order = np.argsort(own_ns.ravel() + offsets_ns, kind="stable")
        latest_ns = np.maximum.accumulate(delayed_ns.ravel()[order] + offsets_ns)
        own_ns.ravel()[order] = latest_ns - offsets_ns
        events[2 * first : 2 * last] = 2 * first + order
    return events


class OneByOne:
    def __init__(self, script: Script, events: Indexes, times_ns: Ints) -> None:
        self._script, timelines = script, script.timelines
        self._events = events[np.argsort(times_ns.ravel()[events], kind="stable")]
        calls, is_end = np.divmod(self._events, 2)
        if_end = np.where(timelines.blocks[calls], _LEAVE, _PASS)
        actions = np.where(is_end, if_end, timelines.queued_behind[calls] != 0)
        behind = calls - timelines.queued_behind[calls]
        self._columns = actions, script.rows[calls], calls, script.meetings[calls], behind

    def play(self, lags_ns: Floats, positions_ns: Floats, transfers_ns: Floats) -> Floats:
        """Return each source's lag after its last call, given its lag before the first."""
        lags, transfers, count = lags_ns.tolist(), transfers_ns.tolist(), len(transfers_ns)
        arrivals, last_arrivals, ends = [0.0] * count, [-np.inf] * count, [-np.inf] * count
        is_held = self._script.is_held.tolist()
        for action, row, call, meeting, behind, position in zip(
            *(each.tolist() for each in self._columns),
            positions_ns.ravel()[self._events].tolist(),
            strict=True,
        ):
            if action <= _ARRIVE_QUEUED:
                arrivals[call] = now = ends[behind] if action else lags[row] + position
                last_arrivals[meeting] = max(last_arrivals[meeting], now)
            else:
                now = last_arrivals[meeting] if is_held[call] else arrivals[call]
                ends[call] = now = now + transfers[call]
                if action == _LEAVE:
                    lags[row] = max(lags[row], now - position)
        return np.array(lags)


class InWaves:
    def __init__(self, script: Script, events: Indexes, times_ns: Ints) -> None:
        self._script, meetings = script, script.meetings
        # An end waits only for earlier starts, so no sources wait for each other in a circle.
        absent, waits = np.bincount(meetings), _waits_for_all(script, times_ns)
        firsts = 2 * script.timelines.by_source.firsts
        turns, stops = firsts[:-1][np.diff(firsts) > 0], firsts[1:][np.diff(firsts) > 0]
        self._waves: list[tuple[Indexes, Indexes]] = []
        """The calls that start, and then those that end."""
        while len(turns):
            due = events[turns]
            starting = due[is_start := due & 1 == 0] >> 1
            np.subtract.at(absent, meetings[starting], 1)
            turns += is_start
            due = events[turns]
            calls = due >> 1
            may_end = (due & 1 == 1) & (~waits[calls] | (absent[meetings[calls]] == 0))
            turns += may_end
            self._waves.append((starting, calls[may_end]))
            if not (has_more := turns < stops).all():
                turns, stops = turns[has_more], stops[has_more]

    def play(self, lags_ns: Floats, positions_ns: Floats, transfers_ns: Floats) -> Floats:
        script, timelines, lags_ns = self._script, self._script.timelines, lags_ns.copy()
        last_arrivals_ns = np.full(script.meetings.max(initial=0) + 1, -np.inf)
        times_ns = np.zeros(len(transfers_ns))  # A call's start, until it has ended.
        for starting, ending in self._waves:
            calls = starting.astype(np.intp)
            behind = timelines.queued_behind[calls]
            now_ns = lags_ns.take(script.rows[calls]) + positions_ns[:, 0][calls]
            times_ns[calls] = now_ns = np.where(behind, times_ns[calls - behind], now_ns)
            np.maximum.at(last_arrivals_ns, script.meetings[calls], now_ns)

            calls = ending.astype(np.intp)
            now_ns = last_arrivals_ns.take(script.meetings[calls])
            now_ns = np.where(script.is_held[calls], now_ns, times_ns[calls]) + transfers_ns[calls]
            times_ns[calls] = now_ns
            calls = calls[blocks := timelines.blocks[calls]]
            np.maximum.at(lags_ns, script.rows[calls], now_ns[blocks] - positions_ns[:, 1][calls])
        return lags_ns


Player = OneByOne | InWaves


def _waits_for_all(script: Script, times_ns: Ints) -> NDArray[np.bool_]:
    """Mark the held calls that end after all starts of their meeting, as nearly all do."""
    last_arrivals_ns = np.full(script.meetings.max(initial=0) + 1, times_ns.min(initial=0))
    np.maximum.at(last_arrivals_ns, script.meetings, times_ns[:, 0])
    return np.asarray(script.is_held & (times_ns[:, 1] > last_arrivals_ns[script.meetings]))
