"""Grouping sources into cohorts, the sets that do the same work, and matching up their steps."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from xbaton_xspace._analysis.compare.captures import by_capture
from xbaton_xspace._analysis.intervals import Floats
from xbaton_xspace._analysis.reduce.sources import SourceProfile
from xbaton_xspace._format.columns import Ints

# Ranks that wait for each other have equal step times. A greater ratio means separate jobs.
_MAX_PACE_RATIO = 1.25
_MAX_CELLS = 4_000_000


@dataclass(frozen=True, slots=True)
class Cohort:
    """Sources to compare. A table has a row per source, a column per step, and NaN for no data."""

    sources: list[SourceProfile]
    columns: list[Ints]
    """For each source: the column of each of its steps, or -1 for a step that is not compared."""
    step_ms: Floats
    """For replicas, this leaves out the idle time between requests."""
    wait_ms: Floats
    are_replicas: bool
    """Whether each source works alone and may be idle between steps, as a server's replicas do."""


def cohorts_of(sources: Sequence[SourceProfile]) -> Iterator[list[SourceProfile]]:
    """Group the sources that have steps into sets that do the same work."""
    alike = defaultdict(list)
    for source in sources:
        if len((profile := source.profile).steps):
            alike[profile.framework, profile.step_name, bool(profile.collectives)].append(source)
    for (_, _, has_collectives), similar in alike.items():
        for members in by_capture(similar, ran_together=numbers_agree(similar)):
            if not has_collectives or _is_one_job(members):
                yield members
                continue
            for connected in _by_process_groups(members):
                yield from by_pace(connected)


def tabulate(sources: list[SourceProfile]) -> Cohort:
    numbers = _common_numbers(sources)
    known, uses = np.unique(np.concatenate(list(map(np.unique, numbers))), return_counts=True)
    shared = known[uses >= max(2, len(sources) // 2)][: _MAX_CELLS // len(sources)]
    step_ms, wait_ms = np.full((2, len(sources), len(shared)), np.nan)
    columns = []
    are_replicas = all(each.profile.idle and (each.world_size or 1) == 1 for each in sources)
    for row, (source, own) in enumerate(zip(sources, numbers, strict=True)):
        is_shared = np.isin(own, shared)
        columns.append(np.where(is_shared, np.searchsorted(shared, own), -1))
        idle_ns = source.profile.idle.per_step_ns if are_replicas and source.profile.idle else 0
        lengths_ms = (source.profile.steps.lengths_ns - idle_ns) / 1e6
        step_ms[row, columns[-1][is_shared]] = lengths_ms[is_shared]
        wait_ms[row, columns[-1][is_shared]] = source.profile.wait_ns[is_shared] / 1e6
    return Cohort(sources, columns, step_ms, wait_ms, are_replicas)


def numbers_agree(sources: Sequence[SourceProfile]) -> bool:
    """Whether the sources' step numbers can be trusted to show which steps ran together."""
    numbers = [source.profile.steps.labels for source in sources]
    if any(s.profile.is_inferred or not s.profile.collectives for s in sources):
        return False
    if any(len(np.unique(each)) < len(each) for each in numbers):
        return False
    longest = max(numbers, key=len)
    return all(np.isin(each, longest).any() for each in numbers)


def _common_numbers(sources: list[SourceProfile]) -> list[Ints]:
    """Number the steps alike: by their own numbers, or else in order, lined up by end time."""
    if numbers_agree(sources):
        return [source.profile.steps.labels for source in sources]
    ends_ns = [(source.start_ns or 0) + source.profile.steps.ends_ns for source in sources]
    longest = max(ends_ns, key=len)
    shifts = [
        int(np.abs(longest - each[0]).argmin() - np.abs(each - longest[0]).argmin())
        for each in ends_ns
    ]
    if not all(s.clock_bound_ns is not None and s.profile.collectives for s in sources):
        shifts = [0] * len(sources)
    return [shift + np.arange(len(each)) for shift, each in zip(shifts, ends_ns, strict=True)]


def _is_one_job(sources: list[SourceProfile]) -> bool:
    """Whether these are distinct ranks of one job, which are peers even if their pace differs."""
    sizes, ranks = {each.world_size for each in sources}, {each.rank for each in sources}
    return len(sizes) == 1 and len(ranks) == len(sources) and None not in sizes | ranks


def _by_process_groups(sources: list[SourceProfile]) -> list[list[SourceProfile]]:
    """Split sources that no chain of process groups connects: they never wait for each other."""
    components: list[tuple[set[str], list[SourceProfile]]] = []
    for source in sources:
        groups, members = {group for _, group in source.profile.collectives}, [source]
        if "" in groups:
            return [sources]
        for theirs, others in [each for each in components if each[0] & groups]:
            groups, members = groups | theirs, others + members
        components = [each for each in components if not each[0] & groups] + [(groups, members)]
    return [members for _, members in components]


def by_pace(sources: list[SourceProfile]) -> Iterator[list[SourceProfile]]:
    """Group sources by step time, over common steps if any: a stall in others would skew it."""
    cohort = tabulate(sources) if len(sources) > 1 else None
    complete = ~np.isnan(cohort.step_ms).any(0) if cohort else np.zeros(0, bool)
    if cohort and complete.any():
        paces = cohort.step_ms[:, complete].mean(1)
    else:
        paces = np.array([np.median(source.profile.steps.lengths_ns) for source in sources])
    order = np.argsort(paces)
    cuts = np.flatnonzero(paces[order][1:] > _MAX_PACE_RATIO * paces[order][:-1]) + 1
    for first, last in pairwise([0, *cuts.tolist(), len(sources)]):
        yield [sources[index] for index in np.sort(order[first:last])]
