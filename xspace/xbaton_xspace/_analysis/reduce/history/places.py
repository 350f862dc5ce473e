"""Naming the places in a job's code, and counting the stack samples at each."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator

from xbaton_core.history.stacks import Stack, own_frames, short_file
from xbaton_core.text import printable
from xbaton_protos.history_pb2 import Frame, ProcessHistory
from xbaton_xspace._analysis.reduce.history.record import Record
from xbaton_xspace._analysis.report import Place

_KEYS = re.compile(r"(?:[^\t\n]*\t[^\t\n]*\t[0-9]{1,10}\n)*")


class PlaceCounts(Record, frozen=True):
    keys: str
    """A line for each place. As objects, the places of a large job would take 100 MB."""
    counts: tuple[int, ...]
    total: int
    """All samples, also those at no known place."""

    def __post_init__(self) -> None:
        if self.keys.count("\n") != len(self.counts):
            raise ValueError("its places and their counts do not fit together")

    def items(self) -> Iterator[tuple[str, int]]:
        """Yield each place's key, and its count."""
        return zip(self.keys.split("\n"), self.counts, strict=False)


def count_places(history: ProcessHistory, indexes: Iterable[int]) -> PlaceCounts:
    """`indexes` are the places of samples."""
    by_index, by_key = Counter(indexes), Counter[str]()
    for index, count in by_index.items():
        if 0 < index <= len(history.places):
            by_key[key_of(place_of(history.places[index - 1], history.folder))] += count
    return PlaceCounts("".join(f"{key}\n" for key in by_key), (*by_key.values(),), by_index.total())


def key_of(place: Place) -> str:
    return f"{place.function}\t{place.file}\t{place.line}"


def place_from(key: str) -> Place:
    function, file, line = key.split("\t")
    return Place(function, file, int(line))


def check_keys(places: PlaceCounts) -> None:
    """Raise ValueError unless `place_from` can read each key."""
    if not _KEYS.fullmatch(places.keys):
        raise ValueError("its places cannot be read")


def place_of(frame: Frame, folder: str) -> Place:
    """`folder` is that of the job's script."""
    return Place(printable(frame.function), printable(short_file(frame.file, folder)), frame.line)


def own_places(stack: Stack, folder: str) -> list[Place]:
    return [place_of(frame, folder) for frame in own_frames(stack)]
