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
from collections.abc import Callable, Collection, Hashable, Iterable, Sequence
from dataclasses import dataclass, field
from enum import Enum, auto

from xbaton_core.history.stacks import shared_frames
from xbaton_protos.history_pb2 import Group, Look, Operation
from xbaton_xspace._analysis.history.sightings import Sighting
from xbaton_xspace._analysis.report import Place

# The collectives whose inputs must be the same on every member.
_SYMMETRIC = ("all_reduce", "allreduce", "broadcast", "reduce", "all_gather_base", "barrier")
_MAX_MEMBERS = 1 << 20
_NOBODY = frozenset[int]()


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
    sightings: Sequence[Sighting], absent: set[int], usual_places: Collection[Place] = ()
) -> Blame:
    """`absent` are the job's other ranks, and `usual_places` where it spends its ordinary steps."""
    by_position = blame_positions(sightings, absent)
    by_stack = _blame_stacks(sightings, absent, usual_places)
    # A rank can be stuck in its own code while a collective that it did not wait for is pending.
    is_unsure = not by_position or by_position.cause in (Cause.CYCLE, Cause.NETWORK)
    stacks_decide = is_unsure and by_stack.cause is Cause.LATE and any(s.places for s in sightings)
    return by_stack if stacks_decide or not by_position else by_position


def joint_work(sightings: Sequence[Sighting]) -> Blame:
    """Blame nobody, and place the work at the call within which all were seen."""
    stacks = [each.look.stack for each in sightings if each.look and each.look.stack]
    look = Look(stack=shared_frames(stacks) if stacks else ())
    return Blame(Cause.WORK, involved=[Sighting(sightings[0].process, look)])


def blame_positions(sightings: Sequence[Sighting], absent: set[int]) -> Blame | None:
    """Judge by the collectives alone. Return None if they show nothing."""
    return _Positions(sightings, absent).blame()


class _Positions:
    def __init__(self, sightings: Sequence[Sighting], absent: set[int]) -> None:
        self._absent = absent
        self._ranks = {s.process.rank: s for s in sightings if s.process.rank is not None}
        self._waiting = [each for each in self._ranks.values() if each.busy_groups]
        self._reporters: dict[str, list[int]] = defaultdict(list)
        for rank, each in self._ranks.items():
            for name in each.groups:
                self._reporters[name].append(rank)
        self._known: dict[tuple[str, int], tuple[frozenset[int], bool]] = {}

    def blame(self) -> Blame | None:
        if not self._waiting:
            return None
        # Thousands of ranks wait in the same collective, and share one set of those they wait for.
        edges = {s: {self._awaited(s, g) for g in s.busy_groups} - {_NOBODY} for s in self._waiting}
        awaited_sets = set[frozenset[int]]().union(*edges.values())
        awaited = _NOBODY.union(*awaited_sets)
        sinks = [s for rank, s in self._ranks.items() if rank in awaited and not edges.get(s)]
        sinks = [each for each in sinks if not each.is_running] or sinks
        # A rank's later collectives may only be queued behind its first.
        firsts = {self._awaited(each, each.busy_groups[0]) for each in self._waiting}
        absent = self._absent.intersection(_NOBODY.union(*firsts))
        if found := self._mismatch() or self._held_up_by(sinks, absent):
            return found
        if absent:
            alone = _NOBODY.union(*(each for each in awaited_sets if len(each) == 1))
            return Blame(Cause.ABSENT, awaited_absent=absent, absent_culprits=absent & alone)
        if not all(each.busy_groups for each in sinks):
            return None
        if sinks or not awaited:
            return Blame(Cause.NETWORK, involved=sinks or self._waiting)
        cycle = [each for each in self._waiting if each.process.rank in awaited]
        return Blame(Cause.CYCLE, _odd_ones(cycle, lambda s: s.busy_groups[0].name), cycle)

    def _held_up_by(self, sinks: Sequence[Sighting], absent: set[int]) -> Blame | None:
        free = [each for each in sinks if not each.busy_groups]
        choices = (
            (Cause.LATE, [each for each in free if each.is_disabled or not each.stack_waits_in]),
            (Cause.DEVICE, list(filter(self._is_left_behind, self._waiting))),
            # With nothing pending, a rank waits for its own device, or in an unrecorded transfer.
            (Cause.LATE, [each for each in free if each.groups and not _is_in_transfer(each)]),
        )
        return next((Blame(cause, some, [], absent) for cause, some in choices if some), None)

    def _awaited(self, waiter: Sighting, group: Group) -> frozenset[int]:
        if not (first := group.pending[0]).is_transfer:
            return self._progress(group)[0]
        is_met = not first.HasField("peer") or self._has_transfer(first.peer, group, waiter)
        return _NOBODY if is_met else frozenset([first.peer])

    def _has_transfer(self, rank: int, group: Group, partner: Sighting) -> bool:
        theirs = self._ranks[rank].groups.get(group.name) if rank in self._ranks else None
        pending = theirs.pending if theirs else ()
        return any(each.is_transfer and each.peer == partner.process.rank for each in pending)

    def _members(self, group: Group) -> Iterable[int]:
        listed = (
            each.first + each.stride * index
            for each in group.members
            for index in range(min(each.count, _MAX_MEMBERS))
        )
        return {*listed, *self._reporters[group.name]}

    def _progress(self, group: Group) -> tuple[frozenset[int], bool]:
        """Who has not reached a group's oldest pending collective, and whether any is past it."""
        number = group.pending[0].number
        if (key := (group.name, number)) not in self._known:
            missing, unknown, is_completed = set(), set(), False
            for rank in self._members(group):
                member = self._ranks.get(rank)
                if not (member and (theirs := member.groups.get(group.name))):
                    unknown.add(rank)
                elif theirs.is_numbered_apart:
                    missing.update([] if theirs.pending else [rank])
                else:
                    missing.update([rank] if theirs.enqueued < number else [])
                    is_completed |= theirs.completed >= number
            is_completed &= not missing  # A broadcast's root may complete before all have come.
            self._known[key] = frozenset(() if is_completed else missing | unknown), is_completed
        return self._known[key]

    def _is_left_behind(self, waiter: Sighting) -> bool:
        collectives = (each for each in waiter.busy_groups if not each.pending[0].is_transfer)
        return any(self._progress(group)[1] for group in collectives)

    def _mismatch(self) -> Blame | None:
        """Find members that have all arrived, but in different collectives."""
        meetings: dict[tuple[str, int], dict[Sighting, Hashable]] = defaultdict(dict)
        for waiter in self._waiting:
            for group in waiter.busy_groups:
                first = group.pending[0]
                if not (first.is_transfer or self._progress(group)[0] - self._absent):
                    meetings[group.name, first.number][waiter] = _signature(first, waiter)
                    if group.is_numbered_apart:
                        meetings[group.name, -1][waiter] = first.name
        for signatures in meetings.values():
            if len(set(signatures.values())) > 1:
                members = list(signatures)
                return Blame(Cause.MISMATCH, _odd_ones(members, signatures.__getitem__), members)
        return None


def _signature(operation: Operation, waiter: Sighting) -> Hashable:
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
    skippers = [each for each in sightings if each.process.skipped_step is not None]
    return skippers if 2 * len(skippers) <= len(sightings) else []


def _blame_stacks(
    sightings: Sequence[Sighting], absent: set[int], usual_places: Collection[Place]
) -> Blame:
    halted = [each for each in sightings if not each.is_running and (each.look or each.has_ended)]
    if not halted:
        return Blame(Cause.UNKNOWN)
    is_free = bool(halted[0].groups) and not halted[0].stack_waits_in
    if len(sightings) == 1 and (is_free or not absent):
        return Blame(Cause.LATE, halted)
    disabled = [each for each in halted if each.is_disabled]
    if 0 < len(disabled) < len(sightings):
        return Blame(Cause.LATE, disabled)
    suspects = [each for each in halted if each.is_disabled or not each.stack_waits_in]
    if not suspects:
        is_known = len(halted) == len(sightings)
        cause = Cause.ABSENT if absent else Cause.NETWORK if is_known else Cause.UNKNOWN
        return Blame(cause, [], halted, absent, absent if len(absent) == 1 else set())
    return _narrow_down(suspects, sightings, usual_places)


def _narrow_down(
    suspects: list[Sighting], sightings: Sequence[Sighting], usual_places: Collection[Place]
) -> Blame:
    """Choose among those whose stacks show no wait."""
    # In JAX a wait is often a native call, which no frame shows. But it is at a usual place.
    unusual = [each for each in suspects if not set(each.places[:1]).intersection(usual_places)]
    shows_all_waits = any(each.groups for each in sightings)
    if len(suspects) < len(sightings):
        return Blame(Cause.LATE, suspects if shows_all_waits else unusual or suspects)
    (usual, count), *_ = Counter(tuple(each.places[:1]) for each in suspects).most_common()
    if len(suspects) / 2 < count < len(suspects):
        return Blame(Cause.ODD, [each for each in suspects if tuple(each.places[:1]) != usual])
    if 0 < len(unusual) <= len(suspects) / 2 and not shows_all_waits:
        return Blame(Cause.ODD, unusual)
    return Blame(Cause.ALL, involved=suspects)
