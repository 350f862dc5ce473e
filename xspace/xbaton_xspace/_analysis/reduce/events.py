"""Reading one source's events, and sorting them into ops, scopes, collectives and steps."""

import re
import weakref
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field
from statistics import fmean

import numpy as np

from xbaton_xspace._analysis.intervals import Intervals
from xbaton_xspace._analysis.reduce import chunks, communication, roles
from xbaton_xspace._analysis.reduce.communication import Call
from xbaton_xspace._analysis.reduce.python import PythonFrames
from xbaton_xspace._analysis.reduce.reading import PlaneReader, Run
from xbaton_xspace._analysis.reduce.roles import Role
from xbaton_xspace._format.allocations import ALLOCATIONS_LINE
from xbaton_xspace._format.builder import CATEGORY, COUNTERS_LINE, HOST_PLANE
from xbaton_xspace._format.columns import Ints
from xbaton_xspace._format.counters import COUNTERS_PLANE
from xbaton_xspace._format.devices import shows_device_work
from xbaton_xspace._format.lines import Line
from xbaton_xspace._format.outline import Plane
from xbaton_xspace._format.samples import (
    DEVICE_MEMORY,
    RESIDENT_MEMORY,
    SAMPLE_TIMES_LINE,
    SAMPLES_SUFFIX,
)
from xbaton_xspace._format.stats import Stats

_SPANS = " spans"
_MAIN_SPANS = f"MainThread{_SPANS}"
_DEVICE_STEPS = "Steps"
# Spans that overlap without nesting, as a server's requests do, continue on numbered lines.
_SPANS_LINE = re.compile(rf".*{_SPANS}( \(\d+\))?")
# XLA's traces have no categories. The runtime's own events begin with a capital or name a class.
_XLA_THREAD = re.compile(r"tf_|py_xla_|Host Threads")
_XLA_ANNOTATION = re.compile(r"PjitFunction\(.*|(?!cuda|cu[A-Z]|hip[A-Z])[a-z][^:]*")


@dataclass(slots=True)
class EventGroup:
    """The events of the host's threads, or of one device's streams."""

    ops: list[Intervals] = field(default_factory=list)
    """One entry for each line, in which no instant is counted twice."""
    scopes: list[Intervals] = field(default_factory=list)
    launching_scopes: list[Intervals] = field(default_factory=list)
    """Scopes of threads that launch ops but mark no steps. Used if no thread marks steps."""
    other_spans: list[Intervals] = field(default_factory=list)
    """Spans of threads not known to be the main one. Used if there are no scopes at all."""
    optimizer_steps: list[Intervals] = field(default_factory=list)
    collectives: list[Intervals] = field(default_factory=list)
    """Labelled with their values in `SourceEvents.calls`."""
    steps: dict[str, list[Intervals]] = field(default_factory=lambda: defaultdict(list))
    """By name, and labelled with their step numbers."""


class Metadata:
    """What is known of the names of one plane's events."""

    def __init__(self, reader: PlaneReader) -> None:
        self.reader, self.plane = reader, reader.plane
        self.labels_and_roles: dict[int, tuple[int, Role]] = {}
        self.annotations: set[int] = set()
        """The labels of the spans and annotations that the job made."""

    def name(self, key: int) -> str:
        return roles.plain_name(self.reader.event_name(key))


@dataclass(frozen=True, slots=True)
class ReadLine:
    """A line that has been read, and can be read again for its events' stats."""

    plane: Plane
    line: Line
    metadata: Metadata
    labels: set[int]
    """Those that occur in it."""
    source: "SourceEvents"
    """A weak reference, so that a source's arrays are freed before the next is read."""

    def runs(self) -> Iterator[tuple[Run, Intervals]]:
        """Yield consecutive events, as stored and as labelled intervals."""
        for run in self.metadata.reader.runs(self.line):
            yield run, self.source.classify(self.metadata, self.line, run)[0]

    @property
    def events(self) -> Intervals:
        return Intervals.joined([events for _, events in self.runs()])


class SourceEvents:
    def __init__(self, readers: Sequence[PlaneReader]) -> None:
        self.count = 0
        self.labels: dict[str, int] = {}
        self.calls: dict[Call, int] = {}
        self.host = EventGroup()
        self.devices: dict[str, EventGroup] = {}
        self.counters: dict[tuple[str, str], float] = {}
        """The mean of each host counter, by name and unit."""
        self.peaks: dict[str, float] = {}
        """The highest value of the process's own counters of memory."""
        self.annotations: list[Intervals] = []
        """The job's spans and annotations, whole and nested, with one entry for each line."""
        self.python = PythonFrames()
        self.readers, planes = readers, [reader.plane for reader in readers]
        self._lines: list[ReadLine] = []
        self._has_devices = any(map(shows_device_work, planes))
        for reader in (each for each in readers if each.plane.has_events):
            plane = reader.plane
            if plane.name.startswith(COUNTERS_PLANE):
                self._read_counters(Metadata(reader))
            elif plane.name.startswith(HOST_PLANE) or shows_device_work(plane):
                self._read_plane(Metadata(reader))
        stats = {each.name for plane in planes for each in plane.header.stat_metadata.values()}
        self.framework = roles.framework_of(self.labels, stats)

    def lines(self, having: Collection[int] | None = None) -> Iterator[ReadLine]:
        """Yield the lines that were read, or only those that have any of these labels."""
        return (it for it in self._lines if having is None or not it.labels.isdisjoint(having))

    def _read_counters(self, meta: Metadata) -> None:
        for line in meta.plane.lines:
            self.counters |= {key: fmean(each) for key, each in _points(meta, line).items()}

    def _read_plane(self, meta: Metadata) -> None:
        plane = meta.plane
        lines = [(line.name, line) for line in plane.lines if line.has_events]
        group, working = self.host, {name for name, _ in lines}
        if plane.is_device:
            group = self.devices[plane.name.partition(" [")[0]] = EventGroup()
            working = roles.working_lines(working)
        for name, line in lines:
            if name == COUNTERS_LINE:
                if not plane.is_device:
                    points = _points(meta, line, only=(RESIDENT_MEMORY, DEVICE_MEMORY))
                    self.peaks |= {key[0]: max(values) for key, values in points.items()}
            elif name == SAMPLE_TIMES_LINE:
                times = [run.events for run in meta.reader.runs(line)]
                self.python.add_sample_times(Intervals.joined(times))
            elif name.endswith(SAMPLES_SUFFIX):
                runs = (self.classify(meta, line, run)[0] for run in meta.reader.runs(line))
                self.python.add_samples(
                    name.removesuffix(SAMPLES_SUFFIX), Intervals.joined(list(runs))
                )
            elif name in working and name != ALLOCATIONS_LINE:
                self._read_line(meta, line, group)
            elif name == _DEVICE_STEPS:
                for run in meta.reader.runs(line):
                    _add_steps(group, meta, run, np.arange(len(run.events)))

    def _read_line(self, meta: Metadata, line: Line, group: EventGroup) -> None:
        """Read one line. Only a main thread's scopes explain a step, as others may just wait."""
        ops, scopes, seen = chunks.Collector(), chunks.Collector(), set[int]()
        is_main = meta.plane.is_device or line.name == _MAIN_SPANS
        for run in meta.reader.runs(line):
            self.count += len(run.events)
            events, kinds = self.classify(meta, line, run)
            for index in np.flatnonzero(kinds == Role.COLLECTIVE).tolist():
                name = meta.name(int(run.events.labels[index]))
                call = communication.describe_call(name, run.stats(index))
                events.labels[index] = self.calls.setdefault(call, len(self.calls))
            lasts = events.lengths_ns > 0
            group.collectives.append(events[(kinds == Role.COLLECTIVE) & lasts])
            is_main |= _add_steps(group, meta, run, np.flatnonzero(kinds == Role.STEP))
            seen.update(run.names[0])
            ops.add(events[(kinds == Role.OP) & lasts])
            scopes.add(events[(kinds == Role.SCOPE) & lasts])
        labels = {meta.labels_and_roles[key][0] for key in seen}
        self._lines.append(ReadLine(meta.plane, line, meta, labels, weakref.proxy(self)))
        group.ops.append(chunks.innermost(ops.finish()))
        nested, names = scopes.finish(), list(map(meta.name, seen))
        if is_main:
            group.scopes.append(chunks.innermost(nested))
        elif line.name.endswith(_SPANS):
            group.other_spans.append(chunks.innermost(nested))
        elif any(map(roles.LAUNCH.match, names)):
            group.launching_scopes.append(chunks.innermost(nested))
        stepped = [self.labels[name] for name in names if name.startswith(roles.OPTIMIZER_STEP)]
        group.optimizer_steps.append(nested[np.isin(nested.labels, stepped)])
        if annotations := labels & meta.annotations:
            self.annotations.append(nested[np.isin(nested.labels, list(annotations))])
        if line.name.endswith(_SPANS):
            self.python.threads_with_spans.add(line.name.removesuffix(_SPANS))
        if frames := labels & self.python.places.keys():
            self.python.add_calls(nested[np.isin(nested.labels, list(frames))])

    def classify(self, meta: Metadata, line: Line, run: Run) -> tuple[Intervals, Ints]:
        """Return the events and their roles. The first event of a name decides for all of them."""
        keys, which = run.names
        if new := [n for n, key in enumerate(keys) if key not in meta.labels_and_roles]:
            firsts = np.full(len(keys), len(which))
            np.minimum.at(firsts, which, np.arange(len(which)))
            for n in new:
                self._learn(meta, line, keys[n], run.stats(int(firsts[n])))
        labels, kinds = np.array([meta.labels_and_roles[key] for key in keys], np.int64).T
        return run.events.relabelled(labels[which]), kinds[which]

    def _learn(self, meta: Metadata, line: Line, key: int, stats: Stats) -> None:
        name = meta.name(key)
        if meta.plane.is_device:
            role = roles.role_on_device(name, stats)
        else:
            role = roles.role_on_host(name, stats, has_devices=self._has_devices)
        label = self.labels.setdefault(name, len(self.labels))
        meta.labels_and_roles[key] = label, role
        if role is Role.SCOPE and not meta.plane.is_device:
            self.python.learn(label, name, stats)
            if _is_annotation(name, stats, line):
                meta.annotations.add(label)


def _points(
    meta: Metadata, line: Line, only: Collection[str] | None = None
) -> dict[tuple[str, str], list[float]]:
    """Return the values of a line's counters, or of those named, by name and unit."""
    values = defaultdict(list)
    for run in meta.reader.runs(line):
        keys = run.events.labels
        wanted = [key for key in run.names[0] if not only or meta.name(key) in only]
        for index in np.flatnonzero(np.isin(keys, wanted)).tolist():
            for unit, value in run.stats(index).items():
                if isinstance(value, float) and np.isfinite(value):
                    values[meta.name(int(keys[index])), unit].append(value)
    return values


def _is_annotation(name: str, stats: Stats, line: Line) -> bool:
    if _SPANS_LINE.fullmatch(line.name):
        return True
    if CATEGORY in stats:
        return stats[CATEGORY] == "user_annotation"
    is_jobs_thread = not (line.name.endswith(SAMPLES_SUFFIX) or _XLA_THREAD.match(line.name))
    return is_jobs_thread and bool(_XLA_ANNOTATION.fullmatch(name))


def _add_steps(group: EventGroup, meta: Metadata, run: Run, indexes: Ints) -> bool:
    """Add the events at `indexes` as steps, and return whether any had a step number.

    A step's name may end in its number, as in `ProfilerStep#7`, or be only that number.
    """
    found = defaultdict(list)
    for index in indexes.tolist():
        name = meta.name(int(run.events.labels[index]))
        number = str(run.stats(index).get(roles.STEP_NUMBER, name))
        if number.isascii() and number.isdigit() and len(number) < 19:
            found[name.rstrip("0123456789#_ ") or "step"].append((index, int(number)))
    for name, pairs in found.items():
        at, numbers = np.array(pairs, np.int64).T
        group.steps[name].append(run.events[at].relabelled(numbers))
    return bool(found)
