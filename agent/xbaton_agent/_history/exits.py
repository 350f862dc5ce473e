"""Learning from the kernel that a process which is not our child has ended, and how."""

import asyncio
import ctypes
import fcntl
import os
import struct
import time
from contextlib import suppress
from pathlib import Path

# The system call's number, on every architecture in use. Conda's Python has no `os.pidfd_open`.
_PIDFD_OPEN = 434
# From linux/pidfd.h. Linux 6.15 and later keep a process's status for whoever holds its pidfd.
_PIDFD_GET_INFO, _PIDFD_INFO_EXIT = 0xC040FF0B, 1 << 3
_PIDFD_INFO = struct.Struct("Q52xi")
_OOM_WITHIN_NS = 15 * 10**9


class ExitWatch:
    def __init__(self, pid: int) -> None:
        """`pid` is 0 for a process in a PID namespace that we cannot see."""
        self.ended_ns: int | None = None
        self.status: int | None = None
        """As subprocess gives it. None if unknown."""
        self._pid = pid
        self._descriptor: int | None = None
        descriptor = ctypes.CDLL(None).syscall(*map(ctypes.c_long, (_PIDFD_OPEN, pid, 0)))
        if descriptor >= 0:
            self._descriptor = descriptor
            asyncio.get_running_loop().add_reader(descriptor, self._note_end)

    @property
    def sees_it_run(self) -> bool:
        return self._descriptor is not None

    def close(self) -> None:
        if self._descriptor is not None:
            asyncio.get_running_loop().remove_reader(self._descriptor)
            os.close(self._descriptor)
            self._descriptor = None

    def _note_end(self) -> None:
        self.ended_ns = time.monotonic_ns()
        # /proc has the status only until the parent collects it, and shows 0 to other users.
        with suppress(OSError, IndexError, ValueError):
            fields = Path(f"/proc/{self._pid}/stat").read_bytes().rpartition(b")")[2].split()
            if fields[0] == b"Z" and (status := int(fields[49])):
                self.status = os.waitstatus_to_exitcode(status)
        with suppress(OSError, ValueError):
            asked = _PIDFD_INFO.pack(_PIDFD_INFO_EXIT, 0)
            answer = fcntl.ioctl(self._descriptor or -1, _PIDFD_GET_INFO, asked)
            mask, status = _PIDFD_INFO.unpack(answer)
            if mask & _PIDFD_INFO_EXIT:
                self.status = os.waitstatus_to_exitcode(status)
        self.close()


class OomKills:
    """The kernel's count of the processes that it has killed for lack of memory."""

    def __init__(self) -> None:
        self._count: int | None = None
        self._rose_ns = -_OOM_WITHIN_NS

    def are_recent(self) -> bool:
        """Whether the count has just risen. Call this every few seconds, or a rise has no date."""
        now_ns = time.monotonic_ns()
        with suppress(OSError, IndexError, ValueError):
            count = int(Path("/proc/vmstat").read_bytes().partition(b"oom_kill ")[2].split()[0])
            if self._count is not None and count > self._count:
                self._rose_ns = now_ns
            self._count = count
        return now_ns - self._rose_ns < _OOM_WITHIN_NS
