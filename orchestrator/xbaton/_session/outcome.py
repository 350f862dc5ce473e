"""Judging a session once every host has ended."""

from collections.abc import Collection, Iterator

from xbaton._model.manifest import Policy, SourceRecord, State
from xbaton._session.host import Host
from xbaton_core.problems import Code, Problem, problem
from xbaton_core.status import SourceKind, Status
from xbaton_core.text import number_ranges

_MAX_RANKS = 1 << 20


def judge(
    hosts: Collection[Host], policy: Policy, *, cancelled: bool
) -> tuple[State, list[Problem]]:
    """Return the session's state, and its errors that belong to no one host."""
    records = (source.record for host in hosts for source in host.sources.values())
    errors = []
    if left := sum(host.failure[1].has_code(Code.ABANDONED) for host in hosts if host.failure):
        errors.append(problem(Code.SESSION_ABANDONED, count=left, asked=len(hosts)))
    if not any(record.has_trace or record.in_report for record in records):
        if cancelled:
            return State.CANCELLED, []
        return State.FAILED, errors or [problem(Code.NO_DATA)]
    errors += _missing_ranks(hosts)
    traced = sum(len(host.job_traces) for host in hosts)
    if traced < policy.expected_sources:
        errors.append(problem(Code.TOO_FEW_SOURCES, expected=policy.expected_sources, count=traced))
    captured = sum(bool(host.job_traces) or host.status is Status.OK for host in hosts)
    if captured < policy.min_hosts:
        counts = {"count": captured, "asked": len(hosts), "minimum": policy.min_hosts}
        errors.append(problem(Code.TOO_FEW_CAPTURED, **counts))
        return State.FAILED, errors
    if errors or any(host.status is not Status.OK for host in hosts):
        return State.PARTIAL, errors
    return State.COMPLETE, errors


def ranks_elsewhere(hosts: Collection[Host]) -> list[Problem]:
    """Return a warning about ranks that are absent, unless an error already explains them."""
    absent = _absent_ranks(hosts)
    failed = (host for host in hosts if host.status is not Status.OK)
    if not absent or any(_missing_ranks(hosts)) or not all(map(_ranked, failed)):
        return []
    return [problem(Code.RANKS_ELSEWHERE, ranks=number_ranges(absent))]


def _missing_ranks(hosts: Collection[Host]) -> Iterator[Problem]:
    """Yield an error for each host that lacks ranks. Several agents may share a host's ranks."""
    if not (absent := _absent_ranks(hosts)):
        return
    ranks = number_ranges(absent)
    for host in hosts:
        found = len({record.rank for record in _ranked(host)})
        if found < (local := max((r.local_world_size or 0 for r in _ranked(host)), default=0)):
            yield problem(
                Code.RANKS_NOT_ATTACHED, host=host.name, expected=local, count=found, ranks=ranks
            )


def _absent_ranks(hosts: Collection[Host]) -> list[int]:
    records = [record for host in hosts for record in _ranked(host)]
    size = min(_MAX_RANKS, max((record.world_size or 0 for record in records), default=0))
    return sorted(set(range(size)).difference(record.rank for record in records))


def _ranked(host: Host) -> list[SourceRecord]:
    records = (source.record for source in host.sources.values())
    return [r for r in records if r.rank is not None and r.kind is SourceKind.PROFILER]


def compare_peers(hosts: Collection[Host]) -> None:
    traces = [record for host in hosts for record in host.job_traces]
    if any(record.devices for record in traces):
        for record in (each for each in traces if not each.devices):
            record.warn(problem(Code.NO_DEVICE_EVENTS))
