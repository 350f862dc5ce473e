"""Reading XSpaces for export, one plane at a time."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from xbaton_core.text import plural
from xbaton_xspace._format.outline import read_outline
from xbaton_xspace._format.wire import open_data
from xbaton_xspace._merge.messages import Messages

if TYPE_CHECKING:
    from xbaton_xspace._exporting.batches import Points, Slices


class Group(NamedTuple):
    """One plane's tracks."""

    source: str
    name: str
    batches: Iterator["Slices | Points"]


class Timeline:
    """One source's XSpace, or all parts of a merged file. Times are Unix times where known."""

    def __init__(self, paths: Sequence[Path], name: str, messages: Messages | None = None) -> None:
        self._paths = paths
        self._name = name
        self._source_numbers: dict[str, int] = {}
        self._untimed = 0
        self.events = 0
        with open_data(paths[0]) as data:
            self._first_outline = outline = read_outline(data)
        self.start_ns = outline.start_ns or 0
        self._is_merged = bool(outline.environment.merged_part)
        header = outline.header
        self._messages = messages or Messages(list(header.errors), list(header.warnings))

    @property
    def sources(self) -> int:
        return len(self._source_numbers)

    def messages(self) -> Messages:
        """Return the errors and warnings. They are complete only once all groups were read."""
        untimed = [f"left out {plural(self._untimed, 'event')} with a count but no time"]
        return Messages(self._messages.errors, self._messages.warnings + untimed[: self._untimed])

    def groups(self) -> Iterator[Group]:
        """Yield a group for each plane. Consume its batches before asking for the next group."""
        from xbaton_xspace._exporting.planes import PlaneReader  # NumPy loads slowly.

        for index, path in enumerate(self._paths):
            with open_data(path) as data:
                outline = read_outline(data) if index else self._first_outline
                for plane in (each for each in outline.planes if each.has_events):
                    name, source = plane.name, self._name
                    if self._is_merged and name.endswith("]"):
                        name, _, source = name[:-1].partition(" [")
                    number = self._source_numbers.setdefault(source, len(self._source_numbers))
                    reader = PlaneReader(data, plane, number, self.start_ns)
                    yield Group(source, name, reader.batches())
                    self.events += reader.events
                    self._untimed += reader.untimed
