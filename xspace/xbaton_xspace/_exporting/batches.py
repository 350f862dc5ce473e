"""What the exporters write: a timeline's events, some thousands at a time, as columns."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Generic, NamedTuple, TypeVar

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

    def __getitem__(self, rows: Ints | slice) -> "Categorical[T]":
        return Categorical(self.codes[rows], self.values)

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

    def __getitem__(self, rows: Ints | Bools | slice) -> "Arguments":
        columns = self.owners, self.name_codes, self.types, self.bits
        owners, name_codes, types, bits = (column[rows] for column in columns)
        return Arguments(owners, name_codes, types, bits, self.texts)  # type: ignore[arg-type]

    @property
    def names(self) -> Categorical[str]:
        return Categorical(self.name_codes, self.texts)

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


class Flows(NamedTuple):
    """The arrows that touch events, in the order of those events."""

    owners: Ints
    ids: Ints
    """Unique across sources."""
    directions: Ints


@dataclass(frozen=True, slots=True, eq=False)
class Track:
    """One line of a plane. Two lines of the same name are different tracks."""

    name: str


class Lane(NamedTuple):
    """A part of a track in which all spans nest, since viewers garble other overlaps."""

    track: Track
    number: int


@dataclass(frozen=True, slots=True)
class Slices:
    """Spans and instants, track after track, and by their start within a track."""

    tracks: Categorical[Track]
    lanes: Categorical[Lane]
    starts_ns: Ints
    ends_ns: Ints
    names: Categorical[str]
    categories: Categorical[str]
    """Empty for an event that has none."""
    arguments: Arguments
    flows: Flows

    def __len__(self) -> int:
        return len(self.starts_ns)


class Graph(NamedTuple):
    track: Track
    name: str
    unit: str


@dataclass(frozen=True, slots=True)
class Points:
    """The values of counters, all finite numbers."""

    graphs: Categorical[Graph]
    times_ns: Ints
    values: Arguments


def split_by_cost(costs: Ints, budget: int) -> Iterator[slice]:
    """Cut rows into runs, each of which costs less than the budget apart from its first row."""
    totals = costs.cumsum() // budget
    cuts = [0, *((totals[1:] != totals[:-1]).nonzero()[0] + 1).tolist(), len(costs)]
    return map(slice, cuts, cuts[1:] if len(costs) else [])
