"""Which queued sessions may start. It does no I/O.

A host serves one session at a time: first come, first served. A later session may go ahead if it
needs other hosts, or if the earlier session is not due yet.
"""

from collections.abc import Iterable

from xbaton._daemon.claim import Claim
from xbaton._session.timing import FRESH_NS, MS, Timing

_MAX_SLEEP_S = 5.0
# A running session frees its hosts one by one without telling the queue, so the queue polls.
_BLOCKED_SLEEP_S = 0.25


def plan(
    waiting: Iterable[Claim], running: Iterable[Claim], now_ns: int, *, is_draining: bool = False
) -> tuple[list[str], float]:
    """Return the ids of the sessions to start now, and the seconds until the next look."""
    running, starting, sleep_s = list(running), [], _MAX_SLEEP_S
    earlier: list[Claim] = []
    for claim in sorted(waiting, key=lambda each: each.must_wait):
        if claim.must_wait and is_draining:
            continue
        early_s = max(0, claim.timing.prepare_ns - now_ns) / 1e9
        if claim.must_wait and (early_s or blocker(claim, running, earlier, now_ns)):
            earlier.append(claim)
            sleep_s = min(sleep_s, early_s or _BLOCKED_SLEEP_S)
        else:
            running.append(claim)
            starting.append(claim.session_id)
    return starting, sleep_s


def blocker(
    claim: Claim, running: Iterable[Claim], earlier: Iterable[Claim], now_ns: int
) -> str | None:
    """The id of a session that uses one of the claim's hosts, or that goes first on one."""
    ahead = [*running, *(each for each in earlier if _precedes(each.timing, claim.timing, now_ns))]
    return next((each.session_id for each in ahead if each.hosts & claim.hosts), None)


def _precedes(earlier: Timing, later: Timing, now_ns: int) -> bool:
    """Whether a waiting session needs its hosts before a later session would be done with them."""
    if start_ns := earlier.start_timestamp_ns:
        return start_ns < max(now_ns, later.prepare_ns) + later.window_ms * MS + FRESH_NS
    return earlier.prepare_ns <= now_ns
