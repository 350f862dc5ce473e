"""Telling glibc what to do with freed memory. Another C library ignores these calls."""

import ctypes
from contextlib import suppress

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD, _M_ARENA_MAX = -1, -3, -8


def trim_heap() -> None:
    """Return freed memory to the system. glibc would keep it in each thread's heap for ever."""
    with suppress(AttributeError):
        ctypes.CDLL(None).malloc_trim(0)


def keep_heap_small() -> None:
    """Have all threads share one heap, and keep buffers that are larger than a chunk out of it.

    Otherwise each thread that has once written a large manifest holds on to that much memory.
    """
    _set({_M_ARENA_MAX: 1, _M_MMAP_THRESHOLD: 2 << 20, _M_TRIM_THRESHOLD: 16 << 20})


def reuse_freed_memory() -> None:
    """Keep freed arrays. Otherwise each new array must be paged in again."""
    _set({_M_MMAP_THRESHOLD: 8 << 20, _M_TRIM_THRESHOLD: 64 << 20})


def _set(settings: dict[int, int]) -> None:
    with suppress(AttributeError):
        for setting, value in settings.items():
            ctypes.CDLL(None).mallopt(setting, value)
