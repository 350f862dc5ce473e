"""Rows of integers at 8 bytes a cell. As tuples, an hour of them would take six times as much."""

from array import array
from collections.abc import Iterable, Iterator


class Table:
    """Keeps at least the last `capacity` rows."""

    def __init__(self, columns: int, capacity: int) -> None:
        self._columns, self._capacity = columns, capacity
        self._cells = array("q")

    def __len__(self) -> int:
        return len(self._cells) // self._columns

    def __iter__(self) -> Iterator[tuple[int, ...]]:
        return zip(*map(self.column, range(self._columns)), strict=True)

    def extend(self, cells: Iterable[int]) -> None:
        """Append whole rows. Old ones are dropped in batches, since that moves all the others."""
        self._cells.extend(cells)
        if len(self) > self._capacity * 9 // 8:
            del self._cells[: -self._capacity * self._columns]

    def column(self, index: int) -> "array[int]":
        return self._cells[index :: self._columns]
