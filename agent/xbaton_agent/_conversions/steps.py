"""Marking the steps that the hook counted."""

from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple, TypeGuard

from xbaton_xspace._format.builder import LineBuilder, PlaneBuilder, step_stats

# How far a step's end may move, as a share of its length, to include a scope that was still open.
_MAX_SHIFT_SHARE = 0.05


class Step(NamedTuple):
    number: int
    start_ns: int
    end_ns: int
    thread: int


def add_steps(plane: PlaneBuilder, steps: Sequence[Step]) -> None:
    """Add each step to its thread's line: XProf's overview counts a step only beside its ops."""
    threads = {key[1]: line for key, line in plane.lines.items() if _is_thread(key)}
    by_thread = defaultdict(list)
    for step in steps:
        by_thread[step.thread].append(step)
    for thread, own_steps in by_thread.items():
        line = threads.get(thread) or plane.line("Steps")
        moved = _ends_outside_scopes(line, own_steps)
        for number, start_ns, end_ns, _ in own_steps:
            from_ns = moved.get(start_ns, start_ns)
            length_ns = max(0, moved.get(end_ns, end_ns) - from_ns)
            line.add("step", from_ns, length_ns, step_stats(number))


def _is_thread(key: object) -> TypeGuard[tuple[object, object]]:
    return isinstance(key, tuple) and len(key) == 2 and key[0] != "spans"


def _ends_outside_scopes(line: LineBuilder, steps: Sequence[Step]) -> dict[int, int]:
    """Map step ends that fall inside a scope to that scope's end.

    PyTorch reports a step from inside `Optimizer.step`, which would otherwise straddle two steps.
    """
    ends_ns, moved = [step.end_ns for step in steps], dict[int, int]()
    for start_ns, end_ns in line.spans_near(ends_ns):
        if (index := bisect_right(ends_ns, start_ns)) + 1 == bisect_left(ends_ns, end_ns):
            step = steps[index]
            if end_ns - step.end_ns <= _MAX_SHIFT_SHARE * (step.end_ns - step.start_ns):
                moved[step.end_ns] = max(end_ns, moved.get(step.end_ns, 0))
    return moved
