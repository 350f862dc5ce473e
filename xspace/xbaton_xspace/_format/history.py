"""How a history is stored in an XSpace, and read back.

The message itself is a stat of a plane, and its steps and stacks are drawn there for viewers.
Aligning and merging move only events. So the plane's first event ends at the instant when the
history was taken, and shows the reader how far to move the message.
"""

from collections.abc import Callable, Iterator
from functools import cache
from itertools import pairwise

from google.protobuf.descriptor import Descriptor
from google.protobuf.message import DecodeError, Message

from xbaton_core.history.endings import describe_ending
from xbaton_protos.history_pb2 import Frame, History, Look, ProcessHistory, Steps
from xbaton_protos.xplane_pb2 import XLine
from xbaton_xspace._errors import TraceError
from xbaton_xspace._format.builder import HOST_PLANE, PlaneBuilder, TraceBuilder, step_stats
from xbaton_xspace._format.lines import windows
from xbaton_xspace._format.outline import Outline, Plane
from xbaton_xspace._format.stats import Stats, read_stats, stat_names
from xbaton_xspace._format.wire import Data

PLANE_NAME = f"{HOST_PLANE} history"

_STAT = "xbaton_history"
_MARKER = "History"
_MAX_POINTS = 600
_LOOK_NS = 10**7


def move_instants(message: Message, move: Callable[[int], int]) -> None:
    """Put every instant of a history, or of a part of one, on another clock."""
    instants, parts = _fields_of(message.DESCRIPTOR)
    for name in instants:
        if not isinstance(value := getattr(message, name), int):
            value[:] = [each and move(each) for each in value]
        elif value:
            setattr(message, name, move(value))
    for name in parts:
        if not isinstance(value := getattr(message, name), Message):
            for each in value:
                move_instants(each, move)
        elif message.HasField(name):
            move_instants(value, move)


@cache
def _fields_of(kind: Descriptor) -> tuple[list[str], list[str]]:
    """Name a message's instants, and its parts that hold any."""
    instants = [field.name for field in kind.fields if field.name.endswith("at_ns")]
    parts = [f.name for f in kind.fields if f.message_type and any(_fields_of(f.message_type))]
    return instants, parts


def add_history(trace: TraceBuilder, history: History, drawn_from_ns: int) -> None:
    """Store a history whose instants are Unix times, and draw its process from an instant on."""
    plane = trace.plane(PLANE_NAME)
    plane.stats[_STAT] = history.SerializeToString()
    drawn_from_ns = min(drawn_from_ns, history.taken_at_ns)
    plane.line(_MARKER).add(_MARKER, drawn_from_ns, history.taken_at_ns - drawn_from_ns)
    _Drawing(plane, drawn_from_ns).draw(history.process, history.taken_at_ns)


class _Drawing:
    def __init__(self, plane: PlaneBuilder, from_ns: int) -> None:
        self._plane, self._from_ns = plane, from_ns

    def draw(self, process: ProcessHistory, taken_ns: int) -> None:
        for step in process.steps:
            if step.start_at_ns >= self._from_ns:
                stats = {**step_stats(step.first), **_totals(step)}
                self._add("Steps", "step", step.start_at_ns, step.end_at_ns, stats)
        for run in process.runs:
            stats = {"first": run.first, "count": run.count, **_totals(run)}
            self._add("Runs of steps", "steps", run.start_at_ns, run.end_at_ns, stats)
            self._count("Step time", run.start_at_ns, run.median_ns / 1e6, "ms")
        for sample in process.samples[:: len(process.samples) // _MAX_POINTS + 1]:
            self._count("Process memory", sample.at_ns, sample.memory_bytes / 1e9, "GB")
        for pause in process.pauses:
            end_ns = pause.end_at_ns or process.ending.at_ns or taken_ns
            self._add("Pauses", f"step {pause.step} is overdue", pause.start_at_ns, end_ns)
            for look, later in pairwise([*pause.looks, Look(at_ns=end_ns)]):
                self._add_stack("Stacks in pauses", look, later.at_ns)
        for look in process.present[-1:]:
            self._add_stack("Stack now", look, look.at_ns + _LOOK_NS)
        if at_ns := process.ending.at_ns:
            self._add("End", describe_ending(process.ending), at_ns, at_ns)

    def _add_stack(self, line: str, look: Look, end_ns: int) -> None:
        frame: Frame
        for frame in reversed(look.stack):
            source = {"source": f"{frame.file}:{frame.line}"}
            self._add(line, frame.function, look.at_ns, end_ns, source)

    def _add(
        self, line: str, name: str, start_ns: int, end_ns: int, stats: Stats | None = None
    ) -> None:
        if end_ns >= (start_ns := max(start_ns, self._from_ns)):
            self._plane.line(line).add(name, start_ns, end_ns - start_ns, stats)

    def _count(self, name: str, at_ns: int, value: float, unit: str) -> None:
        if at_ns >= self._from_ns:
            self._plane.count(name, at_ns, value, unit)


def _totals(steps: Steps) -> Stats:
    names = "loader_ns", "gc_ns", "compile_ns", "collectives"
    return {name: value for name in names if (value := getattr(steps, name))}


def read_history(data: Data, outline: Outline) -> History | None:
    """Return one source's history, on its trace's clock. Raise TraceError if it is damaged."""
    for plane in _history_planes(outline):
        content = read_stats(plane.header.stats, stat_names(plane.header)).get(_STAT)
        marker = next(windows(data, plane.lines[0].body, XLine), XLine())
        if not (isinstance(content, bytes) and marker.name == _MARKER and marker.events):
            raise TraceError("its history was cut from it; analyse the session's own files")
        try:
            history = History.FromString(content)
        except DecodeError:
            raise TraceError("its history is damaged") from None
        end_ps = marker.events[0].offset_ps + marker.events[0].duration_ps
        taken_ns = (outline.start_ns or 0) + plane.lines[0].timestamp_ns + end_ps // 1000
        move_instants(history, (taken_ns - history.taken_at_ns).__add__)
        return history
    return None


def _history_planes(outline: Outline) -> Iterator[Plane]:
    return (plane for plane in outline.planes if plane.name.startswith(PLANE_NAME) and plane.lines)
