"""What `capture` does once its flags are read."""

import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from xbaton._cli.exits import Exit, fail, print_result, refusing, say
from xbaton._cli.render.messages import grouped
from xbaton._cli.workflows.addresses import find_hosts, require_local_agent
from xbaton._cli.workflows.foreground import run_and_show
from xbaton._discovery.members import DiscoveryError, Membership
from xbaton._engine.coordinator import pending_manifest
from xbaton._engine.links.link import ConnectionSettings
from xbaton._library.hosts import HostSpec
from xbaton._library.planning import names_no_host, plan_session, read_request
from xbaton._model.destinations import local_path_fault
from xbaton._model.manifest import Policy, State
from xbaton._model.options.loading import LoadedOptions, OptionsError

if TYPE_CHECKING:
    from xbaton._cli.workflows.remote import Remote


def read_capture_options(
    path: Path | None, flags: Mapping[str, object], addresses: Sequence[str], group: str | None
) -> tuple[LoadedOptions, list[HostSpec]]:
    """Return the options, and the hosts to find. A group's hosts are left to the daemon."""
    with refusing(OptionsError):
        if group:
            return read_request(path, {**flags, "service_addresses": ()}, ())[0], []
        return read_request(path, flags, addresses)


def find_or_fail(
    wanted: Sequence[HostSpec],
    only: Sequence[str],
    loaded: LoadedOptions,
    policy: Policy,
    *,
    as_json: bool,
) -> Membership:
    try:
        return find_hosts(wanted, only, policy.wait_ms)
    except DiscoveryError as error:
        if as_json:
            manifest = pending_manifest(loaded.options, policy, time.time_ns(), loaded.warnings)
            manifest.abort(State.FAILED, error.problem)
            print_result(manifest.to_json())
        fail(error, Exit.FAILED)


def capture_here(
    loaded: LoadedOptions,
    found: Membership,
    policy: Policy,
    labels: dict[str, str],
    connection: ConnectionSettings,
    *,
    as_json: bool,
) -> Exit:
    if policy.min_hosts > (asked := len(found.members)):
        fail(f"--min-hosts is {policy.min_hosts}, more than the {asked} to be captured")
    if names_no_host(loaded, found) and not policy.wait_ms:
        require_local_agent(as_json=as_json)
    return run_and_show(plan_session(loaded, found, policy, labels), connection, as_json=as_json)


def capture_through_daemon(
    remote: "Remote",
    loaded: LoadedOptions,
    found: Membership,
    extras: Mapping[str, object],
    out: str | None,
    *,
    as_json: bool,
) -> Exit:
    if names_no_host(loaded, found) and not extras["group"]:
        fail("a daemon must be told which hosts to capture; give addresses, or --group")
    hosts = hosts_for_daemon(found, out, is_group=bool(extras["group"]))
    say("warning", "\n".join(loaded.warnings))
    body = loaded.options.model_dump(mode="json", exclude={"service_addresses"}) | hosts
    session = remote.client.start(options={**body, **extras})
    return remote.follow(session, Path(out).expanduser() if out else None, as_json=as_json)


def hosts_for_daemon(found: Membership, out: str | None, *, is_group: bool) -> dict[str, object]:
    """Return the part of a request that names the hosts. Exit if a daemon cannot serve it."""
    if out and (cause := local_path_fault(out)):
        fail(f"--out: {cause}; a daemon uploads to its own storage, or to repository_path")
    if found.absent:  # The daemon would never hear of these, and call the session complete.
        say("error", "\n".join(grouped(f"{each.name}: {each.absence}" for each in found.absent)))
        advice = "to capture the others through a daemon, make them a group, or use --only"
        fail(advice, Exit.FAILED)
    say("warning", "\n".join(found.warnings))
    return {} if is_group else {"service_addresses": found.addresses}
