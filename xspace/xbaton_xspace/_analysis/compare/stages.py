"""Finding out which sources of a job do the same work.

Stages of a pipeline differ by design, so comparing across them would blame the busiest. Their sends
and receives give them away: the two ends of a pipeline have one neighbour, and begin a step in
opposite ways. A ring, as in context parallelism, looks the same on all members, and has no stages.
"""

import json
from collections import Counter
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import compress

import numpy as np

from xbaton_xspace._analysis.intervals import Intervals
from xbaton_xspace._analysis.reduce.communication import may_link_stages
from xbaton_xspace._analysis.reduce.sources import SourceProfile
from xbaton_xspace._format.columns import Ints

# Two sources do different work if each spends this share of its ops' time in ops that the other
# lacks. A slow rank may run further ops, but it also runs those of its peers.
_OTHER_OPS_SHARE = 0.3
_MAX_ROLES = 64
# A last stage reaches its first transfer in less than this share of the time that others take.
_MAX_LEAD_SHARE = 0.3


@dataclass(frozen=True, slots=True)
class Roles:
    numbers: Ints
    """For each source."""
    are_stages: bool = False
    """Whether the numbers are places in a pipeline."""


def assign_roles(sources: Sequence[SourceProfile]) -> Roles:
    patterns = list(map(_transfer_pattern, sources))
    places = list(map(_place_in_group, sources))
    has_ends = len(set(patterns)) > 1
    if None not in places and (has_ends or _last_stands_apart(sources, places)):
        return Roles(np.array(places), are_stages=True)
    if not has_ends:
        # Two stages that batch their sends and receives show the same pattern.
        halves = [2 * (each.rank or 0) // (each.world_size or 1) for each in sources]
        if patterns[0][0] and set(halves) == {0, 1} and _last_stands_apart(sources, halves):
            return Roles(np.array(halves), are_stages=True)
        return Roles(_by_op_mix(sources))
    if (stages := _stages_by_rank(sources, patterns)) is not None:
        return Roles(stages, are_stages=True)
    numbers = {pattern: number for number, pattern in enumerate(dict.fromkeys(patterns))}
    return Roles(np.array([numbers[each] for each in patterns]))


@lru_cache(4096)
def ranks_of(group: str) -> tuple[int, ...]:
    """Return the ranks that a process group's name ends in, or none if that list is abridged."""
    try:
        return tuple(map(int, json.loads(group[group.rindex("[") :])))
    except (ArithmeticError, TypeError, ValueError):
        return ()


def _transfer_pattern(source: SourceProfile) -> tuple[int, str]:
    """Return the usual number of sends and receives in a step, and which of the two comes first."""
    (transfers, firsts, lasts), calls = _transfers(source), source.profile.calls
    if not (count := int(np.median(lasts - firsts))):
        return 0, ""
    names = Counter(calls.kinds[it].name for it in transfers.labels[firsts[lasts > firsts]])
    return count, names.most_common(1)[0][0]


def _place_in_group(source: SourceProfile) -> int | None:
    """Return the source's index in the one subgroup in which it sends and receives, if any."""
    groups = {group for name, group in source.profile.collectives if may_link_stages(name)}
    ranks = ranks_of(groups.pop()) if len(groups) == 1 else ()
    is_member = source.rank is not None and source.rank in ranks
    return ranks.index(source.rank) if is_member and len(ranks) != source.world_size else None


def _stages_by_rank(sources: Sequence[SourceProfile], patterns: Sequence[Hashable]) -> Ints | None:
    """Find the shortest pipeline along an axis of the ranks whose stages each have one pattern."""
    by_rank = {it.rank: each for it, each in zip(sources, patterns, strict=True)}
    ranks, world_size = np.array([each.rank or 0 for each in sources]), sources[0].world_size or 0
    if set(by_rank) != set(range(world_size)):
        return None
    stride = next((rank for rank in range(world_size) if by_rank[rank] != by_rank[0]), world_size)
    for depth in range(2, world_size // stride + 1):
        stages: Ints = ranks // stride % depth
        if (
            not world_size % (stride * depth)
            and len({*zip(stages, patterns, strict=True)}) == depth
        ):
            return stages
    return None


def _last_stands_apart(sources: Sequence[SourceProfile], places: Sequence[int | None]) -> bool:
    """Whether all at the last place begin by waiting, or run an op of their own such as a loss."""
    is_last = np.array(places) == np.array(places).max()
    leads_ns = np.array(list(map(_time_to_first_transfer_ns, sources)))
    if is_last.all() or leads_ns[is_last].max() < _MAX_LEAD_SHARE * leads_ns[~is_last].min():
        return not is_last.all()
    ours = [set(_op_times(each)) for each in compress(sources, is_last)]
    theirs = map(_op_times, compress(sources, ~is_last))
    return len(ours) > 1 and bool(set.intersection(*ours).difference(*theirs))


def _transfers(source: SourceProfile) -> tuple[Intervals, Ints, Ints]:
    """Return the sends and receives, and the index of each step's first and of the next step's."""
    calls, steps = source.profile.calls, source.profile.steps
    is_transfer = np.array([may_link_stages(each.name) for each in calls.kinds], bool)
    transfers = calls.intervals[is_transfer[calls.intervals.labels]]
    firsts, lasts = np.searchsorted(transfers.starts_ns, [steps.starts_ns, steps.ends_ns])
    return transfers, firsts, lasts


def _time_to_first_transfer_ns(source: SourceProfile) -> float:
    transfers, firsts, lasts = _transfers(source)
    starts_ns = source.profile.steps.starts_ns[lasts > firsts]
    leads_ns = transfers.starts_ns[firsts[lasts > firsts]] - starts_ns
    return float(np.median(leads_ns)) if len(leads_ns) else 0


def _by_op_mix(sources: Sequence[SourceProfile]) -> Ints:
    examples: list[dict[str, float]] = []
    numbers = []
    for ops in map(_op_times, sources):
        alike = (n for n, it in enumerate(examples) if not (_lacks(it, ops) and _lacks(ops, it)))
        numbers.append(next(alike, len(examples)))
        examples += [ops] * (numbers[-1] == len(examples) < _MAX_ROLES)
    # A lone source that runs other ops than all the rest is more likely broken than special.
    counts = np.bincount(numbers)
    return np.where(counts[numbers] > 1, numbers, counts.argmax())


def _op_times(source: SourceProfile) -> dict[str, float]:
    return {cost.name: cost.ms for cost in source.profile.costs.largest if cost.kind == "op"}


def _lacks(one: dict[str, float], other: dict[str, float]) -> bool:
    absent_ms = sum(ms for name, ms in other.items() if name not in one)
    return absent_ms > _OTHER_OPS_SHARE * sum(other.values())
