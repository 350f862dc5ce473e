"""The hosts that each group's present trouble is blamed on, for Prometheus's alerts."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass

from xbaton._daemon.context import Context
from xbaton._daemon.db import store
from xbaton._daemon.db.damage import DamagedError
from xbaton._daemon.triggers import reports
from xbaton._daemon.triggers.incidents import Incident, IncidentLog
from xbaton._model.analysis import Analysis
from xbaton._model.culprits import Culprit, culprits_of
from xbaton._session.timing import S
from xbaton_core.tasks import in_thread

_SHOWN_FOR_NS = 600 * S
_MAX_CULPRITS = 16


@dataclass(frozen=True, slots=True)
class Fault:
    group: str
    kind: str
    session_id: str


def faults_in(group: str, log: IncidentLog, now_ns: int) -> Iterator[Fault]:
    """Yield each diagnosed hang that goes on, and each other incident that was announced lately."""
    for incident in log.incidents:
        if incident.session_id and _is_present(log, incident, now_ns):
            yield Fault(group, incident.diagnosed_as, incident.session_id)


def _is_present(log: IncidentLog, incident: Incident, now_ns: int) -> bool:
    if incident.diagnosed_as == "hang":
        return log.is_open(incident)
    is_recent = now_ns < max(incident.last_ns, incident.diagnosed_ns) + _SHOWN_FOR_NS
    return "alert" in incident.done and is_recent


class Culprits:
    """Reads each fault's report once, however often the metrics are scraped."""

    def __init__(self, context: Context) -> None:
        self._read = context.database.run
        self._known: dict[Fault, list[Culprit] | None] = {}

    async def of(self, faults: list[Fault]) -> dict[Fault, list[Culprit]]:
        """Leave out the faults that no finding bears out, or not yet. Raise DatabaseError."""
        known = {fault: self._known[fault] for fault in faults if fault in self._known}
        for fault in faults:
            if fault not in known:
                analysis = await self._read(store.analysis_of, fault.session_id)
                if analysis:
                    known[fault] = await self._blamed_by(fault, analysis)
        self._known = known
        return {fault: found for fault, found in known.items() if found is not None}

    async def _blamed_by(self, fault: Fault, analysis: Analysis) -> list[Culprit] | None:
        if (sources := await in_thread(_sources_blamed, analysis, fault.kind)) is None:
            return None
        manifest = None
        with suppress(DamagedError):
            manifest = await self._read(store.get_session, fault.session_id)
        if manifest and (culprits := culprits_of(manifest, sources)):
            return culprits[:_MAX_CULPRITS]
        # Alerts are routed to a team by their namespace, also if nobody is blamed.
        namespace = manifest.hosts[0].namespace if manifest and manifest.hosts else None
        return [Culprit(name="", namespace=namespace)]


def _sources_blamed(analysis: Analysis, kind: str) -> list[str] | None:
    """Return None if no finding bears the incident out. A hang needs none."""
    if not (report := reports.parse(analysis)):
        return []
    try:
        if finding := reports.finding_for(report, kind, 0):
            return list(finding["sources"])
    except (LookupError, TypeError):
        return []
    return [] if kind == "hang" else None
