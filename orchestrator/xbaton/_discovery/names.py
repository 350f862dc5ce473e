"""Finds hosts in DNS, by A, AAAA or SRV records."""

import socket
from typing import Any

import dns.exception
import dns.resolver

from xbaton._discovery.members import DiscoveryError, Member, Membership, NotYetError
from xbaton._discovery.queries import Dns, Srv
from xbaton_core.address import Address
from xbaton_core.problems import Code, problem

_TIMEOUT_S = 5
_NO_RECORD = "there is no {} record of that name; check it, and that the job is running"


def find_addresses(query: Dns) -> Membership:
    if not (hosts := _addresses(query.name, query.server)):
        raise NotYetError(_NO_RECORD.format("A or AAAA"))
    return Membership.in_rank_order(Member(str(Address(host, query.port))) for host in hosts)


def find_services(query: Srv) -> Membership:
    """Return every target of the name's SRV records, whatever its priority and weight."""
    targets = {
        (str(record.target).lower().removesuffix("."), record.port)
        for record in _records(query.name, "SRV", query.server)
    }
    # The target "." says that the service is not offered.
    if not (members := [_target(name, port, query.server) for name, port in targets if name]):
        raise NotYetError(_NO_RECORD.format("SRV"))
    return Membership.in_rank_order(members)


def _target(name: str, port: int, server: str | None) -> Member:
    try:
        address = str(Address.parse(f"{name}:{port}"))
    except ValueError as error:
        raise DiscoveryError(f"one of its records is unusable: {error}") from None
    if not server:
        return Member(address)
    # Resolve the target now: the system's resolver may not know the names that this server does.
    if hosts := _addresses(f"{name}.", server):
        return Member(str(Address(min(hosts), port)), node=name)
    return Member(address, node=name, absence=problem(Code.SRV_WITHOUT_ADDRESS))


def _addresses(name: str, server: str | None) -> set[str]:
    """Return IPv4 addresses, or IPv6 if there are none: with both, a host would appear twice."""
    if server:
        records = _records(name, "A", server) or _records(name, "AAAA", server)
        return {record.address for record in records}
    try:
        answers = socket.getaddrinfo(name, None, type=socket.SOCK_STREAM)
    except socket.gaierror as error:
        if error.errno in (socket.EAI_NONAME, socket.EAI_NODATA):
            return set()
        raise DiscoveryError(f"DNS failed ({error.strerror}); check /etc/resolv.conf") from None
    preferred = [each for each in answers if each[0] is socket.AF_INET] or answers
    return {str(each[4][0]) for each in preferred}


def _records(name: str, kind: str, server: str | None) -> list[Any]:
    try:
        resolver = dns.resolver.Resolver(configure=not server)
        if server:
            address = Address.parse(server)
            resolver.port, resolver.nameservers = address.port, [address.host]
        return list(resolver.resolve(name, kind, search=True, lifetime=_TIMEOUT_S))
    except (dns.resolver.NXDOMAIN, dns.resolver.NoAnswer):
        return []
    except dns.exception.DNSException as error:
        is_timeout = isinstance(error, dns.exception.Timeout)
        cause = f"no answer in {_TIMEOUT_S} s" if is_timeout else error
        suspect = server or "/etc/resolv.conf"
        raise DiscoveryError(f"DNS failed ({cause}); check {suspect}") from None
