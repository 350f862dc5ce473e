"""Writing each step into shared memory, where the agent can read it without the job's help.

The agent then knows the last steps of a process that holds the GIL, is stopped, or has died.
wire.py gives the layout.
"""

from __future__ import annotations

import os

from xbaton_agent._hook.wire import RING_BYTES, RING_FIELDS, RING_STEPS

_LAST_RECORD = 1 + (RING_STEPS - 1) * RING_FIELDS
# Freeing a map closes its file descriptor, whose number the job may have closed and reused.
_NEVER_FREED: list[object] = []


class RingWriter:
    def __init__(self) -> None:
        import fcntl
        import mmap

        self._descriptor = os.memfd_create("xbaton-steps", os.MFD_CLOEXEC | os.MFD_ALLOW_SEALING)
        os.ftruncate(self._descriptor, RING_BYTES)
        # If either side could shrink the file, the other would crash with SIGBUS.
        fcntl.fcntl(self._descriptor, fcntl.F_ADD_SEALS, fcntl.F_SEAL_SHRINK)
        self._inode = os.fstat(self._descriptor).st_ino
        memory = mmap.mmap(self._descriptor, RING_BYTES)
        memory.write(bytes(RING_BYTES))  # So that no step has to wait for a fresh page.
        self._cells = memoryview(memory).cast("q")
        self._count, self._at = 0, 1
        _NEVER_FREED.append(self._cells)

    def write(self, *record: int) -> None:
        """Append a step. The count comes last, so that the agent reads only whole records."""
        cells, at = self._cells, self._at
        cells[at], cells[at + 1], cells[at + 2], cells[at + 3], cells[at + 4], cells[at + 5] = (
            record
        )
        self._at = at + RING_FIELDS if at < _LAST_RECORD else 1
        cells[0] = self._count = self._count + 1

    def descriptor(self) -> int | None:
        """Return the file, unless the job has closed it."""
        try:
            return self._descriptor if os.fstat(self._descriptor).st_ino == self._inode else None
        except OSError:
            return None
