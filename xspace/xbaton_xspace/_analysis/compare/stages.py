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

import numpy as np

from xbaton_xspace._analysis.reduce.communication import may_link_stages
from xbaton_xspace._analysis.reduce.sources import SourceProfile
from xbaton_xspace._format.columns import Ints

# Two sources do different work if each spends this share of its ops' time in ops that the other
# lacks. A slow rank may run further ops, but it also runs those of its peers.
_OTHER_OPS_SHARE = 0.3
_MAX_ROLES = 64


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
    if None not in places and (has_ends or _have_ops_of_their_own(sources, places)):
        return Roles(np.array(places), are_stages=True)
    if not has_ends:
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
    calls, steps = source.profile.calls, source.profile.steps
    is_transfer = np.array([may_link_stages(each.name) for each in calls.kinds], bool)
    transfers = calls.intervals[is_transfer[calls.intervals.labels]]
    firsts, lasts = np.searchsorted(transfers.starts_ns, [steps.starts_ns, steps.ends_ns])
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
    """Find the shortest pipeline along one axis of the ranks in which each stage has one pattern."""
    by_rank = {it.rank: each for it, each in zip(sources, patterns, strict=True)}
    ranks, world_size = np.array([each.rank or 0 for each in sources]), sources[0].world_size or 0
    if set(by_rank) != set(range(world_size)):
        return None
    stride = next((rank for rank in range(world_size) if by_rank[rank] != by_rank[0]), world_size)
    for depth in range(2, world_size // stride + 1):
        stages = ranks // stride % depth
        if (
            not world_size % (stride * depth)
            and len({*zip(stages, patterns, strict=True)}) == depth
        ):
            return stages
    return None


def _have_ops_of_their_own(sources: Sequence[SourceProfile], places: Sequence[int | None]) -> bool:
    """Whether all sources at the last place run an op, such as the loss, that none other runs."""
    last = max(each or 0 for each in places)
    ours, theirs = [], set[str]()
    for source, place in zip(sources, places, strict=True):
        if place == last:
            ours.append(set(_op_times(source)))
        else:
            theirs |= _op_times(source).keys()
    return len(ours) > 1 and bool(set.intersection(*ours) - theirs)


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
