"""Turning batches of events into rows, once the rules have given each template its forms."""

from array import array
from collections.abc import Iterator

import numpy as np

from xbaton_xspace._errors import TraceError
from xbaton_xspace._format.arrays import groups, ranges
from xbaton_xspace._format.builder import TOO_LARGE, PlaneBuilder
from xbaton_xspace._format.columns import Ints
from xbaton_xspace._format.event_table import EventTable, FormStats, Slot
from xbaton_xspace._format.table_lines import TableLine
from xbaton_xspace._format.wire import MAX_MESSAGE_BYTES
from xbaton_xspace._importing.json_numbers import Batch

# The duration of a form whose rows each last as long as their event's `dur` says.
OWN_DURATION = -1
_NO_LINE = -1
_MIN_EVENT_BYTES, _MIN_STAT_BYTES = 8, 6


class Rows:
    """An event gives one row for each form of its template: usually one, but maybe none or several.

    A row starts at its form's `start_ns`, plus the `ts` that was cut out of its event.
    """

    def __init__(self, table: EventTable, host: PlaneBuilder) -> None:
        self._table, self._host = table, host
        self._lines: dict[TableLine, int] = {}
        self._first_forms = array("q", [0])  # By template.
        self._has_numbers = bytearray(1)  # Also for the current template.
        self._line_numbers, self._starts_ns, self._durations_ns = array("i"), array("q"), array("q")
        self._size_bytes = 0
        """A lower bound on the XSpace's size, by which a huge file is refused early."""

    def add_event(
        self, line: TableLine, name: str, start_ns: int, duration_ns: int, stats: FormStats
    ) -> int:
        """Give the current template a form on a line, and return that form."""
        self._note(self._lines.setdefault(line, len(self._lines)), start_ns, duration_ns)
        self._has_numbers[-1] |= Slot in map(type, stats.values())
        return self._table.add_form(line.plane, name, stats)

    def add_mark(self, at_ns: int = 0, *, has_numbers: bool = False) -> int:
        """Give the current template a form whose rows are on no line, to be joined or counted."""
        self._note(_NO_LINE, at_ns, 0)
        self._has_numbers[-1] |= has_numbers
        return self._table.add_form(self._host, None)

    def end_template(self) -> int:
        """Return the current template's number, and begin the next."""
        self._first_forms.append(self._table.form_count)
        self._has_numbers.append(False)
        return len(self._first_forms) - 2

    def add_batch(self, batch: Batch, templates: Ints) -> None:
        first_forms = np.asarray(self._first_forms)
        counts = first_forms[templates + 1] - first_forms[templates]
        forms = ranges(first_forms[templates], counts)
        starts_ns = np.asarray(self._starts_ns)[forms] + batch.times_ns[0].repeat(counts)
        durations_ns = np.asarray(self._durations_ns)[forms]
        np.copyto(
            durations_ns, batch.times_ns[1].repeat(counts), where=durations_ns == OWN_DURATION
        )
        firsts = self._add_numbers(batch, templates).repeat(counts)
        self._table.add_rows(forms, starts_ns, starts_ns + durations_ns, firsts)
        shown = forms[np.asarray(self._line_numbers)[forms] != _NO_LINE]
        self._size_bytes += int(self._table.constants(shown).sizes.sum())
        self._size_bytes += _MIN_EVENT_BYTES * len(shown)
        if self._size_bytes > MAX_MESSAGE_BYTES:
            raise TraceError(TOO_LARGE)

    def by_line(self) -> Iterator[tuple[TableLine, Ints]]:
        """Yield each line's rows, in the order of the file."""
        lines = list(self._lines)
        numbers = np.asarray(self._line_numbers)
        # NumPy sorts 16-bit integers in linear time.
        numbers = numbers.astype(np.int16) if len(lines) < 2**15 else numbers
        for number, rows in groups(numbers[self._table.forms]):
            if number != _NO_LINE:
                yield lines[number], rows

    def _add_numbers(self, batch: Batch, templates: Ints) -> Ints:
        """Store the integers of the events that use any. Return the place of each one's first."""
        is_kept = np.frombuffer(self._has_numbers, bool)[templates]
        first = self._table.add_numbers(batch.integers[is_kept.repeat(batch.counts)])
        counts = batch.counts * is_kept
        self._size_bytes += _MIN_STAT_BYTES * int(counts.sum())
        return np.asarray(first + counts.cumsum() - counts)

    def _note(self, line_number: int, start_ns: int, duration_ns: int) -> None:
        self._line_numbers.append(line_number)
        self._starts_ns.append(start_ns)
        self._durations_ns.append(duration_ns)
