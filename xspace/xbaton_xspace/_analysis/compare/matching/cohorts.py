"""Grouping sources into cohorts, the sets that make up one job, and matching up their steps."""

from collections import defaultdict, deque
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from xbaton_xspace._analysis.compare.matching.captures import by_capture
from xbaton_xspace._analysis.intervals import Floats, Intervals
from xbaton_xspace._analysis.reduce.profile import Profile
from xbaton_xspace._analysis.reduce.sources import SourceProfile
from xbaton_xspace._analysis.report import Place
from xbaton_xspace._analysis.rows import Rows
from xbaton_xspace._format.columns import Ints

# Ranks that wait for each other have equal step times. A greater ratio means separate jobs.
_MAX_PACE_RATIO = 1.25
_NOTABLE_IDLE_SHARE = 0.01
_MAX_CELLS = 4_000_000


@dataclass(frozen=True)
class Cohort:
    """Sources to compare. A table has a row per source, a column per step, and NaN for no data."""

    sources: list[SourceProfile]
    steps: Rows
    """Where each source's own steps are in `columns`."""
    columns: Ints
    """The column of each step of each source, or -1 for a step that is not compared."""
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

    @cached_property
    def mean_step_ms(self) -> float:
        return float(np.nanmean(self.step_ms))

    @property
    def traced_wait_ms(self) -> Floats:
        """The part of `wait_ms` that lies in collectives, sends and receives."""
        return self.table(lambda it: it.wait_ns) / 1e6

    @cached_property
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

    @cached_property
    def peer_groups(self) -> list[Ints]:
        """The rows of each role."""
        return [np.flatnonzero(self.roles == role) for role in np.unique(self.roles)]

    def columns_of(self, row: int) -> Ints:
        return self.columns[self.steps[row]]

    def table(self, per_step: Callable[[Profile], NDArray[np.number]]) -> Floats:
        """Arrange each source's values for its own steps as a table."""
        values = np.concatenate([per_step(each.profile) for each in self.sources])
        table = _as_table(self.steps, self.columns, values, self.step_ms.shape[1])
        return np.where(np.isnan(self.step_ms), np.nan, table)

    def without(self, columns: NDArray[np.bool_]) -> "Cohort":
        step_ms, wait_ms = (np.where(columns, np.nan, it) for it in (self.step_ms, self.wait_ms))
        return replace(self, step_ms=step_ms, wait_ms=wait_ms)

    def numbers(self, row: int, columns: Ints) -> list[int]:
        """Return the numbers that one source gives to the steps in these columns."""
        labels = self.sources[row].profile.steps.labels
        return labels[np.isin(self.columns_of(row), columns)].tolist()  # type: ignore[no-any-return]


@dataclass(eq=False, slots=True)
class _Component:
    """Sources that a chain of process groups connects."""

    members: deque[SourceProfile] = field(default_factory=deque)
    groups: set[str] = field(default_factory=set)
    turn: int = 0
    """When it last grew."""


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
    steps = Rows.of(len(each.profile.steps) for each in sources)
    # No source has a number twice.
    known, of_step, uses = np.unique(
        _common_numbers(sources), return_inverse=True, return_counts=True
    )
    is_shared = uses >= min(len(sources), max(2, len(sources) // 2))
    shared = np.flatnonzero(is_shared)[: _MAX_CELLS // len(sources)]
    columns = np.full(len(known), -1)
    columns[shared] = np.arange(len(shared))
    columns = columns[of_step]
    are_replicas = all(each.profile.idle and (each.world_size or 1) == 1 for each in sources)
    waiting_lines = _lines_that_wait_for_requests(sources) if are_replicas else frozenset()
    lengths_ms = Intervals.joined([each.profile.steps for each in sources]).lengths_ns / 1e6
    for source, own in zip(sources, steps, strict=True) if are_replicas else ():
        if idle := source.profile.idle:
            lengths_ms[own] -= idle.per_step_ns / 1e6
            if waiting_lines:
                lengths_ms[own] += sum(
                    ms for it, ms in idle.lines.items() if it not in waiting_lines
                )
    waits_ms = np.concatenate([each.profile.wait_ns for each in sources]) / 1e6
    step_ms, wait_ms = (_as_table(steps, columns, it, len(shared)) for it in (lengths_ms, waits_ms))
    roles = np.zeros(len(sources), int)
    return Cohort(sources, steps, columns, step_ms, wait_ms, are_replicas, roles, waiting_lines)


def _as_table(steps: Rows, columns: Ints, values: NDArray[np.number], width: int) -> Floats:
    table, is_compared = np.full((len(steps), width), np.nan), columns >= 0
    table[steps.numbers()[is_compared], columns[is_compared]] = values[is_compared]
    return table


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
    if any(s.profile.is_inferred or not s.profile.collectives for s in sources):
        return False
    labels = (source.profile.steps.labels for source in sources)
    numbers = {each.tobytes(): each for each in labels}.values()
    if any(len(np.unique(each)) < len(each) for each in numbers):
        return False
    longest = max(numbers, key=len)
    return all(np.isin(each, longest).any() for each in numbers)


def _common_numbers(sources: list[SourceProfile]) -> Ints:
    """Number the steps alike: by their own numbers, or else in order, lined up by end time."""
    if numbers_agree(sources):
        return np.concatenate([source.profile.steps.labels for source in sources])
    steps = Rows.of(len(each.profile.steps) for each in sources)
    if not all(s.clock_bound_ns is not None and s.profile.collectives for s in sources):
        return steps.places()
    ends_ns = [(source.start_ns or 0) + source.profile.steps.ends_ns for source in sources]
    longest = max(ends_ns, key=len)
    shifts = [np.abs(longest - it[0]).argmin() - np.abs(it - longest[0]).argmin() for it in ends_ns]
    return steps.places() + steps.spread(np.array(shifts))


def _is_one_job(sources: list[SourceProfile]) -> bool:
    """Whether these are distinct ranks of one job, which are peers even if their pace differs."""
    sizes, ranks = {each.world_size for each in sources}, {each.rank for each in sources}
    return len(sizes) == 1 and len(ranks) == len(sources) and None not in sizes | ranks


def _by_process_groups(sources: list[SourceProfile]) -> list[list[SourceProfile]]:
    """Split sources that no chain of process groups connects: they never wait for each other."""
    if any(not group for source in sources for _, group in source.profile.collectives):
        return [sources]
    components: list[_Component] = []
    component_of: dict[str, _Component] = {}
    for turn, source in enumerate(sources):
        groups = {group for _, group in source.profile.collectives}
        known = {component_of[each] for each in groups if each in component_of}
        # The largest takes in the others, so that a source or a group seldom moves.
        if not (whole := max(known, key=lambda each: len(each.members), default=None)):
            components.append(whole := _Component())
        earlier = sorted(known, key=lambda each: each.turn)
        at = earlier.index(whole) if known else 0
        for other in earlier[at + 1 :]:
            whole.members.extendleft(reversed(other.members))
        for other in reversed(earlier[:at]):
            whole.members += other.members
        for other in known - {whole}:
            groups |= other.groups
            other.members.clear()
        whole.members.append(source)
        whole.groups |= groups
        whole.turn = turn
        component_of |= dict.fromkeys(groups, whole)
    return [list(it.members) for it in sorted(components, key=lambda it: it.turn) if it.members]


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
