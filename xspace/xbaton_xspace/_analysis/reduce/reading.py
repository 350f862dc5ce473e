"""What the analysis asks of a trace's events, and how an XSpace answers.

imported.py answers the same for a trace that has only been read into memory.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from xbaton_protos.xplane_pb2 import XEventMetadata
from xbaton_xspace._analysis.intervals import Intervals
from xbaton_xspace._format.arrows import LOCAL_PREFIX
from xbaton_xspace._format.columns import Columns, Ints, columns
from xbaton_xspace._format.lines import Line
from xbaton_xspace._format.outline import Plane, read_event_metadata
from xbaton_xspace._format.stat_columns import read_integers, read_texts
from xbaton_xspace._format.stats import Stats, read_stats, stat_names
from xbaton_xspace._format.wire import Data

# Up to here, counting ids is quicker than sorting them.
_MAX_COUNTED_ID = 50_000


class Run(ABC):
    """Consecutive events of one line."""

    def __init__(self, events: Intervals) -> None:
        self.events = events
        """Labelled with the ids of their names."""

    @cached_property
    def names(self) -> tuple[list[int], Ints]:
        """The distinct ids of names in ascending order, and each event's index among them."""
        keys = self.events.labels
        if keys.min() < 0 or keys.max() > _MAX_COUNTED_ID:
            distinct, which = np.unique(keys, return_inverse=True)
            return distinct.tolist(), which
        occurs = np.bincount(keys) > 0
        return np.flatnonzero(occurs).tolist(), (occurs.cumsum() - 1)[keys]

    @property
    def timed(self) -> NDArray[np.bool_] | slice:
        """Selects the events that have a time. Any others only count occurrences."""
        return slice(None)

    @abstractmethod
    def stats(self, index: int) -> Stats: ...

    @abstractmethod
    def integers(self, stat: str, indexes: Ints) -> Ints:
        """Return these events' numbers for a stat, or ABSENT. Doubles are cut."""

    @abstractmethod
    def texts(self, stat: str, indexes: Ints, codes: dict[str, int]) -> Ints:
        """Return the codes of these events' texts for a stat, or ABSENT. New ones join `codes`."""


class PlaneReader(ABC):
    def __init__(self, plane: Plane) -> None:
        self.plane = plane

    @cached_property
    def stat_names(self) -> dict[int, str]:
        return stat_names(self.plane.header)

    @cached_property
    def _stat_keys(self) -> dict[str, int]:
        return {name: key for key, name in self.stat_names.items()}

    def stat_key(self, name: str) -> int | None:
        """Return a stat's id, also if a merge has hidden the stat from XProf."""
        return self._stat_keys.get(LOCAL_PREFIX + name, self._stat_keys.get(name))

    @abstractmethod
    def event_name(self, key: int) -> str: ...

    @abstractmethod
    def runs(self, line: Line) -> Iterator[Run]: ...


class StoredPlane(PlaneReader):
    def __init__(self, data: Data, plane: Plane, origin_ns: int) -> None:
        """`origin_ns` is subtracted from the lines' timestamps."""
        super().__init__(plane)
        self._data, self._origin_ns = data, origin_ns

    @cached_property
    def metadata(self) -> Mapping[int, XEventMetadata]:
        return read_event_metadata(self._data, self.plane).event_metadata

    def event_name(self, key: int) -> str:
        return self.metadata[key].name

    def runs(self, line: Line) -> Iterator[Run]:
        zero_ns = line.timestamp_ns - self._origin_ns
        return (_StoredRun(self, each, zero_ns) for each in columns(self._data, line))


class _StoredRun(Run):
    def __init__(self, plane: StoredPlane, stored: Columns, zero_ns: int) -> None:
        starts_ps = stored.offsets_ps
        ends_ps = starts_ps + np.where(stored.is_timed, np.maximum(0, stored.durations_ps), 0)
        starts_ns, ends_ns = zero_ns + starts_ps // 1000, zero_ns + ends_ps // 1000
        super().__init__(Intervals(starts_ns, ends_ns, stored.metadata_ids))
        self._plane, self._stored = plane, stored

    @property
    def timed(self) -> NDArray[np.bool_]:
        return self._stored.is_timed

    def stats(self, index: int) -> Stats:
        event = self._stored.event(index)
        shared = self._plane.metadata[event.metadata_id].stats
        return read_stats([*shared, *event.stats], self._plane.stat_names)

    def integers(self, stat: str, indexes: Ints) -> Ints:
        return read_integers(self._encoded(indexes), self._plane.stat_key(stat))

    def texts(self, stat: str, indexes: Ints, codes: dict[str, int]) -> Ints:
        plane = self._plane
        return read_texts(self._encoded(indexes), plane.stat_key(stat), plane.stat_names, codes)

    def _encoded(self, indexes: Ints) -> list[bytes]:
        if not len(indexes):
            return []
        return list(map(self._stored.encoded.events.__getitem__, indexes.tolist()))
