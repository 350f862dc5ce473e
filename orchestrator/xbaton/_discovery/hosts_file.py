"""Reads a hosts file. The formats of Open MPI, DeepSpeed and PBS are accepted too."""

import re
from collections.abc import Iterator
from itertools import count
from pathlib import Path

from xbaton._discovery.members import DiscoveryError, Member, Membership, NotYetError
from xbaton._discovery.queries import with_port
from xbaton._model.options.documents import DocumentError, decode_text
from xbaton._model.options.ranges import MAX_HOSTS, expand
from xbaton_core.address import Address

_MAX_BYTES = 4 << 20
# MPICH writes a count of processes as `host:8`, so a port up to this is taken for a mistake.
_MAX_SLOTS = 256
_MAX_ENTRIES = 4 * MAX_HOSTS
_RANK_LINE = re.compile(r"(?i)\s*rank\s+(?P<rank>[0-9]{1,9})\s*=\s*(?P<host>\S+)(?P<rest>.*)")
# `name=value`. A comma after a number ends the value, unless more numbers follow: `gpus=0,1`.
_SETTING = re.compile(
    r"""(?<![^\s,;]) (?P<name>[\w-]++) \s*+=\s*+
        (?P<value> [0-9][0-9:*-]*+ (?:[,;][0-9][0-9:*-]*+(?![^\s,;]))*+ (?![^\s,;]) | \S*+ )""",
    re.VERBOSE,
)
_ADDRESS_SETTING = re.compile(r"(\w+[_-]|node)?(host|hostname|addr|address|ip)", re.IGNORECASE)


def read_hosts(path: Path) -> Membership:
    """Rank the hosts by their order in the file, or by their ranks in an Open MPI rank file."""
    positions: dict[str, int] = {}
    seen, entries = set(), count(1)
    for number, line in enumerate(_read(path).splitlines(), start=1):
        text, position = line.partition("#")[0], number
        if match := _RANK_LINE.match(text):
            text, position = match["host"] + match["rest"], int(match["rank"])
        if text in seen and not match:  # PBS repeats a host for each of its cores.
            continue
        seen.add(text)
        try:
            for address in _addresses_in(text):
                positions[address] = min(position, positions.get(address, position))
                if len(positions) > MAX_HOSTS or next(entries) > _MAX_ENTRIES:
                    raise DiscoveryError(f"it lists more than {MAX_HOSTS:,} hosts")
        except ValueError as error:
            raise DiscoveryError(f"line {number}: {str(error)[:200]}") from None
    if not positions:
        raise NotYetError("it lists no hosts; write one host:port on each line")
    ordered = sorted(positions, key=positions.__getitem__)
    return Membership(tuple(Member(address, rank=rank) for rank, address in enumerate(ordered)))


def _addresses_in(line: str) -> Iterator[str]:
    start, host = 0, None
    for setting in _SETTING.finditer(line):
        for host in expand(line[start : setting.start()]):
            yield _address(host)
        _require_ignorable(setting["name"], setting["value"], host)
        start = setting.end()
    yield from map(_address, expand(line[start:]))


def _require_ignorable(name: str, value: str, host: str | None) -> None:
    """Raise ValueError if ignoring a line's `name=value` could lose or misaddress a host."""
    setting = f"{name}={value}"
    if host is None:
        raise ValueError(f"{setting} follows no host; start the line with one")
    if _ADDRESS_SETTING.fullmatch(name):
        raise ValueError(f"{setting} is not read; write the address in place of {host}")
    # In Open MPI, `port` is SSH's. It is unambiguous only if it is 22, or the host has a port.
    if name.lower() == "port" and value != "22" and with_port(host) != host:
        raise ValueError(
            f"{setting} could be the agent's port or SSH's; "
            f"write {host}:{value} for the agent's, or else {with_port(host)} {setting}"
        )
    if name.lower().endswith("slots") and not value.isdigit():
        raise ValueError(f"{setting} is not a count of slots")
    if re.search(r"[,;][^,;]*[A-Za-z.]", value):
        raise ValueError(f"{setting} may run into a host; put each host on its own line")


def _read(path: Path) -> str:
    try:
        with path.open("rb") as file:
            content = file.read(_MAX_BYTES + 1)
        if len(content) > _MAX_BYTES:
            raise DiscoveryError("it is too large to be a list of hosts")
        return decode_text(content)
    except OSError as error:
        kind = NotYetError if isinstance(error, FileNotFoundError) else DiscoveryError
        raise kind(f"cannot be read ({error.strerror}); check the path") from None
    except DocumentError as error:
        raise DiscoveryError(str(error)) from None


def _address(entry: str) -> str:
    address = Address.parse(with_port(entry))
    if address.port <= _MAX_SLOTS:
        raise ValueError(f"{entry} ends in what MPICH means as a count of processes; drop that")
    return str(address)
