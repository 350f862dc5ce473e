"""Which replicas there are, which groups each owns, and so what this daemon is responsible for."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field

LEAD = ""
"""The leader owns this name, which no group can have. It stands for all work that has no group."""


@dataclass(frozen=True, slots=True)
class Configured:
    """What one replica's configuration holds. Replicas read each other's, so only add fields."""

    hosts: Mapping[str, int] = field(default_factory=dict)
    """The number of hosts in each group."""
    schedules: tuple[str, ...] = ()
    triggers: tuple[tuple[str, str], ...] = ()
    """Each trigger's name and group."""


@dataclass(frozen=True, slots=True)
class Replica:
    name: str
    configured: Configured = Configured()
    is_draining: bool = False

    def knows(self, group: str) -> bool:
        return group == LEAD or group in self.configured.hosts


@dataclass(frozen=True, slots=True)
class Roster:
    replicas: Mapping[int, Replica] = field(default_factory=dict)
    """By id. A replica that joins later, or again, gets a larger one."""
    owners: Mapping[str, int] = field(default_factory=dict)
    """The id of each group's owner."""

    def groups_of(self, replica_id: int | None) -> set[str]:
        return {group for group, owner in self.owners.items() if owner == replica_id}

    def owner_name(self, group: str) -> str | None:
        return self.replicas[self.owners[group]].name if group in self.owners else None

    def candidates(self, group: str) -> list[int]:
        """The ids of the replicas that could take a group."""
        replicas = self.replicas.items()
        return [key for key, each in replicas if each.knows(group) and not each.is_draining]


class Share:
    """This daemon's part of the work. A daemon whose database is not shared owns everything."""

    def __init__(self, *, is_shared: bool) -> None:
        self.roster = Roster()
        self.name: str | None = None
        """What this replica is called. None if the database is not shared."""
        self.waits_for_older_leader = False
        self.revision = 0
        """Rises when our groups change, or any replica's schedules or triggers."""
        self.on_change: Callable[[], None] = lambda: None
        self._is_shared = is_shared
        self._tenures: dict[str, int] = {}

    @property
    def leads(self) -> bool:
        return self.owns(LEAD)

    def owns(self, group: str) -> bool:
        return self.tenure(group) is not None

    def tenure(self, group: str) -> int | None:
        """A number that differs each time we own a group, or None while we do not.

        What we remember of a group from an earlier tenure is out of date.
        """
        return self._tenures.get(group) if self._is_shared else 0

    def update(self, roster: Roster, owned: Collection[str]) -> None:
        before, self.roster = self.roster, roster
        if self._tenures.keys() != set(owned) or _duties(before) != _duties(roster):
            self.revision += 1
            self._tenures = {group: self._tenures.get(group, self.revision) for group in owned}
            self.on_change()


def _duties(roster: Roster) -> set[object]:
    configurations = (each.configured for each in roster.replicas.values())
    return {(each.schedules, each.triggers) for each in configurations}
