"""Small operations on arrays of integers that NumPy lacks."""

from array import array
from collections.abc import Iterator

import numpy as np
from numpy.typing import ArrayLike

from xbaton_xspace._format.columns import Ints


def ranges(starts: Ints, counts: Ints) -> Ints:
    """Concatenate `range(start, start + count)` for each pair."""
    offsets: Ints = (starts - counts.cumsum() + counts).repeat(counts)
    return offsets + np.arange(len(offsets))


def groups(keys: Ints) -> Iterator[tuple[int, Ints]]:
    """Yield each distinct key with its ascending indexes, in order of first occurrence."""
    if len(keys):
        order = np.argsort(keys, kind="stable")
        parts = np.split(order, np.flatnonzero(np.diff(keys[order])) + 1)
        yield from ((int(keys[it[0]]), it) for it in sorted(parts, key=lambda part: part[0]))


def extend(column: "array[int]", values: ArrayLike) -> None:
    """Append to an `array`, which unlike NumPy's arrays can grow without being copied."""
    column.frombytes(np.ascontiguousarray(values, column.typecode).ravel().view(np.uint8).data)
