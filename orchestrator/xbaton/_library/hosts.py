"""Turning the addresses that a user gives into hosts. Bad input raises SetupError."""

import os
import socket
import time
from collections.abc import Callable, Sequence
from pathlib import Path

from pydantic import TypeAdapter, ValidationError

from xbaton._discovery.lookup import look_up
from xbaton._discovery.members import DiscoveryError, Membership, NotYetError
from xbaton._discovery.queries import AGENT_PORT, Query, parse_query, with_port
from xbaton._model.options.fields import Addresses
from xbaton._model.options.ranges import entries
from xbaton_core.status import SetupError

HostSpec = Query | Membership
"""One address: a query that must be looked up, or hosts that it lists itself."""

_LOOPBACK = "127.0.0.1"
LOCAL_AGENT = f"{_LOOPBACK}:{AGENT_PORT}"
NO_LOCAL_AGENT = (
    f"no agent listens on this machine ({LOCAL_AGENT}); start `xbaton agent` and run the job with "
    "`xbaton run`, or have `xbaton profile -- COMMAND` do both"
)

_RETRY_S = 2.0
_CONNECT_TIMEOUT_S = 1.0


def lacks_local_agent() -> bool:
    """Whether this machine refuses connections at the default address."""
    try:
        socket.create_connection((_LOOPBACK, AGENT_PORT), _CONNECT_TIMEOUT_S).close()
    except OSError as error:
        return isinstance(error, ConnectionRefusedError)
    return False


def has_queries(arguments: Sequence[str]) -> bool:
    return any(_parse_query(text) for text in arguments)


def with_ports(arguments: Sequence[str]) -> tuple[str, ...]:
    """Fill in the port of each plain address that has none."""
    return tuple(text if _parse_query(text) else _add_ports(text) for text in arguments)


def read_arguments(arguments: Sequence[str]) -> list[HostSpec]:
    return [_parse_query(text) or _parse_list(text) for text in with_ports(arguments)]


def resolve(wanted: HostSpec) -> Membership:
    return wanted if isinstance(wanted, Membership) else look_up(wanted)


def wait_for_hosts(
    wanted: Sequence[HostSpec],
    wait_ms: int,
    select: Callable[[Membership], Membership] = lambda found: found,
    on_wait: Callable[[str], None] = lambda _: None,
) -> Membership:
    """Retry the look-ups until all hosts are found or `wait_ms` ends. May raise DiscoveryError.

    Only the hosts that `select` keeps are waited for. `on_wait` is told once what is missing.
    """
    deadline_s, has_told = time.monotonic() + wait_ms / 1000, False
    while True:
        is_last = time.monotonic() >= deadline_s
        try:
            found = select(Membership.joined(map(resolve, wanted)))
        except DiscoveryError as error:
            if isinstance(error, NotYetError) and not is_last:
                missing = str(error)
            elif isinstance(error.query, Path):
                raise SetupError(error.problem) from None
            else:
                raise
        else:
            if is_last or not found.absent:
                return found
            missing = f"{found.absent[0].name}: {found.absent[0].absence}"
        if not has_told:
            has_told = True
            on_wait(missing.rpartition("; ")[0])
        time.sleep(max(0, min(_RETRY_S, deadline_s - time.monotonic())))


def _parse_query(text: str) -> Query | None:
    try:
        return parse_query(text)
    except ValueError as error:
        raise SetupError(str(error)) from None


def _add_ports(text: str) -> str:
    if "." in text and ":" not in text and os.path.isfile(text):  # noqa: PTH113
        advice = f"write @{text} for the hosts that it lists, or else {text}:PORT"
        raise SetupError(f"{text} is a file; {advice}")
    try:
        return ",".join(map(with_port, entries(text)))
    except ValueError as error:
        raise SetupError(str(error)) from None


def _parse_list(text: str) -> Membership:
    try:
        return Membership.listed(TypeAdapter(Addresses).validate_python(text))
    except ValidationError as error:
        raise SetupError(error.errors()[0]["msg"].removeprefix("Value error, ")) from None
