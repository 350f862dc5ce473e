"""Reading one source's events, and sorting them by what they are to the analysis."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from statistics import fmean

import numpy as np

from xbaton_protos.xplane_pb2 import XEvent, XPlane
from xbaton_xspace._analysis.reduce import communication, roles
from xbaton_xspace._analysis.reduce.roles import Role
from xbaton_xspace._analysis.stretches import Stretches
from xbaton_xspace._format.builder import COUNTERS_LINE, HOST_PLANE
from xbaton_xspace._format.columns import Columns, Ints, columns
from xbaton_xspace._format.devices import shows_device_work
from xbaton_xspace._format.lines import Line
from xbaton_xspace._format.outline import Plane
from xbaton_xspace._format.wire import Data, parse

_HOST_COUNTERS = f"{HOST_PLANE} counters"
_SPANS = " spans"
_MAIN_SPANS = f"MainThread{_SPANS}"
_DEVICE_STEPS = "Steps"


@dataclass(slots=True)
class Track:
    """The host's threads, or one device's streams."""

    ops: list[Stretches] = field(default_factory=list)
    """One for each line, with nothing counted twice."""
    scopes: list[Stretches] = field(default_factory=list)
    launching_scopes: list[Stretches] = field(default_factory=list)
    """Of threads that launch ops but make no steps. They stand in if no thread does."""
    other_spans: list[Stretches] = field(default_factory=list)
    """Of threads not known to be the main one. They stand in if there are no scopes at all."""
    optimizer_steps: list[Stretches] = field(default_factory=list)
    collectives: list[Stretches] = field(default_factory=list)
    """Labelled by their place in `Events.identities`."""
    steps: dict[str, list[Stretches]] = field(default_factory=lambda: defaultdict(list))
    """By name, and labelled by their numbers."""


class Events:
    def __init__(self, data: Data, planes: Sequence[Plane], origin_ns: int) -> None:
        """`origin_ns` is subtracted from the lines' timestamps."""
        self.count = 0
        self.labels: dict[str, int] = {}
        self.identities: dict[tuple[str, str], int] = {}
        self.host = Track()
        self.devices: dict[str, Track] = {}
        self.counters: dict[tuple[str, str], float] = {}
        """The mean of each of the host's, by name and unit."""
        self._data, self._origin_ns = data, origin_ns
        self._has_devices = any(map(shows_device_work, planes))
        for plane in planes:
            if plane.has_events and plane.name.startswith(_HOST_COUNTERS):
                self._read_counters(_Names(data, plane))
            elif shows_device_work(plane) or (
                plane.has_events and plane.name.startswith(HOST_PLANE)
            ):
                self._read_plane(_Names(data, plane))
        stats = {each.name for plane in planes for each in plane.header.stat_metadata.values()}
        self.framework = roles.framework_of(self.labels, stats)

    def label(self, name: str) -> int:
        return self.labels.setdefault(name, len(self.labels))

    def _read_counters(self, names: "_Names") -> None:
        values = defaultdict(list)
        for line in names.plane.lines:
            for run in columns(self._data, line):
                for event in map(run.event, range(len(run.metadata_ids))):
                    for unit, value in names.stats(event).items():
                        if isinstance(value, float) and np.isfinite(value):
                            values[names.of(event.metadata_id), unit].append(value)
        self.counters |= {key: fmean(each) for key, each in values.items()}

    def _read_plane(self, names: "_Names") -> None:
        plane = names.plane
        lines = [(line.name, line) for line in plane.lines if line.has_events]
        track, working = self.host, {name for name, _ in lines}
        if plane.is_device:
            track = self.devices[plane.name.partition(" [")[0]] = Track()
            working = roles.working_lines(working)
        for name, line in lines:
            if name != COUNTERS_LINE and name in working:
                self._read_line(names, line, track, explains=plane.is_device or name == _MAIN_SPANS)
            elif name == _DEVICE_STEPS:
                self._read_device_steps(names, line, track)

    def _read_line(self, names: "_Names", line: Line, track: Track, *, explains: bool) -> None:
        """Only the thread that makes steps explains them by its scopes. Others may just wait."""
        work, is_op, seen = [], [], set[int]()
        for run in columns(self._data, line):
            self.count += len(run.metadata_ids)
            events, kinds = self._classify(names, line, run)
            for index in np.flatnonzero(kinds == Role.COLLECTIVE).tolist():
                event = run.event(index)
                identity = communication.identity(names.of(event.metadata_id), names.stats(event))
                events.labels[index] = self.identities.setdefault(identity, len(self.identities))
            track.collectives.append(events[(kinds == Role.COLLECTIVE) & (events.lengths_ns > 0)])
            for name, steps in _steps(names, run, events, np.flatnonzero(kinds == Role.STEP)):
                track.steps[name].append(steps)
                explains = True
            chosen = (kinds <= Role.OP) & (events.lengths_ns > 0)
            seen.update(np.unique(run.metadata_ids).tolist())
            work.append(events[chosen])
            is_op.append(kinds[chosen] == Role.OP)
        everything, ops = Stretches.joined(work), np.concatenate([np.zeros(0, bool), *is_op])
        track.ops.append(everything[ops].innermost())
        if explains:
            track.scopes.append(everything[~ops].innermost())
        elif line.name.endswith(_SPANS):
            track.other_spans.append(everything[~ops].innermost())
        elif any(roles.is_launch(names.of(key)) for key in seen):
            track.launching_scopes.append(everything[~ops].innermost())
        stepped = [
            names.known[key][0] for key in seen if names.of(key).startswith(roles.OPTIMIZER_STEP)
        ]
        track.optimizer_steps.append(everything[np.isin(everything.labels, stepped)])

    def _read_device_steps(self, names: "_Names", line: Line, track: Track) -> None:
        for run in columns(self._data, line):
            events = self._times(line, run)
            for name, steps in _steps(names, run, events, np.arange(len(events))):
                track.steps[name].append(steps)

    def _classify(self, names: "_Names", line: Line, run: Columns) -> tuple[Stretches, Ints]:
        """The first event of each name decides for all."""
        ids, firsts, which = np.unique(run.metadata_ids, return_index=True, return_inverse=True)
        for key, first in zip(ids.tolist(), firsts.tolist(), strict=True):
            if key not in names.known:
                name, stats = names.of(key), names.stats(run.event(first))
                if names.plane.is_device:
                    role = roles.role_on_device(name, stats)
                else:
                    role = roles.role_on_host(name, stats, has_devices=self._has_devices)
                names.known[key] = self.label(name), role
        labels, kinds = np.array([names.known[key] for key in ids.tolist()], np.int64)[which].T
        times = self._times(line, run)
        return Stretches(times.starts_ns, times.ends_ns, labels.copy()), kinds

    def _times(self, line: Line, run: Columns) -> Stretches:
        zero_ns = line.timestamp_ns - self._origin_ns
        ends_ps = run.offsets_ps + np.where(run.is_timed, np.maximum(0, run.durations_ps), 0)
        starts_ns, ends_ns = zero_ns + run.offsets_ps // 1000, zero_ns + ends_ps // 1000
        return Stretches(starts_ns, ends_ns, np.zeros_like(starts_ns))


class _Names:
    """What one plane's ids stand for."""

    def __init__(self, data: Data, plane: Plane) -> None:
        self.plane = plane
        self.known: dict[int, tuple[int, Role]] = {}
        self._stats = {key: each.name for key, each in plane.header.stat_metadata.items()}
        self._events = XPlane()
        for run in plane.event_metadata:
            self._events.MergeFrom(parse(XPlane, data.read(*run), run.start))

    def of(self, key: int) -> str:
        return roles.plain_name(self._events.event_metadata[key].name)

    def stats(self, event: XEvent) -> dict[str, object]:
        values = {}
        for stat in *self._events.event_metadata[event.metadata_id].stats, *event.stats:
            value = getattr(stat, kind) if (kind := stat.WhichOneof("value")) else None
            name = self._stats.get(stat.metadata_id, "")
            values[name] = self._stats.get(stat.ref_value) if kind == "ref_value" else value
        return values


def _steps(
    names: _Names, run: Columns, events: Stretches, indexes: Ints
) -> Iterator[tuple[str, Stretches]]:
    """A step's name may hold its number, as in `ProfilerStep#7`, or be nothing else."""
    found = defaultdict(list)
    for index in indexes.tolist():
        event = run.event(index)
        name = names.of(event.metadata_id)
        number = str(names.stats(event).get(roles.STEP_NUMBER, name))
        if number.isascii() and number.isdigit() and len(number) < 19:
            found[name.rstrip("0123456789#_ ") or "step"].append((index, int(number)))
    for name, pairs in found.items():
        chosen, numbers = np.array(pairs, np.int64).T
        yield name, Stretches(events.starts_ns[chosen], events.ends_ns[chosen], numbers)
