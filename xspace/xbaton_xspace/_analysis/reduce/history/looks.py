"""Splitting a look into what many ranks share, and the positions that are a rank's own."""

from functools import lru_cache

import msgspec
from google.protobuf.message import DecodeError

from xbaton_protos.history_pb2 import Look, Operation
from xbaton_xspace._analysis.reduce.history.record import Record


class Pending(Record, frozen=True):
    """As Operation in history.proto."""

    number: int
    name: str
    inputs: str
    is_transfer: bool
    peer: int | None


class Position(Record, frozen=True):
    """As Group in history.proto, whose messages take several times the memory and the time."""

    name: str
    description: str
    members: tuple[tuple[int, int, int], ...]
    """The first rank, the count and the stride of each range."""
    enqueued: int
    completed: int
    pending: tuple[Pending, ...]
    is_numbered_apart: bool


_POSITIONS = msgspec.msgpack.Decoder(list[Position])


class Glimpse(Record, frozen=True):
    """One look. Its positions stay packed, since those of only one pause are needed at a time."""

    scene: int
    """An index into the process's scenes."""
    packed_positions: bytes

    def __post_init__(self) -> None:
        self.positions()

    def positions(self) -> list[Position]:
        return _POSITIONS.decode(self.packed_positions)


def positions_of(look: Look) -> list[Position]:
    return [
        Position(
            group.name,
            group.description,
            tuple((each.first, each.count, each.stride) for each in group.members),
            group.enqueued,
            group.completed,
            tuple(map(_pending, group.pending)),
            group.is_numbered_apart,
        )
        for group in look.groups
    ]


def _pending(operation: Operation) -> Pending:
    peer = operation.peer if operation.HasField("peer") else None
    return Pending(operation.number, operation.name, operation.inputs, operation.is_transfer, peer)


class Scenes:
    """Collects the distinct scenes of a process: its looks, without their times and groups."""

    def __init__(self) -> None:
        self._indexes: dict[bytes, int] = {}

    def index(self, look: Look) -> int:
        scene = Look()
        scene.CopyFrom(look)
        scene.at_ns = scene.cpu_ns = 0
        del scene.groups[:]
        return self._indexes.setdefault(scene.SerializeToString(), len(self._indexes))

    def glimpse(self, look: Look) -> Glimpse:
        return Glimpse(self.index(look), msgspec.msgpack.encode(positions_of(look)))

    def all(self) -> list[bytes]:
        return list(self._indexes)


@lru_cache(4096)
def shared_scene(scene: bytes) -> bytes:
    """Return the one copy of a scene that all ranks use. Raise ValueError if it is damaged."""
    try:
        Look.FromString(scene)
    except DecodeError:
        raise ValueError("one of its looks cannot be read") from None
    return scene
