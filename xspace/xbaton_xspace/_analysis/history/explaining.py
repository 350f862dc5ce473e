"""Putting the blame for a pause into words."""

from collections.abc import Sequence
from dataclasses import dataclass

from xbaton_core.text import distinct, printable
from xbaton_protos.history_pb2 import Look
from xbaton_xspace._analysis.history.jobs import agree, describe_ranks, names_of, ranks_of
from xbaton_xspace._analysis.history.sightings import Sighting, doing, sort_by_words
from xbaton_xspace._analysis.history.waiting import Blame, Cause
from xbaton_xspace._analysis.report import Place

_MAX_CLAUSES = 3
_MAX_PLACES = 8

_SAME_ORDER = (
    "Every rank must make the same collectives in the same order. Look for one under a condition "
    "that differs between ranks, or for ranks that get different numbers of batches."
)
_ADVICE = {
    Cause.DEVICE: "Check that GPU with `nvidia-smi` and for Xid errors in `dmesg`.",
    Cause.MISMATCH: _SAME_ORDER,
    Cause.CYCLE: _SAME_ORDER,
    Cause.NETWORK: "Check these hosts' links and devices, and run with NCCL_DEBUG=WARN.",
    Cause.ABSENT: "Check whether their hosts are up, and include them if they are.",
    Cause.ALL: "Look at what they share, such as storage.",
    Cause.WORK: "If that is an evaluation, it is no fault.",
    Cause.UNKNOWN: "`xbaton capture` records what the ranks do, op by op.",
}
_CLASHES = {
    Cause.MISMATCH: "their collectives do not match",
    Cause.CYCLE: "they wait for each other",
}
_LOOK_THERE = "Look at what that line waits for, or why it takes so long."


@dataclass(frozen=True, slots=True)
class Explanation:
    sources: list[str]
    where: list[Place]
    text: str
    """A clause, without a full stop."""
    advice: str
    waiting: list[Sighting]


def explain(blame: Blame, sightings: Sequence[Sighting], *, is_past: bool = False) -> Explanation:
    culprits, cause = blame.culprits, blame.cause
    halted = [each for each in sightings if not (each.is_running or each.has_ended) and each.look]
    waiting = [each for each in _without(halted, culprits) if culprits or each.waits_in]
    waiting = [] if cause is Cause.WORK else waiting
    clauses = _clauses(blame, halted, waiting, is_past=is_past)
    sources = [each.process.name for each in culprits]
    sources += (f"rank{rank}" for rank in sorted(blame.absent_culprits))
    placed = culprits or (blame.involved if cause in (Cause.ALL, Cause.WORK) else [])
    return Explanation(sources, places_of(placed), clauses, _advice(blame), waiting)


def places_of(sightings: Sequence[Sighting]) -> list[Place]:
    """Each one's innermost place or, if they share that, the callers of the first too."""
    stacks = [it.places for it in distinct(each.scene for each in sightings) if it and it.places]
    innermost = distinct(places[0] for places in stacks)
    return (innermost if len(innermost) != 1 else distinct(stacks[0]))[:_MAX_PLACES]


def _without(sightings: Sequence[Sighting], others: Sequence[Sighting]) -> list[Sighting]:
    left_out = set(others)
    return [each for each in sightings if each not in left_out]


def _clauses(
    blame: Blame, halted: Sequence[Sighting], waiting: Sequence[Sighting], *, is_past: bool
) -> str:
    def who(some: Sequence[Sighting], *, is_waiting: bool, by_name: bool = False) -> str:
        return _who_does_what(some, is_waiting=is_waiting, by_name=by_name, is_past=is_past)

    culprits, waits = blame.culprits, who(waiting, is_waiting=True)
    match blame.cause:
        case Cause.LATE | Cause.ODD:
            text = who(culprits, is_waiting=False, by_name=True) + _skipping(culprits)
            text += f", while {waits}" if waits else ""
        case Cause.DEVICE:
            names = names_of([each.process for each in culprits])
            device = agree(culprits, "its device is", "their devices are")
            text = f"{names} did not complete a collective that other ranks did, so {device} stuck"
            text += f"; {waits}" if waits else ""
        case Cause.MISMATCH | Cause.CYCLE:
            rest = _without(blame.involved, culprits)
            sides = (
                _sides(culprits, by_name=True) + _skipping(culprits),
                _sides(rest, by_name=False),
            )
            text = f"{', but '.join(filter(None, sides))}, so {_CLASHES[blame.cause]}"
        case Cause.NETWORK:
            text = who(blame.involved, is_waiting=True)
            text += ", and none is missing, which points to a device or the network"
        case Cause.ABSENT:
            absent = describe_ranks(blame.awaited_absent)
            text = f"{waits}, and nothing is known of {absent}, which would have to join"
        case Cause.ALL:
            text = who(halted, is_waiting=False)
        case Cause.WORK:
            text = f"all ranks {doing(blame.involved * 2, is_waiting=False, is_past=is_past)}"
            text += ", and none held the others up" if is_past else ", and none holds the others up"
        case Cause.UNKNOWN:
            text = "too few stacks were taken in time to say why"
    return text


def _who_does_what(
    some: Sequence[Sighting], *, is_waiting: bool, by_name: bool, is_past: bool
) -> str:
    alike = sort_by_words(some, lambda each: doing([each], is_waiting=is_waiting))
    ordered = sorted(alike.values(), key=len, reverse=True)
    name = names_of if by_name else ranks_of
    clauses = [
        f"{name([s.process for s in each])} {doing(each, is_waiting=is_waiting, is_past=is_past)}"
        for each in ordered[:_MAX_CLAUSES]
    ]
    if rest := [each.process for others in ordered[_MAX_CLAUSES:] for each in others]:
        clauses.append(f"{name(rest)} elsewhere")
    return " and ".join(filter(None, ["; ".join(clauses[:-1]), *clauses[-1:]]))


def _sides(some: Sequence[Sighting], *, by_name: bool) -> str:
    """Say in which collective each is, with its inputs and the line that called it."""
    alike: dict[str, list[Sighting]] = {}
    for each in some:
        inputs = printable(each.busy_groups[0].pending[0].inputs)
        call = f"{each.waits_in}{f' of {inputs}' if inputs else ''}"
        alike.setdefault(" from ".join([call, *map(str, each.places[:1])]), []).append(each)
    name = names_of if by_name else ranks_of
    return " and ".join(
        f"{name([s.process for s in each])} {agree(each, 'is', 'are')} in {call}"
        for call, each in list(alike.items())[:_MAX_CLAUSES]
    )


def _skipping(culprits: Sequence[Sighting]) -> str:
    steps = [each.process.history.skipped_step for each in culprits]
    if not steps or None in steps:
        return ""
    return f" ({agree(culprits, 'it', 'they')} left out a collective in step {steps[0]})"


def _advice(blame: Blame) -> str:
    for each in blame.culprits[:1]:
        if each.has_ended:
            return "Check that all ranks get the same number of batches, and that rank's log."
        if each.look and each.look.state == Look.STOPPED:
            pid = each.process.history.pid
            return f"Find what stopped it; `kill -CONT {pid}` on its host resumes it."
        if blame.cause is Cause.LATE and each.look and each.look.why_no_stack:
            return f"Its line is not known: {printable(each.look.why_no_stack)}."
        if blame.cause is Cause.LATE and not each.places:
            return "`xbaton diagnose` or py-spy shows its line while the job is still up."
    if blame.cause is Cause.ALL and len({each.places[:1] for each in blame.involved}) > 1:
        return "Nothing shows which of them only waits. See which line needs the other ranks."
    return _ADVICE.get(blame.cause, _LOOK_THERE)
