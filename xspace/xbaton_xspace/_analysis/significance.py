"""The statistics behind a verdict: significance tests, and the median of a source's peers."""

import math
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

from xbaton_xspace._analysis.intervals import Floats

# Beyond this many degrees of freedom, Student's distribution is as good as normal.
_MAX_DEGREES = 200


def t_test(values: Floats, level: float) -> float:
    """Return the probability of a mean this high, if the true mean were `level`."""
    if len(values) < 2:
        return 1.0
    error = float(np.std(values, ddof=1)) / math.sqrt(len(values))
    return student_tail(float(np.mean(values)) - level, error, len(values) - 1)


def student_tail(difference: float, error: float, degrees: int) -> float:
    degrees = min(degrees, _MAX_DEGREES)
    angle = math.atan2(difference, error * math.sqrt(degrees))
    # The finite series for whole degrees of freedom.
    term, total = math.cos(angle) if degrees % 2 else 1.0, 0.0
    for power in range(degrees % 2, degrees - 1, 2):
        total += term
        term *= math.cos(angle) ** 2 * (power + 1) / (power + 2)
    inside = math.sin(angle) * total
    return (1 - (2 / math.pi * (angle + inside) if degrees % 2 else inside)) / 2


@lru_cache(4096)
def binomial_tail(own: int, total: int, sources: int) -> float:
    """Return the chance that a given source among equals gets at least `own` of `total` events."""

    def log_chance(hits: int) -> float:
        ways = math.lgamma(total + 1) - math.lgamma(hits + 1) - math.lgamma(total - hits + 1)
        return ways + (total - hits) * math.log(sources - 1) - total * math.log(sources)

    if own * sources <= total:
        return 1.0
    return sum(math.exp(log_chance(hits)) for hits in range(own, min(total, 2 * own + 50) + 1))


def minus_peers(own_ms: Floats, is_peer: NDArray[np.bool_]) -> Floats:
    """Subtract from each row the median of the other peers' rows, with a single sort."""
    if not is_peer.any():
        return np.full_like(own_ms, np.nan)
    peers = np.sort(own_ms[is_peer], axis=0)
    count = (~np.isnan(peers)).sum(0)
    steps = np.arange(own_ms.shape[1])

    def at(places: NDArray[np.int64]) -> Floats:
        return peers[np.clip(places, 0, len(peers) - 1), steps]

    def without_own(places: NDArray[np.int64]) -> Floats:
        """Return the sorted peers' value at these positions, skipping the source's own."""
        return np.where(own_ms <= at(places), at(places + 1), at(places))

    usual_ms = (without_own((count - 2) // 2) + without_own((count - 1) // 2)) / 2
    usual_ms[:, count < 2] = np.nan
    usual_ms[~is_peer] = (at((count - 1) // 2) + at(count // 2)) / 2
    return own_ms - usual_ms
