"""Writing each step into shared memory, where the agent can read it without the job's help.

The agent then knows the last steps of a process that holds the GIL, is stopped, or has died.
wire.py gives the layout.
"""

from __future__ import annotations

import os

from xbaton_agent._hook.wire import F_ADD_SEALS, F_SEAL_SHRINK, RING_BYTES, RING_FIELDS, RING_STEPS

_MFD_CLOEXEC, _MFD_ALLOW_SEALING = 1, 2
_LAST_RECORD = 1 + (RING_STEPS - 1) * RING_FIELDS
# Freeing a map closes its file descriptor, whose number the job may have closed and reused.
_NEVER_FREED: list[object] = []


class RingWriter:
    def __init__(self) -> None:
        import fcntl
        import mmap

        self._descriptor = _create_memory_file()
        os.ftruncate(self._descriptor, RING_BYTES)
        # If either side could shrink the file, the other would crash with SIGBUS.
        fcntl.fcntl(self._descriptor, F_ADD_SEALS, F_SEAL_SHRINK)
        self._inode = os.fstat(self._descriptor).st_ino
        memory = mmap.mmap(self._descriptor, RING_BYTES)
        memory.write(bytes(RING_BYTES))  # So that no step has to wait for a fresh page.
        self._cells = memoryview(memory).cast("q")
        self._count, self._at = 0, 1
        _NEVER_FREED.append(self._cells)

    def write(self, record: tuple[int, ...]) -> None:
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


def _create_memory_file() -> int:
    name, flags = "xbaton-steps", _MFD_CLOEXEC | _MFD_ALLOW_SEALING
    if hasattr(os, "memfd_create"):
        return os.memfd_create(name, flags)
    import ctypes  # Conda's Python is built against a C library that is too old to have the call.

    if (descriptor := ctypes.CDLL(None).memfd_create(name.encode(), flags)) < 0:
        raise OSError("memfd_create failed")
    return int(descriptor)
