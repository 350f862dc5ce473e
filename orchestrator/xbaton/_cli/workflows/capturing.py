"""What `capture` does once its flags are read."""

import os
import tempfile
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from xbaton._cli.exits import Exit, fail, print_result, refusing, say
from xbaton._cli.render.messages import grouped
from xbaton._cli.workflows.addresses import HostSpec, find_hosts, has_queries, read_arguments
from xbaton._cli.workflows.foreground import run_session
from xbaton._discovery.members import DiscoveryError, Membership
from xbaton._engine.coordinator import pending_manifest
from xbaton._engine.links.link import ConnectionSettings
from xbaton._model.destinations import local_path_fault, scheme_of
from xbaton._model.manifest import Policy, State
from xbaton._model.options.loading import LoadedOptions, OptionsError, read_options
from xbaton._storage.layout import DEFAULT_OUT

if TYPE_CHECKING:
    from xbaton._cli.workflows.remote import Remote


def read_capture_options(
    path: Path | None, flags: Mapping[str, object], addresses: Sequence[str], group: str | None
) -> tuple[LoadedOptions, list[HostSpec]]:
    """Return the options, and the hosts to find. A group's hosts are left to the daemon."""
    given = {name: value for name, value in flags.items() if value is not None}
    is_looked_up = bool(group) or has_queries(addresses)
    if addresses or group:
        given["service_addresses"] = () if is_looked_up else addresses
    with refusing(OptionsError):
        loaded = read_options(path, given, hosts_come_later=is_looked_up)
    if is_looked_up:
        return loaded, read_arguments(addresses)
    return loaded, [Membership.listed(loaded.options.service_addresses)]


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
    options = loaded.options.profiler_options
    if policy.min_hosts > (asked := len(found.members)):
        fail(f"--min-hosts is {policy.min_hosts}, more than the {asked} to be captured")
    manifest = pending_manifest(loaded.options, policy, time.time_ns(), loaded.warnings)
    manifest.labels = labels
    found.assign_to(manifest)
    root, url = destination_of(loaded)
    return run_session(manifest, root, connection, as_json=as_json, upload_to=url, options=options)


def capture_through_daemon(
    remote: "Remote",
    loaded: LoadedOptions,
    found: Membership,
    extras: Mapping[str, object],
    out: str | None,
    *,
    as_json: bool,
) -> Exit:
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


def destination_of(loaded: LoadedOptions) -> tuple[Path, str | None]:
    """Return the local folder for a session, and the bucket to upload it to, if any."""
    destination = loaded.options.profiler_options.repository_path or DEFAULT_OUT
    if scheme_of(destination):
        return staging_folder(), destination
    return Path(os.path.expanduser(destination)), None  # noqa: PTH111


def staging_folder() -> Path:
    """The local folder that holds a session until its upload, and keeps it if the upload fails."""
    return Path(DEFAULT_OUT if os.access(".", os.W_OK) else tempfile.mkdtemp(prefix="xbaton-"))
