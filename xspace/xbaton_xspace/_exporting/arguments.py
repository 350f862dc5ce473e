"""The named values of many events, as columns in which a code stands for each text."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Generic, TypeVar

import numpy as np
from numpy.typing import NDArray

from xbaton_xspace._format.wire_columns import Bools, ByteColumn, Ints, Octets, stack

T = TypeVar("T")

# The types of values. UINT is only for those of 2**63 and more.
INT, UINT, DOUBLE, TEXT = range(4)


@dataclass(frozen=True, slots=True)
class Categorical(Generic[T]):
    """A column whose values repeat. Each row holds an index into `values`."""

    codes: Ints
    values: Sequence[T]

    def encode(self, encode_values: Callable[[list[T]], ByteColumn]) -> ByteColumn:
        """Encode each value that occurs only once, in the order of `values`."""
        counts = np.bincount(self.codes)
        used = counts.nonzero()[0]
        places = np.empty_like(counts)
        places[used] = np.arange(len(used))
        return encode_values(list(map(self.values.__getitem__, used.tolist())))[places[self.codes]]


@dataclass(frozen=True, slots=True)
class Arguments:
    """Named values, in the order of their events."""

    owners: Ints
    """The index of each argument's event."""
    name_codes: Ints
    types: Octets
    bits: Ints
    """A number's bits, or a text's code."""
    texts: Sequence[str]
    """What the codes stand for."""

    def __getitem__(self, rows: Ints | Bools) -> "Arguments":
        # Turn a mask into indexes once, rather than for each column.
        at = rows.nonzero()[0] if rows.dtype == bool else rows
        return Arguments(
            self.owners[at], self.name_codes[at], self.types[at], self.bits[at], self.texts
        )

    @property
    def names(self) -> Categorical[str]:
        return Categorical(self.name_codes, self.texts)

    def of_events(self, events: Ints) -> "Arguments":
        """Return the arguments of these events, which are numbered anew in this order."""
        firsts = self.owners.searchsorted(events)
        counts = self.owners.searchsorted(events, "right") - firsts
        owners = np.arange(len(events)).repeat(counts)
        rows = np.arange(len(owners)) + (firsts - (counts.cumsum() - counts))[owners]
        return replace(self[rows], owners=owners)

    def after(self, others: "Arguments") -> tuple["Arguments", Bools]:
        """Put each event's `others` before its own, and tell which rows are its own.

        The texts of `others` must be the first of ours.
        """
        joined = Arguments(
            np.append(others.owners, self.owners),
            np.append(others.name_codes, self.name_codes),
            np.append(others.types, self.types),
            np.append(others.bits, self.bits),
            self.texts,
        )
        order = joined.owners.argsort(kind="stable")
        return joined[order], order >= len(others.owners)

    def one_for_each_name(self) -> "Arguments":
        """Where an event repeats a name, keep the last value in the first place, as a dict does."""
        keys = self.owners * len(self.texts) + self.name_codes
        order = keys.argsort(kind="stable")
        ascending = keys[order]
        if (is_new := ascending[1:] != ascending[:-1]).all():
            return self
        firsts, lasts = order[np.append(True, is_new)], order[np.append(is_new, True)]
        rows = np.full(len(keys), -1)
        rows[firsts] = lasts
        return self[rows[rows >= 0]]

    def as_texts(self) -> Categorical[str]:
        """Return the values, with any number written out."""
        rows = (self.types != TEXT).nonzero()[0]
        by_type = self.bits, self.bits.view(np.uint64), self.bits.view(np.float64)
        numbers = [str(by_type[self.types[row]][row].item()) for row in rows]
        codes = self.bits.copy()
        codes[rows] = len(self.texts) + np.arange(len(rows))
        return Categorical(codes, [*self.texts, *numbers])

    def as_doubles(self) -> NDArray[np.float64]:
        """Return the values, none of which may be a text."""
        whole = np.where(self.types == UINT, self.bits.view(np.uint64), self.bits)
        return np.where(self.types == DOUBLE, self.bits.view(np.float64), whole)

    def encode_values(
        self,
        integers: Callable[[Ints | NDArray[np.uint64]], ByteColumn],
        doubles: Callable[[NDArray[np.float64]], ByteColumn],
        texts: Callable[[list[str]], ByteColumn],
    ) -> ByteColumn:
        """Encode each value with the function for its type."""
        encoders: dict[int, Callable[[Ints], ByteColumn]] = {
            INT: integers,
            UINT: lambda bits: integers(bits.view(np.uint64)),
            DOUBLE: lambda bits: doubles(bits.view(np.float64)),
            TEXT: lambda codes: Categorical(codes, self.texts).encode(texts),
        }
        columns, places, done = [ByteColumn.of([])], np.empty_like(self.bits), 0
        for value_type, encode in encoders.items():
            if len(rows := (self.types == value_type).nonzero()[0]):
                columns.append(encode(self.bits[rows]))
                places[rows] = np.arange(done, done := done + len(rows))
        return stack(columns)[places]
