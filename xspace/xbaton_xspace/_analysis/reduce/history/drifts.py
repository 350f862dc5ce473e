"""Whether one process's steps have become slower, and whether its memory keeps rising."""

from collections.abc import Sequence
from statistics import median

from xbaton_core.history.trends import find_growth, find_slowdown, trace_back
from xbaton_protos.history_pb2 import ProcessHistory, Steps
from xbaton_xspace._analysis.reduce.history.places import PlaceCounts, check_keys, count_places
from xbaton_xspace._analysis.reduce.history.record import Record
from xbaton_xspace._analysis.reduce.history.steps import METERS


class Slowdown(Record, frozen=True):
    start_ns: int
    first_step: int
    began_in_capture: bool
    steps: int
    """How many slow steps there have been."""
    has_collectives: bool
    before_ns: float
    after_ns: float
    gains_ns: tuple[float, float, float]
    """How much more of each step goes to each of METERS."""
    places_before: PlaceCounts
    places_after: PlaceCounts
    """A sample in which the process was waiting counts for no place."""

    def __post_init__(self) -> None:
        check_keys(self.places_after)
        if not 0 < self.before_ns <= self.after_ns:
            raise ValueError("its slowdown is none")


class Rise(Record, frozen=True):
    """A rise in memory that goes on."""

    start_ns: int
    first_bytes: int
    end_ns: int
    last_bytes: int


def slowdown_of(history: ProcessHistory, taken_ns: int) -> Slowdown | None:
    settled_ns = history.settled_at_ns
    runs = [r for r in history.runs[:-1] if 0 < settled_ns <= r.start_at_ns and not r.is_captured]
    if history.is_ever_idle or not (change := find_slowdown([run.median_ns for run in runs])):
        return None
    before, after = runs[: change.index], runs[change.index :]
    loader_ns, gc_ns, compile_ns = (_per_step(after, it) - _per_step(before, it) for it in METERS)
    every = history.runs[:-1]
    slow = every[trace_back(change, [run.median_ns for run in every], every.index(after[0])) :]
    return Slowdown(
        start_ns=slow[0].start_at_ns,
        first_step=slow[0].first,
        began_in_capture=slow[0].is_captured,
        steps=sum(run.count for run in slow),
        has_collectives=any(run.collectives for run in after),
        before_ns=change.before,
        after_ns=change.after,
        gains_ns=(loader_ns, gc_ns, compile_ns),
        places_before=_places_during(history, before, taken_ns),
        places_after=_places_during(history, after, taken_ns),
    )


def steady_since_ns(history: ProcessHistory) -> int:
    """From when memory is evidence: after the warm-up and any capture. 0 if it is not yet."""
    # What a capture takes is given back only some seconds later.
    return max([history.settled_at_ns, *(r.end_at_ns for r in history.runs if r.is_captured)])


def own_rise(history: ProcessHistory, taken_ns: int) -> Rise | None:
    since_ns, end_ns = steady_since_ns(history), history.ending.at_ns or taken_ns
    samples = [each for each in history.samples if since_ns and since_ns <= each.at_ns <= end_ns]
    return find_rise([each.at_ns for each in samples], [each.memory_bytes for each in samples])


def find_rise(instants_ns: Sequence[int], sizes_bytes: Sequence[int]) -> Rise | None:
    if not (change := find_growth(sizes_bytes)):
        return None
    first = change.index
    return Rise(instants_ns[first], sizes_bytes[first], instants_ns[-1], sizes_bytes[-1])


def _per_step(runs: Sequence[Steps], meter: str) -> float:
    return float(median(getattr(run, meter) / (run.count or 1) for run in runs))


def _places_during(history: ProcessHistory, runs: Sequence[Steps], taken_ns: int) -> PlaceCounts:
    pauses = [(each.start_at_ns, each.end_at_ns or taken_ns) for each in history.pauses]
    indexes = (
        0 if sample.is_waiting else sample.place
        for sample in history.samples
        if runs[0].start_at_ns <= sample.at_ns <= runs[-1].end_at_ns
        and not any(start <= sample.at_ns <= end for start, end in pauses)
    )
    return count_places(history, indexes)
