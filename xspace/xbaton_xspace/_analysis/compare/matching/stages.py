"""Finding out which sources of a job do the same work.

Stages of a pipeline differ by design, so comparing across them would blame the busiest. Their sends
and receives give them away: the two ends of a pipeline have one neighbour, and begin a step in
opposite ways. A ring, as in context parallelism, looks the same on all members, and has no stages.
"""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import compress

import numpy as np

from xbaton_xspace._analysis.compare.matching.channels import ranks_of
from xbaton_xspace._analysis.compare.matching.lineups import line_up, makes_calls
from xbaton_xspace._analysis.intervals import Floats
from xbaton_xspace._analysis.reduce.communication import is_point_to_point, may_link_stages
from xbaton_xspace._analysis.reduce.sources import SourceProfile
from xbaton_xspace._format.columns import Ints

# Two sources do different work if each spends this share of its ops' time in ops that the other
# lacks. A slow rank may run further ops, but it also runs those of its peers. The share
# must exceed what MAIN_OPS_SHARE leaves, so that a source's main ops alone can show it to be alike.
_OTHER_OPS_SHARE = 0.3
_MAX_ROLES = 64
# A last stage reaches its first transfer in less than this share of the time that others take.
_MAX_LEAD_SHARE = 0.3

Pattern = tuple[int, str]
"""The usual number of sends and receives in a step, and which of the two comes first."""


@dataclass(frozen=True, slots=True)
class Roles:
    numbers: Ints
    """For each source."""
    are_stages: bool = False
    """Whether the numbers are places in a pipeline."""


def assign_roles(sources: Sequence[SourceProfile]) -> Roles:
    patterns, leads_ns = _read_transfers(sources)
    places = list(map(_place_in_group, sources))
    has_ends = len(set(patterns)) > 1
    if None not in places and (has_ends or _last_stands_apart(sources, places, leads_ns)):
        return Roles(np.array(places), are_stages=True)
    if not has_ends:
        # Two stages that batch their sends and receives show the same pattern.
        halves = [2 * (each.rank or 0) // (each.world_size or 1) for each in sources]
        if (
            patterns[0][0]
            and set(halves) == {0, 1}
            and _last_stands_apart(sources, halves, leads_ns)
        ):
            return Roles(np.array(halves), are_stages=True)
        return Roles(_by_op_mix(sources))
    if (stages := _stages_by_rank(sources, patterns)) is not None:
        return Roles(stages, are_stages=True)
    numbers = {pattern: number for number, pattern in enumerate(dict.fromkeys(patterns))}
    return Roles(np.array([numbers[each] for each in patterns]))


def first_stage(sources: Sequence[SourceProfile]) -> list[SourceProfile]:
    """Return a pipeline's first stage, whose steps begin with a send, or else nobody."""
    first: list[SourceProfile] = []
    for some, lineup in line_up(sources) if makes_calls(sources, is_point_to_point) else ():
        (transfers, rows), steps = lineup.calls_named(is_point_to_point), lineup.step_rows
        firsts = np.searchsorted(transfers.starts_ns, lineup.steps.starts_ns)
        is_send = np.array(["send" in each.name for each in lineup.kinds], bool)
        sends = np.append(is_send[transfers.labels], False)[firsts]
        sends &= firsts < steps.spread(rows.firsts[1:])
        first += compress(sources[some], 2 * steps.where(sends).lengths > steps.lengths)
    return first if len(first) <= len(sources) / 2 else []


def _read_transfers(sources: Sequence[SourceProfile]) -> tuple[list[Pattern], Floats]:
    """Return each source's pattern, and how long it usually takes to reach a step's first."""
    patterns, leads_ns = [(0, "")] * len(sources), np.zeros(len(sources))
    for some, lineup in line_up(sources) if makes_calls(sources, may_link_stages) else ():
        transfers, steps = lineup.calls_named(may_link_stages)[0], lineup.steps
        firsts, lasts = np.searchsorted(transfers.starts_ns, [steps.starts_ns, steps.ends_ns])
        counts = lineup.step_rows.reduce(np.median, lasts - firsts).astype(int).tolist()
        openers, rows = transfers[firsts[lasts > firsts]], lineup.step_rows.where(lasts > firsts)
        names = [lineup.kinds[label].name for label in openers.labels.tolist()]
        patterns[some] = [
            (count, max(names[own], key=Counter(names[own]).__getitem__) if count else "")
            for count, own in zip(counts, rows, strict=True)
        ]
        until_ns = openers.starts_ns - steps.starts_ns[lasts > firsts]
        leads_ns[some] = rows.reduce(np.median, until_ns, empty=0)
    return patterns, leads_ns


def _place_in_group(source: SourceProfile) -> int | None:
    """Return the source's index in the one subgroup in which it sends and receives, if any."""
    groups = {group for name, group in source.profile.collectives if may_link_stages(name)}
    ranks = ranks_of(groups.pop()) if len(groups) == 1 else ()
    is_member = source.rank is not None and source.rank in ranks
    return ranks.index(source.rank) if is_member and len(ranks) != source.world_size else None


def _stages_by_rank(sources: Sequence[SourceProfile], patterns: Sequence[Pattern]) -> Ints | None:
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
            and len({*zip(stages.tolist(), patterns, strict=True)}) == depth
        ):
            return stages
    return None


def _last_stands_apart(
    sources: Sequence[SourceProfile], places: Sequence[int | None], leads_ns: Floats
) -> bool:
    """Whether all at the last place begin by waiting, or run an op of their own such as a loss."""
    is_last = np.array(places) == np.array(places).max()
    if is_last.all() or leads_ns[is_last].max() < _MAX_LEAD_SHARE * leads_ns[~is_last].min():
        return not is_last.all()
    if is_last.sum() < 2:
        return False
    last = compress(sources, is_last)
    own_ops = set(next(last).profile.costs.op_times_ms())
    # Usually the first few of the others have every op, and no more details need be read.
    for source in compress(sources, ~is_last):
        if not (own_ops := own_ops - source.profile.costs.op_times_ms().keys()):
            return False
    return bool(own_ops.intersection(*(each.profile.costs.op_times_ms() for each in last)))


def _by_op_mix(sources: Sequence[SourceProfile]) -> Ints:
    examples: list[dict[str, float]] = []
    numbers, like_first = [], set()
    for profile in (source.profile for source in sources):
        if profile.main_ops_hash in like_first:
            numbers.append(0)
            continue
        ops = profile.costs.op_times_ms()
        alike = (n for n, it in enumerate(examples) if not (_lacks(it, ops) and _lacks(ops, it)))
        numbers.append(next(alike, len(examples)))
        examples += [ops] * (numbers[-1] == len(examples) < _MAX_ROLES)
        if profile.costs.main_ops() <= examples[0].keys():
            like_first.add(profile.main_ops_hash)
    # A lone source that runs other ops than all the rest is more likely broken than special.
    counts = np.bincount(numbers)
    return np.where(counts[numbers] > 1, numbers, counts.argmax())


def _lacks(one: dict[str, float], other: dict[str, float]) -> bool:
    absent_ms = sum(ms for name, ms in other.items() if name not in one)
    return absent_ms > _OTHER_OPS_SHARE * sum(other.values())
