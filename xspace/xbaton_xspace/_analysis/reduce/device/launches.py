"""The host's side of a device's work: launching it, and waiting for it."""

import re
from dataclasses import dataclass

import numpy as np

from xbaton_xspace._analysis.intervals import Intervals
from xbaton_xspace._analysis.reduce import chunks
from xbaton_xspace._analysis.reduce.events import ReadLine, SourceEvents
from xbaton_xspace._analysis.reduce.lookup import labelled, labels_matching, once_per_source
from xbaton_xspace._analysis.reduce.marks import driving_lines, frames_where
from xbaton_xspace._analysis.reduce.roles import Role
from xbaton_xspace._format.arrows import CORRELATION
from xbaton_xspace._format.columns import Ints
from xbaton_xspace._format.stat_columns import ABSENT

_SHAPES = "Input Dims"
_RUNTIME_CALL = re.compile(r"(cuda|cu|hip)[A-Z]")
_LAUNCH_CALL = re.compile(r"(cuda|cu|hip)(?=[A-Z])\w*(Launch(?!HostFunc)|Memcpy|Memset)")
_FRAMEWORK_CALL = re.compile(
    r"[a-z_][a-z_0-9]*::|triton_|PjitFunction|TFE_Py_(FastPath)?Execute|Eager(Local)?Execute"
)
_BLOCKING_CALL = re.compile(
    r"(cuda|cu|hip)((Device|Stream|Event|Ctx)Synchronize|Memcpy(DtoH|WithStream)?(_v\d)?$)"
    r"|np\.asarray\(jax\.Array\)|.*BlockHostUntil(Ready|Done)"
)
_BLOCKING_FUNCTIONS = frozenset({"block_until_ready", "device_get"})

# Python's own time from one op to the next, which is part of what launching an op costs.
_MAX_INTERPRETER_NS = 250_000
# A host that goes longer without a launch is doing something else, if only inside an op.
_MAX_LAUNCH_INTERVAL_NS = 2_000_000


@dataclass(frozen=True, slots=True)
class Launches:
    calls: Intervals
    """The runtime's calls that queue work, labelled with their correlation ids and sorted so."""
    ops: Ints
    """For each call, the label of the innermost op or annotation around it, or ABSENT."""
    shapes: Ints
    """For each call, that op's input shapes as an index into `shape_texts`, or ABSENT."""
    shape_texts: list[str]
    launching: Intervals
    """When the host was busy launching ops. Sorted and disjoint."""
    blocked: Intervals
    """When the host waited for a device. Sorted and disjoint."""

    def of(self, correlations: Ints, values: Ints) -> Ints:
        """Look up `values`, which has one for each call, by correlation id. ABSENT if unknown."""
        at = np.searchsorted(self.calls.labels, correlations)
        is_known = (np.append(self.calls.labels, ABSENT)[at] == correlations) & (correlations >= 0)
        return np.where(is_known, np.append(values, ABSENT)[at], ABSENT)


@once_per_source
def read_launches(events: SourceEvents) -> Launches:
    reader = _Reader(events)
    driving = set(map(id, driving_lines(events)))
    for line in events.lines(reader.launch_calls | reader.framework_calls | reader.blocking_calls):
        if not line.plane.is_device:
            reader.add(line, drives=id(line) in driving)
    return reader.finish(frames_where(events, lambda place: place.function in _BLOCKING_FUNCTIONS))


class _Reader:
    def __init__(self, events: SourceEvents) -> None:
        self.launch_calls = labels_matching(events, _LAUNCH_CALL)
        self.framework_calls = labels_matching(events, _FRAMEWORK_CALL)
        self.blocking_calls = labels_matching(events, _BLOCKING_CALL)
        planes = {each.metadata for each in events.lines() if not each.plane.is_device}
        known = (pair for each in planes for pair in each.labels_and_roles.values())
        steps = {label for label, role in known if role is Role.STEP}
        self._no_ops = [*steps, *labels_matching(events, _RUNTIME_CALL), *events.python.places]
        self._shape_codes: dict[str, int] = {}
        self._calls: list[Intervals] = []
        self._ops_and_shapes = [np.zeros((2, 0), np.int64)]
        self._in_framework: list[Intervals] = []
        self._blocked: list[Intervals] = []

    def add(self, line: ReadLine, *, drives: bool) -> None:
        """Read a thread. A runtime's own threads block all the time, and hold nothing up."""
        calls, ops, shapes = [], [], [np.zeros(0, np.int64)]
        for run, events in line.runs():
            at = np.flatnonzero(np.isin(events.labels, list(self.launch_calls)))
            calls.append(events[at].relabelled(run.integers(CORRELATION, at)))
            at = self._launching_ops(events, calls[-1])
            shapes.append(run.texts(_SHAPES, at, self._shape_codes))
            ops.append(events[at])
            if drives:
                in_framework = labelled(events, self.framework_calls)
                self._in_framework.append(_bridged(in_framework, _MAX_INTERPRETER_NS))
                self._blocked.append(labelled(events, self.blocking_calls))
        self._calls.append(Intervals.joined(calls))
        enclosing = Intervals.joined(ops)
        table = np.array([enclosing.labels, np.concatenate(shapes)])
        table = np.append(table, [[ABSENT], [ABSENT]], axis=1)
        self._ops_and_shapes.append(table[:, _innermost_at(enclosing, self._calls[-1].starts_ns)])

    def _launching_ops(self, events: Intervals, calls: Intervals) -> Ints:
        """Return the indexes of the ops right around the calls, or that last into the next run."""
        ops = np.flatnonzero(~np.isin(events.labels, self._no_ops))
        around = _innermost_at(events[ops], calls.starts_ns)
        lasting = ops[events.ends_ns[ops] > events.starts_ns.max()]
        return np.union1d(ops[around[around != ABSENT]], lasting)

    def finish(self, blocking_frames: Intervals) -> Launches:
        calls = Intervals.joined(self._calls)
        launching = _bridged(Intervals.joined([calls, *self._in_framework]), _MAX_INTERPRETER_NS)
        if len(calls):
            launching = launching.outside(_pauses(calls))
        order = np.argsort(calls.labels, kind="stable")
        ops, shapes = np.concatenate(self._ops_and_shapes, axis=1)[:, order]
        blocked = Intervals.joined([*self._blocked, blocking_frames]).disjoint()
        return Launches(calls[order], ops, shapes, list(self._shape_codes), launching, blocked)


def _innermost_at(nested: Intervals, instants_ns: Ints) -> Ints:
    """Return the index of the innermost interval at each instant, or ABSENT."""
    pieces = chunks.innermost(nested.relabelled(np.arange(len(nested))))
    at = np.searchsorted(pieces.ends_ns, instants_ns, "right")
    has_begun = np.append(pieces.starts_ns, 0)[at] <= instants_ns
    return np.where(has_begun, np.append(pieces.labels, ABSENT)[at], ABSENT)


def _pauses(calls: Intervals) -> Intervals:
    """Return the long times without a launch, but for the op that leads up to the next one."""
    gaps = calls.gaps()
    gaps = gaps[gaps.lengths_ns > _MAX_LAUNCH_INTERVAL_NS]
    return Intervals(gaps.starts_ns, gaps.ends_ns - _MAX_INTERPRETER_NS, gaps.labels)


def _bridged(intervals: Intervals, max_gap_ns: int) -> Intervals:
    """Join intervals that are close together."""
    gaps = intervals.gaps()
    gaps = gaps[gaps.lengths_ns > max_gap_ns]
    return Intervals(gaps.ends_ns[:-1], gaps.starts_ns[1:], gaps.labels[1:])
