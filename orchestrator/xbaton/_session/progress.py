"""What each host is doing right now, for people who watch."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Literal

from xbaton._model.manifest import Summary
from xbaton._session.host import Host, Phase
from xbaton._session.machine import SessionMachine
from xbaton_core.status import Status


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


@dataclass(frozen=True, slots=True)
class Progress:
    stage: Literal["queued", "capturing", "merging", "storing"]
    hosts: list[HostProgress]
    findings: list[str] = field(default_factory=list)
    """What the summaries show, worst first. Without a finding, the report's headline."""
    notes: list[str] = field(default_factory=list)


def findings_of(summary: Summary | None) -> list[str]:
    return [each.text for each in summary.findings] or [summary.headline] if summary else []


def host_progress(
    session: SessionMachine, host: Host, received_bytes: Mapping[str, int], now_ns: int
) -> HostProgress:
    def doing(activity: Activity, done: int = 0, total: int | None = None) -> HostProgress:
        return HostProgress(host.address, host.name, activity, host.status, done, total)

    if host.phase is Phase.CONNECTING and (host.failure or host.before):
        return doing(Activity.WAITING)  # One more try at a host that is not up yet.
    if host.phase not in (Phase.RECORDING, Phase.GATHERING):
        return doing(Activity(host.phase))
    start_ns, stop_ns = session.window
    if now_ns < start_ns:
        return doing(Activity.READY)
    if now_ns < stop_ns and host.phase is Phase.RECORDING:
        total_ns = None if session.timing.is_open_ended else stop_ns - start_ns
        return doing(Activity.RECORDING, now_ns - start_ns, total_ns)
    sources = host.sources.values()
    if any(source.fetching and not source.has_ended for source in sources):
        total_bytes = sum(source.offer.size_bytes for source in sources if source.offer)
        return doing(Activity.FETCHING, sum(received_bytes.values()), total_bytes)
    return doing(Activity.EXPORTING, max(0, now_ns - stop_ns))
