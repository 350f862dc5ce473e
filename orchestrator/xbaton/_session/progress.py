"""What a session and each of its hosts are doing right now, for people who watch.

A released client refuses a stage or an activity that it does not know, so say more in new fields.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Literal

from xbaton._model.problem_records import Severity
from xbaton._session.host import Host, Phase
from xbaton._session.machine import SessionMachine
from xbaton._session.timing import S
from xbaton_core.problems import Code, Problem, problem
from xbaton_core.status import Status

# A link retries several times a second, so one that has not failed for this long works again.
_RETRYING_NS = 1 * S


class Activity(StrEnum):
    WAITING = "waiting"
    CONNECTING = "connecting"
    READY = "ready"
    RECORDING = "recording"
    EXPORTING = "exporting"
    FETCHING = "fetching"
    DONE = "done"


@dataclass(frozen=True, slots=True)
class HostProgress:
    address: str
    name: str
    activity: Activity
    status: Status | None = None
    done: int = 0
    """Bytes while fetching, else nanoseconds."""
    total: int | None = None
    cause: str | None = None
    """Why the host or one of its sources has failed, or why it is waited for."""

    @property
    def is_awaited(self) -> bool:
        return self.activity in (Activity.WAITING, Activity.CONNECTING)


@dataclass(frozen=True, slots=True)
class Progress:
    stage: Literal["queued", "capturing", "merging", "storing"]
    hosts: list[HostProgress]
    findings: list[str] = field(default_factory=list)
    """What the summaries show, worst first. Without a finding, the report's headline."""
    notes: list[str] = field(default_factory=list)
    waiting: str | None = None
    """Why the recording has not started."""
    behind: str | None = None
    """The id of the session that a queued one waits for."""
    is_gathering: bool = False
    """Whether the recording is over, so that only abandoning the session would end it sooner."""


@dataclass(frozen=True, slots=True)
class Traffic:
    """What the links have seen, which the session's machine is not told. Both are by address."""

    received_bytes: Mapping[str, Mapping[str, int]]
    """For each source's key."""
    retried_ns: Mapping[str, int]
    """When a call to the host last failed and was to be tried again."""


def progress_of(
    session: SessionMachine, traffic: Traffic, now_ns: int, *, for_daemon: bool = False
) -> Progress:
    def worded(cause: Problem | None) -> str | None:
        return cause.worded(for_daemon=for_daemon) if cause else None

    hosts, begins_ns = [], _recording_begins_ns(session)
    for address, host in session.hosts.items():
        cause = _cause_of(host)
        retried_ns = traffic.retried_ns.get(address)
        if retried_ns and now_ns - retried_ns < _RETRYING_NS and not host.status:
            activity, done, total = Activity.CONNECTING, 0, None
            cause = problem(Code.TRYING_AGAIN)
        else:
            received = traffic.received_bytes.get(address, {})
            activity, done, total = _activity_of(session, host, received, begins_ns, now_ns)
        hosts.append(
            HostProgress(address, host.name, activity, host.status, done, total, worded(cause))
        )
    summary = session.summary
    return Progress(
        ("merging" if session.policy.merge else "storing") if session.is_finished else "capturing",
        hosts,
        findings=[each.text for each in summary.findings] or [summary.headline] if summary else [],
        notes=[note.worded(for_daemon=for_daemon) for note in session.notes],
        waiting=worded(_awaited_step(session, hosts)),
        is_gathering=session.stop_ns is not None and now_ns >= session.stop_ns,
    )


def _activity_of(
    session: SessionMachine, host: Host, received: Mapping[str, int], begins_ns: int, now_ns: int
) -> tuple[Activity, int, int | None]:
    """Return what a host is doing, how much of that is done, and of how much."""
    if host.phase is Phase.CONNECTING and (host.failure or host.before):
        return Activity.WAITING, 0, None  # One more try at a host that is not up yet.
    if host.phase not in (Phase.RECORDING, Phase.GATHERING):
        return Activity(host.phase), 0, None
    stop_ns = session.window[1]
    if now_ns >= stop_ns or host.phase is Phase.GATHERING:
        return _activity_after_window(session, host, received, now_ns)
    if now_ns < begins_ns:
        return Activity.READY, 0, None
    total_ns = None if session.timing.is_open_ended else stop_ns - begins_ns
    return Activity.RECORDING, now_ns - begins_ns, total_ns


def _activity_after_window(
    session: SessionMachine, host: Host, received_bytes: Mapping[str, int], now_ns: int
) -> tuple[Activity, int, int | None]:
    stop_ns, sources = session.window[1], host.sources.values()
    if any(source.fetching and not source.has_ended for source in sources):
        total_bytes = sum(source.offer.size_bytes for source in sources if source.offer)
        return Activity.FETCHING, sum(received_bytes.values()), total_bytes
    # A session that is gathered again stopped long before this coordinator took it up.
    taken_up_ns = session.timing.created_ns
    if taken_up_ns > stop_ns and host.phase is Phase.RECORDING:
        return Activity.CONNECTING, 0, None
    return Activity.EXPORTING, max(0, now_ns - max(stop_ns, taken_up_ns)), None


def _cause_of(host: Host) -> Problem | None:
    if host.failure:
        return host.failure[1]
    for source in host.sources.values():
        if (record := source.record).errors:
            cause = record.records(Severity.ERROR)[0].problem
            is_own = record.name == host.name
            return cause if is_own else problem(Code.TARGET_FAILED, target=record.name, cause=cause)
    if host.phase in (Phase.WAITING, Phase.CONNECTING) and host.before:
        if known := next((error for news in host.expected for error in news.errors), None):
            return known
        if host.awaits_job(with_steps=False):
            return problem(Code.JOB_AWAITED)
    return None


def _recording_begins_ns(session: SessionMachine) -> int:
    """Hosts are armed some seconds before a step that the user has named, so estimate its start."""
    estimates_ns = (
        host.asked_ns + (session.policy.first_step - news.step - 1) * news.step_ns
        for host in (session.hosts.values() if session.policy.first_step else ())
        for news in host.expected
        if news.step
    )
    return max(session.start_ns or 0, min(estimates_ns, default=0))


def _awaited_step(session: SessionMachine, hosts: list[HostProgress]) -> Problem | None:
    if not (first_step := session.policy.first_step) or session.is_finished:
        return None
    if session.start_ns:  # Armed hosts no longer report their steps.
        is_awaited = any(host.activity is Activity.READY for host in hosts)
        return problem(Code.STEP_AWAITED, first_step=first_step, step=None) if is_awaited else None
    steps = (news.step for host in session.hosts.values() for news in host.expected)
    return problem(Code.STEP_AWAITED, first_step=first_step, step=max(steps, default=0) or None)
