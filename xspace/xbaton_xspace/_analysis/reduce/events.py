"""Reading one source's events, and sorting them into ops, scopes, collectives and steps."""

import re
import weakref
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field
from statistics import fmean

import numpy as np

from xbaton_protos.xplane_pb2 import XEvent
from xbaton_xspace._analysis.intervals import Intervals
from xbaton_xspace._analysis.reduce import communication, roles
from xbaton_xspace._analysis.reduce.communication import Call
from xbaton_xspace._analysis.reduce.python import PythonFrames
from xbaton_xspace._analysis.reduce.roles import Role
from xbaton_xspace._format.allocations import ALLOCATIONS_LINE
from xbaton_xspace._format.builder import CATEGORY, COUNTERS_LINE, HOST_PLANE
from xbaton_xspace._format.columns import Columns, Ints, columns
from xbaton_xspace._format.counters import COUNTERS_PLANE
from xbaton_xspace._format.devices import shows_device_work
from xbaton_xspace._format.lines import Line
from xbaton_xspace._format.outline import Plane, read_event_metadata
from xbaton_xspace._format.samples import SAMPLE_TIMES_LINE, SAMPLES_SUFFIX
from xbaton_xspace._format.stats import Stats, read_stats, stat_names
from xbaton_xspace._format.wire import Data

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
    """Looks up the names and stats of one plane's events."""

    def __init__(self, data: Data, plane: Plane) -> None:
        self.plane = plane
        self.labels_and_roles: dict[int, tuple[int, Role]] = {}
        self.annotations: set[int] = set()
        """The labels of the spans and annotations that the job made."""
        self._stat_names = stat_names(plane.header)
        self._events = read_event_metadata(data, plane).event_metadata

    def name(self, key: int) -> str:
        return roles.plain_name(self._events[key].name)

    def stats(self, event: XEvent) -> Stats:
        return read_stats([*self._events[event.metadata_id].stats, *event.stats], self._stat_names)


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

    def runs(self) -> Iterator[tuple[Columns, Intervals]]:
        """Yield consecutive events, as stored and as labelled intervals."""
        for run in columns(self.source.data, self.line):
            yield run, self.source.classify(self.metadata, self.line, run)[0]

    @property
    def events(self) -> Intervals:
        return Intervals.joined([events for _, events in self.runs()])


class SourceEvents:
    def __init__(self, data: Data, planes: Sequence[Plane], origin_ns: int) -> None:
        """Read the planes. `origin_ns` is subtracted from the lines' timestamps."""
        self.count = 0
        self.labels: dict[str, int] = {}
        self.calls: dict[Call, int] = {}
        self.host = EventGroup()
        self.devices: dict[str, EventGroup] = {}
        self.counters: dict[tuple[str, str], float] = {}
        """The mean of each host counter, by name and unit."""
        self.peaks: dict[str, float] = {}
        """The highest value of each counter of the process itself, such as its memory."""
        self.annotations: list[Intervals] = []
        """The job's spans and annotations, whole and nested, with one entry for each line."""
        self.python = PythonFrames()
        self.data, self.planes, self.origin_ns = data, planes, origin_ns
        self._lines: list[ReadLine] = []
        self._has_devices = any(map(shows_device_work, planes))
        for plane in (each for each in planes if each.has_events):
            if plane.name.startswith(COUNTERS_PLANE):
                self._read_counters(Metadata(data, plane))
            elif plane.name.startswith(HOST_PLANE) or shows_device_work(plane):
                self._read_plane(Metadata(data, plane))
        stats = {each.name for plane in planes for each in plane.header.stat_metadata.values()}
        self.framework = roles.framework_of(self.labels, stats)

    def lines(self, having: Collection[int] | None = None) -> Iterator[ReadLine]:
        """Yield the lines that were read, or only those that have any of these labels."""
        return (it for it in self._lines if having is None or not it.labels.isdisjoint(having))

    def _read_counters(self, meta: Metadata) -> None:
        for line in meta.plane.lines:
            self.counters |= {key: fmean(each) for key, each in self._points(meta, line).items()}

    def _points(self, meta: Metadata, line: Line) -> dict[tuple[str, str], list[float]]:
        values = defaultdict(list)
        for run in columns(self.data, line):
            for event in map(run.event, range(len(run.metadata_ids))):
                for unit, value in meta.stats(event).items():
                    if isinstance(value, float) and np.isfinite(value):
                        values[meta.name(event.metadata_id), unit].append(value)
        return values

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
                    self.peaks |= {key[0]: max(it) for key, it in self._points(meta, line).items()}
            elif name == SAMPLE_TIMES_LINE:
                times = [self._times(line, run) for run in columns(self.data, line)]
                self.python.add_sample_times(Intervals.joined(times))
            elif name.endswith(SAMPLES_SUFFIX):
                runs = (self.classify(meta, line, run)[0] for run in columns(self.data, line))
                self.python.add_samples(
                    name.removesuffix(SAMPLES_SUFFIX), Intervals.joined(list(runs))
                )
            elif name in working and name != ALLOCATIONS_LINE:
                self._read_line(meta, line, group)
            elif name == _DEVICE_STEPS:
                for run in columns(self.data, line):
                    events = self._times(line, run)
                    _add_steps(group, meta, run, events, np.arange(len(events)))

    def _read_line(self, meta: Metadata, line: Line, group: EventGroup) -> None:
        """Read one line. Only a main thread's scopes explain a step, as others may just wait."""
        work, is_op, seen = [], [], set[int]()
        is_main = meta.plane.is_device or line.name == _MAIN_SPANS
        for run in columns(self.data, line):
            self.count += len(run.metadata_ids)
            events, kinds = self.classify(meta, line, run)
            for index in np.flatnonzero(kinds == Role.COLLECTIVE).tolist():
                event = run.event(index)
                call = communication.describe_call(meta.name(event.metadata_id), meta.stats(event))
                events.labels[index] = self.calls.setdefault(call, len(self.calls))
            group.collectives.append(events[(kinds == Role.COLLECTIVE) & (events.lengths_ns > 0)])
            is_main |= _add_steps(group, meta, run, events, np.flatnonzero(kinds == Role.STEP))
            chosen = (kinds <= Role.OP) & (events.lengths_ns > 0)
            seen.update(np.unique(run.metadata_ids).tolist())
            work.append(events[chosen])
            is_op.append(kinds[chosen] == Role.OP)
        everything, ops = Intervals.joined(work), np.concatenate([np.zeros(0, bool), *is_op])
        group.ops.append(everything[ops].innermost())
        if is_main:
            group.scopes.append(everything[~ops].innermost())
        elif line.name.endswith(_SPANS):
            group.other_spans.append(everything[~ops].innermost())
        elif any(roles.LAUNCH.match(meta.name(key)) for key in seen):
            group.launching_scopes.append(everything[~ops].innermost())
        names = map(meta.name, seen)
        stepped = [self.labels[name] for name in names if name.startswith(roles.OPTIMIZER_STEP)]
        group.optimizer_steps.append(everything[np.isin(everything.labels, stepped)])
        labels = {meta.labels_and_roles[key][0] for key in seen}
        self._lines.append(ReadLine(meta.plane, line, meta, labels, weakref.proxy(self)))
        if annotations := labels & meta.annotations:
            self.annotations.append(everything[np.isin(everything.labels, list(annotations))])
        if line.name.endswith(_SPANS):
            self.python.threads_with_spans.add(line.name.removesuffix(_SPANS))
        if frames := labels & self.python.places.keys():
            self.python.add_calls(everything[np.isin(everything.labels, list(frames))])

    def classify(self, meta: Metadata, line: Line, run: Columns) -> tuple[Intervals, Ints]:
        """Return the events and their roles. The first event of a name decides for all of them."""
        ids, firsts, which = np.unique(run.metadata_ids, return_index=True, return_inverse=True)
        for key, first in zip(ids.tolist(), firsts.tolist(), strict=True):
            if key not in meta.labels_and_roles:
                name, stats = meta.name(key), meta.stats(run.event(first))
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
        known = [meta.labels_and_roles[key] for key in ids.tolist()]
        labels, kinds = np.array(known, np.int64)[which].T
        return self._times(line, run).relabelled(labels.copy()), kinds

    def _times(self, line: Line, run: Columns) -> Intervals:
        zero_ns = line.timestamp_ns - self.origin_ns
        ends_ps = run.offsets_ps + np.where(run.is_timed, np.maximum(0, run.durations_ps), 0)
        starts_ns, ends_ns = zero_ns + run.offsets_ps // 1000, zero_ns + ends_ps // 1000
        return Intervals(starts_ns, ends_ns, np.zeros_like(starts_ns))


def _is_annotation(name: str, stats: Stats, line: Line) -> bool:
    if _SPANS_LINE.fullmatch(line.name):
        return True
    if CATEGORY in stats:
        return stats[CATEGORY] == "user_annotation"
    is_jobs_thread = not (line.name.endswith(SAMPLES_SUFFIX) or _XLA_THREAD.match(line.name))
    return is_jobs_thread and bool(_XLA_ANNOTATION.fullmatch(name))


def _add_steps(
    group: EventGroup, meta: Metadata, run: Columns, events: Intervals, indexes: Ints
) -> bool:
    """Add the events at `indexes` as steps, and return whether any had a step number.

    A step's name may end in its number, as in `ProfilerStep#7`, or be only that number.
    """
    found = defaultdict(list)
    for index in indexes.tolist():
        event = run.event(index)
        name = meta.name(event.metadata_id)
        number = str(meta.stats(event).get(roles.STEP_NUMBER, name))
        if number.isascii() and number.isdigit() and len(number) < 19:
            found[name.rstrip("0123456789#_ ") or "step"].append((index, int(number)))
    for name, pairs in found.items():
        at, numbers = np.array(pairs, np.int64).T
        group.steps[name].append(events[at].relabelled(numbers))
    return bool(found)
