"""Finding the pauses that have ended, by laying all ranks' notes of them side by side."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import groupby
from statistics import median

from xbaton_core.history.stacks import is_in_hook
from xbaton_core.text import distinct, format_ns, number_ranges
from xbaton_protos.history_pb2 import Look, Pause, Steps
from xbaton_xspace._analysis.history.explaining import Explanation, explain
from xbaton_xspace._analysis.history.hangs import usual_places
from xbaton_xspace._analysis.history.jobs import Job, Process
from xbaton_xspace._analysis.history.sightings import Sighting
from xbaton_xspace._analysis.history.waiting import Blame, Cause, find_blame, joint_work
from xbaton_xspace._analysis.report import Finding, Place

METERS = {
    "loader_ns": "in the data loader",
    "gc_ns": "in garbage collection",
    "compile_ns": "in compilation",
}
_MAX_STEPS = 100
# The ranks' looks are not taken at quite the same moment.
_MOVING_ON_NS = 10**8
# A shorter halt is no stall, and on a busy host reading the positions can itself cause one.
_MIN_HALT_NS = 10**9
# A checkpoint, too, has some barriers and gathers.
_FEW_EXTRA = 8
_IF_RECURRING = "If that is a checkpoint or an evaluation, make it rarer, or overlap it with steps."
_IF_BRIEF = "A capture during one shows where the time goes."

_Noted = dict[Process, Pause]


@dataclass(frozen=True, slots=True)
class _Stall:
    step: int
    cost_ns: int
    place: str
    explanation: Explanation
    meter: str | None


def find_stalls(job: Job) -> tuple[list[Finding], list[str]]:
    """Return a finding for each place at which the job has stalled, and notes on other pauses."""
    by_place: dict[str, list[_Stall]] = defaultdict(list)
    excused: dict[str, list[int]] = defaultdict(list)
    usual = usual_places(job)
    for noted in _overlapping(job):
        if excuse := _excuse(noted):
            excused[excuse].append(min(each.step for each in noted.values()))
        else:
            stall = _judge(job, noted, usual)
            by_place[stall.place].append(stall)
    runs = max((each.history.runs for each in job.members), key=len)
    span_ns = runs[-1].end_at_ns - runs[0].start_at_ns if runs else 0
    notes = [
        f"step{'s' * bool(steps[1:])} {number_ranges(steps)} took long {excuse}"
        for excuse, steps in excused.items()
    ]
    alike: dict[str, list[_Stall]] = defaultdict(list)
    for stalls in by_place.values():  # Places within a library may read the same.
        alike[max(stalls, key=lambda each: each.cost_ns).explanation.text] += stalls
    return [_finding(stalls, span_ns) for stalls in alike.values()], notes


def _overlapping(job: Job) -> Iterator[_Noted]:
    """Join the pauses of different ranks that were mostly at the same time."""
    ended = [(p, each) for each in job.members for p in each.history.pauses if p.end_at_ns]
    noted: _Noted = {}
    end_ns = 0
    for pause, process in sorted(ended, key=lambda pair: pair[0].start_at_ns):
        overlap_ns = min(end_ns, pause.end_at_ns) - pause.start_at_ns + 2 * process.clock_bound_ns
        if noted and (process in noted or overlap_ns < (pause.end_at_ns - pause.start_at_ns) / 4):
            yield noted
            noted = {}
        noted[process], end_ns = pause, max(end_ns if noted else 0, pause.end_at_ns)
    if noted:
        yield noted


def _excuse(noted: _Noted) -> str | None:
    if all(each.is_warm_up for each in noted.values()):
        return "as the job warmed up"
    looks = (look for each in noted.values() for look in each.looks)
    may_be_ours = any(is_in_hook(each.stack) or each.state == Look.SILENT for each in looks)
    is_unseen = not any(each.looks for each in noted.values())
    is_captured = any(each.is_captured for each in noted.values())
    return "because of a capture" if is_captured and (may_be_ours or is_unseen) else None


def _judge(job: Job, noted: _Noted, usual: Collection[Place]) -> _Stall:
    looks = {each: _midway_looks(pause) for each, pause in noted.items() if pause.looks}
    seen = [Sighting(each, some[0]) for each, some in looks.items()]
    blame = _blame(job, noted, seen, usual)
    meters = {each: _meter(each, pause) for each, pause in noted.items()}
    if _is_joint_work(job, noted, looks, blame, usual):
        blame = joint_work([Sighting(each, look) for each, some in looks.items() for look in some])
    elif not blame.culprits and 0 < sum(map(bool, meters.values())) < len(job.members):
        known = {each.process: each for each in seen}
        metered = [known.get(each) or Sighting(each, None) for each in noted if meters[each]]
        blame = Blame(Cause.LATE, metered)
    elif blame.cause is Cause.ABSENT and not blame.awaited_absent <= job.absent:
        blame = Blame(Cause.UNKNOWN)
    own = [each.process for each in blame.culprits if each.process in noted] or list(noted)
    pause = noted[own[0]]
    place = Counter(noted[each].place for each in own).most_common(1)[0][0]
    cost_ns = pause.end_at_ns - pause.start_at_ns - pause.usual_ns
    return _Stall(pause.step, cost_ns, place, explain(blame, seen, is_past=True), meters[own[0]])


def _midway_looks(pause: Pause) -> list[Look]:
    """The looks from before the ranks may have moved on to the step's rest, or else the first."""
    end_ns = pause.end_at_ns - 2 * pause.usual_ns - _MOVING_ON_NS
    return [each for each in pause.looks if each.at_ns <= end_ns] or pause.looks[:1]


def _blame(job: Job, noted: _Noted, seen: Sequence[Sighting], usual: Collection[Place]) -> Blame:
    others = [each for each in job.members if each not in noted or not noted[each].looks]
    if any(each.waits_in for each in seen):
        # Whoever was not seen may have been what the others waited for.
        unseen = {each.rank for each in others if each.rank is not None}
        return find_blame(seen, job.absent | unseen, usual)
    running = [Sighting(each, None, is_running=True) for each in others if each not in noted]
    return find_blame([*seen, *running], job.absent, usual)


def _is_joint_work(
    job: Job,
    noted: _Noted,
    looks: Mapping[Process, Sequence[Look]],
    blame: Blame,
    usual: Collection[Place],
) -> bool:
    """Whether all ranks were getting on with something together, as in an evaluation.

    At any one moment of that, some happen to wait for others, who are not to be blamed for it.
    """
    if len(looks) < max(2, len(job.members)):
        return False
    # On a busy host some looks are missed, and others get no positions in time.
    with_positions = [[look for look in some if look.groups] for some in looks.values()]
    if repeated := [some for some in with_positions if some[1:]]:
        return all(map(_keeps_moving, repeated))
    if any(with_positions) or not all(some[1:] for some in looks.values()):
        return all(_has_extra_collectives(each, pause) for each, pause in noted.items())
    culprits = {each.process for each in blame.culprits}
    for later in zip(*(some[1:] for some in looks.values()), strict=False):
        again = _blame(job, noted, list(map(Sighting, looks, later)), usual)
        culprits &= {each.process for each in again.culprits}
    return bool(blame.culprits) and not culprits


def _keeps_moving(looks: Sequence[Look]) -> bool:
    """Whether a rank got further in its collectives, and was not seen to stand still for long."""
    at_one_position = [list(some) for _, some in groupby(looks, _position)]
    halts_ns = [some[-1].at_ns - some[0].at_ns for some in at_one_position]
    return len(halts_ns) > 1 and max(halts_ns) < _MIN_HALT_NS


def _position(look: Look) -> int:
    return sum(group.enqueued for group in look.groups)


def _has_extra_collectives(process: Process, pause: Pause) -> bool:
    counts = [each.collectives for each in process.history.steps]
    return bool(counts) and _step_of(process, pause).collectives > 2 * median(counts) + _FEW_EXTRA


def _step_of(process: Process, pause: Pause) -> Steps:
    steps = (each for each in process.history.steps if each.end_at_ns == pause.end_at_ns)
    return next(steps, Steps())


def _meter(process: Process, pause: Pause) -> str | None:
    """Name what the hook has measured to take most of a pause, if anything did."""
    step, most_ns = _step_of(process, pause), (pause.end_at_ns - pause.start_at_ns) / 2
    return next((words for name, words in METERS.items() if getattr(step, name) > most_ns), None)


def _finding(stalls: list[_Stall], span_ns: int) -> Finding:
    worst = max(stalls, key=lambda each: each.cost_ns)
    total_ns, explanation = sum(each.cost_ns for each in stalls), worst.explanation
    mostly = f", mostly {worst.meter}" if worst.meter else ""
    text = f"Step {worst.step} stalled for {format_ns(worst.cost_ns)}{mostly}: {explanation.text}."
    advice = explanation.advice if worst.place else _IF_BRIEF
    if stalls[1:]:
        share = f"{total_ns / max(span_ns, total_ns):.1%} of its time"
        times = f"{len(stalls):,} times{' at the same place' if worst.place else ''}"
        text = (
            f"The job stalled {times}, for {format_ns(total_ns)} in all or {share}; "
            f"longest in step {worst.step}, for {format_ns(worst.cost_ns)}{mostly}: "
            f"{explanation.text}."
        )
        advice = _IF_RECURRING if worst.place else advice
    return Finding(
        kind="stall",
        sources=distinct(name for each in [worst, *stalls] for name in each.explanation.sources),
        cost_ms=round(total_ns / 1e6, 1),
        steps=sorted(each.step for each in stalls)[-_MAX_STEPS:],
        where=explanation.where,
        text=text,
        advice=advice,
    )
