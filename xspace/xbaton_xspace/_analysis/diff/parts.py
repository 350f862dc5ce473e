"""Finding the parts of the time that changed: ops, kernels, own lines and the device's time."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from xbaton_xspace._analysis.compare.causes import title
from xbaton_xspace._analysis.diff.changes import OpChange
from xbaton_xspace._analysis.diff.pairs import Pair, Side, is_clear
from xbaton_xspace._analysis.report import SourceReport

_MAX_CHANGES = 100
# A report cuts a list only at this length, but among many sources it cuts kernels and lines sooner.
_MIN_CUT_LENGTH, _MIN_CUT_LENGTH_AMONG_MANY, _MANY_SOURCES = 20, 3, 100
# A part is listed only if its time changed by more than this share of a period.
_NOTABLE_SHARE = 0.002
# Where the noise is unknown, it must change by these shares of a period and of its own time.
_COARSE_SHARE, _COARSE_OWN_SHARE = 0.02, 0.05
# A report does not count its stack samples, so assume a slow sampler, as in a virtual machine.
_SAMPLE_INTERVAL_MS, _MIN_STANDARD_ERRORS = 40, 2.5


class Part(NamedTuple):
    name: str
    ms: float
    deviation_ms: float | None = None


class _Change(NamedTuple):
    """One part on one source. The fields are in the order that ranks a part's sources."""

    has_changed: bool
    is_clear: bool
    size_ms: float
    source: str
    before_ms: float
    after_ms: float
    unlisted_ms: float


PartsOf = Callable[[SourceReport], Iterator[Part]]


def ops_of(source: SourceReport) -> Iterator[Part]:
    for cost in source.costs:
        yield Part(title(cost), cost.ms, cost.deviation_ms)


def kernels_of(source: SourceReport) -> Iterator[Part]:
    """Name a kernel without its shapes, so that a larger batch shows as a longer time."""
    for each in source.kernels:
        yield Part(f"{each.op}: {each.name}" if each.op else each.name, each.ms)


def lines_of(source: SourceReport) -> Iterator[Part]:
    """Name a line by its function and file, since an edit above the line changes its number."""
    for each in source.lines:
        yield Part(f"{each.place.function}, {each.place.file.rpartition('/')[2]}", each.ms)


def device_times_of(source: SourceReport) -> Iterator[Part]:
    if device := source.device:
        yield Part("compute", device.compute_ms)
        yield Part("exposed communication", device.exposed_communication_ms)
        yield Part("copies", device.copy_ms)
        yield Part("idle", device.idle_ms)


def changed_parts(pairs: Sequence[Pair], parts_of: PartsOf, *, has_steps: bool) -> list[OpChange]:
    """Return the parts that clearly changed on some source, those that grew most first."""
    by_name = defaultdict(list)
    for pair in pairs:
        for name, change in _compare(pair, parts_of, has_steps=has_steps):
            by_name[name].append(change)
    changes = []
    for name, found in by_name.items():
        if (most := max(found)).has_changed:
            mean_ms = sum(each.after_ms - each.before_ms for each in found) / len(pairs)
            times_ms = most.before_ms, most.after_ms, mean_ms, most.unlisted_ms
            old_ms, new_ms, mean_ms, unlisted_ms = (round(ms, 4) for ms in times_ms)
            changes.append(
                OpChange(name, most.source, old_ms, new_ms, mean_ms, unlisted_ms, most.is_clear)
            )
    changes.sort(key=lambda each: -abs(each.after_ms - each.before_ms))
    return sorted(changes[:_MAX_CHANGES], key=lambda each: each.before_ms - each.after_ms)


def _compare(pair: Pair, parts_of: PartsOf, *, has_steps: bool) -> Iterator[tuple[str, _Change]]:
    """Yield each part's name and its change."""
    listed = [list(parts_of(source)) for source in pair.sources]
    if not all(listed):  # One side did not measure these, which is no change.
        return
    old, new = _by_name(listed[0], pair.old), _by_name(listed[1], pair.new)
    # A list may have been cut, so an absent part may cost as much as the list's last entry.
    is_cut_short = pair.source_count > _MANY_SOURCES and parts_of is not ops_of
    cut_length = _MIN_CUT_LENGTH_AMONG_MANY if is_cut_short else _MIN_CUT_LENGTH
    old_floor_ms, new_floor_ms = (
        min(each.ms for each in parts) * side.scale if len(parts) >= cut_length else 0
        for parts, side in zip(listed, (pair.old, pair.new), strict=True)
    )
    counts = [source.step_count for source in pair.sources]
    for name, either in (old | new).items():
        was, now = (side.get(name, Part(name, 0, 0)) for side in (old, new))
        unlisted_ms = old_floor_ms * (name not in old) + new_floor_ms * (name not in new)
        change_ms = abs(now.ms - was.ms) - unlisted_ms
        if has_steps and either.deviation_ms is not None and min(counts) > 1:
            deviations_ms = was.deviation_ms or 0, now.deviation_ms or 0
            is_notable = change_ms > _NOTABLE_SHARE * pair.old.period_ms
            has_changed = is_notable and is_clear(change_ms, deviations_ms, counts)
        else:
            coarse_ms = max(_COARSE_SHARE * pair.old.period_ms, _COARSE_OWN_SHARE * was.ms)
            has_changed = change_ms > coarse_ms
        is_sure = has_changed and (
            parts_of is not lines_of or change_ms > _sampling_noise_ms(pair, was.ms, now.ms)
        )
        yield name, _Change(has_changed, is_sure, change_ms, pair.name, was.ms, now.ms, unlisted_ms)


def _sampling_noise_ms(pair: Pair, old_ms: float, new_ms: float) -> float:
    """Return how far a line's two times may differ by chance, as its samples are binomial."""
    variance = 0.0
    for side, ms in (pair.old, old_ms), (pair.new, new_ms):
        periods = (side.source.step_count or 1) / side.scale
        share = min(1, ms / side.period_ms) if side.period_ms else 1
        variance += _SAMPLE_INTERVAL_MS * ms * (1 - share) / periods
    return _MIN_STANDARD_ERRORS * math.sqrt(variance)


def _by_name(parts: list[Part], side: Side) -> dict[str, Part]:
    """Add up the parts of equal name, as times for one period."""
    totals: dict[str, Part] = {}
    for part in parts:
        earlier = totals.get(part.name, part._replace(ms=0))
        totals[part.name] = earlier._replace(ms=earlier.ms + part.ms * side.scale)
    return totals
