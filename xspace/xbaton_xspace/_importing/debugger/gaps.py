"""Finding what TensorFlow's circular buffer dropped, which a dump does not record.

It does record each call of a function. Branches and loops are graphs of their own, so each call
traces every watched tensor of the function's graph once, and a call with fewer has lost some.
"""

from bisect import bisect_right
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

# Unless told otherwise, TensorFlow keeps this many records of each kind between flushes.
DEFAULT_BUFFER = 1000


class Gap(NamedTuple):
    after_ns: int
    before_ns: int
    traces: int


@dataclass(slots=True)
class Activity:
    """What one dump holds of one graph."""

    calls_ns: list[int] = field(default_factory=list)
    traces_ns: list[int] = field(default_factory=list)
    watched: set[tuple[int, str, int]] = field(default_factory=set)
    """Each traced tensor: when its op was added to the graph, that op's name, and the slot."""

    def gaps(self) -> Iterator[Gap]:
        calls_ns, traces_ns = sorted(self.calls_ns), sorted(self.traces_ns)
        if not calls_ns:
            return
        # Taking a gradient later on adds ops, which only some calls run.
        due = sum(added_ns <= calls_ns[0] for added_ns, _, _ in self.watched)
        claimed = previous_ns = 0
        for call_ns in calls_ns:
            found = min(due, bisect_right(traces_ns, call_ns) - claimed)
            if found < due:
                yield Gap(previous_ns, call_ns, due - found)
            claimed, previous_ns = claimed + found, call_ns


def fills_buffers(records: int) -> bool:
    """Whether that many records look like full buffers, each of which has likely overflowed."""
    return records > 0 and records % DEFAULT_BUFFER == 0
