"""What the exporters write: a timeline's events, some thousands at a time, as columns."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

from xbaton_xspace._exporting.arguments import Arguments, Categorical
from xbaton_xspace._format.wire_columns import Ints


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
