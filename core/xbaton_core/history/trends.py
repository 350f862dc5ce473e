"""Telling a lasting change from noise: slower steps, and memory that keeps rising."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate, pairwise
from statistics import median, quantiles

# Jobs compile and fill their caches in their first steps, so those are never evidence.
WARM_UP_STEPS = 20

MIN_SLOWDOWN = 1.1
_MIN_BEFORE, _MIN_AFTER = 5, 8
# Most of the slow values must lie this far above most of the earlier ones.
_MIN_SEPARATION = 1.03
_LATEST_POINTS, _OLDER_POINTS = 90, 150

_PARTS, _MIN_POINTS = 5, 10
MIN_GROWTH_BYTES, _MIN_GROWTH_SHARE = 50 * 10**6, 0.03
# Each part must rise by this share of the mean rise, which a single jump or a warm-up does not.
_MIN_PART_SHARE = 0.25


@dataclass(frozen=True, slots=True)
class Change:
    index: int
    """The first point that has changed."""
    before: float
    after: float


def _thinned(length: int) -> list[int]:
    """Choose a few hundred indexes of a series: all of the latest, and evenly spaced older ones."""
    older = max(0, length - _LATEST_POINTS)
    return [*range(0, older, older // _OLDER_POINTS + 1), *range(older, length)]


def find_slowdown(step_times: Sequence[int]) -> Change | None:
    """Find where steps became longer and have stayed so. Each value is the median of a run."""
    if len(step_times) < _MIN_BEFORE + _MIN_AFTER:
        return None
    level = median(step_times[-_MIN_AFTER:])
    if level < MIN_SLOWDOWN * min(step_times):
        return None
    indexes = _thinned(len(step_times))
    values = [step_times[index] for index in indexes]
    split = _best_split([min(value, level) for value in values])
    before, after = median(values[:split]), median(values[split:])
    is_clear = quantiles(values[split:])[0] > _MIN_SEPARATION * quantiles(values[:split])[-1]
    if is_clear and min(after, level) >= MIN_SLOWDOWN * before > 0:
        # A split leaves _MIN_AFTER values behind it, even if fewer are slow yet.
        first = next(index for index in indexes[split:] if 2 * step_times[index] >= before + after)
        return Change(first, before, after)
    return None


def trace_back(change: Change, step_times: Sequence[int], index: int) -> int:
    """Go back from a slow run to the first of the slow ones that lead up to it.

    The runs of a capture are no evidence of a slowdown, but they do show when one began.
    """
    while index and 2 * step_times[index - 1] >= change.before + change.after:
        index -= 1
    return index


def _best_split(values: list[float]) -> int:
    """Return the index at which one step up fits the values best, by least squares."""
    sums, count = [0, *accumulate(values)], len(values)

    def fit(split: int) -> float:
        rise = (sums[count] - sums[split]) / (count - split) - sums[split] / split
        return rise * abs(rise) * split * (count - split)

    return max(range(_MIN_BEFORE, count - _MIN_AFTER + 1), key=fit)


def find_growth(sizes_bytes: Sequence[int], min_points: int = _MIN_POINTS) -> Change | None:
    """Find the longest last stretch in which memory has risen steadily, to above all before it.

    A leak raises even the lowest value of each part, and buffers that come and go do not.
    """
    length = len(sizes_bytes)
    while length >= max(min_points, _MIN_POINTS):
        start = len(sizes_bytes) - length
        edges = [start + length * part // _PARTS for part in range(_PARTS + 1)]
        floors = [min(sizes_bytes[first:end]) for first, end in pairwise(edges)]
        growth = floors[-1] - floors[0]
        least = _MIN_PART_SHARE * growth / (_PARTS - 1)
        if (
            growth >= max(MIN_GROWTH_BYTES, _MIN_GROWTH_SHARE * floors[0])
            and all(later - earlier >= least for earlier, later in pairwise(floors))
            and sizes_bytes[-1] - floors[-1] >= least / 2
            and floors[-1] > max(sizes_bytes[:start], default=0)
        ):
            return Change(start, sizes_bytes[start], sizes_bytes[-1])
        length = length * 2 // 3
    return None
