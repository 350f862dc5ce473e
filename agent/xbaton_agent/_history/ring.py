"""Reading the ring in which a hook writes its steps. _hook/wire.py gives the layout."""

import fcntl
import mmap
from array import array

from xbaton_agent._hook.wire import F_GET_SEALS, F_SEAL_SHRINK, RING_BYTES, RING_FIELDS, RING_STEPS

# The hook may be overwriting the oldest records while we read.
_MAX_RECORDS = RING_STEPS * 7 // 8
_MAX_VALUE = 2**62


class RingReader:
    def __init__(self, descriptor: int, ahead_ns: int) -> None:
        """`ahead_ns` is the hook's monotonic clock minus ours. Raise OSError or ValueError."""
        if not fcntl.fcntl(descriptor, F_GET_SEALS) & F_SEAL_SHRINK:
            raise ValueError("the ring could shrink, which would crash the agent")
        self._cells = memoryview(mmap.mmap(descriptor, RING_BYTES, prot=mmap.PROT_READ)).cast("q")
        self._ahead_ns = ahead_ns

    def read(self, seen: int) -> tuple["array[int]", int]:
        """Return the records after the first `seen`, and how many there have been in all."""
        count, cells = self._cells[0], array("q")
        if count <= seen:
            return cells, seen
        first, end = (each % RING_STEPS for each in (max(seen, count - _MAX_RECORDS), count))
        for start, stop in [(first, end)] if first < end else [(first, RING_STEPS), (0, end)]:
            cells.frombytes(self._cells[1 + start * RING_FIELDS : 1 + stop * RING_FIELDS].tobytes())
        if not -_MAX_VALUE < min(cells) <= max(cells) < _MAX_VALUE:
            raise ValueError("the ring holds nonsense")
        if self._ahead_ns:
            cells[1::RING_FIELDS] = array(
                "q", map((-self._ahead_ns).__add__, cells[1::RING_FIELDS])
            )
        return cells, count
