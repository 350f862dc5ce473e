"""Checking hosts for `doctor`, and printing the results."""

import asyncio
import json
from collections.abc import Iterator, Sequence

from rich.text import Text

from xbaton._cli.exits import Exit, print_result
from xbaton._cli.render.terminal import Row, console, print_messages, print_table
from xbaton._cli.workflows.addresses import HostSpec, resolve
from xbaton._discovery.lookup import JobsQuery, look_up_jobs
from xbaton._discovery.members import DiscoveryError, Membership
from xbaton._engine.checkup import Check, CheckOutcome, CheckStatus, Checkup, check_hosts
from xbaton._engine.links.link import ConnectionSettings
from xbaton._library.running import allow_many_connections
from xbaton_core.text import plural

_STYLES = {CheckStatus.OK: "green", CheckStatus.WARNING: "yellow", CheckStatus.FAILED: "red"}
_MAX_HEALTHY_ROWS = 32


def diagnose(
    asked: Sequence[HostSpec | JobsQuery],
    connection: ConnectionSettings,
    *,
    for_daemon: bool,
    as_json: bool,
) -> Exit:
    """Check the hosts and print the outcome. `for_daemon` names settings rather than flags."""
    resolved, errors = [], []
    for each in asked:
        try:
            resolved += _jobs_hosts(each) if isinstance(each, JobsQuery) else [resolve(each)]
        except DiscoveryError as error:
            errors.append(error.problem.worded(for_daemon=for_daemon))
    found = Membership.joined(resolved)
    allow_many_connections()
    hosts = asyncio.run(check_hosts(found.members, connection, for_daemon=for_daemon))
    healthy = sum(host.ok for host in hosts)
    if as_json:
        records = [host.model_dump(mode="json") for host in hosts]
        report = {"hosts": records, "errors": errors, "warnings": found.warnings}
        print_result(json.dumps(report, indent=2))
    else:
        if hosts:
            print_table(["Host", "Address", *(step.capitalize() for step in Check)], _rows(hosts))
        warnings = [*found.warnings, *_messages(hosts, CheckStatus.WARNING)]
        print_messages(errors + _messages(hosts, CheckStatus.FAILED), warnings)
        if hosts:
            console().print(f"\n{healthy:,} of {plural(len(hosts), 'host')} passed.")
    if not healthy and (hosts or errors):
        return Exit.FAILED
    return Exit.PARTIAL if errors or healthy < len(hosts) else Exit.COMPLETE


def _jobs_hosts(query: JobsQuery) -> list[Membership]:
    none_yet = Membership(warnings=(f"{query.among}: the look-up works, but no job has agents",))
    return [job.found for job in look_up_jobs(query.among)] or [none_yet]


def _rows(hosts: list[Checkup]) -> Iterator[Row]:
    healthy = [h.address for h in hosts if not any(each.fix for each in h.checks.values())]
    hidden = set(healthy[_MAX_HEALTHY_ROWS:])
    for host in hosts:
        if host.address not in hidden:
            yield host.name or "", host.address, *map(_cell, host.checks.values())
    if hidden:
        yield f"{len(hidden):,} more", "", Text("all well", "green")


def _cell(finding: CheckOutcome) -> Text:
    return Text(finding.summary or "-", _STYLES.get(finding.result, "dim"))


def _messages(hosts: list[Checkup], result: CheckStatus) -> list[str]:
    return [
        f"{host.name or host.address}: {finding.fix}"
        for host in hosts
        for finding in host.checks.values()
        if finding.result is result
    ]
