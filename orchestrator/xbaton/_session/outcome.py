"""Judging a session once every host has ended."""

from collections.abc import Collection

from xbaton._manifest import Policy, State
from xbaton._session.host import Host
from xbaton_agent._status import Status
from xbaton_xspace._peers import NO_DEVICE_EVENTS, lacking_device_events
from xbaton_xspace._text import plural


def judge(hosts: Collection[Host], policy: Policy, *, cancelled: bool) -> tuple[State, list[str]]:
    """Return the session's state, and its errors that belong to no one host."""
    if not any(source.record.file for host in hosts for source in host.sources.values()):
        return (State.CANCELLED, []) if cancelled else (State.FAILED, ["no host gave any data"])
    errors = []
    traced = sum(len(host.job_traces) for host in hosts)
    if traced < policy.expected_sources:
        errors.append(
            f"{plural(policy.expected_sources, 'traced process')} expected, but only {traced} "
            "arrived; check that every process has a profiler server, and an agent's --target"
        )
    captured = sum(bool(host.job_traces) or host.status is Status.OK for host in hosts)
    if captured < policy.min_hosts:
        errors.append(too_few_hosts(captured, len(hosts), policy.min_hosts, "gave data"))
        return State.FAILED, errors
    if errors or any(host.status is not Status.OK for host in hosts):
        return State.PARTIAL, errors
    return State.COMPLETE, errors


def too_few_hosts(count: int, asked: int, least: int, what: str) -> str:
    return f"only {count} of {plural(asked, 'host')} {what}, and --min-hosts is {least}"


def compare_peers(hosts: Collection[Host]) -> None:
    traces = {record.name: record for host in hosts for record in host.job_traces}
    for name in lacking_device_events({name: record.devices for name, record in traces.items()}):
        if NO_DEVICE_EVENTS not in traces[name].warnings:
            traces[name].warnings.append(NO_DEVICE_EVENTS)
