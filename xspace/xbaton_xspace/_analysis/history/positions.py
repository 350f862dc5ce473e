"""Who waits for whom, by the ranks' positions in their process groups."""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from xbaton_xspace._analysis.history.sightings import Sighting
from xbaton_xspace._analysis.reduce.history.looks import Position

_MAX_MEMBERS = 1 << 20

NOBODY = frozenset[int]()


class Wait(NamedTuple):
    """A collective or a transfer that is pending. All who wait in one collective share this."""

    awaited: frozenset[int]
    """The ranks that have not reached it."""
    is_completed: bool = False
    """Another member is past it."""
    lacks_only_absent: bool = False
    """It is a collective, which all members that gave a history have reached."""


class Positions:
    def __init__(self, ranks: Mapping[int, Sighting], absent: set[int]) -> None:
        self._ranks, self._absent = ranks, absent
        self._reporters: dict[str, list[int]] = defaultdict(list)
        for rank, each in ranks.items():
            for name in each.groups:
                self._reporters[name].append(rank)
        self._rosters: dict[tuple[object, ...], _Roster] = {}
        self._waits: dict[tuple[str, int], Wait] = {}

    def wait_of(self, waiter: Sighting, group: Position) -> Wait:
        """Describe the oldest operation that a rank has pending in a group."""
        if (first := group.pending[0]).is_transfer:
            if first.peer is None or self._has_transfer(first.peer, group, waiter):
                return Wait(NOBODY)
            return Wait(frozenset([first.peer]))
        if not (wait := self._waits.get(key := (group.name, first.number))):
            wait = self._waits[key] = self._roster(group).wait_in(first.number)
        return wait

    def _has_transfer(self, rank: int, group: Position, partner: Sighting) -> bool:
        theirs = self._ranks[rank].groups.get(group.name) if rank in self._ranks else None
        pending = theirs.pending if theirs else ()
        return any(each.is_transfer and each.peer == partner.process.rank for each in pending)

    def _roster(self, group: Position) -> "_Roster":
        name, spans = group.name, group.members
        if (key := (name, spans)) not in self._rosters:
            members = {*_listed(spans), *self._reporters[name]}
            groups = {it: seen.groups.get(name) for it in members if (seen := self._ranks.get(it))}
            self._rosters[key] = _Roster(members, groups, self._absent)
        return self._rosters[key]


def _listed(spans: Sequence[tuple[int, int, int]]) -> Iterable[int]:
    for first, count, stride in spans:
        yield from (first + stride * index for index in range(min(count, _MAX_MEMBERS)))


class _Roster:
    """The members of one process group, in the order of how far they have got.

    Gloo gives each waiter a number of its own. Going through the members for each of those would
    take the square of the group's size.
    """

    def __init__(
        self, members: set[int], groups: Mapping[int, Position | None], absent: set[int]
    ) -> None:
        known = {rank: group for rank, group in groups.items() if group}
        numbered = {rank: it for rank, it in known.items() if not it.is_numbered_apart}
        self._absent, self._unknown = absent, members - known.keys()
        self._idle = [rank for rank in known.keys() - numbered.keys() if not known[rank].pending]
        self._enqueued = sorted((it.enqueued, rank) for rank, it in numbered.items())
        self._completed = max((it.completed for it in numbered.values()), default=None)
        self._waits: dict[tuple[int, bool], Wait] = {}

    def wait_in(self, number: int) -> Wait:
        behind = bisect_left(self._enqueued, (number,))
        is_passed = self._completed is not None and self._completed >= number
        if (behind, is_passed) not in self._waits:
            missing = {*self._idle, *(rank for _, rank in self._enqueued[:behind])}
            # A broadcast's root may complete before all have come.
            is_completed = is_passed and not missing
            awaited = frozenset(() if is_completed else missing | self._unknown)
            self._waits[behind, is_passed] = Wait(awaited, is_completed, awaited <= self._absent)
        return self._waits[behind, is_passed]
