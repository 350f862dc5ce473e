"""Working on many short arrays at once, such as one for each source.

A NumPy call costs microseconds however short its array is, and comparing makes hundreds for each
source. So the sources' arrays are joined into one, and `Rows` remembers where each begins.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from xbaton_xspace._analysis.intervals import Floats
from xbaton_xspace._format.columns import Ints

Array = NDArray[Any]

# Arrays of this many values stay in the processor's cache, and add little to the peak of memory.
BATCH_SIZE = 1 << 16


@dataclass(frozen=True, slots=True)
class Rows:
    """How a flat array divides into consecutive rows, which may differ in length."""

    lengths: Ints
    firsts: Ints
    """The index of each row's first value, and then the number of all values."""

    @classmethod
    def of(cls, lengths: Ints | Iterable[int]) -> Self:
        lengths = lengths if isinstance(lengths, np.ndarray) else np.fromiter(lengths, np.int64)
        return cls(lengths, np.concatenate([[0], np.cumsum(lengths)]))

    def __len__(self) -> int:
        return len(self.lengths)

    def __getitem__(self, row: int) -> slice:
        return slice(self.firsts[row], self.firsts[row + 1])

    def __iter__(self) -> Iterator[slice]:
        return (slice(*each) for each in pairwise(self.firsts.tolist()))

    def spread(self, per_row: Array) -> Array:
        """Give each value its row's element."""
        return np.repeat(per_row, self.lengths)

    def numbers(self) -> Ints:
        """Return each value's row."""
        return self.spread(np.arange(len(self)))

    def places(self) -> Ints:
        """Return each value's index within its row."""
        return np.arange(self.firsts[-1]) - self.spread(self.firsts[:-1])

    def where(self, is_kept: NDArray[np.bool_]) -> "Rows":
        """Return the rows of `values[is_kept]`."""
        return Rows.of(np.diff(np.searchsorted(np.flatnonzero(is_kept), self.firsts)))

    def reduce(
        self, function: Callable[..., Array], values: Array, empty: float = np.nan
    ) -> Floats:
        """Return `function(table, axis=1)` for each row, with rows of equal length as one table."""
        results = np.full(len(self), float(empty))
        for rows in equal_rows(self.lengths):
            if length := self.lengths[rows[0]]:
                results[rows] = function(
                    values[self.firsts[rows, None] + np.arange(length)], axis=1
                )
        return results


def reduce_each(function: Callable[..., Array], arrays: Sequence[Array]) -> Floats:
    """Like `[function(each) for each in arrays]`, for such functions as `np.mean`."""
    return Rows.of(map(len, arrays)).reduce(function, np.concatenate(arrays))


def equal_rows(sizes: Ints, kinds: Ints | None = None) -> Iterator[Ints]:
    """Yield the indexes of equal sizes and kinds, in batches whose sizes add up to BATCH_SIZE."""
    keys = np.array([sizes] if kinds is None else [sizes, kinds])
    order = np.lexsort(keys)
    for equal in np.split(order, np.flatnonzero(np.diff(keys[:, order]).any(0)) + 1):
        count = max(1, BATCH_SIZE // int(sizes[equal[:1]].max(initial=1)))
        yield from (equal[first : first + count] for first in range(0, len(equal), count))


def batches(sizes: Array) -> Iterator[slice]:
    """Cut consecutive items into batches whose sizes add up to about BATCH_SIZE, or of one item."""
    cuts = np.flatnonzero(np.diff(np.cumsum(sizes) // BATCH_SIZE) | (sizes[:-1] > BATCH_SIZE)) + 1
    return (slice(*each) for each in pairwise([0, *cuts.tolist(), len(sizes)]))


def stable_order(keys: Array) -> Ints:
    """Like a stable `argsort` of whole numbers. NumPy sorts values several times as fast."""
    bits, least = len(keys).bit_length(), int(keys.min()) if len(keys) else 0
    if (int(keys.max(initial=0)) - least) << bits >= 2**63:
        return np.argsort(keys, kind="stable")
    packed: Ints = np.subtract(keys, least, dtype=np.int64)
    packed <<= bits
    packed += np.arange(len(keys))
    packed.sort()
    packed &= (1 << bits) - 1
    return packed
