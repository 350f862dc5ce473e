"""Finding the rows of an EventTable that have certain forms, once all rows have been added."""

from array import array
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator
from functools import partial
from typing import Generic, TypeVar

import numpy as np

from xbaton_xspace._format.columns import Ints
from xbaton_xspace._format.event_table import EventTable, Slot

Key = TypeVar("Key", bound=Hashable)


class Selection:
    """Some forms, each with fields that are constants or slots. Reads those for the forms' rows."""

    def __init__(self, table: EventTable, width: int = 0) -> None:
        self._table, self._width = table, width
        self._forms, self._constants, self._slots = array("q"), array("q"), array("q")

    def add(self, form: int, *fields: int | Slot) -> None:
        self._forms.append(form)
        for each in fields:
            self._constants.append(0 if isinstance(each, Slot) else each)
            self._slots.append(each.index if isinstance(each, Slot) else -1)

    def rows(self, among: Ints | None = None) -> Ints:
        """Return the rows that have one of the forms."""
        if not self._forms:
            return np.zeros(0, np.int64)
        is_chosen = np.zeros(self._table.form_count, bool)
        is_chosen[self._forms] = True
        forms = self._table.forms
        return np.flatnonzero(is_chosen[forms]) if among is None else among[is_chosen[forms[among]]]

    def fields(self, rows: Ints) -> Iterator[Ints]:
        """Yield each field of some of those rows."""
        table, entry_of = self._table, np.zeros(self._table.form_count, np.int64)
        entry_of[self._forms] = np.arange(len(self._forms))
        entries = entry_of[table.forms[rows]]
        for field in range(self._width):
            values = np.asarray(self._constants)[field :: self._width][entries]
            if (slots := np.asarray(self._slots)[field :: self._width]).max(initial=-1) >= 0:
                own = np.flatnonzero((slots >= 0)[entries])
                values[own] = table.numbers[table.firsts[rows[own]] + slots[entries[own]]]
            yield values

    def read(self) -> list[Ints]:
        """Return the rows, and then each field."""
        rows = self.rows()
        return [rows, *self.fields(rows)]


class RowCounter(Generic[Key]):
    """Counts the rows of some forms, by a key that each form has."""

    def __init__(self, table: EventTable) -> None:
        self._table = table
        self._forms: dict[Key, array[int]] = defaultdict(partial(array, "q"))

    def add(self, form: int, key: Key) -> None:
        self._forms[key].append(form)

    def counts(self) -> Counter[Key]:
        rows = np.zeros(self._table.form_count, np.int64)
        if self._forms:
            np.add.at(rows, self._table.forms, 1)  # `bincount` would first copy the column.
        return Counter({key: int(rows[forms].sum()) for key, forms in self._forms.items()})
