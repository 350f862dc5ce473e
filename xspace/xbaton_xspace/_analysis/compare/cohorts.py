"""Grouping sources into cohorts, the sets that make up one job, and matching up their steps."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from xbaton_xspace._analysis.compare.captures import by_capture
from xbaton_xspace._analysis.intervals import Floats
from xbaton_xspace._analysis.reduce.sources import SourceProfile
from xbaton_xspace._analysis.report import Place
from xbaton_xspace._format.columns import Ints

# Ranks that wait for each other have equal step times. A greater ratio means separate jobs.
_MAX_PACE_RATIO = 1.25
_NOTABLE_IDLE_SHARE = 0.01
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
    roles: Ints
    """A number for each source. Sources with the same number do the same work, and are peers."""
    waiting_lines: frozenset[Place] = frozenset()
    """Where replicas without spans wait for requests. Their other lines then count as work."""
    shifts_ns: dict[str, int] = field(default_factory=dict)
    """By source name: what to add to its times to put it on a clock that all share."""

    @property
    def own_ms(self) -> Floats:
        return self.step_ms - self.wait_ms

    @property
    def mean_step_ms(self) -> float:
        return float(np.nanmean(self.step_ms))

    @property
    def traced_wait_ms(self) -> Floats:
        """The part of `wait_ms` that lies in collectives, sends and receives."""
        return self.table([each.profile.wait_ns / 1e6 for each in self.sources])

    @property
    def has_idle_time(self) -> bool:
        """Whether these are replicas, and a notable share of their steps was left out as idle."""
        return self.are_replicas and any(
            each.idle
            and each.idle.per_step_ns.sum() > _NOTABLE_IDLE_SHARE * each.steps.lengths_ns.sum()
            for each in (source.profile for source in self.sources)
        )

    @property
    def is_compared(self) -> NDArray[np.bool_]:
        """For each column, whether any source has that step."""
        return np.asarray(~np.isnan(self.step_ms).all(0))

    def peer_groups(self) -> list[Ints]:
        """Return the rows of each role."""
        return [np.flatnonzero(self.roles == role) for role in np.unique(self.roles)]

    def table(self, per_step: Sequence[NDArray[np.floating]]) -> Floats:
        """Arrange each source's values for its own steps as a table."""
        table = np.where(np.isnan(self.step_ms), np.nan, 0)
        for row, (values, columns) in enumerate(zip(per_step, self.columns, strict=True)):
            table[row, columns[columns >= 0]] += values[columns >= 0]
        return table

    def without(self, columns: NDArray[np.bool_]) -> "Cohort":
        step_ms, wait_ms = (np.where(columns, np.nan, it) for it in (self.step_ms, self.wait_ms))
        return replace(self, step_ms=step_ms, wait_ms=wait_ms)

    def numbers(self, row: int, columns: Ints) -> list[int]:
        """Return the numbers that one source gives to the steps in these columns."""
        labels = self.sources[row].profile.steps.labels
        return labels[np.isin(self.columns[row], columns)].tolist()  # type: ignore[no-any-return]


def cohorts_of(sources: Sequence[SourceProfile]) -> Iterator[list[SourceProfile]]:
    """Group the sources that have steps into jobs."""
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
    """Match up the sources' steps. All get the same role."""
    numbers = _common_numbers(sources)
    known, uses = np.unique(np.concatenate(list(map(np.unique, numbers))), return_counts=True)
    shared = known[uses >= min(len(sources), max(2, len(sources) // 2))][
        : _MAX_CELLS // len(sources)
    ]
    step_ms, wait_ms = np.full((2, len(sources), len(shared)), np.nan)
    columns = []
    are_replicas = all(each.profile.idle and (each.world_size or 1) == 1 for each in sources)
    waiting_lines = _lines_that_wait_for_requests(sources) if are_replicas else frozenset()
    for row, (source, own) in enumerate(zip(sources, numbers, strict=True)):
        is_shared = np.isin(own, shared)
        columns.append(np.where(is_shared, np.searchsorted(shared, own), -1))
        lengths_ms = source.profile.steps.lengths_ns / 1e6
        if are_replicas and (idle := source.profile.idle):
            lengths_ms -= idle.per_step_ns / 1e6
            if waiting_lines:
                lengths_ms += sum(
                    ms for line, ms in idle.lines.items() if line not in waiting_lines
                )
        step_ms[row, columns[-1][is_shared]] = lengths_ms[is_shared]
        wait_ms[row, columns[-1][is_shared]] = source.profile.wait_ns[is_shared] / 1e6
    roles = np.zeros(len(sources), int)
    return Cohort(sources, columns, step_ms, wait_ms, are_replicas, roles, waiting_lines)


def _lines_that_wait_for_requests(replicas: list[SourceProfile]) -> frozenset[Place]:
    """Without spans, take a step's first line for the wait, and the lines after it for the work.

    A replica that is never idle begins with work. That line is then left out on all alike.
    """
    lines = [list(each.profile.idle.lines) for each in replicas if each.profile.idle]
    if any(each.profile.spans or each.profile.is_guessed for each in replicas) or not all(lines):
        return frozenset()
    return frozenset(first for first, *rest in lines if rest)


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
