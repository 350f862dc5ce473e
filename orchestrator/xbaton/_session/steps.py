"""Choosing the steps that every rank is to record.

"The next five" would differ from rank to rank, as the order reaches each at another moment. So we
name the steps: far enough ahead that the rank which is furthest on cannot be there before its order
is. A rank that does get there first reports that it missed the step.
"""

from collections.abc import Iterable

from xbaton._session.host import Host
from xbaton._session.timing import MS

# For orders that arrive late, and for a job that speeds up.
_MARGIN_NS = 500 * MS
_SPEED_UP = 1.25


def first_step(hosts: Iterable[Host], start_ns: int) -> int | None:
    """Return the first step that all ranks can still record, or None if none counts steps."""
    earliest = (
        news.step + 1 + _steps_in(start_ns + _MARGIN_NS - host.asked_ns, news.step_ns)
        for host in hosts
        for news in host.expected
        if news.step
    )
    return max(earliest, default=None)


def _steps_in(duration_ns: int, step_ns: int) -> int:
    return int(_SPEED_UP * duration_ns / step_ns) + 1 if step_ns else 1
