"""What a trigger does about each incident, and when. It does no I/O.

Recording is prompt: an incident is diagnosed as soon as it is reported. Alerting is patient: a
pause must last `alert_after`, since a job's first checkpoint looks just like a hang.
"""

from typing import Literal

from xbaton._daemon.config.schema import Trigger
from xbaton._daemon.triggers.incidents import PAUSES, Incident, IncidentLog
from xbaton._session.timing import MS, S

Step = Literal["amend", "alert", "resolve", "capture"]
"""What may follow a diagnosis: recording a hang as a stall, telling the webhook of the incident
and then of its end, and a deep capture."""

# Once a pause ends on one host, the others get this long to report that it goes on, or a death.
_SETTLE_NS = 1 * S
# After this long without a report, a hang is given up on.
_SILENCE_NS = 300 * S
# How long after an incident a capture is still worth its cost.
_CAPTURE_WITHIN_NS = 60 * S
_PAST_MS = 600_000
_PAST_OF_DRIFT_MS = 3_600_000
_MAX_SINCE_MS = 24 * 3_600_000


def wanted_kinds(trigger: Trigger, log: IncidentLog, incident: Incident, now_ns: int) -> list[str]:
    """The kinds that describe an incident now and that the trigger is for, the worst first."""
    kinds = [] if incident.family == "pause" else [incident.family]
    if incident.family in ("pause", "died") and log.is_open(incident):
        kinds.append("hang")
    elif _is_stall(log, incident, now_ns):
        kinds.append("stall")
    return [kind for kind in kinds if kind in trigger.when]


def kind_to_diagnose(
    trigger: Trigger, log: IncidentLog, incident: Incident, now_ns: int
) -> str | None:
    """The kind for which to start a session now. What ends within a cooldown never gets one."""
    if incident.session_id:
        return None
    cooled_before_ns = incident.last_ns - trigger.cooldown * MS
    recent = [each for each in log.incidents if each.session_id]
    recent = [each for each in recent if each.diagnosed_ns > cooled_before_ns]
    for kind in wanted_kinds(trigger, log, incident, now_ns):
        if not any(_holds_back(each, incident, kind, trigger.alert_after * MS) for each in recent):
            return kind
    return None


def since_ms(incident: Incident, now_ns: int) -> int:
    """How much history shows the incident, and enough of the job's usual behaviour before it."""
    past_ms = _PAST_OF_DRIFT_MS if incident.family in ("slowdown", "memory_growth") else _PAST_MS
    return min(_MAX_SINCE_MS, past_ms + max(0, now_ns - incident.began_ns) // MS)


def due_steps(trigger: Trigger, log: IncidentLog, incident: Incident, now_ns: int) -> list[Step]:
    """The steps to take now, in order, for an incident whose diagnosis has been analysed."""
    is_stall, is_open = _is_stall(log, incident, now_ns), log.is_open(incident)
    is_pause = incident.diagnosed_as in PAUSES
    has_lasted = incident.length_ns >= trigger.alert_after * MS and (is_open or is_stall)
    is_gone = _has_settled(log, incident, now_ns) or now_ns > incident.last_ns + _SILENCE_NS
    is_drift = incident.family not in ("pause", "died")
    fresh_ns = incident.diagnosed_ns if is_drift else incident.last_ns
    may_capture = (is_drift or is_stall) and now_ns < fresh_ns + _CAPTURE_WITHIN_NS
    steps: dict[Step, bool] = {
        "amend": incident.diagnosed_as == "hang" and is_stall,
        "alert": has_lasted or not is_pause,
        "resolve": "alert" in incident.done and is_gone and not is_open,
        "capture": trigger.capture is not None and may_capture,
    }
    return [step for step, is_due in steps.items() if is_due and step not in incident.done]


def is_quiet(log: IncidentLog, now_ns: int) -> bool:
    """Whether no incident goes on, or ended so recently that steps may still fall due."""
    recent_ns = now_ns - _CAPTURE_WITHIN_NS
    return not any(log.is_open(each) or each.last_ns > recent_ns for each in log.incidents)


def _has_settled(log: IncidentLog, incident: Incident, now_ns: int) -> bool:
    return log.is_over(incident) and now_ns >= incident.last_ns + _SETTLE_NS


def _is_stall(log: IncidentLog, incident: Incident, now_ns: int) -> bool:
    has_ended = incident.family == "pause" and _has_settled(log, incident, now_ns)
    return has_ended and not log.ended_with_the_job(incident)


def _holds_back(earlier: Incident, incident: Incident, kind: str, alert_after_ns: int) -> bool:
    """Whether the cooldown of an earlier incident applies. A lesser one never hides a worse."""
    if kind in ("died", "hang") and earlier.diagnosed_as != kind:
        return False
    if kind not in PAUSES or earlier.length_ns >= alert_after_ns:
        return True
    # The earlier one woke nobody. A hang is worse as soon as it has lasted twice as long.
    is_much_longer = kind == "hang" and incident.length_ns >= 2 * earlier.length_ns
    return not (is_much_longer or incident.length_ns >= alert_after_ns)
