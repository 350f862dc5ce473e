"""Millions of events as columns, with what they have in common stored once.

Most events of a trace differ from others only in their times and a few integers, such as ids. A
*form* holds all the rest: a name, the stats that never vary, and the names of those that do. An
event is a *row*: a start, an end, a form, and the place of its own integers in `numbers`.

The columns grow as `array`s, which are reallocated without copying, and are read as NumPy views.
An array cannot grow while a view of it exists, so keep no view across a call that adds to it.
"""

import struct
from array import array
from bisect import bisect_left, bisect_right
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from enum import IntEnum
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from xbaton_xspace._format.arrays import extend, ranges
from xbaton_xspace._format.builder import PlaneBuilder
from xbaton_xspace._format.columns import Ints
from xbaton_xspace._format.stats import StatValue
from xbaton_xspace._format.wire_columns import ByteColumn


class Kind(IntEnum):
    """How a stat's value follows from the integer in its slot."""

    INTEGER = 0
    AS_DOUBLE = 1
    BITS_OF_DOUBLE = 2


@dataclass(frozen=True, slots=True)
class Slot:
    """Stands in a form for one of each row's own integers."""

    index: int
    kind: Kind = Kind.INTEGER


FormStats = Mapping[str, StatValue | Slot]


class Variable(NamedTuple):
    """A stat whose value is in a slot."""

    key: int
    """The id of the stat's name in its plane."""
    name: str
    kind: Kind


class Records(NamedTuple):
    """Sets of stats. An event has one of its own, and one more for each annotation."""

    forms: Ints
    firsts: Ints
    """Where each record's integers begin in `numbers`."""
    counts: Ints | None
    """How many consecutive records belong to each event, or None if each has one."""


class Values(NamedTuple):
    """The variable stats of some records."""

    variables: Ints
    """Indexes into `EventTable.variables`."""
    numbers: Ints
    counts: Ints
    """How many consecutive values belong to each record."""


class EventTable:
    def __init__(self) -> None:
        self.clear()

    def clear(self) -> None:
        self.variables: list[Variable] = []
        self._variable_indexes: dict[tuple[PlaneBuilder, str, Kind], int] = {}
        self._starts_ns, self._ends_ns = array("q"), array("q")
        self._forms, self._firsts, self._numbers = array("i"), array("I"), array("q")
        # By form. The bounds delimit each form's part of the arrays that follow them.
        self._name_ids = array("i")
        self._constant_bounds, self._constants = array("q", [0]), bytearray()
        self._slot_bounds = array("q", [0])
        self._slots, self._slot_variables = array("i"), array("i")
        # Three columns: the annotated row, and the annotation's form and first integer.
        self._annotations = np.zeros((3, 0), np.int64)
        self._new_annotations: list[Ints] = []

    @property
    def starts_ns(self) -> Ints:
        return np.asarray(self._starts_ns)

    @property
    def ends_ns(self) -> Ints:
        return np.asarray(self._ends_ns)

    @property
    def forms(self) -> Ints:
        return np.asarray(self._forms)

    @property
    def firsts(self) -> Ints:
        return np.asarray(self._firsts)

    @property
    def numbers(self) -> Ints:
        return np.asarray(self._numbers)

    @property
    def form_count(self) -> int:
        return len(self._name_ids)

    def name_ids(self, rows: Ints) -> Ints:
        return np.asarray(self._name_ids)[self.forms[rows]].astype(np.int64)

    def add_form(self, plane: PlaneBuilder, name: str | None, *stats: FormStats) -> int:
        """Return a new form. An annotation's has no name. Later `stats` may repeat a stat."""
        for each in stats:
            constant = {}
            for key, value in each.items():
                if isinstance(value, Slot):
                    self._slot_variables.append(self._variable_index((plane, key, value.kind)))
                    self._slots.append(value.index)
                else:
                    constant[key] = value
            self._constants += plane.encode_stats(constant)
        self._constant_bounds.append(len(self._constants))
        self._slot_bounds.append(len(self._slots))
        self._name_ids.append(0 if name is None else plane.event_id(name))
        return len(self._name_ids) - 1

    def _variable_index(self, stat: tuple[PlaneBuilder, str, Kind]) -> int:
        if (index := self._variable_indexes.get(stat)) is None:
            plane, name, kind = stat
            index = self._variable_indexes[stat] = len(self.variables)
            self.variables.append(Variable(plane.stat_id(name), name, kind))
        return index

    def add_numbers(self, numbers: Ints) -> int:
        """Append integers, and return the place of the first."""
        extend(self._numbers, numbers)
        return len(self._numbers) - numbers.size

    def add_rows(
        self, forms: ArrayLike, starts_ns: ArrayLike, ends_ns: ArrayLike, firsts: ArrayLike
    ) -> Ints:
        """Append events, and return their rows."""
        first = len(self._forms)
        extend(self._forms, forms)
        extend(self._starts_ns, starts_ns)
        extend(self._ends_ns, ends_ns)
        extend(self._firsts, firsts)
        return np.arange(first, len(self._forms))

    def annotate(self, rows: ArrayLike, forms: ArrayLike, firsts: ArrayLike = 0) -> None:
        """Give each row the stats of another form too, after those that it has."""
        self._new_annotations.append(np.array(np.broadcast_arrays(rows, forms, firsts), np.int64))

    def settle(self) -> None:
        """Sort in the annotations made so far. After this, threads may read the table together."""
        if self._new_annotations:
            joined = np.concatenate([self._annotations, *self._new_annotations], axis=1)
            self._new_annotations.clear()
            self._annotations = joined.take(np.argsort(joined[0], kind="stable"), axis=1)

    def records(self, rows: Ints) -> Records:
        self.settle()
        forms, firsts = self.forms[rows].astype(np.int64), self.firsts[rows].astype(np.int64)
        annotated, more_forms, more_firsts = self._annotations
        lows = np.searchsorted(annotated, rows)
        at = (
            np.flatnonzero(annotated.take(lows, mode="clip") == rows)
            if len(annotated)
            else lows[:0]
        )
        if not len(at):
            return Records(forms, firsts, None)
        extras = np.searchsorted(annotated, rows[at], "right") - lows[at]
        counts = np.ones(len(rows), np.int64)
        counts[at] += extras
        later, places = ranges(lows[at], extras), ranges(counts.cumsum()[at] - extras, extras)
        forms, firsts = forms.repeat(counts), firsts.repeat(counts)
        forms[places], firsts[places] = more_forms[later], more_firsts[later]
        return Records(forms, firsts, counts)

    def constants(self, forms: Ints) -> ByteColumn:
        """Return the stats that never vary, as the fields of an XEvent."""
        bounds = np.asarray(self._constant_bounds)
        starts = bounds[forms]
        return ByteColumn(np.asarray(self._constants), starts, bounds[forms + 1] - starts)

    def values(self, records: Records) -> Values:
        bounds = np.asarray(self._slot_bounds)
        lows = bounds[records.forms]
        counts = bounds[records.forms + 1] - lows
        slots = ranges(lows, counts)
        places = records.firsts.repeat(counts) + np.asarray(self._slots)[slots]
        variables = np.asarray(self._slot_variables)[slots].astype(np.int64)
        return Values(variables, self.numbers[places], counts)

    def slots_for(self, forms: Ints, key: int) -> Ints:
        """Return the slot in which each form has the stat with this id as an integer, or -1."""
        bounds = np.asarray(self._slot_bounds)
        counts = bounds[forms + 1] - bounds[forms]
        slots, found = ranges(bounds[forms], counts), np.full(len(forms), -1)
        wanted = [it.key == key and it.kind is not Kind.BITS_OF_DOUBLE for it in self.variables]
        at = np.flatnonzero(np.array(wanted, bool)[np.asarray(self._slot_variables)[slots]])
        found[np.arange(len(forms)).repeat(counts)[at]] = np.asarray(self._slots)[slots[at]]
        return found

    # For one event at a time, where NumPy's overhead would outweigh the work.

    def records_of(self, row: int) -> Iterator[tuple[int, int]]:
        """Yield the form and the first integer of each of a row's records."""
        self.settle()
        yield self._forms[row], self._firsts[row]
        rows, forms, firsts = (column.data for column in self._annotations)
        for at in range(bisect_left(rows, row), bisect_right(rows, row)):
            yield forms[at], firsts[at]

    def constants_of(self, form: int) -> bytes:
        return bytes(self._constants[self._constant_bounds[form] : self._constant_bounds[form + 1]])

    def values_of(self, form: int, first: int) -> Iterator[tuple[int, int | float]]:
        """Yield the id and the value of each of a record's variable stats."""
        for at in range(self._slot_bounds[form], self._slot_bounds[form + 1]):
            key, _, kind = self.variables[self._slot_variables[at]]
            number = self._numbers[first + self._slots[at]]
            if kind is Kind.BITS_OF_DOUBLE:
                yield key, struct.unpack("d", struct.pack("q", number))[0]
            else:
                yield key, float(number) if kind is Kind.AS_DOUBLE else number
