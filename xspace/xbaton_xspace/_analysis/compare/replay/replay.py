"""Replaying a job with some of its times changed, to tell how much faster it would be.

What a fault costs is not how much longer it makes one rank work. A rank with slack costs nothing,
a stage's delay is partly hidden by the pipeline, and once the last rank is mended the next to last
sets the pace. So we keep each source's own time between its calls, let each meeting end one
transfer after its last member arrives, and play that forward with the fault taken out.
"""

from collections.abc import Callable
from functools import cached_property

import numpy as np

from xbaton_xspace._analysis.compare.matching.cohorts import Cohort
from xbaton_xspace._analysis.compare.matching.meetings import TOLERANCE_SHARE, find_meetings
from xbaton_xspace._analysis.compare.replay.playback import (
    Indexes,
    Player,
    Script,
    choose_player,
    order_events,
)
from xbaton_xspace._analysis.compare.replay.timelines import (
    Change,
    changed_positions,
    read_timelines,
    split_steps,
)
from xbaton_xspace._analysis.intervals import Floats, Intervals
from xbaton_xspace._format.columns import Ints

# A replay takes about a microsecond for each call, so only the first steps of a long job are used.
_MAX_CALLS, _MAX_STEPS, _MIN_STEPS = 200_000, 200, 3
# A replay needs to know whom the sources waited for, during this share of their waiting.
_MIN_MATCHED_SHARE = 0.7


class Replay:
    def __init__(
        self,
        cohort: Cohort,
        columns: Ints,
        player: Callable[[Script, Indexes, Ints], Player] = choose_player,
    ) -> None:
        self.steps = len(columns)
        timelines, times_ns = read_timelines(cohort, columns)
        self._timelines, by_source = timelines, timelines.by_source
        self.labels = timelines.labels
        """The kind of each call. They count through the kinds of all sources."""
        rows = by_source.spread(np.arange(len(by_source), dtype=np.int32))
        shifts_ns = np.array([cohort.shifts_ns[each.name] for each in cohort.sources])
        times_ns += by_source.spread(shifts_ns)[:, None]
        firsts = by_source.firsts[:-1][calling := by_source.lengths > 0]
        self._first_lags_ns = shifts_ns.astype(float)
        self._first_lags_ns[calling] = times_ns[firsts, 0] - timelines.positions_ns[firsts, 0]

        calls = Intervals(times_ns[:, 0], times_ns[:, 1], self.labels)  # type: ignore[arg-type]
        self._meetings = meetings = find_meetings(cohort, calls, rows)
        self.is_matched = (np.bincount(meetings) > 1)[meetings]
        matched_ns = calls.lengths_ns.sum(where=self.is_matched)
        self._is_followed = matched_ns > _MIN_MATCHED_SHARE * calls.lengths_ns.sum()
        self._shortest_ns = self._per_meeting(np.minimum, calls.lengths_ns)
        last_arrivals_ns = self._per_meeting(np.maximum, calls.starts_ns)
        # A buffered send, or a broadcast's root, can leave before the others arrive.
        tolerance_ns = TOLERANCE_SHARE * cohort.mean_step_ms * 1e6
        is_held = calls.ends_ns >= (last_arrivals_ns - tolerance_ns)[meetings]
        began_ns = np.where(is_held, last_arrivals_ns[meetings], calls.starts_ns)
        self.transfers_ns = np.maximum(0.0, np.subtract(calls.ends_ns, began_ns, out=began_ns))
        """The part of each call that came after the last member's arrival."""
        del began_ns  # The memory is at its peak below.

        script = Script(timelines, rows, meetings, is_held)
        self._player = player(script, order_events(script, times_ns, last_arrivals_ns), times_ns)
        self.stretches = list(split_steps(timelines, columns, cohort.peer_groups))

    @classmethod
    def of(cls, cohort: Cohort) -> "Replay | None":
        """Return a replay, or None if the sources' waiting cannot be followed."""
        calls = sum(len(each.profile.calls) for each in cohort.sources)
        affordable = _MAX_CALLS * cohort.step_ms.shape[1] // max(1, calls)
        complete = np.flatnonzero(~np.isnan(cohort.step_ms).any(0))
        columns = complete[: np.clip(affordable, _MIN_STEPS, _MAX_STEPS)]
        if not (calls and len(columns) and len(cohort.sources) > 1):
            return None
        replay = cls(cohort, columns)
        return replay if replay._is_followed else None

    def shortest_ns(self, calls: Ints) -> Ints:
        """Return the shortest call of each call's meeting: its transfer, on one clock alone."""
        return self._shortest_ns[self._meetings[calls]]

    def gain_ms(self, change: Change | None = None, transfers_ns: Floats | None = None) -> float:
        return self._unchanged_ms - self.step_ms(change, transfers_ns)

    def step_ms(self, change: Change | None = None, transfers_ns: Floats | None = None) -> float:
        """Return the time to the end of the last step, divided by the number of steps."""
        positions_ns, last_positions_ns = changed_positions(self._timelines, self.stretches, change)
        transfers_ns = self.transfers_ns if transfers_ns is None else transfers_ns
        lags_ns = self._player.play(self._first_lags_ns, positions_ns, transfers_ns)
        return float(np.mean(lags_ns + last_positions_ns)) / 1e6 / self.steps

    @cached_property
    def _unchanged_ms(self) -> float:
        return self.step_ms()

    def _per_meeting(self, choose: np.ufunc, values: Ints) -> Ints:
        chosen = np.zeros(self._meetings.max(initial=0) + 1, np.int64)
        chosen[self._meetings] = values
        choose.at(chosen, self._meetings, values)
        return chosen
