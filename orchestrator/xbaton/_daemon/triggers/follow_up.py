"""The steps that follow a trigger's diagnosis: amending its report, and telling the webhook."""

from dataclasses import dataclass

from xbaton._daemon.config.schema import Trigger
from xbaton._daemon.context import Context
from xbaton._daemon.db import store
from xbaton._daemon.db.damage import DamagedError
from xbaton._daemon.sessions.archive import Archive
from xbaton._daemon.sessions.blame import Charge, blame
from xbaton._daemon.sessions.webhook import send
from xbaton._daemon.triggers import reports
from xbaton._daemon.triggers.incidents import Incident, IncidentLog
from xbaton._model.culprits import culprits_of, name_culprits
from xbaton._model.manifest import Manifest
from xbaton_core.logs import log
from xbaton_core.tasks import finish_all, in_thread
from xbaton_core.text import format_ns

# An alert matters more than the end of a session, so it is tried for longer.
_RETRY_PAUSES_S = (1, 5, 25, 60, 120, 300)


@dataclass(frozen=True, slots=True)
class FollowUp:
    """Each step is safe to repeat, and raises DatabaseError."""

    context: Context
    archive: Archive
    trigger: Trigger
    history: IncidentLog
    incident: Incident

    async def amend(self) -> None:
        database, length_ns = self.context.database, self.incident.length_ns
        manifest, (report, _) = await self._manifest(), await self._report()
        if not (manifest and manifest.summary and report):
            return
        analysis = await in_thread(reports.with_hang_ended, report, manifest.summary, length_ns)
        if analysis and (
            amended := await database.run_as_owner(
                self.trigger.group, store.amend_analysis, manifest.id, analysis
            )
        ):
            await self.archive.tidy(amended)
            log.info("A hang has ended, and is recorded as a stall.", length=format_ns(length_ns))

    async def alert(self) -> None:
        incident, (report, absence) = self.incident, await self._report()
        kind, length = incident.diagnosed_as, format_ns(incident.length_ns)
        if kind == "hang" and "amend" in incident.done:
            kind = "stall"
        if kind != "hang":  # Only a hang has an end to tell of.
            incident.done.add("resolve")
        if finding := report and reports.finding_for(report, kind, incident.length_ns):
            text = f"No step for {length}. The diagnosis said: " if kind == "hang" else ""
            text += f"{finding['text']} {finding['advice']}"
        elif not report:
            text = f"Agents report an incident ({kind}), but it has no analysis: {absence}."
        elif kind == "hang":
            text = f"Agents report a step overdue for {length}, but the diagnosis found no cause."
        else:
            log.info("No finding bears an incident out, so nobody is alerted.", kind=kind)
            return
        await self._send("incident.alert", kind, text.strip(), finding or None)

    async def resolve(self) -> None:
        incident, length = self.incident, format_ns(self.incident.length_ns)
        kind, text = "stall", f"The hang has ended, after {length}."
        if self.history.ended_with_the_job(incident) or incident.family == "died":
            kind, text = "died", f"The hang is over after {length}, as a process has ended."
        elif not self.history.is_over(incident):
            kind, text = "hang", f"No agent reports the hang any more. It lasted {length} or more."
        await self._send("incident.ended", kind, text, None)

    async def _send(self, event: str, kind: str, text: str, finding: reports.Json | None) -> None:
        trigger, session_id, manifest = (
            self.trigger,
            self.incident.session_id,
            await self._manifest(),
        )
        sources = finding["sources"] if finding else []
        culprits = culprits_of(manifest, sources) if manifest else []
        log.warning("An incident is announced.", what=event, kind=kind, text=text)
        body = {
            "event": event,
            "trigger": trigger.name,
            "group": trigger.group,
            "kind": kind,
            "text": f"{text} {name_culprits(culprits)}".strip(),
            "finding": finding,
            "culprits": [each.model_dump() for each in culprits],
            "session": manifest.model_dump(mode="json") if manifest else {"id": session_id},
        }
        message = f"{trigger.group}: {body['text']}\nDetails: xbaton sessions analyze {session_id}"
        sending = send(self.context, body, message, _RETRY_PAUSES_S)
        if manifest and event == "incident.alert":
            sending = finish_all(
                sending, blame(self.context, manifest, kind, [Charge(text, sources)])
            )
        await sending

    async def _manifest(self) -> Manifest | None:
        """Read as the owner, so that a replica that was frozen finds out before it alerts."""
        read = self.context.database.run_as_owner
        try:
            return await read(self.trigger.group, store.get_session, self.incident.session_id)
        except DamagedError as error:
            self.context.damage.note(error.damage)
            return None

    async def _report(self) -> tuple[reports.Json | None, str]:
        """The diagnosis's report, and what to say if there is none."""
        analysis = await self.context.database.run(store.analysis_of, self.incident.session_id)
        absence = (analysis and analysis.absence) or "its report cannot be read"
        return await in_thread(reports.parse, analysis), absence
