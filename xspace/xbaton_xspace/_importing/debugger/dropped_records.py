"""Detecting the records that TensorFlow's circular buffer dropped, which a dump does not note.

A dump does record each call of a function. Branches and loops are graphs of their own, so each call
traces every watched tensor of the function's graph once, and a call with fewer has lost some.
"""

from bisect import bisect_right
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple


class Shortfall(NamedTuple):
    after_ns: int
    before_ns: int
    traces: int


@dataclass(slots=True)
class GraphRecords:
    """The calls and tensor traces that one dump holds for one graph."""

    calls_ns: list[int] = field(default_factory=list)
    traces_ns: list[int] = field(default_factory=list)
    watched: set[tuple[int, str, int]] = field(default_factory=set)
    """For each traced tensor: when its op was added to the graph, the op's name, and the slot."""

    def shortfalls(self) -> Iterator[Shortfall]:
        calls_ns, traces_ns = sorted(self.calls_ns), sorted(self.traces_ns)
        if not calls_ns:
            return
        # Taking a gradient adds ops that only some calls run, so count only the original ops.
        due = sum(added_ns <= calls_ns[0] for added_ns, _, _ in self.watched)
        claimed = previous_ns = 0
        for call_ns in calls_ns:
            found = min(due, bisect_right(traces_ns, call_ns) - claimed)
            if found < due:
                yield Shortfall(previous_ns, call_ns, due - found)
            claimed, previous_ns = claimed + found, call_ns
