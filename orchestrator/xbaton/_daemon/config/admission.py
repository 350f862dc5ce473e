"""Checking a request against the configuration's limits, allowed addresses and folders."""

import ipaddress
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from fnmatch import fnmatchcase
from pathlib import Path

from xbaton._daemon.config.requests import Fault, SessionRequest, host_count
from xbaton._daemon.config.schema import Config
from xbaton._discovery.members import Membership
from xbaton._model.destinations import local_path, scheme_of
from xbaton_core.address import Address
from xbaton_core.text import format_ns

Members = Mapping[str, Membership]

_REPOSITORY = ("profiler_options", "repository_path")
# A bare IPv6 address also ends in a colon and digits.
_HAS_PORT = re.compile(r"(^[^:]+|\]):\d+$")


def refusals(
    request: SessionRequest, config: Config, base: Path, groups: Members
) -> Iterator[Fault]:
    """Yield why a request is refused. The configuration's relative paths start at `base`."""
    addresses = request.service_addresses
    limits = config.limits
    hosts_field = ("group",) if request.group else ("service_addresses",)
    if (count := host_count(request)) > limits.max_hosts:
        yield hosts_field, f"names {count:,} hosts, and limits.max_hosts is {limits.max_hosts:,}"
    elif not request.group and (address := first_forbidden(addresses, config, groups)):
        yield hosts_field, f"{address} is in no group, and allowed_addresses does not admit it"
    for field, milliseconds in (
        (("profiler_options", "duration_ms"), request.profiler_options.duration_ms),
        (("cap_ms",), request.cap_ms),
        (("wait_ms",), request.wait_ms),
    ):
        if milliseconds > limits.max_duration:
            longest = format_ns(limits.max_duration * 10**6)
            yield field, f"is longer than limits.max_duration, {longest}"
    path = request.profiler_options.repository_path
    if path and not permitted_destination(path, config, base):
        yield _REPOSITORY, "is not under any of the daemon's repository_roots; leave it out"


def permitted_destination(destination: str, config: Config, base: Path) -> str | None:
    """Return the folder or URL that a request means, if it lies under a configured root."""
    if scheme_of(destination):
        urls = (root.rstrip("/") for root in config.repository_roots if scheme_of(root))
        return destination if any(f"{destination}/".startswith(f"{url}/") for url in urls) else None
    try:
        path = local_path(base, destination).resolve()
    except (OSError, RuntimeError):
        return None
    roots = (local_path(base, root) for root in config.repository_roots if not scheme_of(root))
    return str(path) if any(path.is_relative_to(root.resolve()) for root in roots) else None


def first_forbidden(addresses: Iterable[str], config: Config, groups: Members) -> str | None:
    return next(_not_allowed(addresses, config.allowed_addresses, groups), None)


def unconfigured(addresses: Iterable[str], config: Config, groups: Members) -> frozenset[str]:
    """Return the addresses that are in no group, and whose port no allowed_addresses rule names.

    The caller may be listening on such an address, so it must not be sent the agents' token.
    """
    rules = [rule for rule in config.allowed_addresses if _HAS_PORT.search(rule)]
    return frozenset(_not_allowed(addresses, rules, groups))


def _not_allowed(addresses: Iterable[str], rules: Sequence[str], groups: Members) -> Iterator[str]:
    members = {address for found in groups.values() for address in found.addresses}
    for text in addresses:
        if text not in members and not any(_matches(rule, Address.parse(text)) for rule in rules):
            yield text


def _matches(rule: str, address: Address) -> bool:
    if rule == "loopback":
        return address.is_loopback
    if "/" not in rule:
        return rule == str(address) or any(
            fnmatchcase(name, rule) for name in (str(address), address.host)
        )
    try:
        return ipaddress.ip_address(address.host) in ipaddress.ip_network(rule, strict=False)
    except ValueError:
        return False  # A host name is not resolved, since it could resolve differently later.
