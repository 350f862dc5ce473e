"""Finding the pauses that have ended, by laying all ranks' notes of them side by side."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterator
from dataclasses import dataclass

from xbaton_core.history.stacks import is_in_hook
from xbaton_core.text import distinct, format_ns, number_ranges
from xbaton_protos.history_pb2 import Look, Pause, Steps
from xbaton_xspace._analysis.history.explaining import Explanation, explain
from xbaton_xspace._analysis.history.hangs import usual_places
from xbaton_xspace._analysis.history.jobs import Job, Process
from xbaton_xspace._analysis.history.sightings import Sighting
from xbaton_xspace._analysis.history.waiting import Blame, Cause, find_blame
from xbaton_xspace._analysis.report import Finding, Place

METERS = {
    "loader_ns": "in the data loader",
    "gc_ns": "in garbage collection",
    "compile_ns": "in compilation",
}
_MAX_STEPS = 100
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
    return [_finding(stalls, span_ns) for stalls in by_place.values()], notes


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
    # The first look is furthest from the pause's end, at which the ranks move on.
    seen = [Sighting(each, pause.looks[0]) for each, pause in noted.items() if pause.looks]
    others = [each for each in job.members if each not in noted or not noted[each].looks]
    running = [Sighting(each, None, is_running=True) for each in others if each not in noted]
    unseen = {each.rank for each in others if each.rank is not None}
    is_waited_for = any(each.waits_in for each in seen)
    if is_waited_for:  # Whoever was not seen may have been what the others waited for.
        blame = find_blame(seen, job.absent | unseen, usual)
    else:
        blame = find_blame([*seen, *running], job.absent, usual)
    meters = {each: _meter(each, pause) for each, pause in noted.items()}
    if not blame.culprits and 0 < sum(map(bool, meters.values())) < len(job.members):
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


def _meter(process: Process, pause: Pause) -> str | None:
    """Name what the hook has measured to take most of a pause, if anything did."""
    steps = (each for each in process.history.steps if each.end_at_ns == pause.end_at_ns)
    step = next(steps, Steps())
    most_ns = (pause.end_at_ns - pause.start_at_ns) / 2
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
        steps=[each.step for each in stalls[-_MAX_STEPS:]],
        where=explanation.where,
        text=text,
        advice=advice,
    )
