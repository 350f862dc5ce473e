"""Joining what many agents report into incidents. It does no I/O.

One hang is reported by every rank, each under an id of its own, and a new daemon has seen none of
those ids. So reports are joined by when they happened: pauses that overlap are one incident, and
so are a death and the deaths and hangs that it causes. Instants are on the daemon's clock.
"""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field

from xbaton._session.timing import S

PAUSES = ("hang", "stall")

# How long after a death or a drift another report still belongs to it.
_AFTERMATH_NS = 10 * S
# How far two hosts' accounts of one instant may differ.
_TOLERANCE_NS = 1 * S
# Longer than agents go on reporting an incident that has ended.
_MEMORY_NS = 900 * S


@dataclass(frozen=True, slots=True)
class Sighting:
    """One process's or device's report of an incident."""

    id: str
    kind: str
    began_ns: int
    length_ns: int
    """So far, if it is open."""
    is_open: bool

    @property
    def last_ns(self) -> int:
        return self.began_ns + self.length_ns


@dataclass(slots=True, eq=False)
class Incident:
    """The daemon stores those that have a session, so add fields only with defaults."""

    family: str
    """`pause` for a hang or a stall, and otherwise the kind."""
    began_ns: int
    length_ns: int = 0
    """The longest that any one process has reported."""
    seen_open_ns: int = 0
    ended_ns: int = 0
    """The latest end that any process has reported."""
    was_cut_off: bool = False
    """A process ended while it hung."""
    session_id: str = ""
    diagnosed_as: str = ""
    diagnosed_ns: int = 0
    done: set[str] = field(default_factory=set)
    """The steps of `decisions` that need no repeating."""

    @property
    def last_ns(self) -> int:
        return max(self.seen_open_ns, self.ended_ns)


class IncidentLog:
    """The recent incidents of one group."""

    def __init__(self, stored: Iterable[Incident] = ()) -> None:
        self.incidents = list(stored)
        self._by_sighting: dict[str, dict[str, Incident]] = {}
        """For each host, the incident of each id in its latest report."""
        self._open_on: dict[Incident, set[str]] = {}

    @property
    def addresses(self) -> Collection[str]:
        """The hosts whose latest report has an incident."""
        return self._by_sighting.keys()

    def is_open(self, incident: Incident) -> bool:
        return bool(self._open_on.get(incident))

    def is_over(self, incident: Incident) -> bool:
        """Whether it is known to have ended. If its hosts fell silent, it is neither."""
        saw_the_end = incident.ended_ns >= incident.seen_open_ns - _TOLERANCE_NS
        return saw_the_end and not self.is_open(incident)

    def ended_with_the_job(self, pause: Incident) -> bool:
        deaths_ns = (each.began_ns for each in self.incidents if each.family == "died")
        span_ns = range(pause.began_ns, pause.last_ns + _TOLERANCE_NS)
        return pause.was_cut_off or any(each in span_ns for each in deaths_ns)

    def observe(self, address: str, sightings: Iterable[Sighting]) -> Mapping[str, Incident]:
        """Take a host's whole report, and return the incident of each id in it.

        For a host that is no longer watched, give no sightings.
        """
        known, owners, still_open = self._by_sighting.pop(address, {}), {}, set()
        for sighting in sorted(sightings, key=lambda each: (each.kind != "died", each.began_ns)):
            incident = owners[sighting.id] = known.get(sighting.id) or self._incident_of(sighting)
            incident.began_ns = min(incident.began_ns, sighting.began_ns)
            incident.length_ns = max(incident.length_ns, sighting.length_ns)
            if sighting.is_open:
                incident.seen_open_ns = max(incident.seen_open_ns, sighting.last_ns)
                self._open_on.setdefault(incident, set()).add(address)
                still_open.add(incident)
            else:
                incident.ended_ns = max(incident.ended_ns, sighting.last_ns)
                incident.was_cut_off |= sighting.kind == "hang"
        for incident in set(known.values()) - still_open:
            self._open_on.get(incident, set()).discard(address)
        if owners:
            self._by_sighting[address] = owners
        return owners

    def forget_old(self, now_ns: int, cooldown_ns: int) -> list[Incident]:
        """Drop and return those that no agent will report again, and that hold none back."""

        def is_old(incident: Incident) -> bool:
            cooled_ns = incident.diagnosed_ns + cooldown_ns if incident.session_id else 0
            is_past = now_ns > max(incident.last_ns, cooled_ns) + _MEMORY_NS
            return is_past and not self.is_open(incident)

        old = list(filter(is_old, self.incidents))
        for incident in old:
            self.incidents.remove(incident)
            self._open_on.pop(incident, None)
        return old

    def _incident_of(self, sighting: Sighting) -> Incident:
        if matches := [each for each in self.incidents if self._belongs(sighting, each)]:
            return min(matches, key=lambda each: abs(each.began_ns - sighting.began_ns))
        family = "pause" if sighting.kind in PAUSES else sighting.kind
        self.incidents.append(incident := Incident(family, sighting.began_ns))
        return incident

    def _belongs(self, sighting: Sighting, incident: Incident) -> bool:
        is_pause = sighting.kind in PAUSES
        if is_pause and incident.family == "pause":
            # A hang must not hide in an incident that is already on record as a stall.
            is_stall = incident.diagnosed_as == "stall" or "amend" in incident.done
            # Nor does the very next step belong to it, though it begins just as the pause ends.
            margin_ns = min(_TOLERANCE_NS, incident.length_ns // 2)
            began_in_time = sighting.began_ns < incident.last_ns - margin_ns
            overlaps = began_in_time and sighting.last_ns > incident.began_ns
            return overlaps and not (sighting.is_open and is_stall)
        if incident.family != ("died" if is_pause else sighting.kind):
            return False
        lead_ns = _TOLERANCE_NS if is_pause else _AFTERMATH_NS
        is_late = sighting.began_ns > incident.last_ns + _AFTERMATH_NS
        return not is_late and sighting.last_ns >= incident.began_ns - lead_ns
