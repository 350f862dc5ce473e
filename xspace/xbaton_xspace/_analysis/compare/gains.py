"""Estimating how much shorter a job's step would be without a fault."""

from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from xbaton_xspace._analysis.compare.cohorts import Cohort
from xbaton_xspace._analysis.compare.replay import Replay
from xbaton_xspace._analysis.compare.timelines import Change
from xbaton_xspace._analysis.intervals import Floats
from xbaton_xspace._format.columns import Ints

# A replay would take an untraced wait for work. Less than this share of a step does no harm.
_MAX_UNTRACED_WAIT_SHARE = 0.02


class Gains:
    def __init__(self, cohort: Cohort) -> None:
        self._cohort = cohort

    @cached_property
    def replay(self) -> Replay | None:
        return Replay.of(self._cohort)

    def of(self, change: Change) -> float:
        """Return the milliseconds that a change of the sources' own times takes off a mean step."""
        if not self._has_untraced_waits and self.replay:
            return self.replay.gain_ms(change)
        # Take it that all sources meet once in each step, so that the busiest sets its length.
        before_ms = self._cohort.own_ms[:, self._cohort.is_compared]
        before_ms = np.where(np.isnan(before_ms), np.nanmedian(before_ms, 0), before_ms)
        after_ms = before_ms.copy()
        for rows in self._cohort.peer_groups():
            after_ms[rows] = change(rows, before_ms[rows])
        return float((before_ms.max(0) - after_ms.max(0)).mean())

    @cached_property
    def _has_untraced_waits(self) -> bool:
        cohort = self._cohort
        traced_ms = cohort.table([each.profile.wait_ns / 1e6 for each in cohort.sources])
        untraced_ms = np.nansum(cohort.wait_ms - traced_ms, 1)
        return bool((untraced_ms > _MAX_UNTRACED_WAIT_SHARE * np.nansum(cohort.step_ms, 1)).any())


def levelling(is_slow: NDArray[np.bool_]) -> Change:
    """Return the change that makes the slow sources like the median of their peers."""

    def level(rows: Ints, own_ms: Floats) -> Floats:
        slow = is_slow[rows]
        return (
            np.where(slow[:, None], np.median(own_ms[~slow], 0), own_ms) if slow.any() else own_ms
        )

    return level
