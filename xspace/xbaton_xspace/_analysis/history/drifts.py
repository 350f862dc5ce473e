"""Finding steps that have become slower, and memory that keeps rising."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from math import sqrt
from statistics import median

from xbaton_core.history.trends import find_growth, find_slowdown
from xbaton_core.text import distinct, format_bytes, format_ns
from xbaton_protos.history_pb2 import Steps
from xbaton_xspace._analysis.history.jobs import Job, Process, names_of
from xbaton_xspace._analysis.history.stalls import METERS
from xbaton_xspace._analysis.report import Finding, Place

# A cause must account for this share of the time that a step has gained.
_MIN_EXPLAINED = 0.5
# How many standard errors a place's share of the samples must have risen.
_MIN_SCORE = 3.5
_MIN_SAMPLES = 10
_CAPTURE = "`xbaton capture --steps 10` compares the ranks op by op."

Series = Sequence[tuple[int, int]]
"""Instants, and bytes."""


@dataclass(frozen=True, slots=True)
class _Slowed:
    process: Process
    before: list[Steps]
    after: list[Steps]
    before_ns: float
    after_ns: float

    def gain_ns(self, meter: str) -> float:
        """How much more of each step goes to what a meter measures."""
        before, after = (
            median(getattr(run, meter) / run.count for run in runs)
            for runs in (self.before, self.after)
        )
        return float(after - before)

    def samples(self, runs: Sequence[Steps]) -> Counter[Place | None]:
        """Count where it was during these runs. None stands for waiting, and for unknown places."""
        history = self.process.history
        pauses = [(p.start_at_ns, p.end_at_ns or self.process.taken_ns) for p in history.pauses]
        indexes = Counter(
            0 if sample.is_waiting else sample.place
            for sample in history.samples
            if runs[0].start_at_ns <= sample.at_ns <= runs[-1].end_at_ns
            and not any(start <= sample.at_ns <= end for start, end in pauses)
        )
        places: Counter[Place | None] = Counter()
        for index, count in indexes.items():
            is_known = 0 < index <= len(history.places)
            places[self.process.place(history.places[index - 1]) if is_known else None] += count
        return places


def find_job_slowdown(job: Job) -> Finding | None:
    stepping = [each for each in job.members if each.history.runs and not each.history.is_ever_idle]
    if not (slowed := list(filter(None, map(_slowed, stepping)))):
        return None
    first = min(slowed, key=lambda each: each.after[0].start_at_ns)
    is_everyone = 2 * len(slowed) > len(stepping)
    # Ranks that wait for each other slow down together, so a few who alone do so prove nothing.
    if not is_everyone and any(run.collectives for run in first.after):
        return None
    before_ns, after_ns = (
        median(each) for each in zip(*((s.before_ns, s.after_ns) for s in slowed), strict=True)
    )
    culprits, where, cause = _cause(slowed, after_ns - before_ns)
    if not is_everyone or len(job.members) == 1:
        culprits = [each.process for each in slowed]
    whose = "Steps" if is_everyone else f"The steps of {names_of(culprits)}"
    step = first.after[0].first
    since = format_ns(first.process.taken_ns - first.after[0].start_at_ns)
    text = (
        f"{whose} have taken {format_ns(round(after_ns))} instead of {format_ns(round(before_ns))} "
        f"({after_ns / before_ns - 1:+.0%}) since about step {step}, {since} ago"
    )
    cost_ms = round((after_ns - before_ns) * sum(run.count for run in first.after) / 1e6, 1)
    unknown = "; the history does not show whether one rank causes it" if job.members[1:] else ""
    text += f": {cause}." if cause else f"{unknown if is_everyone else ''}."
    advice = "Look at what has changed there." if where else _CAPTURE
    return Finding(
        "slowdown", [each.name for each in culprits], cost_ms, [step], where, text, advice
    )


def _slowed(process: Process) -> _Slowed | None:
    settled_ns = process.history.settled_at_ns
    runs = [
        r
        for r in process.history.runs[:-1]
        if 0 < settled_ns <= r.start_at_ns and not r.is_captured
    ]
    if not (change := find_slowdown([run.median_ns for run in runs])):
        return None
    return _Slowed(process, runs[: change.index], runs[change.index :], change.before, change.after)


def _cause(slowed: Sequence[_Slowed], gain_ns: float) -> tuple[list[Process], list[Place], str]:
    """Return who spends the extra time if only some do, where, and a clause that says so."""

    def subject(some: Sequence[_Slowed]) -> tuple[list[Process], str]:
        processes = [each.process for each in some]
        if len(some) == len(slowed):
            return [], "the extra time is"
        return processes, f"{names_of(processes)} spend{'s' * (len(some) == 1)} the extra time"

    for meter, words in METERS.items():
        if some := [each for each in slowed if each.gain_ns(meter) >= _MIN_EXPLAINED * gain_ns]:
            culprits, opening = subject(some)
            return culprits, [], f"{opening} {words}"
    if found := _grown_place(slowed, gain_ns):
        culprits, opening = subject(found[0])
        return culprits, [found[1]], f"{opening} in {found[1]}"
    return [], [], ""


def _grown_place(
    slowed: Sequence[_Slowed], gain_ns: float
) -> tuple[Sequence[_Slowed], Place] | None:
    """Find a place at which some ranks, or all, are now found far more often than they were."""
    before = {id(each): each.samples(each.before) for each in slowed}
    after = {id(each): each.samples(each.after) for each in slowed}
    all_before, all_after = (sum(side.values(), Counter()) for side in (before, after))
    least = _MIN_EXPLAINED * gain_ns / slowed[0].after_ns
    for place in sorted(filter(None, all_after), key=all_before.__getitem__):  # New places first.
        some = [
            each
            for each in slowed
            if _has_risen(place, before[id(each)], after[id(each)], least, min_score=0)
            and _has_risen(place, all_after - after[id(each)], after[id(each)], least)
        ]
        if 0 < len(some) <= len(slowed) / 2 and (len(slowed) > 2 or not all_before[place]):
            return some, place
        if _has_risen(place, all_before, all_after, least):
            counts = [each[place] for each in after.values()]
            return (slowed, place) if min(counts) else None
    return None


def _has_risen(
    place: Place,
    old: Counter[Place | None],
    new: Counter[Place | None],
    least: float,
    min_score: float = _MIN_SCORE,
) -> bool:
    """Whether a place's share has risen by `least`, and by more than chance would explain."""
    if min(old.total(), new.total()) < _MIN_SAMPLES:
        return False
    rise = new[place] / new.total() - old[place] / old.total()
    pooled = (old[place] + new[place]) / (old.total() + new.total())
    error = sqrt(pooled * (1 - pooled) * (1 / old.total() + 1 / new.total()))
    return rise >= least and rise >= min_score * error


def find_memory_growth(job: Job, gpus: Mapping[Process, Mapping[str, Series]]) -> Iterator[Finding]:
    """`gpus` has the memory in use on each process's GPUs, by their names."""
    own = {
        each: {"": [(sample.at_ns, sample.memory_bytes) for sample in each.history.samples]}
        for each in job.members
    }
    for what, by_process in ("memory", own), ("GPU memory", gpus):
        grown = [
            (process, name, rise)
            for process in job.members
            for name, series in by_process.get(process, {}).items()
            if (rise := _rise(process, series))
        ]
        if grown:
            grown.sort(key=lambda each: each[2][0][1] - each[2][1][1])
            yield _growth_finding(what, distinct(each[0] for each in grown), *grown[0][1:])


def _rise(process: Process, series: Series) -> tuple[tuple[int, int], tuple[int, int]] | None:
    """The first and last point of a rise that goes on, after the warm-up and any capture."""
    history = process.history
    # What a capture takes is given back only some seconds later.
    since_ns = max([history.settled_at_ns, *(r.end_at_ns for r in history.runs if r.is_captured)])
    end_ns = process.ended_ns or process.taken_ns
    points = [each for each in series if since_ns and since_ns <= each[0] <= end_ns]
    change = find_growth([size for _, size in points])
    return (points[change.index], points[-1]) if change else None


def _growth_finding(
    what: str, processes: Sequence[Process], device: str, rise: tuple[tuple[int, int], ...]
) -> Finding:
    (start_ns, first_bytes), (end_ns, last_bytes) = rise
    worst, others = processes[0], processes[1:]
    rate = format_bytes(round((last_bytes - first_bytes) * 60e9 / max(1, end_ns - start_ns)))
    text = (
        f"The {what} of {worst.name}{f' on {device}' if device else ''} has grown steadily from "
        f"{format_bytes(first_bytes)} to {format_bytes(last_bytes)} in "
        f"{format_ns(end_ns - start_ns)}, {rate} a minute"
        f"{f', and so has that of {names_of(others)}' if others else ''}."
    )
    steps = [run.first for run in worst.history.runs if run.end_at_ns >= start_ns][:1]
    advice = "Look for a list or a cache that keeps something from each step, such as its loss."
    return Finding("memory_growth", [each.name for each in processes], 0, steps, [], text, advice)
