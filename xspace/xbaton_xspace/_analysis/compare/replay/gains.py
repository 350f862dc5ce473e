"""Estimating how much shorter a job's step would be without a fault."""

from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from xbaton_xspace._analysis.compare.matching.cohorts import Cohort
from xbaton_xspace._analysis.compare.replay.remedies import levelling
from xbaton_xspace._analysis.compare.replay.replay import Replay
from xbaton_xspace._analysis.compare.replay.timelines import Change

# A replay would take an untraced wait for work. Less than this share of a step does no harm.
_MAX_UNTRACED_WAIT_SHARE = 0.02
# A replay is trusted if it finds at least this share of the rough estimate.
_MIN_SHARE_IF_NAMED, _MIN_SHARE_IF_UNNAMED = 0.25, 0.6
# The rough estimate looks at this many steps of each role together, spread over the capture.
_MAX_CHANGES = 2000


class Gains:
    def __init__(self, cohort: Cohort) -> None:
        self._cohort = cohort
        self._levelled_ms: dict[bytes, float] = {}

    @cached_property
    def replay(self) -> Replay | None:
        return Replay.of(self._cohort)

    def of(self, change: Change) -> float:
        """Return the milliseconds that a change of the sources' own times takes off a mean step."""
        rough_ms = self._if_all_meet_once(change)
        if self._has_untraced_waits or not self.replay:
            return rough_ms
        # A replay that loses track of a wait finds too little, above all without the groups' names.
        is_named = all(group for _, group in self._cohort.sources[0].profile.collectives)
        gain_ms = self.replay.gain_ms(change)
        min_share = _MIN_SHARE_IF_NAMED if is_named else _MIN_SHARE_IF_UNNAMED
        return gain_ms if gain_ms > min_share * rough_ms else rough_ms

    def of_levelling(self, is_slow: NDArray[np.bool_]) -> float:
        """Return the gain from making these sources like their peers. Several findings ask."""
        if is_slow.any() and is_slow.tobytes() not in self._levelled_ms:
            self._levelled_ms[is_slow.tobytes()] = self.of(levelling(is_slow))
        return self._levelled_ms.get(is_slow.tobytes(), 0)

    def _if_all_meet_once(self, change: Change) -> float:
        """Take it that the busiest source sets the length of each step."""
        columns, groups = np.flatnonzero(self._cohort.is_compared), self._cohort.peer_groups
        columns = columns[:: -(-len(columns) * len(groups) // _MAX_CHANGES)]
        own_ms = self._cohort.own_ms[:, columns]
        own_ms = np.where(np.isnan(own_ms), np.nanmedian(own_ms, 0), own_ms)
        longest_ms = [
            max(change(rows, column, own_ms[rows, index, None]).max() for rows in groups)
            for index, column in enumerate(columns.tolist())
        ]
        return float((own_ms.max(0) - longest_ms).mean())

    @cached_property
    def _has_untraced_waits(self) -> bool:
        cohort = self._cohort
        untraced_ms = np.nansum(cohort.wait_ms - cohort.traced_wait_ms, 1)
        return bool((untraced_ms > _MAX_UNTRACED_WAIT_SHARE * np.nansum(cohort.step_ms, 1)).any())
