"""Choosing the steps that every rank is to record.

"The next five" would differ from rank to rank, as the order reaches each at another moment. So we
name the steps: far enough ahead that the rank which is furthest on cannot be there before its order
is. A rank that does get there first reports that it missed the step.

If the user has named the first step, the orders go out only shortly before it. Until then the
clocks would drift, and no other coordinator could use the agents.
"""

from collections.abc import Sequence

from xbaton._model.manifest import Policy
from xbaton._session.host import Host
from xbaton._session.timing import FRESH_NS, MS, Timing
from xbaton_core.problems import Code, Problem, problem

# For orders that arrive late, and for a job that speeds up.
_MARGIN_NS = 500 * MS
_SPEED_UP = 1.25
_NEAR_STEPS = 3
# While a step is far off, each host is asked again after this long, and a little more for each.
_POLL_NS, _POLL_FOR_EACH_NS = 500 * MS, 3 * MS


def first_step(hosts: Sequence[Host], policy: Policy, start_ns: int) -> int | None:
    """Return the step that was asked for, or else the first that all ranks can still record."""
    earliest = (
        news.step + 1 + _steps_in(start_ns + _MARGIN_NS - host.asked_ns, news.step_ns)
        for host in hosts
        for news in host.expected
        if news.step
    )
    return policy.first_step or max(earliest, default=None)


def next_poll_ns(hosts: Sequence[Host], policy: Policy, timing: Timing, now_ns: int) -> int | None:
    """If it is too early to order the first step, return when to ask the hosts again."""
    if timing.start_timestamp_ns or now_ns >= timing.step_awaited_until_ns:
        return None
    poll_ns = _POLL_NS + _POLL_FOR_EACH_NS * len(hosts)
    return now_ns + poll_ns if _is_far(hosts, policy.first_step, FRESH_NS + poll_ns) else None


def why_no_steps(
    hosts: Sequence[Host], policy: Policy, timing: Timing, now_ns: int
) -> tuple[Problem, Code] | None:
    """If the steps cannot be recorded, return the session's error and that of each host."""
    if not (step := max((news.step for host in hosts for news in host.expected), default=0)):
        return problem(Code.NO_STEPS), Code.NO_STEPS_TO_COUNT
    steps = {"step": step, "first_step": policy.first_step}
    if 0 < policy.first_step <= step:
        return problem(Code.STEP_PASSED, **steps), Code.NOT_AT_THE_STEP
    if now_ns >= timing.step_awaited_until_ns and _is_far(hosts, policy.first_step, FRESH_NS):
        waited_ns = timing.step_awaited_until_ns - timing.prepare_ns
        return problem(Code.STEP_NOT_REACHED, **steps, waited_ns=waited_ns), Code.NOT_AT_THE_STEP
    return None


def _is_far(hosts: Sequence[Host], step: int, within_ns: int) -> bool:
    """Whether some rank counts steps, and none will soon be at `step`."""
    are_far = [
        step - news.step > max(_NEAR_STEPS, within_ns // news.step_ns if news.step_ns else 0)
        for host in hosts
        for news in host.expected
        if news.step
    ]
    return bool(are_far) and all(are_far)


def _steps_in(duration_ns: int, step_ns: int) -> int:
    return int(_SPEED_UP * duration_ns / step_ns) + 1 if step_ns else 1
