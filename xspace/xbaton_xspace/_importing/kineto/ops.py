"""Naming the PyTorch op behind each host op and kernel, for XProf's tables of ops.

XProf counts an event towards the op in its stat `tf_op`. Kineto's `External id` would lead from a
kernel to its op, but in older traces it only repeats `correlation`. So we follow `correlation` to
the launch, and take the innermost op around that. Events come in any order, so this is done last.
"""

import re
from collections.abc import Collection
from functools import cached_property, lru_cache

import numpy as np

from xbaton_xspace._format.arrays import groups
from xbaton_xspace._format.builder import PlaneBuilder
from xbaton_xspace._format.columns import Ints
from xbaton_xspace._format.event_table import EventTable, Slot
from xbaton_xspace._format.nesting import innermost_at
from xbaton_xspace._format.table_lines import TableLine
from xbaton_xspace._importing.selections import Selection

TF_OP = "tf_op"

# XProf would count device work without `tf_op` as idle time.
_NO_OP, _NO_OP_ID = "(no op)", 0
# XProf takes a host event with such a name for an op, as in `gloo:all_reduce`, without any stat.
_COUNTED_BY_NAME = re.compile(
    r"[A-Za-z0-9.][\w./>-]*:[A-Z_]\w*|[^:]*:([a-z_][a-z0-9_]*(\[.*\])?)?|Iterator:.*", re.ASCII
)
_NO_CORRELATION = -1


class Ops:
    """Ops are known by the ids of their names on the host's plane."""

    def __init__(self, table: EventTable, host: PlaneBuilder) -> None:
        self._table, self._host = table, host
        self._host_work = Selection(table)
        self._lines: dict[TableLine, int] = {}
        self._planes: dict[PlaneBuilder, int] = {}
        self._launches = Selection(table, 2)  # The line, and the correlation.
        self._device_work = Selection(table, 2)  # The plane, and the correlation.

    @cached_property
    def names(self) -> list[str]:
        """By id. Read this only once all events have been added."""
        return [_NO_OP, *self._host.event_ids]

    def add_host_work(self, form: int) -> None:
        """Record an op or an annotation."""
        self._host_work.add(form)

    def add_launch(self, form: int, line: TableLine, correlation: int | Slot) -> None:
        self._launches.add(form, self._lines.setdefault(line, len(self._lines)), correlation)

    def add_device_work(self, form: int, line: TableLine, correlation: int | Slot | None) -> None:
        plane = self._planes.setdefault(line.plane, len(self._planes))
        self._device_work.add(form, plane, _NO_CORRELATION if correlation is None else correlation)

    def label_device_work(self) -> None:
        """Give each kernel, copy and memset the op that launched it."""
        table, planes = self._table, list(self._planes)
        rows, plane_of, correlations = self._device_work.read()
        ops = self._launching_ops(correlations) if len(rows) else rows
        for plane, at in groups(plane_of):
            forms = np.zeros(len(self.names), np.int64)
            for op in np.flatnonzero(np.bincount(ops[at])).tolist():
                forms[op] = table.add_form(planes[plane], None, {TF_OP: _tf_op(self.names[op])})
            table.annotate(rows[at], forms[ops[at]])

    def around(self, line: TableLine, times_ns: Ints, ignored: Collection[str] = ()) -> Ints:
        """Return the innermost op or annotation at each time."""
        rows = self._host_work.rows(among=line.rows)
        ops = self._table.name_ids(rows)
        if ignored:
            is_kept = ~np.isin(ops, [self._host.event_ids.get(name, -1) for name in ignored])
            rows, ops = rows[is_kept], ops[is_kept]
        return np.append(ops, _NO_OP_ID)[innermost_at(*line.times_ns(rows), times_ns)]

    def _launching_ops(self, wanted: Ints) -> Ints:
        rows, line_of, correlations = self._launches.read()
        ops, lines = np.empty_like(rows), list(self._lines)
        for line, at in groups(line_of):
            ops[at] = self.around(lines[line], self._table.starts_ns[rows[at]])
        order = np.argsort(correlations, kind="stable")
        ops, correlations = ops[order], correlations[order]
        # In a file that joins several processes, launches may share an id.
        is_disputed = (np.diff(correlations) == 0) & (np.diff(ops) != 0)
        at = np.searchsorted(correlations, wanted)
        is_known = np.append(correlations, _NO_CORRELATION)[at] == wanted
        is_known &= ~np.isin(wanted, correlations[1:][is_disputed])
        return np.where(is_known, np.append(ops, _NO_OP_ID)[at], _NO_OP_ID)


def dotted(name: str) -> str:
    """Spell an op as `torch.ops` does, as in `aten.mm`. XProf allows no colon in an op's name."""
    return name.replace(": ", " ").replace("::", ".").replace(":", ".")


@lru_cache(4096)
def host_tf_op(name: str) -> str | None:
    """Return the stat by which XProf counts a host op, unless its name is enough."""
    return None if _COUNTED_BY_NAME.fullmatch(name) else _tf_op(name)


def _tf_op(name: str) -> str:
    """Return XProf's `name:type` with the type left out, which XProf then takes from the name."""
    return f"{dotted(name)}:"
