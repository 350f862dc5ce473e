"""Giving a plane's events their names and arguments, which refer to the plane's metadata."""

from collections.abc import Collection, Iterable
from dataclasses import replace

import numpy as np

from xbaton_core.text import plural
from xbaton_protos.xplane_pb2 import XEvent
from xbaton_xspace._exporting import flows
from xbaton_xspace._exporting.arguments import DOUBLE, INT, TEXT, UINT, Arguments
from xbaton_xspace._exporting.decoding import (
    BYTES_TAG,
    DOUBLE_TAG,
    INT_TAG,
    NO_TAG,
    REFERENCE_TAG,
    STRING_TAG,
    UINT_TAG,
    EncodedEvents,
    StatColumns,
    decode_events,
)
from xbaton_xspace._format.arrows import LOCAL_PREFIX
from xbaton_xspace._format.builder import CATEGORY
from xbaton_xspace._format.outline import Plane, read_event_metadata
from xbaton_xspace._format.stats import stat_names
from xbaton_xspace._format.wire import Data
from xbaton_xspace._format.wire_columns import Bools, Ints

UNNAMED = "(unnamed)"
# Every plane's texts begin with these, so their codes are known.
_FIRST_TEXTS = (*flows.NAMES, CATEGORY, "", "long_name")
CATEGORY_CODE, EMPTY_CODE, _LONG_NAME_CODE = range(len(flows.NAMES), len(_FIRST_TEXTS))

_TYPES_BY_TAG = np.full(256, TEXT, np.uint8)
_TYPES_BY_TAG[[INT_TAG, UINT_TAG, DOUBLE_TAG]] = INT, INT, DOUBLE
_MAX_UNUSED_IDS = 1 << 16


class _Places:
    """Finds ids among the keys of a map. An unknown id gets the place after the last key."""

    def __init__(self, keys: Collection[int]) -> None:
        self._keys = np.fromiter(keys, np.int64, len(keys))
        self._order = self._keys.argsort()
        # Most writers count their ids from 1, and then a table is quicker than a search.
        self._table = None
        last = int(self._keys.view(np.uint64).max(initial=0))
        if last < len(keys) + _MAX_UNUSED_IDS:
            self._table = np.full(last + 2, len(keys))
            self._table[self._keys] = np.arange(len(keys))

    def of(self, ids: Ints) -> Ints:
        if self._table is not None:
            return self._table[np.minimum(ids.view(np.uint64), len(self._table) - 1).view(np.int64)]
        places = self._order.take(self._keys.searchsorted(ids, sorter=self._order), mode="clip")
        return np.where(self._keys[places] == ids, places, len(self._keys))


class Names:
    """One plane's metadata. Events of the same metadata id are of one *kind*."""

    def __init__(self, data: Data, plane: Plane) -> None:
        self._codes = {text: code for code, text in enumerate(_FIRST_TEXTS)}
        stats = stat_names(plane.header)
        self._stat_places = _Places(stats)
        self._stat_texts = self._coded([*stats.values(), ""])
        unhidden = [name.removeprefix(LOCAL_PREFIX) for name in stats.values()]
        self._stat_names = self._coded([*unhidden, UNNAMED])

        metadata = read_event_metadata(data, plane).event_metadata
        keys = list(metadata)
        kinds = list(map(metadata.__getitem__, keys))
        self.kinds_of = _Places(keys).of
        long_names = self._coded([*(kind.name for kind in kinds), UNNAMED])
        short_names = self._coded([*(kind.display_name for kind in kinds), ""])
        self.kind_names = np.where(short_names == EMPTY_CODE, long_names, short_names)
        self._texts = list(self._codes)

        owners = (self.kind_names != long_names).nonzero()[0]
        names, types = np.full(len(owners), _LONG_NAME_CODE), np.full(len(owners), TEXT, np.uint8)
        self._shared = Arguments(owners, names, types, long_names[owners], self._texts)
        if any(kind.stats for kind in kinds):
            events = [XEvent(stats=kind.stats).SerializeToString() for kind in kinds]
            stated = self.arguments(decode_events([EncodedEvents(events, 0)]).stats)
            self._texts = list(stated.texts)
            self._shared, _ = replace(self._shared, texts=self._texts).after(stated)
        self.shared_counts = np.bincount(self._shared.owners, minlength=len(kinds) + 1)
        """For each kind, how many arguments it gives to each of its events."""

    def arguments(self, stats: StatColumns) -> Arguments:
        tags, bits, types = stats.tags, stats.numbers.copy(), _TYPES_BY_TAG[stats.tags]
        rows = (tags == REFERENCE_TAG).nonzero()[0]
        bits[rows] = self._stat_texts[self._stat_places.of(bits[rows])]
        types[(tags == UINT_TAG) & (bits < 0)] = UINT
        bits[tags == NO_TAG] = EMPTY_CODE
        texts = self._texts + stats.strings
        bits[tags == STRING_TAG] += len(self._texts)
        if len(rows := (tags == BYTES_TAG).nonzero()[0]):
            sizes, places = np.unique(bits[rows], return_inverse=True)
            bits[rows] = len(texts) + places
            texts += [f"({plural(size, 'byte')})" for size in sizes.tolist()]
        names = self._stat_names[self._stat_places.of(stats.metadata_ids)]
        return Arguments(stats.owners, names, types, bits, texts)

    def with_shared(self, own: Arguments, kinds: Ints) -> tuple[Arguments, Bools]:
        """Put the arguments of each event's kind before its own. Also tell which are its own."""
        if not len(self._shared.owners):
            return own, np.ones(len(own.owners), bool)
        return own.after(self._shared.of_events(kinds))

    def _coded(self, texts: Iterable[str]) -> Ints:
        codes = self._codes
        return np.array([codes.setdefault(text, len(codes)) for text in texts])
