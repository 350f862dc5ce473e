"""What `diagnose` does once its flags are read."""

import secrets
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from xbaton._cli.exits import Exit, exit_for, fail, print_result, say
from xbaton._cli.render.analysis import print_report
from xbaton._cli.render.messages import grouped
from xbaton._cli.render.session import gather_command, print_diagnosis_session, problems_of
from xbaton._cli.workflows.addresses import find_hosts, require_local_agent
from xbaton._cli.workflows.capturing import hosts_for_daemon, read_capture_options
from xbaton._cli.workflows.foreground import run_with_progress
from xbaton._discovery.members import DiscoveryError, Membership
from xbaton._engine.links.link import ConnectionSettings
from xbaton._library.hosts import with_ports
from xbaton._library.planning import names_no_host, plan_session
from xbaton._library.running import analyse_locally, remove_local_copy
from xbaton._model.manifest import Manifest, Policy
from xbaton._model.options.loading import LoadedOptions
from xbaton._traces.report_json import report_to_json
from xbaton_core.rpc.security import Security
from xbaton_xspace._analysis.report import Report

if TYPE_CHECKING:
    from xbaton._cli.workflows.remote import Remote


def diagnose_here(
    addresses: Sequence[str],
    pids: tuple[int, ...],
    policy: Policy,
    labels: dict[str, str],
    out: str | None,
    connection: ConnectionSettings,
    *,
    as_json: bool,
) -> Exit:
    with ExitStack() as stack:
        if pids:
            from xbaton._cli.workflows.local_agent import local_agent

            if connection.security.ca:
                fail("--pid cannot be used with --tls-ca; diagnose the other hosts apart")
            if not connection.security.authorization:  # Other users can reach a loopback port.
                connection = replace(connection, security=Security(secrets.token_hex()))
            addresses = [
                *addresses,
                str(stack.enter_context(local_agent(pids, connection.security))),
            ]
        loaded, found = _find(addresses, None, out)
        if names_no_host(loaded, found):
            require_local_agent(as_json=as_json)
        plan = plan_session(loaded, found, policy, labels)
        manifest = run_with_progress(plan, connection)
    root, run = plan.root, plan.folder.path
    try:
        gather = gather_command(manifest, root)
        _show(manifest, lambda: analyse_locally(manifest, run), root, gather, as_json=as_json)
    finally:
        remove_local_copy(manifest, root)
    return exit_for(manifest.state)


def diagnose_through_daemon(
    remote: "Remote",
    addresses: Sequence[str],
    request: Mapping[str, object],
    out: str | None,
    *,
    as_json: bool,
) -> Exit:
    _, found = _find(addresses, str(request["group"] or ""), None)
    hosts = hosts_for_daemon(found, out, is_group=bool(request["group"]))
    session, root = (
        remote.client.start(options={**request, **hosts}),
        out and Path(out).expanduser(),
    )
    manifest = remote.wait(session, root or None)

    def report() -> Report:
        return remote.report(session) if manifest.has_data else analyse_locally(manifest, Path())

    _show(manifest, report, root or None, remote.command("gather", manifest), as_json=as_json)
    return exit_for(manifest.state)


def _find(
    addresses: Sequence[str], group: str | None, out: str | None
) -> tuple[LoadedOptions, Membership]:
    loaded, wanted = read_capture_options(
        None, {"repository_path": out}, with_ports(addresses), group
    )
    try:
        return loaded, find_hosts(wanted, (), wait_ms=0)
    except DiscoveryError as error:
        fail(error, Exit.FAILED)


def _show(
    manifest: Manifest,
    analyse: Callable[[], Report],
    root: Path | None,
    gather: str,
    *,
    as_json: bool,
) -> None:
    try:
        report = analyse()
    except LookupError as error:
        fail(f"session {manifest.id} is stored, but there is no report: {error}", Exit.FAILED)
    if as_json:
        for label, texts in zip(("error", "warning"), problems_of(manifest), strict=True):
            say(label, "\n".join(grouped(texts)))
        print_result(report_to_json(report, indent=2))
        return
    if report.sources:
        print_report(report)
    print_diagnosis_session(manifest, None if manifest.location else root, gather)
