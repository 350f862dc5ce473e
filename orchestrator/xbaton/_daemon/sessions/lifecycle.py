"""What remains to be done for a session, and whether it can still start. It does no I/O.

Each step is safe to repeat, and the database records the last. So recovery from a crash is simply
running the remaining steps of every session that is not closed.
"""

from typing import Literal

from xbaton._model.manifest import HostKind, HostRecord, Manifest, State
from xbaton._session.timing import Timing
from xbaton_core.problems import Code, Problem, problem
from xbaton_core.status import Status

Step = Literal["capture", "store", "record", "analyse", "announce", "close"]
_STEPS: tuple[Step, ...] = "capture", "store", "record", "analyse", "announce", "close"


def remaining_steps(manifest: Manifest, *, is_stored: bool) -> tuple[Step, ...]:
    first: Step = "record" if is_stored else "store" if manifest.has_ended else "capture"
    return _STEPS[_STEPS.index(first) :]


def missed_its_slot(manifest: Manifest, now_ns: int, max_lateness_ns: int | None) -> bool:
    """Whether a schedule fired a recovered session, which is too late. None allows no lateness."""
    is_late = max_lateness_ns is None or now_ns - (manifest.created_ns or 0) > max_lateness_ns
    was_fired = manifest.requested_by == f"schedule {manifest.schedule}"  # Not run on request.
    return was_fired and manifest.state is State.PENDING and is_late


def second_try(taken: Manifest, resumed: Manifest, now_ns: int, max_age_ns: int) -> Manifest | None:
    """Return a session as pending again, if a replica saved its start and died before arming it.

    That shows when the session is resumed: it has only just started, and no agent knows it.
    """
    awaited = {host.address for host in taken.hosts if host.status is None}
    outcomes = {(host.kind, host.status) for host in resumed.hosts if host.address in awaited}
    is_recent = now_ns - (taken.start_ns or 0) < max_age_ns
    if not is_recent or resumed.has_data or outcomes != {(HostKind.AGENT, Status.LOST)}:
        return None
    hosts = [HostRecord(address=it.address, name=it.name, **it.placement) for it in taken.hosts]
    times = dict.fromkeys(("start_ns", "stop_ns", "origin_ns", "first_step"))
    return taken.model_copy(update={"state": State.PENDING, "hosts": hosts, **times})


def why_lapsed(
    timing: Timing, now_ns: int, *, has_hosts: bool, forbidden: str | None
) -> Problem | None:
    """Why an admitted session can no longer start. `forbidden` is an address that it names."""
    if 0 < timing.start_timestamp_ns < now_ns:
        return problem(Code.START_MISSED)
    if not has_hosts:
        return problem(Code.GROUP_REMOVED)
    return problem(Code.ADDRESS_FORBIDDEN, address=forbidden) if forbidden else None
