"""Splitting a look into what many ranks share, and the positions that are a rank's own."""

from collections.abc import Sequence
from functools import lru_cache

from google.protobuf.message import DecodeError

from xbaton_protos.history_pb2 import Group, Look
from xbaton_xspace._analysis.reduce.history.record import Record


class Glimpse(Record, frozen=True):
    """One look."""

    scene: int
    """An index into the process's scenes."""
    positions: bytes
    """A Look message with only the groups."""

    def __post_init__(self) -> None:
        _parse(self.positions)

    @property
    def groups(self) -> Sequence[Group]:
        return Look.FromString(self.positions).groups if self.positions else ()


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
        return Glimpse(self.index(look), Look(groups=look.groups).SerializeToString())

    def all(self) -> list[bytes]:
        return list(self._indexes)


@lru_cache(4096)
def shared_scene(scene: bytes) -> bytes:
    """Return the one copy of a scene that all ranks use. Raise ValueError if it is damaged."""
    _parse(scene)
    return scene


def _parse(look: bytes) -> None:
    try:
        Look.FromString(look)
    except DecodeError:
        raise ValueError("one of its looks cannot be read") from None
