"""Which groups a replica should take, and which it should give up. It does no I/O.

Nobody hands groups out. Each replica applies these rules to the same roster and does its own part,
and the database refuses a second owner. A group moves in two steps: its owner gives it up at a
quiet moment, and the replica with the least load takes it.
"""

from collections.abc import Collection, Iterable

from xbaton._daemon.share import LEAD, Roster

# A group moves only if the loads differ by this share, so that a few pods more or less move none.
_TOLERANCE = 0.1


def to_take(roster: Roster, replica_id: int) -> list[str]:
    """The groups without an owner that fall to this replica."""
    return [group for group, heir in _Loads(roster).heirs.items() if heir == replica_id]


def to_shed(roster: Roster, replica_id: int) -> list[str]:
    """The groups that this replica must give up: it no longer has them, or is about to exit."""
    replica = roster.replicas[replica_id]
    return [
        group
        for group in sorted(roster.groups_of(replica_id))
        if not replica.knows(group) or (replica.is_draining and roster.candidates(group))
    ]


def to_spare(roster: Roster, replica_id: int, busy: Collection[str] = ()) -> list[str]:
    """The groups to give up for the sake of balance. Those that are `busy` stay."""
    loads, spared = _Loads(roster), []
    load = loads.by_replica
    staying = [load[key] for key, each in roster.replicas.items() if not each.is_draining]
    for group in loads.heaviest_first(roster.groups_of(replica_id) - {LEAD, *busy}):
        # Stop at the mean, since other replicas may be giving to the same heir.
        if (heir := loads.least_loaded(group)) is None or load[replica_id] <= _mean(staying):
            continue
        weight = loads.weights[group]
        if load[replica_id] - load[heir] > max(weight, _TOLERANCE * load[replica_id]):
            load[replica_id] -= weight
            load[heir] += weight
            spared.append(group)
    return spared


def _mean(loads: list[int]) -> float:
    return sum(loads) / len(loads)


class _Loads:
    """Each replica's load once every group has an owner. A group weighs its hosts, plus one."""

    def __init__(self, roster: Roster) -> None:
        self._roster = roster
        self.weights = dict.fromkeys([LEAD, *roster.owners], 0)
        for replica in roster.replicas.values():
            for group, hosts in replica.configured.hosts.items():
                self.weights[group] = max(self.weights.get(group, 0), hosts + 1)
        self.by_replica = dict.fromkeys(roster.replicas, 0)
        for group, owner in roster.owners.items():
            self.by_replica[owner] += self.weights[group]
        self.heirs: dict[str, int] = {}
        for group in self.heaviest_first(self.weights.keys() - roster.owners.keys()):
            if (heir := self.least_loaded(group)) is not None:
                self.heirs[group] = heir
                self.by_replica[heir] += self.weights[group]

    def heaviest_first(self, groups: Iterable[str]) -> list[str]:
        return sorted(groups, key=lambda group: (-self.weights[group], group))

    def least_loaded(self, group: str) -> int | None:
        """The least loaded replica that could take a group. Of equals, the oldest."""
        candidates = self._roster.candidates(group)
        return min(candidates, key=lambda key: (self.by_replica[key], key), default=None)
