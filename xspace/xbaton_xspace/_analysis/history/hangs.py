"""Deciding whether a job makes no progress now, and who is at fault."""

from collections import Counter
from collections.abc import Callable, Container, Sequence
from dataclasses import dataclass, replace

from xbaton_core.history.endings import describe_ending, is_normal
from xbaton_core.text import format_ns
from xbaton_xspace._analysis.history.explaining import Explanation, explain
from xbaton_xspace._analysis.history.jobs import Job, Process, ranks_of
from xbaton_xspace._analysis.history.sightings import Sighting, see_now, sighted
from xbaton_xspace._analysis.history.stepless import still_since_ns
from xbaton_xspace._analysis.history.waiting import Blame, Cause, find_blame, joint_work
from xbaton_xspace._analysis.report import Finding, Place

# A rank that was only waiting, and died after this long, was ended by a timeout or a watchdog.
MIN_WATCHDOG_NS = 5 * 10**9

DeadLinks = Callable[[Sequence[Process], int], list[tuple[str, list[str]]]]
"""Gives the links of these processes' hosts that failed since an instant, and who uses each."""


@dataclass(frozen=True, slots=True)
class Standstill:
    """A pause that has not ended, or that lasted until the job's end."""

    finding: Finding
    start_ns: int
    sightings: list[Sighting]
    blame: Blame
    waiting: list[Sighting]
    is_usual: bool
    """The job has paused there before, and for not much less time."""


def find_standstill(job: Job, dead_links: DeadLinks) -> Standstill | None:
    paused = [each for each in job.members if each.history.open_pause]
    is_over = all(each.ended_ns for each in job.members)
    if not is_over:
        paused = [each for each in paused if not each.ended_ns]
    pauses = [pause for each in paused if (pause := each.history.open_pause)]
    start_ns = min((each.start_ns for each in pauses), default=0)
    start_ns = start_ns or still_since_ns([each for each in job.members if not each.ended_ns])
    if not start_ns:
        return None
    sightings = [
        _last_seen(each) if is_over or _gave_up(each) else see_now(each) for each in job.members
    ]
    if any(each.scene.is_in_hook for each in sightings if each.scene):
        return None  # A capture is starting or stopping its profiler.
    end_ns = min(each.ended_ns if is_over else each.taken_ns for each in paused or job.members)
    usual = job.usual_places
    if not is_over and _is_winding_up(sightings, usual):
        return _winding_up(sightings, start_ns, end_ns)
    if sightings[1:] and not is_over and _is_working(sightings):
        blame = joint_work(job.members[0], (each.scene for each in sightings))
    else:
        blame = find_blame(sightings, job.absent, usual)
    explanation = _with_dead_links(
        explain(blame, sightings, is_past=is_over), blame, start_ns, dead_links
    )
    own = [pause for each in blame.culprits if (pause := each.process.history.open_pause)] or pauses
    step = Counter(pause.step for pause in own).most_common(1)[0][0] if own else None
    is_usual = bool(own) and all(end_ns - p.start_ns <= p.allowed_ns for p in own)
    is_working = not is_over and _is_working(blame.culprits or sightings)
    length, in_step = format_ns(end_ns - start_ns), "" if step is None else f" in step {step}"
    if is_usual or is_working:
        how = "as it has been before" if is_usual else "though it is at work"
        opening = f"The job {'was' if is_over else 'has been'} paused for {length}{in_step}, {how}"
    elif is_over:
        opening = f"The job hung for {length}{in_step} before it ended"
    else:
        opening = f"The job has hung for {'' if pauses else 'at least '}{length}{in_step}"
    finding = Finding(
        kind="stall" if is_usual or is_working else "hang",
        sources=explanation.sources,
        cost_ms=round((end_ns - start_ns - min((p.usual_ns for p in own), default=0)) / 1e6, 1),
        steps=[] if step is None else [step],
        where=explanation.where,
        text=f"{opening}: {explanation.text}{'' if is_over else _since_ended(job)}.",
        advice=explanation.advice,
    )
    return Standstill(finding, start_ns, sightings, blame, explanation.waiting, is_usual)


def _gave_up(process: Process) -> bool:
    """Whether it was ended in a long pause, as by a timeout. Where it was then still counts."""
    pause = process.history.open_pause
    is_long = pause is not None and process.ended_ns - pause.start_ns >= MIN_WATCHDOG_NS
    return is_long and not is_normal(process.history.ending)


def _since_ended(job: Job) -> str:
    if not (ended := list(filter(_gave_up, job.members))):
        return ""
    first = min(ended, key=lambda each: each.ended_ns)
    return f"; then {ranks_of([first])} {describe_ending(first.history.ending)}"


def _is_winding_up(sightings: Sequence[Sighting], usual: Container[Place]) -> bool:
    """Whether some ranks have finished, and the rest have left the loop and wait for nobody."""
    ended = [each.process.history for each in sightings if each.has_ended]
    rest = [each for each in sightings if not each.has_ended]

    def may_wait(each: Sighting) -> bool:
        """Without collective positions, a wait may show only as a place in the usual step."""
        return (
            bool(each.waits_in) or not each.places or (each.places[0] in usual and not each.groups)
        )

    return (
        bool(ended)
        and all(is_normal(each.ending) for each in ended)
        and max(each.process.history.step for each in rest) <= min(each.step for each in ended)
        and not any(map(may_wait, rest))
    )


def _winding_up(sightings: list[Sighting], start_ns: int, end_ns: int) -> Standstill:
    rest = [each for each in sightings if not each.has_ended]
    blame, step = Blame(Cause.LATE, rest), rest[0].process.history.step
    found = explain(blame, rest)
    done = ranks_of([each.process for each in sightings if each.has_ended])
    text = f"The job has been finishing for {format_ns(end_ns - start_ns)}: {done} exited"
    advice = "If that is a last save or upload, there is nothing to do."
    cost_ms = round((end_ns - start_ns) / 1e6, 1)
    finding = Finding(
        "stall", found.sources, cost_ms, [step], found.where, f"{text}, and {found.text}.", advice
    )
    return Standstill(finding, start_ns, sightings, blame, [], is_usual=True)


def _last_seen(process: Process) -> Sighting:
    """For a process that has ended."""
    history = process.history
    return sighted(process, history.look) if history.open_pause else see_now(process)


def _is_working(sightings: Sequence[Sighting]) -> bool:
    """Whether those who hold the job up are getting on with something, such as an evaluation."""
    return all(
        (pause := each.process.history.open_pause) and pause.is_at_work and not each.is_disabled
        for each in sightings
    )


def _with_dead_links(
    explanation: Explanation, blame: Blame, start_ns: int, dead_links: DeadLinks
) -> Explanation:
    if blame.cause not in (Cause.NETWORK, Cause.DEVICE):
        return explanation
    failures = dead_links([each.process for each in blame.culprits or blame.involved], start_ns)
    if not failures:
        return explanation
    sources = explanation.sources or [name for _, names in failures for name in names]
    text = f"{explanation.text}: {', and '.join(phrase for phrase, _ in failures[:3])}"
    return replace(explanation, sources=list(dict.fromkeys(sources)), text=text)
