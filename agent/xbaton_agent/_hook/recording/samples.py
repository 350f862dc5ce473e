"""Reading the stacks of running threads many times a second, and storing them compactly.

The obvious loop over `frame.f_back` can lose the GIL at any bytecode. The job then runs on while we
hold its frames, so that its tensors are freed late, and on our thread. Python 3.11 also crashes or
deadlocks if reading a frame starts a garbage collection (gh-106883), and switching the collector
off and on again would now and then undo the job's own `gc.disable()`.

So a stack is read by a chain of built-in iterators, which one call consumes. No bytecode runs from
the moment at which the collector is paused until the last frame is let go, and so no other thread
does. Only an audit hook that the job has written in Python can interrupt the chain.
"""

from __future__ import annotations

import gc
import sys
from array import array
from collections import defaultdict
from itertools import accumulate, chain, count, islice, repeat, starmap, takewhile
from json import dumps
from operator import attrgetter

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterator, Sequence
    from typing import Any

# Python's own limit, unless the job raises it. A deeper stack loses its outermost frames.
_MAX_DEPTH = 1000
_MAX_CHARS = 1000
_FIELDS = 5
# Encoding JSON holds the GIL, so small batches let the job run in between.
_BATCH_ENTRIES = 100
# The measured memory of a table's entry, apart from a stack's numbers.
_FRAME_BYTES, _STACK_BYTES = 170, 120
# From Python 3.12 on, a collection starts only between bytecodes.
_ALLOCATIONS_COLLECT = sys.version_info < (3, 12)

_describe = attrgetter("f_code.co_name", "f_code.co_filename", "f_lineno")


class SampleTable:
    """One thread adds samples. Another may ask for their size or write them out at any time."""

    def __init__(self) -> None:
        self._frames: dict[tuple[str, str, int | None], int] = defaultdict(count().__next__)
        self._stacks: dict[bytes, int] = {}
        """The number of each stack, by its frames' numbers."""
        self._stacks_bytes = 0
        self._samples = array("q")

    def read_stack(self, ident: int) -> int:
        """Return the number of a thread's present stack, which is empty if the thread has ended."""
        numbers = map(self._frames.__getitem__, map(_describe, _frames_of(ident)))
        stack = _consume_without_collections(numbers).tobytes()
        if (number := self._stacks.get(stack)) is None:
            number = self._stacks[stack] = len(self._stacks)
            self._stacks_bytes += _STACK_BYTES + len(stack)
        return number

    def add(self, at_ns: int, held_ns: int, collected_ns: int, thread: int, stack: int) -> None:
        """Add a sample. wire.py describes the fields."""
        self._samples.extend((at_ns, held_ns, collected_ns, thread, stack))

    def size_bytes(self) -> int:
        return len(self._frames) * _FRAME_BYTES + self._stacks_bytes + 8 * len(self._samples)

    def as_lines(self) -> Iterator[bytes]:
        # In this order, the tables hold all that the samples refer to.
        size, stacks, frames = len(self._samples), list(self._stacks), list(self._frames)
        samples = (self._samples[at : at + _FIELDS].tolist() for at in range(0, size, _FIELDS))
        named = ((name[:_MAX_CHARS], file[-_MAX_CHARS:], line or 0) for name, file, line in frames)
        yield from _in_batches("frames", named)
        yield from _in_batches("stacks", (array("I", stack).tolist() for stack in stacks))
        yield from _in_batches("samples", samples)


def _in_batches(kind: str, entries: Iterator[Sequence[object]]) -> Iterator[bytes]:
    while batch := list(islice(entries, _BATCH_ENTRIES)):
        yield dumps({kind: batch}).encode() + b"\n"


def _later(function: Callable[[], Any]) -> Iterator[Any]:
    """An iterator whose one item is the result of calling `function` when that item is needed."""
    return starmap(function, [()])


def _frames_of(ident: int) -> Iterator[Any]:
    """A thread's frames, the innermost first, as they are when the iterator is consumed."""
    innermost = map(dict.get, _later(sys._current_frames), [ident])
    path: Iterator[Any] = chain(innermost, repeat("f_back"))
    frames = accumulate(path, getattr)
    return islice(takewhile(bool, frames), _MAX_DEPTH)  # As it ends, it lets go of the last frame.


def _consume_without_collections(numbers: Iterator[int]) -> array[int]:
    if not _ALLOCATIONS_COLLECT:
        return array("I", numbers)
    pause, resume = filter(None, _later(gc.disable)), filter(None, _later(gc.enable))
    if_enabled = {True: chain(pause, numbers, resume), False: numbers}
    was_enabled = gc.isenabled()  # Only for an error: the job may change it before the next line.
    try:
        return array("I", chain.from_iterable(map(if_enabled.__getitem__, _later(gc.isenabled))))
    except BaseException:
        if was_enabled:
            gc.enable()
        raise
