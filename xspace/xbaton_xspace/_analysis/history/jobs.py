"""Sorting processes into jobs. A diagnosis may hold several, such as a job and its restart."""

import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from xbaton_core.history.stacks import Stack, own_frames, short_file
from xbaton_core.text import number_ranges, plural, printable
from xbaton_protos.history_pb2 import Frame, Pause, ProcessHistory
from xbaton_xspace._analysis.report import Place

_MAX_NAMES = 3
_LAST_STEPS, _MIN_EARLIER_STEPS = 2, 5
_MAX_RANKS = 1 << 20


@dataclass(frozen=True, eq=False, slots=True)
class Process:
    name: str
    history: ProcessHistory
    host: str | None = None
    taken_ns: int = 0
    clock_bound_ns: int = 0

    @property
    def rank(self) -> int | None:
        return self.history.rank if self.history.HasField("rank") else None

    @property
    def ended_ns(self) -> int:
        """0 if it still runs."""
        return self.history.ending.at_ns

    @property
    def open_pause(self) -> Pause | None:
        """The overdue step in which it is, or in which it ended."""
        return next((each for each in self.history.pauses[-1:] if not each.end_at_ns), None)

    @property
    def skipped_step(self) -> int | None:
        """One of its last steps in which it began fewer collectives than it ever had before."""
        earlier, last = self.history.steps[1:-_LAST_STEPS], self.history.steps[-_LAST_STEPS:]
        fewest = min(each.collectives for each in earlier) if earlier[_MIN_EARLIER_STEPS:] else 0
        return next((each.first for each in last if each.collectives < fewest), None)

    def place(self, frame: Frame) -> Place:
        file = short_file(frame.file, self.history.folder)
        return Place(printable(frame.function), printable(file), frame.line)

    def own_places(self, stack: Stack) -> list[Place]:
        return list(map(self.place, own_frames(stack)))


class Job:
    def __init__(self, members: Iterable[Process] = ()) -> None:
        self.members: list[Process] = []
        self._ranks: set[int] = set()
        self._first_end_ns = math.inf
        for each in members:
            self.add(each)

    def admits(self, process: Process) -> bool:
        is_in_time = process.history.attached_at_ns < self._first_end_ns
        return is_in_time and process.rank not in self._ranks

    def add(self, process: Process) -> None:
        self.members.append(process)
        self._ranks.update([] if process.rank is None else [process.rank])
        self._first_end_ns = min(self._first_end_ns, process.ended_ns or math.inf)

    @property
    def absent(self) -> set[int]:
        """The ranks of which there is no history."""
        size = min(_MAX_RANKS, max(each.history.world_size for each in self.members))
        return set(range(size)) - self._ranks


def jobs_of(processes: Iterable[Process]) -> list[Job]:
    """Group the processes that ran together. A launcher starts all ranks anew, never only one."""
    by_key: dict[tuple[object, ...], list[Job]] = defaultdict(list)
    for each in sorted(processes, key=lambda each: each.history.attached_at_ns):
        history = each.history
        jobs = by_key[
            (history.program,) if each.rank is None else (history.world_size, history.job)
        ]
        if not (job := next((job for job in jobs if job.admits(each)), None)):
            jobs.append(job := Job())
        job.add(each)
    found = [job for jobs in by_key.values() for job in jobs]
    for job in found:
        job.members.sort(key=lambda each: (each.rank or 0, each.name))
    return found


def names_of(processes: Sequence[Process]) -> str:
    names = [each.name for each in processes[:_MAX_NAMES]]
    if more := len(processes) - len(names):
        names.append(plural(more, "other"))
    return " and ".join(filter(None, [", ".join(names[:-1]), *names[-1:]]))


def ranks_of(processes: Sequence[Process]) -> str:
    """Write "ranks 0-6, 8", or names for processes without ranks."""
    ranks = [each.rank for each in processes if each.rank is not None]
    return describe_ranks(ranks) if len(ranks) == len(processes) else names_of(processes)


def describe_ranks(ranks: Iterable[int]) -> str:
    ordered = sorted(ranks)
    return f"rank{'s' * bool(ordered[1:])} {number_ranges(ordered)}"


def agree(subjects: Sequence[object] | set[int], singular: str, plural_form: str) -> str:
    """Choose the form of a word that goes with so many subjects."""
    return singular if len(subjects) == 1 else plural_form
