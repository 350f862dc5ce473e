"""Finding who holds a job up, by following who waits for whom.

The rank that others wait for in one process group may only be waiting in another. So we draw an
edge from each rank with a pending collective to the members that have not reached it. A rank with
edges in and none out is at fault. If the edges form a cycle, ranks have ordered their collectives
differently. If there are none, all have arrived, and the fault is a device's or the network's.

Only PyTorch tells its positions. For other jobs, and for waits that it does not record, the stacks
decide: at fault is who is not in a call that waits, or is somewhere unusual, or somewhere else
than most.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Container, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from enum import Enum, auto

from xbaton_core.history.stacks import shared_frames
from xbaton_core.text import distinct
from xbaton_protos.history_pb2 import Look
from xbaton_xspace._analysis.history.jobs import Process
from xbaton_xspace._analysis.history.positions import NOBODY, Positions, Wait
from xbaton_xspace._analysis.history.scenes import Scene
from xbaton_xspace._analysis.history.sightings import Sighting
from xbaton_xspace._analysis.reduce.history.looks import Pending
from xbaton_xspace._analysis.report import Place

# The collectives whose inputs must be the same on every member.
_SYMMETRIC = ("all_reduce", "allreduce", "broadcast", "reduce", "all_gather_base", "barrier")

_Waits = Mapping[Sighting, Sequence[Wait]]
"""For each rank that waits, one for each of its busy groups."""


class Cause(Enum):
    LATE = auto()
    """The culprits have not come to where the others wait."""
    DEVICE = auto()
    """The culprits have not completed a collective that other members have."""
    MISMATCH = auto()
    CYCLE = auto()
    NETWORK = auto()
    ABSENT = auto()
    """Those who are waited for gave no history."""
    ODD = auto()
    """Nothing shows who waits, but the culprits are somewhere else than the rest."""
    ALL = auto()
    """All are in code of their own."""
    WORK = auto()
    """All are getting on with something together, such as an evaluation."""
    UNKNOWN = auto()


@dataclass(frozen=True, slots=True)
class Blame:
    cause: Cause
    culprits: list[Sighting] = field(default_factory=list)
    involved: list[Sighting] = field(default_factory=list)
    """For a mismatch, a cycle or the network: the members of the collectives concerned.

    For ALL and WORK: those whose places stand for everyone's.
    """
    awaited_absent: set[int] = field(default_factory=set)
    """The ranks without a history that others wait for."""
    absent_culprits: set[int] = field(default_factory=set)


def find_blame(
    sightings: Sequence[Sighting],
    absent: set[int],
    usual_places: Container[Place] = (),
    running: int = 0,
) -> Blame:
    """`absent` are the job's other ranks, and `usual_places` where it spends its ordinary steps.

    `running` counts further processes, which went on making steps and were not looked at.
    """
    by_position = blame_positions(sightings, absent)
    # A rank can be stuck in its own code while a collective that it did not wait for is pending.
    if by_position and by_position.cause not in (Cause.CYCLE, Cause.NETWORK):
        return by_position
    by_stack = _blame_stacks(sightings, len(sightings) + running, absent, usual_places)
    stacks_decide = by_stack.cause is Cause.LATE and any(each.places for each in sightings)
    return by_stack if stacks_decide or not by_position else by_position


def joint_work(process: Process, scenes: Iterable[Scene | None]) -> Blame:
    """Blame nobody, and place the work at the call that all scenes share. `process` is anyone."""
    stacks = [each.look.stack for each in distinct(scenes) if each and each.look.stack]
    scene = Scene(Look(stack=shared_frames(stacks) if stacks else ()), process.history.folder)
    return Blame(Cause.WORK, involved=[Sighting(process, scene)])


def blame_positions(sightings: Sequence[Sighting], absent: set[int]) -> Blame | None:
    """Judge by the collectives alone. Return None if they show nothing."""
    ranks = {rank: each for each in sightings if (rank := each.process.rank) is not None}
    if not (waiting := [each for each in ranks.values() if each.busy_groups]):
        return None
    wait_of = Positions(ranks, absent).wait_of
    waits = {each: [wait_of(each, group) for group in each.busy_groups] for each in waiting}
    # Thousands of ranks wait in the same collective, and share one set of those they wait for.
    awaited_sets = _distinct_sets(wait for some in waits.values() for wait in some)
    awaited = NOBODY.union(*awaited_sets)
    sinks = [
        each
        for rank, each in ranks.items()
        if rank in awaited and not any(wait.awaited for wait in waits.get(each, ()))
    ]
    sinks = [each for each in sinks if not each.is_running] or sinks
    # A rank's later collectives may only be queued behind its first.
    absent = absent & NOBODY.union(*_distinct_sets(some[0] for some in waits.values()))
    if found := _mismatch(waits) or _held_up_by(sinks, waits, absent):
        return found
    if absent:
        alone = NOBODY.union(*(each for each in awaited_sets if len(each) == 1))
        return Blame(Cause.ABSENT, awaited_absent=absent, absent_culprits=absent & alone)
    return _deadlock(sinks, waiting, awaited)


def _deadlock(
    sinks: list[Sighting], waiting: list[Sighting], awaited: frozenset[int]
) -> Blame | None:
    """Judge a job in which no rank that is waited for is free to come."""
    if not all(each.busy_groups for each in sinks):
        return None
    if sinks or not awaited:
        return Blame(Cause.NETWORK, involved=sinks or waiting)
    if not (cycle := [each for each in waiting if each.process.rank in awaited]):
        return None  # Only later collectives wait, and for ranks that gave no history.
    return Blame(Cause.CYCLE, _odd_ones(cycle, lambda each: each.busy_groups[0].name), cycle)


def _distinct_sets(waits: Iterable[Wait]) -> Collection[frozenset[int]]:
    """By identity, since comparing two equal sets takes as long as they are large."""
    return {id(each.awaited): each.awaited for each in waits}.values()


def _held_up_by(sinks: Sequence[Sighting], waits: _Waits, absent: set[int]) -> Blame | None:
    free = [each for each in sinks if not each.busy_groups]
    if late := [each for each in free if each.is_disabled or not each.stack_waits_in]:
        return Blame(Cause.LATE, late, [], absent)
    if behind := [each for each, some in waits.items() if any(it.is_completed for it in some)]:
        return Blame(Cause.DEVICE, behind, [], absent)
    # With nothing pending, a rank waits for its own device, or in an unrecorded transfer.
    late = [each for each in free if each.groups and not _is_in_transfer(each)]
    return Blame(Cause.LATE, late, [], absent) if late else None


def _mismatch(waits: _Waits) -> Blame | None:
    """Find members that have all arrived, but in different collectives."""
    meetings: dict[tuple[str, int], dict[Sighting, Hashable]] = defaultdict(dict)
    for waiter, some in waits.items():
        for group, wait in zip(waiter.busy_groups, some, strict=True):
            if wait.lacks_only_absent:
                first = group.pending[0]
                meetings[group.name, first.number][waiter] = _signature(first, waiter)
                if group.is_numbered_apart:
                    meetings[group.name, -1][waiter] = first.name
    for signatures in meetings.values():
        if len(set(signatures.values())) > 1:
            members = list(signatures)
            return Blame(Cause.MISMATCH, _odd_ones(members, signatures.__getitem__), members)
    return None


def _signature(operation: Pending, waiter: Sighting) -> Hashable:
    if not operation.name:  # NCCL's status has no names, and a CPU runs ahead of all but a barrier.
        return waiter.stack_waits_in == "barrier"
    return operation.name, operation.inputs if operation.name.strip("_") in _SYMMETRIC else ""


def _is_in_transfer(sighting: Sighting) -> bool:
    return any(word in (sighting.stack_waits_in or "") for word in ("send", "recv"))


def _odd_ones(sightings: Sequence[Sighting], key: Callable[[Sighting], Hashable]) -> list[Sighting]:
    """Choose among ranks that disagree: who has skipped a collective, or else the minority.

    In a tie, that is who has gone on to a barrier, as a rank does that has run out of data.
    """
    if skippers := who_skipped(sightings):
        return skippers
    (usual, count), *others = Counter(map(key, sightings)).most_common()
    if others and others[0][1] == count:
        in_barrier = [each for each in sightings if "barrier" in (each.waits_in or "")]
        step = max(each.process.history.step for each in sightings)
        has_gone_on = all(each.process.history.step == step for each in in_barrier)
        return in_barrier if has_gone_on and len(in_barrier) < len(sightings) else []
    return [each for each in sightings if key(each) != usual]


def who_skipped(sightings: Sequence[Sighting]) -> list[Sighting]:
    skippers = [each for each in sightings if each.process.history.skipped_step is not None]
    return skippers if 2 * len(skippers) <= len(sightings) else []


def _blame_stacks(
    sightings: Sequence[Sighting], size: int, absent: set[int], usual_places: Container[Place]
) -> Blame:
    halted = [each for each in sightings if not each.is_running and (each.look or each.has_ended)]
    if not halted:
        return Blame(Cause.UNKNOWN)
    is_free = bool(halted[0].groups) and not halted[0].stack_waits_in
    if size == 1 and (is_free or not absent):
        return Blame(Cause.LATE, halted)
    disabled = [each for each in halted if each.is_disabled]
    if 0 < len(disabled) < size:
        return Blame(Cause.LATE, disabled)
    suspects = [each for each in halted if each.is_disabled or not each.stack_waits_in]
    if not suspects:
        is_known = len(halted) == size
        cause = Cause.ABSENT if absent else Cause.NETWORK if is_known else Cause.UNKNOWN
        return Blame(cause, [], halted, absent, absent if len(absent) == 1 else set())
    # Without positions, as in JAX, a wait is often a native call, which no frame shows. But it is
    # at a usual place.
    unusual: list[Sighting] = []
    if not any(each.groups for each in sightings):
        unusual = [each for each in suspects if not any(p in usual_places for p in each.places[:1])]
    return _narrow_down(suspects, unusual, size)


def _narrow_down(suspects: list[Sighting], unusual: list[Sighting], size: int) -> Blame:
    """Choose among those whose stacks show no wait, in a job of `size` processes."""
    if len(suspects) < size:
        return Blame(Cause.LATE, unusual or suspects)
    (usual, count), *_ = Counter(each.places[:1] for each in suspects).most_common()
    if len(suspects) / 2 < count < len(suspects):
        return Blame(Cause.ODD, [each for each in suspects if each.places[:1] != usual])
    if 0 < len(unusual) <= len(suspects) / 2:
        return Blame(Cause.ODD, unusual)
    return Blame(Cause.ALL, involved=suspects)
