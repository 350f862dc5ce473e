"""Which queued sessions may start. It does no I/O.

A host serves one session at a time: first come, first served. A later session may go ahead if it
needs other hosts, or if the earlier session is not due yet.
"""

from collections.abc import Iterable
from dataclasses import dataclass, field

from xbaton._daemon.claim import Claim
from xbaton._session.timing import FRESH_NS, MS, Timing
from xbaton_core.problems import Code, Problem, problem
from xbaton_core.text import format_instant

_MAX_SLEEP_S = 5.0
# A running session frees its hosts one by one without telling the queue, so the queue polls.
_BLOCKED_SLEEP_S = 0.25


@dataclass(slots=True)
class Plan:
    starting: list[str] = field(default_factory=list)
    """The ids of the sessions to start now."""
    holdups: dict[str, Problem] = field(default_factory=dict)
    """Why each of the others waits, by its id."""
    sleep_s: float = _MAX_SLEEP_S
    """The time until the next look."""


def plan(
    waiting: Iterable[Claim], running: Iterable[Claim], now_ns: int, *, is_draining: bool = False
) -> Plan:
    running, result = list(running), Plan()
    earlier: list[Claim] = []

    def hold(claim: Claim, cause: Problem, sleep_s: float) -> None:
        earlier.append(claim)
        result.holdups[claim.session_id], result.sleep_s = cause, min(result.sleep_s, sleep_s)

    for claim in sorted(waiting, key=lambda each: each.must_wait):
        timing = claim.timing
        if claim.must_wait and is_draining:
            hold(claim, problem(Code.QUEUED_FOR_RESTART), _MAX_SLEEP_S)
        elif claim.must_wait and now_ns < timing.prepare_ns:
            due_ns = timing.start_timestamp_ns or timing.created_ns + timing.delay_ms * MS
            cause = problem(Code.QUEUED_UNTIL, instant=format_instant(due_ns))
            hold(claim, cause, (timing.prepare_ns - now_ns) / 1e9)
        elif claim.must_wait and (ahead := blocker(claim, running, earlier, now_ns)):
            hold(claim, problem(Code.QUEUED_BEHIND, session=ahead), _BLOCKED_SLEEP_S)
        else:
            running.append(claim)
            result.starting.append(claim.session_id)
    return result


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
