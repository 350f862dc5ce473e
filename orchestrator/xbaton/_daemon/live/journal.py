"""A group's incidents of the last day, whether or not a trigger watches it.

An agent reports an incident until five minutes after its end, so the journal need only read the
latest reports now and then. It is kept in memory. Of the incidents from before this daemon watched
the group, only those that were diagnosed are known, from their sessions.
"""

from collections import defaultdict, deque
from collections.abc import Iterable, Sequence

from xbaton._daemon.db.store import Diagnosis
from xbaton._daemon.live.job import held_up, names_of
from xbaton._daemon.live.model import IncidentMark, LinkedSession, Names
from xbaton._daemon.triggers.incidents import PAUSES, Incident, IncidentLog
from xbaton._daemon.triggers.sightings import sightings_of
from xbaton._engine.following import HostFeed, host_names, safe_text, source_name
from xbaton._session.timing import MS, S

KEPT_NS = 86_400 * S
MAX_MARKS = 200

# The agents' accounts of when an incident began move a little with the network's delays.
_TOLERANCE_NS = S // 2


class Journal:
    """Its instants are on the clock of the feeds."""

    def __init__(self, now_ns: int) -> None:
        self.since_ns = now_ns
        self._log = IncidentLog()
        self._read: dict[str, tuple[int, bool]] = {}
        """When each host's last report that we read had arrived, and whether it was current."""
        self._subjects: defaultdict[Incident, dict[str, tuple[str, str]]] = defaultdict(dict)
        """For each id under which an incident is reported: a process or device, and its fault."""
        self._culprits: dict[Incident, tuple[Names, str]] = {}
        """Who was last seen to hold the job up in a pause, and where."""
        self._past: deque[IncidentMark] = deque(maxlen=MAX_MARKS)

    @property
    def is_quiet(self) -> bool:
        return not self._log.incidents

    def read(self, feeds: Sequence[HostFeed], gone: Sequence[HostFeed], now_ns: int) -> None:
        """Take the latest report of every host, and the last of those that have left the group."""
        for feed in gone:
            self._read_host(feed, feed.name or feed.address)
        read = {feed.address: (feed.received_ns, not feed.error) for feed in feeds}
        for address in set(self._log.addresses) - read.keys():
            self._log.observe(address, ())
        for feed, host in zip(feeds, host_names(feeds), strict=True):
            if read[feed.address] != self._read.get(feed.address):
                self._read_host(feed, host)
        self._read = read
        self._note_culprits(feeds)
        marks = {each: self._mark(each) for each in self._log.incidents}
        for incident in self._log.forget_old(now_ns, cooldown_ns=0):
            self._past.append(marks[incident])
            self._subjects.pop(incident, None)
            self._culprits.pop(incident, None)

    def marks(self, shift_ns: int) -> list[IncidentMark]:
        """Return copies of the marks, with `shift_ns` added to their instants."""
        marks = [*self._past, *map(self._mark, self._log.incidents)]
        return [it.model_copy(update={"began_ns": it.began_ns + shift_ns}) for it in marks]

    def _read_host(self, feed: HostFeed, host: str) -> None:
        incidents = self._log.observe(feed.address, sightings_of(feed))
        if feed.error:  # Its last report may tell of a death, but not of the present.
            self._log.observe(feed.address, ())
        named = [it for it in feed.status.incidents if it.id in incidents and it.kind not in PAUSES]
        suffixes = {process.suffix for process in feed.status.processes} if named else set()
        for each in named:
            is_process = each.kind in ("died", "slowdown") or each.subject in suffixes
            device = f"{safe_text(each.subject)} of {host}"
            name = source_name(host, each.subject) if is_process else device
            # Keep the first name, since an agent renames a process when another takes its place.
            subjects, key = self._subjects[incidents[each.id]], f"{feed.address} {each.id}"
            subjects[key] = subjects.get(key, (name,))[0], safe_text(each.detail)

    def _note_culprits(self, feeds: Sequence[HostFeed]) -> None:
        log = self._log
        pauses = [each for each in log.incidents if each.family == "pause" and log.is_open(each)]
        positions = held_up(feeds) if pauses else []
        suspects = [each for each in positions if each.is_suspect]
        for pause in pauses:
            match suspects or positions:
                case [only] if only.is_suspect:
                    place = only.detail and f" in {only.detail}"
                    self._culprits[pause] = only.sources, f"held the job up{place}"
                case [only] if only.detail and not only.is_waiting:
                    found = only.sources, f"was held up in {only.detail}"
                    self._culprits.setdefault(pause, found)
                case _ if suspects:
                    names = names_of([name for each in suspects for name in each.sources.first])
                    names.count = sum(each.sources.count for each in suspects)
                    self._culprits[pause] = names, "held the job up"

    def _mark(self, incident: Incident) -> IncidentMark:
        log, kind = self._log, incident.family
        subjects, detail = self._culprits.get(incident, (None, ""))
        if faults := dict(self._subjects.get(incident, {}).values()):
            subjects, detail = names_of(faults), next(iter(faults.values()))
        if kind == "pause":
            has_passed = log.is_over(incident) and not log.ended_with_the_job(incident)
            kind = "stall" if has_passed else "hang"
        return IncidentMark(
            kind=kind,
            began_ns=incident.began_ns,
            length_ms=incident.length_ns / MS,
            goes_on=log.is_open(incident),
            subjects=subjects,
            detail=detail,
        )


def with_sessions(
    marks: Iterable[IncidentMark], diagnoses: Sequence[Diagnosis], now_ns: int
) -> list[IncidentMark]:
    """Link each mark to the first diagnosis that shows it, and add marks for the other diagnoses.

    Return those of the last day, newest first.
    """
    ordered = sorted(diagnoses, key=lambda each: (each.has_failed, each.created_ns))
    linked, used = [], set[str]()
    for mark in marks:
        matches = [each for each in ordered if _shows(each, mark)]
        used.update(each.id for each in matches)
        linked.append(_linked(mark, matches[0]) if matches else mark)
    linked += [
        _linked(IncidentMark(kind=each.kind, began_ns=each.created_ns, length_ms=None), each)
        for each in diagnoses
        if each.id not in used
    ]
    recent = (it for it in linked if it.began_ns + (it.length_ms or 0) * MS > now_ns - KEPT_NS)
    kept = sorted(recent, key=lambda each: (each.goes_on, each.began_ns), reverse=True)[:MAX_MARKS]
    return sorted(kept, key=lambda each: -each.began_ns)


def _shows(diagnosis: Diagnosis, mark: IncidentMark) -> bool:
    """A hang is diagnosed before it turns out to be a stall, or as what follows a death."""
    is_akin = diagnosis.kind == mark.kind or (
        diagnosis.kind in PAUSES and mark.kind in (*PAUSES, "died")
    )
    from_ns = diagnosis.created_ns - diagnosis.since_ms * MS
    is_within = from_ns <= mark.began_ns <= diagnosis.created_ns + _TOLERANCE_NS
    return is_akin and is_within


def _linked(mark: IncidentMark, diagnosis: Diagnosis) -> IncidentMark:
    """The history may hold worse things than this incident, and other stalls."""
    findings = diagnosis.summary.findings if diagnosis.summary else ()
    alike = [each for each in findings if each.kind == mark.kind]
    if mark.kind == "stall" and (length_ms := mark.length_ms):
        alike.sort(key=lambda each: abs(each.cost_ms - length_ms))
    session = LinkedSession(id=diagnosis.id, finding=alike[0].text if alike else None)
    return mark.model_copy(update={"session": session})
