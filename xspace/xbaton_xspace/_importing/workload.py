"""Deciding how many processes and threads import some files."""

from collections.abc import Sequence
from pathlib import Path

from xbaton_xspace._workers import cores

# An import takes about a second for this much JSON, which gzip would shrink 20 times.
_SLOW_BYTES = 100_000_000
_PACKING = 20
_MAX_PROCESSES = 8
_MAX_THREADS = 3


def is_slow(paths: Sequence[Path]) -> bool:
    return sum(map(_text_bytes, paths)) > _SLOW_BYTES


def share_out(paths: Sequence[Path]) -> tuple[int, int]:
    """Return how many files to import at once, and on how many threads each."""
    if not is_slow(paths):
        return 1, 1
    import psutil

    # Leave half the free memory. An import needs less than its text's size.
    room = int(psutil.virtual_memory().available) // 2 // max(map(_text_bytes, paths))
    processes = max(1, min(_MAX_PROCESSES, len(paths), cores(), room))
    return processes, min(_MAX_THREADS, cores() // processes)


def _text_bytes(path: Path) -> int:
    return path.stat().st_size * (_PACKING if path.suffix == ".gz" else 1)
