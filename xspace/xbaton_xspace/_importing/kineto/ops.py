"""Naming the PyTorch op behind each host op and kernel, for XProf's tables of ops.

XProf counts an event towards the op in its stat `tf_op`. Kineto's `External id` would lead from a
kernel to its op, but in older traces it only repeats `correlation`. So we follow `correlation` to
the launch, and take the innermost op around that. Events come in any order, so this is done last.
"""

import re
from array import array
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field
from functools import lru_cache, partial
from sys import intern

from xbaton_xspace._format.builder import LineBuilder
from xbaton_xspace._format.stats import Stats, StatValue
from xbaton_xspace._importing.kineto.categories import HOST_OPS

TF_OP = "tf_op"
# XProf would count device work without `tf_op` as idle time.
NO_OP = "(no op)"

# XProf takes a host event with such a name for an op, as in `gloo:all_reduce`, without any stat.
_COUNTED_BY_NAME = re.compile(
    r"[A-Za-z0-9.][\w./>-]*:[A-Z_]\w*|[^:]*:([a-z_][a-z0-9_]*(\[.*\])?)?|Iterator:.*", re.ASCII
)
_NO_CORRELATION = -1


@dataclass(slots=True)
class _Correlated:
    """The launches or the device work on one line."""

    indexes: "array[int]" = field(default_factory=partial(array, "I"))
    correlations: "array[int]" = field(default_factory=partial(array, "q"))

    def add(self, index: int, correlation: int) -> None:
        self.indexes.append(index)
        self.correlations.append(correlation)


class Ops:
    """Each `add_` method takes the line to which its event is about to be added."""

    def __init__(self) -> None:
        self._indexes: dict[LineBuilder, array[int]] = defaultdict(partial(array, "I"))
        self._names: dict[LineBuilder, list[str]] = defaultdict(list)
        self._launches: dict[LineBuilder, _Correlated] = defaultdict(_Correlated)
        self._device_work: dict[LineBuilder, _Correlated] = defaultdict(_Correlated)

    def add_host_work(
        self, line: LineBuilder, category: str, name: str, stats: dict[str, StatValue]
    ) -> None:
        """Record an op or an annotation. An op's `stats` gain the one that XProf counts it by."""
        if category in HOST_OPS and (tf_op := _host_tf_op(name)):
            stats.setdefault(TF_OP, tf_op)
        self._indexes[line].append(len(line.starts_ns))
        self._names[line].append(intern(name))

    def add_launch(self, line: LineBuilder, correlation: int) -> None:
        self._launches[line].add(len(line.starts_ns), correlation)

    def add_device_work(self, line: LineBuilder, correlation: int | None, stats: Stats) -> None:
        if TF_OP not in stats:
            known = _NO_CORRELATION if correlation is None else correlation
            self._device_work[line].add(len(line.starts_ns), known)

    def label_device_work(self) -> None:
        """Give each kernel, copy and memset the op that launched it."""
        op_of: dict[int, str] = {}
        for line, launches in self._launches.items():
            times_ns = array("q", map(line.starts_ns.__getitem__, launches.indexes))
            for position, op in self.around(line, times_ns):
                correlation = launches.correlations[position]
                # In a file that joins several processes, launches may share an id.
                op_of[correlation] = op if op_of.get(correlation, op) == op else NO_OP
        for line, work in self._device_work.items():
            for index, correlation in zip(work.indexes, work.correlations, strict=True):
                line.annotate(index, {TF_OP: _tf_op(op_of.get(correlation, NO_OP))})

    def around(
        self, line: LineBuilder, times_ns: Sequence[int], ignored: Collection[str] = ()
    ) -> Iterator[tuple[int, str]]:
        """In order of time, yield each time's position and the innermost op or annotation there."""
        indexes, names = self._indexes[line], self._names[line]
        starts_ns = array("q", map(line.starts_ns.__getitem__, indexes))
        ends_ns = array("q", map(line.ends_ns.__getitem__, indexes))
        coming = sorted(range(len(indexes)), key=ends_ns.__getitem__, reverse=True)
        coming.sort(key=starts_ns.__getitem__)
        coming.reverse()  # To pop them by start, with an op before those inside it.
        begun: list[int] = []
        for position in sorted(range(len(times_ns)), key=times_ns.__getitem__):
            at_ns = times_ns[position]
            while coming and starts_ns[coming[-1]] <= at_ns:
                begun.append(coming.pop())
            while begun and (ends_ns[begun[-1]] <= at_ns or names[begun[-1]] in ignored):
                begun.pop()
            yield position, names[begun[-1]] if begun else NO_OP


def dotted(name: str) -> str:
    """Spell an op as `torch.ops` does, as in `aten.mm`. XProf allows no colon in an op's name."""
    return name.replace(": ", " ").replace("::", ".").replace(":", ".")


@lru_cache(4096)
def _tf_op(name: str) -> str:
    """Return XProf's `name:type` with the type left out, which XProf then takes from the name."""
    return f"{dotted(name)}:"


@lru_cache(4096)
def _host_tf_op(name: str) -> str | None:
    return None if _COUNTED_BY_NAME.fullmatch(name) else _tf_op(name)
