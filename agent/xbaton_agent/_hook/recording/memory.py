"""Measuring this process's memory, and returning to the system what an export has freed."""

from __future__ import annotations

import os
from collections.abc import Callable

# The functions of glibc and tcmalloc that release memory. jemalloc releases it by itself.
_RELEASE_FUNCTIONS = ("malloc_trim", "MallocExtension_ReleaseFreeMemory")
# A recording's first steps keep the activations' memory from being returned between steps. The job
# takes that much in each step anyway.
_SETTLING_READINGS = 3


def resident_bytes() -> tuple[int, int]:
    """The resident size now, and its highest so far. Both are 0 if /proc cannot be read."""
    sizes = _status_bytes()
    return sizes.get(b"VmRSS", 0), sizes.get(b"VmHWM", 0)


class Heap:
    """Reads the heap during one recording."""

    def __init__(self) -> None:
        self.stranded_bytes = 0
        """The freed memory that has piled up, as of the latest reading.

        A profiler's small records land in the holes that freed tensors leave, so the next tensors
        do not fit there. Then the process grows by a tensor a step, with hardly more allocated.
        Returning that memory meanwhile would add pauses of tens of milliseconds to the trace.
        """
        self._read_sizes = _glibc_reader()
        self._readings = self._first_free = self._first_resident = 0

    def read_allocated_bytes(self) -> int:
        """glibc's count is best, since reusing freed memory adds nothing to the resident size.

        With another allocator, or glibc before 2.33, we use the resident size.
        """
        resident = anonymous_bytes()
        if not self._read_sizes:
            return resident
        allocated, free = self._read_sizes()
        self._readings += 1
        if self._readings <= _SETTLING_READINGS:
            self._first_free, self._first_resident = free, resident
        # What the job itself takes adds only to the one, and what it frees only to the other.
        self.stranded_bytes = max(0, min(free - self._first_free, resident - self._first_resident))
        return allocated


def _glibc_reader() -> Callable[[], tuple[int, int]] | None:
    """If glibc is the allocator, return a function that gives its allocated and free bytes."""
    try:
        import ctypes

        process, libc = ctypes.CDLL(None), ctypes.CDLL("libc.so.6")
        read = libc.mallinfo2
    except (AttributeError, ImportError, OSError):
        return None
    if len({ctypes.cast(each.malloc, ctypes.c_void_p).value for each in (process, libc)}) > 1:
        return None

    class Mallinfo(ctypes.Structure):
        _fields_ = (("sizes", ctypes.c_size_t * 10),)

    def read_sizes() -> tuple[int, int]:
        sizes = read().sizes
        mapped, others, free = sizes[4], sizes[7], sizes[8]  # hblkhd, uordblks and fordblks.
        return mapped + others, free

    read.restype = Mallinfo
    return read_sizes


def release_freed_memory() -> None:
    try:
        import ctypes
    except ImportError:
        return
    process = ctypes.CDLL(None)
    for name in _RELEASE_FUNCTIONS:
        if hasattr(process, name):
            process[name](ctypes.c_size_t(0))


def anonymous_bytes() -> int:
    """Read from statm, which costs a fraction of what the status file does."""
    try:
        descriptor = os.open("/proc/self/statm", os.O_RDONLY)
        try:
            _, resident, shared, *_ = os.read(descriptor, 256).split()
        finally:
            os.close(descriptor)
    except OSError:
        return 0
    return (int(resident) - int(shared)) * os.sysconf("SC_PAGE_SIZE")


def _status_bytes() -> dict[bytes, int]:
    try:
        descriptor = os.open("/proc/self/status", os.O_RDONLY)
        try:
            rows = [line.split() for line in os.read(descriptor, 1 << 16).splitlines()]
        finally:
            os.close(descriptor)
    except OSError:
        return {}
    return {row[0][:-1]: int(row[1]) * 1024 for row in rows if row[-1:] == [b"kB"]}
