"""Converting the hook's samples into flame charts, one for each thread.

A sample stands for the time that is nearer to it than to its neighbours. The sampler has to wait
for the GIL, though, and a sample that waited for a long call or a garbage collection also stands
for all of that wait. Otherwise half of every such call would be charged to the code before it.
"""

import json
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import groupby, takewhile
from operator import itemgetter
from pathlib import Path
from typing import Any, NamedTuple

from xbaton_core.history.stacks import code_level, is_capture_file, is_hook_file, short_file
from xbaton_xspace._format import samples as names
from xbaton_xspace._format.builder import LineBuilder, TraceBuilder

_MIN_COLLECTION_NS = 1_000_000


class _Frame(NamedTuple):
    name: str
    level: int


_Stack = tuple[_Frame, ...]
"""The outermost frame comes first."""


@dataclass(slots=True)
class _Round:
    """The samples of one instant, which stand for the time from `from_ns` to the next round's."""

    from_ns: int
    at_ns: int
    held_ns: int
    collecting_ns: int
    stacks: dict[int, _Stack] = field(default_factory=dict)
    """By the number of the thread."""


def add_samples(trace: TraceBuilder, path: Path, window_ns: tuple[int, int]) -> None:
    tables: dict[str, list[Any]] = defaultdict(list)
    values: dict[str, Any] = {}
    with path.open("rb") as lines:
        for key, value in (item for line in lines for item in json.loads(line).items()):
            if isinstance(value, list):
                tables[key] += value
            else:
                values[key] = value
    plane = trace.plane(names.SAMPLES_PLANE)
    stacks = _read_stacks(tables["stacks"], tables["frames"], values.get("folder", ""))
    rounds = list(_read_rounds(tables["samples"], stacks, window_ns))
    threads, main = tables["threads"], values.get("main")
    for number in sorted(range(len(threads)), key=lambda each: each != main):
        if any(each.stacks.get(number) for each in rounds):
            line = plane.line(number, f"{threads[number]}{names.SAMPLES_SUFFIX}")
            _add_frames(line, rounds, number, window_ns[1], is_main=number == main)
            _add_collections(line, rounds, number)
    for each in rounds if plane.lines else ():
        plane.line(names.SAMPLE_TIMES_LINE).add("sample", each.at_ns - each.held_ns, each.held_ns)
    counters = {names.RESIDENT_MEMORY: "resident_bytes", names.DEVICE_MEMORY: "device_bytes"}
    for name, key in counters.items():
        if size_bytes := values.get(key):
            plane.count(name, window_ns[0], size_bytes, "bytes")


def _read_stacks(
    stacks: Sequence[Sequence[int]], frames: Sequence[tuple[str, str, int]], folder: str
) -> list[_Stack]:
    """Name the frames. Leave out the hook's own, and all that a capture itself has called."""
    of_capture = {number for number, (_, file, _) in enumerate(frames) if is_capture_file(file)}
    named = {
        number: _Frame(names.frame_name(function, short_file(file, folder), line), code_level(file))
        for number, (function, file, line) in enumerate(frames)
        if not is_hook_file(file)
    }
    outer = (takewhile(lambda each: each not in of_capture, reversed(stack)) for stack in stacks)
    return [tuple(named[each] for each in stack if each in named) for stack in outer]


def _read_rounds(
    samples: Sequence[Sequence[int]], stacks: Sequence[_Stack], window_ns: tuple[int, int]
) -> Iterator[_Round]:
    (last_ns, stop_ns), last_total_ns, is_first = window_ns, 0, True
    for (at_ns, held_ns, total_ns), group in groupby(samples, itemgetter(0, 1, 2)):
        collecting_ns, last_total_ns = total_ns - last_total_ns, total_ns
        if not last_ns < at_ns <= stop_ns:  # The clock has stepped, or the window has closed.
            continue
        since_ns = at_ns - last_ns
        # A total is nonsense if the hook began to time collections in the midst of one.
        is_shown = _MIN_COLLECTION_NS <= collecting_ns <= 2 * since_ns
        collecting_ns = min(collecting_ns, since_ns) if is_shown else 0
        from_ns = min(last_ns + max(0, since_ns - held_ns) // 2, at_ns - collecting_ns)
        waited_ns = min(held_ns, at_ns - from_ns)
        by_thread = {thread: stacks[stack] for *_, thread, stack in group}
        yield _Round(last_ns if is_first else from_ns, at_ns, waited_ns, collecting_ns, by_thread)
        last_ns, is_first = at_ns, False


def _add_frames(
    line: LineBuilder, rounds: Sequence[_Round], thread: int, stop_ns: int, *, is_main: bool
) -> None:
    """Add an event for each frame, which lasts while samples share that frame and its callers."""
    current: _Stack = ()
    starts_ns: list[int] = []
    changes = [(each.from_ns, each.stacks.get(thread, ())) for each in rounds]
    for at_ns, stack in [*changes, (stop_ns, ())]:
        pairs = takewhile(lambda pair: pair[0] == pair[1], zip(current, stack, strict=False))
        shared = sum(1 for _ in pairs)
        # Of events with the same start and end, the one that is added first is the outer one.
        for depth in range(shared, len(current)):
            stats = {names.CODE_LEVEL: current[depth].level}
            if is_main and not depth:
                stats[names.IS_MAIN] = 1
            line.add(current[depth].name, starts_ns[depth], at_ns - starts_ns[depth], stats)
        current, starts_ns[shared:] = stack, [at_ns] * (len(stack) - shared)


def _add_collections(line: LineBuilder, rounds: Sequence[_Round], thread: int) -> None:
    """A collection holds up every thread. The sampler runs as soon as a long one has ended."""
    for each in rounds:
        if each.collecting_ns and each.stacks.get(thread):
            line.add(names.GARBAGE_COLLECTION, each.at_ns - each.collecting_ns, each.collecting_ns)
