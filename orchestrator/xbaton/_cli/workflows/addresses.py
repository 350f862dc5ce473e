"""Finding the hosts that a command's ADDRESS arguments and --only name."""

from collections.abc import Sequence

from xbaton._cli.exits import Exit, fail, say
from xbaton._discovery.members import Membership
from xbaton._library.hosts import (
    NO_LOCAL_AGENT,
    HostSpec,
    lacks_local_agent,
    read_arguments,
    resolve,
    wait_for_hosts,
    with_ports,
)
from xbaton._model.selection import matches

__all__ = ["HostSpec", "find_hosts", "read_arguments", "resolve", "with_ports"]


def find_hosts(wanted: Sequence[HostSpec], only: Sequence[str], wait_ms: int) -> Membership:
    """Retry the look-ups until all hosts are found or `wait_ms` ends. May raise DiscoveryError."""
    return wait_for_hosts(
        wanted,
        wait_ms,
        select=lambda found: _select(found, only),
        on_wait=lambda missing: say("note", f"waiting for {missing}"),
    )


def require_local_agent(*, as_json: bool) -> None:
    """Exit if this machine has no agent. With --json only say so, since the JSON is still due."""
    if lacks_local_agent():
        say("error", NO_LOCAL_AGENT)
        if not as_json:
            raise SystemExit(Exit.FAILED)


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
