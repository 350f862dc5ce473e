"""Measuring this process's memory, and returning to the system what an export has freed."""

from __future__ import annotations

import os
from collections.abc import Callable

# The functions of glibc and tcmalloc that release memory. jemalloc releases it by itself.
_RELEASE_FUNCTIONS = ("malloc_trim", "MallocExtension_ReleaseFreeMemory")


def resident_bytes() -> tuple[int, int]:
    """The resident size now, and its highest so far. Both are 0 if /proc cannot be read."""
    sizes = _status_bytes()
    return sizes.get(b"VmRSS", 0), sizes.get(b"VmHWM", 0)


def heap_reader() -> Callable[[], int]:
    """Return a function that tells how many bytes the process has allocated.

    glibc's own count is best, since a recording that reuses freed memory adds nothing to the
    resident size. With another allocator, or glibc before 2.33, we use the resident size.
    """
    try:
        import ctypes

        process, libc = ctypes.CDLL(None), ctypes.CDLL("libc.so.6")
        read = libc.mallinfo2
    except (AttributeError, ImportError, OSError):
        return anonymous_bytes
    if len({ctypes.cast(each.malloc, ctypes.c_void_p).value for each in (process, libc)}) > 1:
        return anonymous_bytes

    class Mallinfo(ctypes.Structure):
        _fields_ = (("sizes", ctypes.c_size_t * 10),)

    def allocated_bytes() -> int:
        sizes = read().sizes
        return int(sizes[4] + sizes[7])  # hblkhd and uordblks: mapped blocks, and the others.

    read.restype = Mallinfo
    return allocated_bytes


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
