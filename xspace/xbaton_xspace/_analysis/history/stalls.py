"""Finding the pauses that have ended, by laying all ranks' notes of them side by side."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import chain

from xbaton_core.text import distinct, format_ns, number_ranges
from xbaton_xspace._analysis.history.explaining import Explanation, explain
from xbaton_xspace._analysis.history.jobs import Job, Process
from xbaton_xspace._analysis.history.sightings import Sighting, sighted
from xbaton_xspace._analysis.history.waiting import Blame, Cause, find_blame, joint_work
from xbaton_xspace._analysis.reduce.history.pauses import EndedPause
from xbaton_xspace._analysis.report import Finding

_MAX_STEPS = 100
_IF_RECURRING = "If that is a checkpoint or an evaluation, make it rarer, or overlap it with steps."
_IF_BRIEF = "A capture during one shows where the time goes."

_Noted = dict[Process, EndedPause]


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
    for noted in _overlapping(job):
        if excuse := _excuse(noted):
            excused[excuse].append(min(each.step for each in noted.values()))
        else:
            stall = _judge(job, noted)
            by_place[stall.place].append(stall)
    span_ns = max((each.history.pace for each in job.members), key=lambda it: it.runs).span_ns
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
    ended = [(p, each) for each in job.members for p in each.history.pauses]
    noted: _Noted = {}
    end_ns = 0
    for pause, process in sorted(ended, key=lambda pair: pair[0].start_ns):
        overlap_ns = min(end_ns, pause.end_ns) - pause.start_ns + 2 * process.clock_bound_ns
        if noted and (process in noted or overlap_ns < (pause.end_ns - pause.start_ns) / 4):
            yield noted
            noted = {}
        noted[process], end_ns = pause, max(end_ns if noted else 0, pause.end_ns)
    if noted:
        yield noted


def _excuse(noted: _Noted) -> str | None:
    if all(each.is_warm_up for each in noted.values()):
        return "as the job warmed up"
    may_be_ours = any(each.may_be_ours for each in noted.values())
    is_unseen = not any(each.look for each in noted.values())
    is_captured = any(each.is_captured for each in noted.values())
    return "because of a capture" if is_captured and (may_be_ours or is_unseen) else None


def _judge(job: Job, noted: _Noted) -> _Stall:
    looked = {each: pause for each, pause in noted.items() if pause.look}
    seen = [sighted(each, pause.look) for each, pause in looked.items()]
    blame = _blame(job, noted, seen)
    metered = [each for each, pause in noted.items() if pause.meter]
    if _is_joint_work(job, noted, looked, blame):
        later = (each.scene(index) for each in looked for index in looked[each].later_scenes)
        blame = joint_work(seen[0].process, chain((each.scene for each in seen), later))
    elif not blame.culprits and 0 < len(metered) < len(job.members):
        known = {each.process: each for each in seen}
        blame = Blame(Cause.LATE, [known.get(each) or Sighting(each, None) for each in metered])
    elif blame.cause is Cause.ABSENT and not blame.awaited_absent <= job.absent:
        blame = Blame(Cause.UNKNOWN)
    own = [each.process for each in blame.culprits if each.process in noted] or list(noted)
    pause = noted[own[0]]
    place = Counter(noted[each].place for each in own).most_common(1)[0][0]
    cost_ns = pause.end_ns - pause.start_ns - pause.usual_ns
    # The waiters would keep every rank's groups in memory, for each stall.
    explanation = replace(explain(blame, seen, is_past=True), waiting=[])
    return _Stall(pause.step, cost_ns, place, explanation, pause.meter)


def _blame(job: Job, noted: _Noted, seen: Sequence[Sighting]) -> Blame:
    if any(each.waits_in for each in seen):
        # Whoever was not seen may have been what the others waited for.
        unseen = job.ranks.difference(each.process.rank for each in seen)
        return find_blame(seen, job.absent | unseen, job.usual_places)
    # A rank without a note of the pause went on only if its history goes back that far.
    pause = next(iter(noted.values()))
    unknown = job.unknown_at((pause.start_ns + pause.end_ns) // 2) - {it.rank for it in noted}
    running = sum(each not in noted and each.rank not in unknown for each in job.members)
    return find_blame(seen, unknown, job.usual_places, running=running)


def _is_joint_work(job: Job, noted: _Noted, looked: _Noted, blame: Blame) -> bool:
    """Whether all ranks were getting on with something together, as in an evaluation.

    At any one moment of that, some happen to wait for others, who are not to be blamed for it.
    """
    if len(looked) < max(2, len(job.members)):
        return False
    pauses = looked.values()
    # On a busy host some looks are missed, and others get no positions in time.
    if moves := [each.keeps_moving for each in pauses if each.keeps_moving is not None]:
        return all(moves)
    if any(each.has_positions or not each.later_scenes for each in pauses):
        return all(each.has_extra_collectives for each in pauses)
    culprits = {each.process for each in blame.culprits}
    for later in zip(*(each.later_scenes for each in pauses), strict=False):
        seen = [Sighting(it, it.scene(index)) for it, index in zip(looked, later, strict=True)]
        culprits &= {each.process for each in _blame(job, noted, seen).culprits}
    return bool(blame.culprits) and not culprits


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
