"""Sorting processes into jobs. A diagnosis may hold several, such as a job and its restart."""

import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property

from xbaton_core.text import number_ranges, plural
from xbaton_xspace._analysis.history.scenes import Scene, unpack_scene
from xbaton_xspace._analysis.reduce.history.places import key_of
from xbaton_xspace._analysis.reduce.history.process import ProcessDigest
from xbaton_xspace._analysis.report import Place

# With more processes than this, a report counts what it would otherwise list.
MAX_LISTED = 1000
_MAX_NAMES = 3
_USUAL_SHARE = 0.02
_MAX_RANKS = 1 << 20


@dataclass(frozen=True, eq=False, slots=True)
class Process:
    name: str
    history: ProcessDigest
    host: str | None = None
    taken_ns: int = 0
    clock_bound_ns: int = 0

    @property
    def rank(self) -> int | None:
        return self.history.rank

    @property
    def ended_ns(self) -> int:
        """0 if it still runs."""
        return self.history.ended_ns

    @property
    def first_step_ns(self) -> int | None:
        """The start of the first step in its history."""
        return next((start_ns for start_ns, _ in self.history.pace.points()), None)

    def scene(self, index: int) -> Scene:
        return unpack_scene(self.history.scenes[index], self.history.folder)


class UsualPlaces:
    """The places at which a job is often found in its ordinary steps, counted only if needed."""

    def __init__(self, members: Sequence[Process]) -> None:
        self._members = members

    def __contains__(self, place: object) -> bool:
        return isinstance(place, Place) and key_of(place) in self._keys

    @cached_property
    def _keys(self) -> set[str]:
        counts: dict[str, int] = defaultdict(int)
        for each in self._members:
            for key, count in each.history.usual_places.items():
                counts[key] += count
        least = _USUAL_SHARE * sum(counts.values())
        return {key for key, count in counts.items() if count >= least}


class Job:
    def __init__(self, members: Iterable[Process]) -> None:
        self.members = sorted(members, key=lambda each: (each.rank or 0, each.name))
        self.ranks = {rank for each in self.members if (rank := each.rank) is not None}
        self.usual_places = UsualPlaces(self.members)

    @cached_property
    def absent(self) -> set[int]:
        """The ranks of which there is no history."""
        size = min(_MAX_RANKS, max(each.history.world_size for each in self.members))
        return set(range(size)) - self.ranks

    def unknown_at(self, instant_ns: int) -> set[int]:
        """The ranks whose steps at an instant are in no history, as after an agent's restart."""
        return self.absent | {rank for rank, ns in self._known_since_ns if ns > instant_ns}

    @cached_property
    def _known_since_ns(self) -> list[tuple[int, float]]:
        ranked = ((rank, each) for each in self.members if (rank := each.rank) is not None)
        return [(rank, each.first_step_ns or math.inf) for rank, each in ranked]


class _Launches:
    """The jobs of one program or size. It is handed processes in the order in which they began."""

    def __init__(self) -> None:
        self.jobs: list[list[Process]] = []
        self._first_ends_ns: list[float] = []
        self._first_open: dict[int | None, int] = {}
        """By rank, the first job that may lack that rank and have had no end yet."""

    def add(self, process: Process) -> None:
        index, ends_ns = self._first_open.get(process.rank, 0), self._first_ends_ns
        while index < len(ends_ns) and ends_ns[index] <= process.history.attached_ns:
            index += 1
        if index == len(ends_ns):
            self.jobs.append([])
            ends_ns.append(math.inf)
        self.jobs[index].append(process)
        ends_ns[index] = min(ends_ns[index], process.ended_ns or math.inf)
        self._first_open[process.rank] = index + (process.rank is not None)


def jobs_of(processes: Iterable[Process]) -> list[Job]:
    """Group the processes that ran together. A launcher starts all ranks anew, never only one."""
    by_key: dict[tuple[object, ...], _Launches] = defaultdict(_Launches)
    for each in sorted(processes, key=lambda each: each.history.attached_ns):
        history = each.history
        key = (history.program,) if each.rank is None else (history.world_size, history.job)
        by_key[key].add(each)
    return [Job(members) for each in by_key.values() for members in each.jobs]


def names_of(processes: Sequence[Process]) -> str:
    return short_list([each.name for each in processes])


def short_list(all_names: Sequence[str]) -> str:
    names = list(all_names[:_MAX_NAMES])
    if more := len(all_names) - len(names):
        names.append(plural(more, "other"))
    return " and ".join(filter(None, [", ".join(names[:-1]), *names[-1:]]))


def ranks_of(processes: Sequence[Process]) -> str:
    """Write "ranks 0-6, 8", or names for processes without ranks."""
    ranks = [each.rank for each in processes if each.rank is not None]
    return describe_ranks(ranks) if len(ranks) == len(processes) else names_of(processes)


def describe_ranks(ranks: Iterable[int]) -> str:
    ordered = sorted(ranks)
    ranges = number_ranges(ordered)
    if len(ordered) > MAX_LISTED and ranges.endswith("..."):
        return f"{plural(len(ordered), 'rank')} ({ranges})"
    return f"rank{'s' * bool(ordered[1:])} {ranges}"


def agree(subjects: Sequence[object] | set[int], singular: str, plural_form: str) -> str:
    """Choose the form of a word that goes with so many subjects."""
    return singular if len(subjects) == 1 else plural_form
