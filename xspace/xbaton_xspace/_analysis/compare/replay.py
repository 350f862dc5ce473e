"""Replaying a job with some of its times changed, to tell how much faster it would be.

What a fault costs is not how much longer it makes one rank work. A rank with slack costs nothing,
a stage's delay is partly hidden by the pipeline, and once the last rank is mended the next to last
sets the pace. So we keep each source's own time between its calls, let each meeting end one
transfer after its last member arrives, and play that forward with the fault taken out.
"""

import numpy as np

from xbaton_xspace._analysis.compare.cohorts import Cohort
from xbaton_xspace._analysis.compare.meetings import TOLERANCE_SHARE, find_meetings
from xbaton_xspace._analysis.compare.timelines import (
    Change,
    Timeline,
    changed_positions,
    split_steps,
)
from xbaton_xspace._analysis.intervals import Floats, Intervals
from xbaton_xspace._format.columns import Ints

# A replay takes about a microsecond for each call, so only the first steps of a long job are used.
_MAX_CALLS, _MAX_STEPS, _MIN_STEPS = 200_000, 200, 3
# A replay needs to know whom the sources waited for, during this share of their waiting.
_MIN_MATCHED_SHARE = 0.7
_ARRIVE, _ARRIVE_QUEUED, _LEAVE, _PASS = range(4)


class Replay:
    def __init__(self, cohort: Cohort, columns: Ints) -> None:
        self.steps = len(columns)
        self._timelines = [
            Timeline.of(source.profile, np.isin(own, columns))
            for source, own in zip(cohort.sources, cohort.columns, strict=True)
        ]
        counts = [len(each.calls) for each in self._timelines]
        self._firsts = np.cumsum([0, *counts])
        self.rows = np.repeat(np.arange(len(counts)), counts)
        """The source of each call."""
        shifts_ns = np.array([cohort.shifts_ns[each.name] for each in cohort.sources])
        # A source's time is its position plus its lag, which only waiting increases.
        waited_ns = [(it.calls.starts_ns - it.positions_ns[0])[:1].sum() for it in self._timelines]
        self._first_lags_ns = shifts_ns + waited_ns
        own = Intervals.joined([each.calls for each in self._timelines])
        self.calls = Intervals(
            own.starts_ns + shifts_ns[self.rows], own.ends_ns + shifts_ns[self.rows], own.labels
        )
        step_ns = cohort.mean_step_ms * 1e6
        self._meetings = find_meetings(cohort, self.calls, self.rows)
        self.is_matched = np.bincount(self._meetings, minlength=len(own))[self._meetings] > 1
        last_arrivals_ns = self._per_meeting(np.maximum, self.calls.starts_ns)
        # A buffered send, or a broadcast's root, can leave before the others arrive.
        self._is_held = self.calls.ends_ns >= last_arrivals_ns - TOLERANCE_SHARE * step_ns
        began_ns = np.where(self._is_held, last_arrivals_ns, self.calls.starts_ns)
        self.transfers_ns = np.maximum(0.0, self.calls.ends_ns - began_ns)
        """The part of each call that came after the last member's arrival."""
        self.shortest_ns = self._per_meeting(np.minimum, self.calls.lengths_ns)
        """The shortest call of each call's meeting, which is its transfer on one clock alone."""
        self._order = self._causal_order()
        self.stretches = list(split_steps(self._timelines, columns, cohort.peer_groups()))
        self._unchanged_ms = self.step_ms()

    @classmethod
    def of(cls, cohort: Cohort) -> "Replay | None":
        """Return a replay, or None if the sources' waiting cannot be followed."""
        calls = sum(len(each.profile.calls.intervals) for each in cohort.sources)
        affordable = _MAX_CALLS * cohort.step_ms.shape[1] // max(1, calls)
        complete = np.flatnonzero(~np.isnan(cohort.step_ms).any(0))
        columns = complete[: np.clip(affordable, _MIN_STEPS, _MAX_STEPS)]
        if not (calls and len(columns) and len(cohort.sources) > 1):
            return None
        replay = cls(cohort, columns)
        lengths_ns = replay.calls.lengths_ns
        is_followed = lengths_ns[replay.is_matched].sum() > _MIN_MATCHED_SHARE * lengths_ns.sum()
        return replay if is_followed else None

    def gain_ms(self, change: Change | None = None, transfers_ns: Floats | None = None) -> float:
        return self._unchanged_ms - self.step_ms(change, transfers_ns)

    def step_ms(self, change: Change | None = None, transfers_ns: Floats | None = None) -> float:
        """Return the time to the end of the last step, divided by the number of steps."""
        positions_ns, last_positions_ns = changed_positions(self._timelines, self.stretches, change)
        transfers = (self.transfers_ns if transfers_ns is None else transfers_ns).tolist()
        lags, count = self._first_lags_ns.tolist(), len(self.calls)
        arrivals, last_arrivals, ends = [0.0] * count, [-np.inf] * count, [-np.inf] * count
        is_held = self._is_held.tolist()
        for action, row, call, meeting, behind, position in zip(
            *(each.tolist() for each in self._order[:-1]),
            positions_ns[self._order[-1]].tolist(),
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
        return float(np.mean(lags + last_positions_ns)) / 1e6 / self.steps

    def _per_meeting(self, choose: np.ufunc, values: Ints) -> Ints:
        chosen = values.copy()
        choose.at(chosen, self._meetings, values)
        return chosen[self._meetings]

    def _causal_order(self) -> list[Ints]:
        """List all starts and ends, with a meeting's starts before its ends despite clock error."""
        count, ends_ns = len(self.calls), self.calls.ends_ns
        rows, calls = np.tile(self.rows, 2), np.tile(np.arange(count), 2)
        is_end = np.arange(2 * count) >= count
        times_ns = np.concatenate([self.calls.starts_ns, ends_ns])
        own_order = np.lexsort((~is_end, times_ns, rows))
        last_arrivals_ns = self._per_meeting(np.maximum, self.calls.starts_ns)
        times_ns[count:] = np.where(
            self._is_held, np.maximum(ends_ns, last_arrivals_ns + 1), ends_ns
        )
        for part in np.split(own_order, 2 * self._firsts[1:-1]):
            times_ns[part] = np.maximum.accumulate(times_ns[part])
        order = own_order[np.argsort(times_ns[own_order], kind="stable")]
        behind = np.concatenate([each.queued_behind for each in self._timelines])
        blocks = np.concatenate([each.blocks for each in self._timelines])
        actions = np.concatenate([behind >= 0, np.where(blocks, _LEAVE, _PASS)])
        behind, calls = behind + self._firsts[self.rows], calls[order]
        return [actions[order], rows[order], calls, self._meetings[calls], behind[calls], order]
