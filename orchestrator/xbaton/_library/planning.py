"""Deciding what a session records, on which hosts, and where it is stored."""

import os
import re
import tempfile
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from xbaton._discovery.members import Membership
from xbaton._engine.coordinator import pending_manifest
from xbaton._library.hosts import LOCAL_AGENT, HostSpec, has_queries, read_arguments, wait_for_hosts
from xbaton._model.destinations import scheme_of
from xbaton._model.manifest import Manifest, Policy
from xbaton._model.options.loading import LoadedOptions, read_options
from xbaton._model.options.models import ProfileOptions
from xbaton._storage.folder import SessionFolder
from xbaton._storage.layout import DEFAULT_OUT
from xbaton_core.status import SetupError


@dataclass(frozen=True, slots=True)
class Plan:
    """A session that is pending, or is to be gathered again."""

    manifest: Manifest
    root: Path
    """The local log folder."""
    upload_to: str | None = None
    options: ProfileOptions | None = None
    """These replace the manifest's, which cannot hold a newer TensorFlow's fields."""

    @property
    def folder(self) -> SessionFolder:
        return SessionFolder(self.root, self.manifest.id)


def plan_for(
    addresses: Sequence[str], policy: Policy, out: str | None, duration_ms: int | None = None
) -> Plan:
    """Plan a session with the default options. Raise OptionsError, SetupError or DiscoveryError."""
    overrides = {"duration_ms": 0 if policy.steps else duration_ms, "repository_path": out}
    loaded, wanted = read_request(None, overrides, addresses)
    return plan_session(loaded, wait_for_hosts(wanted, policy.wait_ms), policy, {})


def read_request(
    path: Path | None, overrides: Mapping[str, object], addresses: Sequence[str]
) -> tuple[LoadedOptions, list[HostSpec]]:
    """Return the options and the hosts to find, or raise OptionsError or SetupError.

    The hosts are `addresses`, or else those in the options, or else this machine's agent.
    """
    given = {name: value for name, value in overrides.items() if value is not None}
    is_looked_up = has_queries(addresses)
    if addresses:
        given["service_addresses"] = () if is_looked_up else addresses
    loaded = read_options(path, given, hosts_come_later=is_looked_up or not addresses)
    if is_looked_up:
        return loaded, read_arguments(addresses)
    return loaded, [Membership.listed(loaded.options.service_addresses or [LOCAL_AGENT])]


def names_no_host(loaded: LoadedOptions, found: Membership) -> bool:
    """Whether `read_request` fell back on this machine's agent."""
    return not (loaded.options.service_addresses or found.queries)


def plan_session(
    loaded: LoadedOptions, found: Membership, policy: Policy, labels: Mapping[str, str]
) -> Plan:
    """May raise SetupError."""
    for text in map("=".join, labels.items()):
        if re.search("[\ud800-\udfff]", text):
            raise SetupError(f"the label {text!r} must be valid Unicode")
    manifest = pending_manifest(loaded.options, policy, time.time_ns(), loaded.warnings)
    manifest.labels = dict(labels)
    found.assign_to(manifest)
    options = loaded.options.profiler_options
    destination = options.repository_path or DEFAULT_OUT
    if scheme_of(destination):
        return Plan(manifest, staging_folder(), destination, options)
    return Plan(manifest, Path(os.path.expanduser(destination)), None, options)  # noqa: PTH111


def staging_folder() -> Path:
    """The local folder that holds a session until its upload, and keeps it if the upload fails."""
    return Path(DEFAULT_OUT if os.access(".", os.W_OK) else tempfile.mkdtemp(prefix="xbaton-"))
