"""The changes to a job's own times that take each kind of fault out of it."""

from collections import defaultdict

import numpy as np
from numpy.typing import NDArray

from xbaton_xspace._analysis.compare.matching.cohorts import Cohort
from xbaton_xspace._analysis.compare.replay.replay import Replay
from xbaton_xspace._analysis.compare.replay.timelines import Change
from xbaton_xspace._analysis.intervals import Floats
from xbaton_xspace._format.columns import Ints


def shortening(cohort: Cohort, saved_ms: Floats, first: Change) -> Change:
    """Return the change that takes this much off each source's mean step, after `first`."""
    factors = 1 - saved_ms / np.maximum(np.nanmean(cohort.own_ms, 1), 1e-6)
    return lambda rows, column, own_ms: first(rows, column, own_ms) * factors[rows, None].clip(0)


def removing(pauses_ms: Floats) -> Change:
    """Return the change that takes each pause of a table out of the longest stretch of its step."""

    def remove(rows: Ints, column: int, own_ms: Floats) -> Floats:
        is_longest = np.arange(own_ms.shape[1]) == own_ms.argmax(1, keepdims=True)
        return np.asarray(own_ms - is_longest * pauses_ms[rows, column, None]).clip(0)

    return remove


def levelling(is_slow: NDArray[np.bool_]) -> Change:
    """Return the change that makes the slow sources like the median of their peers."""

    def level(rows: Ints, _: int, own_ms: Floats) -> Floats:
        slow = is_slow[rows] & ~is_slow[rows].all()
        return (
            np.where(slow[:, None], np.median(own_ms[~slow], 0), own_ms) if slow.any() else own_ms
        )

    return level


def spreading(replay: Replay | None, first: Change) -> Change:
    """Return the change that spreads the work evenly over peers and steps, after `first`.

    Averaging each stretch over the steps also evens out the micro-batches within a step.
    """
    alike = defaultdict(list)
    for rows, column, edges_ns in replay.stretches if replay else ():
        own_ms = first(rows, column, np.diff(edges_ns) / 1e6)
        alike[rows[0], own_ms.shape[1]].append(own_ms.mean(0))
    means_ms = {key: np.mean(each, 0) for key, each in alike.items() if key[1] > 1}

    def spread(rows: Ints, column: int, own_ms: Floats) -> Floats:
        in_step_ms = first(rows, column, own_ms).mean(0)
        return np.broadcast_to(means_ms.get((rows[0], len(in_step_ms)), in_step_ms), own_ms.shape)

    return spread


def without_pauses(first: Change) -> Change:
    """Return the change that makes peers like their median, or of two like the quicker."""

    def smooth(rows: Ints, column: int, own_ms: Floats) -> Floats:
        usual_ms = np.quantile(first(rows, column, own_ms), 0.5, axis=0, method="lower")
        return np.broadcast_to(usual_ms, own_ms.shape)

    return smooth
