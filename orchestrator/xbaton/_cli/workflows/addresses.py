"""Turning the ADDRESS arguments of `capture` and `doctor` into hosts."""

import os
import time
from collections.abc import Sequence
from pathlib import Path

from pydantic import TypeAdapter, ValidationError

from xbaton._cli.exits import fail, refusing, say
from xbaton._discovery.lookup import look_up
from xbaton._discovery.members import DiscoveryError, Membership, NotYetError
from xbaton._discovery.queries import Query, parse_query, with_port
from xbaton._model.options.fields import Addresses
from xbaton._model.options.ranges import entries
from xbaton._model.selection import matches

HostSpec = Query | Membership
"""One argument: a query that must be looked up, or hosts that it lists itself."""

_RETRY_S = 2.0


def has_queries(arguments: Sequence[str]) -> bool:
    return any(_parse_query(text) for text in arguments)


def with_ports(arguments: Sequence[str]) -> tuple[str, ...]:
    """Fill in the port of each plain address that has none."""
    return tuple(text if _parse_query(text) else _add_ports(text) for text in arguments)


def read_arguments(arguments: Sequence[str]) -> list[HostSpec]:
    return [_parse_query(text) or _parse_list(text) for text in with_ports(arguments)]


def resolve(wanted: HostSpec) -> Membership:
    return wanted if isinstance(wanted, Membership) else look_up(wanted)


def find_hosts(wanted: Sequence[HostSpec], only: Sequence[str], wait_ms: int) -> Membership:
    """Retry the look-ups until all hosts are found or `wait_ms` ends. May raise DiscoveryError."""
    deadline_s, has_printed = time.monotonic() + wait_ms / 1000, False
    while True:
        is_last = time.monotonic() >= deadline_s
        try:
            found = _select(Membership.joined(map(resolve, wanted)), only)
        except DiscoveryError as error:
            if isinstance(error, NotYetError) and not is_last:
                missing = str(error)
            elif isinstance(error.query, Path):
                fail(error)
            else:
                raise
        else:
            if is_last or not found.absent:
                return found
            missing = f"{found.absent[0].name}: {found.absent[0].absence}"
        if not has_printed:
            has_printed = True
            say("note", f"waiting for {missing.rpartition('; ')[0]}")
        time.sleep(max(0, min(_RETRY_S, deadline_s - time.monotonic())))


def _select(found: Membership, only: Sequence[str]) -> Membership:
    """Keep the hosts whose address, pod or node matches a pattern of --only."""
    names = {each: [each.address, *filter(None, (each.pod, each.node))] for each in found.members}
    for pattern in only:
        if not any(matches([pattern], *each) for each in names.values()):
            example = found.members[0].name or found.members[0].address
            fail(f"--only: {pattern!r} matches none of the addresses, such as {example}")
    chosen = tuple(member for member in found.members if matches(only, *names[member]))
    if len(chosen) == len(found.members):
        return found
    warning = f"--only chose {len(chosen)} of the {len(found.members)} listed hosts"
    return Membership(chosen, (*found.warnings, warning), found.queries)


def _parse_query(text: str) -> Query | None:
    with refusing(ValueError):
        return parse_query(text)


def _add_ports(text: str) -> str:
    if "." in text and ":" not in text and os.path.isfile(text):  # noqa: PTH113
        fail(f"{text} is a file; write @{text} for the hosts that it lists, or else {text}:PORT")
    with refusing(ValueError):
        return ",".join(map(with_port, entries(text)))


def _parse_list(text: str) -> Membership:
    try:
        return Membership.listed(TypeAdapter(Addresses).validate_python(text))
    except ValidationError as error:
        fail(error.errors()[0]["msg"].removeprefix("Value error, "))
