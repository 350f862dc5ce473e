"""What each kind of Chrome event means, and what Kineto's categories add to that.

The rules see a template, which stands for many events, or else a lone event. In a template, `ts`
and `dur` may be TIME, and a number may be a Slot. So a rule may pass a number on, but it may look
at one only if its key is among KEPT_KEYS. Nearly all slots hold positive integers: categories.py
names the arguments whose slots may not.

All processes share the host plane, since that is the one in which XProf looks for steps.
"""

import json
import marshal
from collections.abc import Callable, Collection, Hashable
from functools import lru_cache
from typing import Any

from xbaton_core.text import printable
from xbaton_xspace._errors import TraceError
from xbaton_xspace._format import arrows, builder
from xbaton_xspace._format.arrows import Direction
from xbaton_xspace._format.builder import CATEGORY, COUNTERS_LINE, PlaneBuilder, TraceBuilder
from xbaton_xspace._format.event_table import EventTable, Kind, Slot
from xbaton_xspace._format.outline import GPU_PREFIX
from xbaton_xspace._format.stats import StatValue
from xbaton_xspace._format.table_lines import TableLine, TableWriter
from xbaton_xspace._importing.chrome.names import ASYNC, PYTHON, LineNames, thread_of
from xbaton_xspace._importing.chrome.pairing import UNFINISHED, BeginEndPairs, FlowPoint, Flows
from xbaton_xspace._importing.chrome.rows import OWN_DURATION, Rows
from xbaton_xspace._importing.chrome.times import PROVISIONAL_BASE_NS
from xbaton_xspace._importing.json_numbers import Batch
from xbaton_xspace._importing.kineto import categories
from xbaton_xspace._importing.kineto.memory import Allocations
from xbaton_xspace._importing.kineto.missing_devices import DeviceSigns
from xbaton_xspace._importing.kineto.ops import TF_OP, Ops, host_tf_op
from xbaton_xspace._importing.selections import RowCounter
from xbaton_xspace._importing.templates import TIME, JsonEvent, Templates, uint_or_slot
from xbaton_xspace._importing.trace_json import as_uint, nanoseconds

MAX_THREADS = 100_000

KEPT_KEYS = (
    *("ph", "name", "cat", "pid", "tid", "args", "bp", "scope", "id2"),
    *("bind_id", "flow_in", "flow_out", "device", "stream", "Device Type", "Device Id"),
    *categories.KERNEL_DETAILS,
)

_MAX_DEVICES = 500
_MAX_NS = 2**61 - 1
_DIRECTIONS = {"s": Direction.OUT, "t": Direction.THROUGH, "f": Direction.IN}

Stats = dict[str, StatValue | Slot]
_as_json = json.JSONEncoder(default=float, ensure_ascii=False, check_circular=False).encode


class Rules:
    """Adds events to the table, and notes for each form what is left to do once all are there."""

    def __init__(self, threads: int, unread_keys: Collection[str]) -> None:
        self._unread_keys = frozenset(unread_keys)
        self.trace, self.table = TraceBuilder(), EventTable()
        self._host = self.trace.plane()
        self._writer = TableWriter(self.table, threads)
        self.templates = Templates(self._learn, can_share, KEPT_KEYS)
        self.rows = Rows(self.table, self._host)
        self.lines: list[TableLine] = []
        self.threads: dict[Hashable, TableLine] = {}
        self.names = LineNames()
        self.pairs = BeginEndPairs(self.table)
        self.flows = Flows(self.table)
        self.ops = Ops(self.table, self._host)
        self.allocations = Allocations(self.table)
        self.device_signs = DeviceSigns(RowCounter(self.table))
        self.malformed: RowCounter[None] = RowCounter(self.table)
        self.unknown_phases: RowCounter[str] = RowCounter(self.table)
        self._counter_owners: dict[str, Hashable] = {}
        self._has_launches = self._is_export = False
        self._rules: dict[str, Callable[[JsonEvent], None]] = {
            "X": self._span,
            "C": self._counter,
            "M": self.names.add,
            **dict.fromkeys("iIRnTp", self._instant),
            **dict.fromkeys("BbS", self._begin),
            **dict.fromkeys("EeF", self._end),
            **dict.fromkeys("stf", self._flow),
        }

    def expect_export(self) -> None:
        """Skip Kineto's rules from here on: in our own exports, the sources' ids collide."""
        self._is_export = True
        self.templates.forget()

    def add(self, batch: Batch) -> None:
        self.rows.add_batch(batch, self.templates.identify(batch))

    def line(self, plane: PlaneBuilder, key: Hashable) -> TableLine:
        if not isinstance(line := plane.lines.get(key), TableLine):
            if len(plane.lines) >= MAX_THREADS:
                raise TraceError(f"it has more than {MAX_THREADS:,} threads, which is the limit")
            line = plane.lines[key] = TableLine(self._writer, plane, str(key))
            self.lines.append(line)
        return line

    def _learn(self, event: JsonEvent) -> int:
        # Any field may be missing or of any type. Trying is several times quicker than checking.
        try:
            if rule := self._rules.get(event["ph"]):
                rule(event)
            else:
                phase = printable(event["ph"][:1])
                self.unknown_phases.add(self.rows.add_mark(), phase)
        except (AttributeError, KeyError, OverflowError, TypeError, ValueError):
            if event != {}:  # Some writers close the list with an empty event.
                self.malformed.add(self.rows.add_mark(), None)
        return self.rows.end_template()

    def _stats(self, event: JsonEvent) -> Stats:
        given = event.get("args") or {}
        stats: Stats = {}
        for key, value in given.items() if isinstance(given, dict) else [("args", given)]:
            if key in self._unread_keys:
                continue
            if (kind := type(value)) is Slot or kind is int or kind is str:
                stats[key] = value
            else:
                stats[key] = (
                    float(value) if kind is bytes else _cached_json(marshal.dumps(value, 2))
                )
        if category := event.get("cat"):
            stats.setdefault(CATEGORY, as_text(category))
        return stats

    def _span(self, event: JsonEvent) -> None:
        start_ns, stats, duration = _time_ns(event), self._stats(event), event.get("dur", -1)
        if duration is TIME:
            duration_ns = OWN_DURATION
        elif (duration_ns := nanoseconds(duration)) > _MAX_NS:
            raise ValueError
        elif duration_ns < 0:
            duration_ns = 0
            stats |= UNFINISHED
        self._add_event(event, start_ns, duration_ns, stats)

    def _instant(self, event: JsonEvent) -> None:
        at_ns, stats = _time_ns(event), self._stats(event)
        if is_memory := event.get("name") == categories.MEMORY:
            stats.pop("finished", None)  # Kineto sets this on every memory event.
            self._memory(at_ns, stats)
        form, line = self._add_event(event, at_ns, 0, stats)
        if is_memory and not self._is_export:
            self.allocations.add(form, line, stats)

    def _begin(self, event: JsonEvent) -> None:
        stack = _pair_key(event)
        form, line = self._add_event(event, _time_ns(event), 0, self._stats(event))
        self.pairs.begin(form, stack, line.plane)

    def _end(self, event: JsonEvent) -> None:
        stack, stats = _pair_key(event), self._stats(event)
        stats.pop(CATEGORY, None)
        self.pairs.end(self.rows.add_mark(_time_ns(event), has_numbers=True), stack, stats)

    def _flow(self, event: JsonEvent) -> None:
        category, phase = event.get("cat"), event["ph"]
        if category in categories.LAUNCH_FLOWS and self._has_launches:
            return
        point = FlowPoint(
            kind=(category, event.get("name")),
            id=_id(event),
            thread=thread_of(event),
            direction=_DIRECTIONS[phase],
            is_enclosed=phase != "f" or event.get("bp") == "e",
            joins_step=category in categories.BACKWARD_FLOWS,
        )
        self.flows.add(self.rows.add_mark(_time_ns(event), has_numbers=True), point)

    def _counter(self, event: JsonEvent) -> None:
        at_ns, name, pid = _time_ns(event), str(event["name"]), event.get("pid")
        if "id" in event:
            name = f"{name} {as_text(event['id'])}"
        if self._counter_owners.setdefault(name, pid) != pid:
            name = f"{name} (process {as_text(pid)})"
        series = {key: _as_double(value) for key, value in event["args"].items()}
        if not series:
            raise ValueError
        for key, value in series.items():
            self._count(self._host, f"{name} {key}" if len(series) > 1 else name, at_ns, key, value)

    def _memory(self, at_ns: int, stats: Stats) -> None:
        kind, number = as_uint(stats.get("Device Type")), stats.get("Device Id")
        device = self._device(number) if kind == categories.CUDA_DEVICE_TYPE else None
        where = f" on device {kind}:{number!s}" if kind and not device else ""
        for key, name in categories.MEMORY_COUNTERS.items():
            applies = kind or key == "Total Allocated"  # The host's allocator reserves nothing.
            if applies and (value := uint_or_slot(stats.get(key))) is not None:
                self._count(device or self._host, name + where, at_ns, "bytes", _as_double(value))

    def _count(
        self, plane: PlaneBuilder, name: str, at_ns: int, unit: str, value: float | Slot
    ) -> None:
        self.rows.add_event(self.line(plane, COUNTERS_LINE), name, at_ns, 0, {unit: value})

    def _add_event(
        self, event: JsonEvent, start_ns: int, duration_ns: int, stats: Stats
    ) -> tuple[int, TableLine]:
        name = as_text(event.get("name", "(unnamed)"))
        if "bind_id" in event:
            way = bool(event.get("flow_in")) | bool(event.get("flow_out")) << 1
            stats |= self.flows.bound(event["bind_id"], Direction(way)) if way else {}
        if self._is_export:
            line = self._host_line(event)
        else:
            line = self._apply_kineto_rules(event, name, stats)
        return self.rows.add_event(line, name, start_ns, duration_ns, stats), line

    def _apply_kineto_rules(self, event: JsonEvent, name: str, stats: Stats) -> TableLine:
        """Add the stats that XProf needs, and return the line. The event will be the next form."""
        category = str(event.get("cat")).lower()
        is_launch, is_work, side = categories.classify(category)
        correlation = uint_or_slot(stats.get("correlation")) if is_work or is_launch else None
        if correlation is not None:
            stats[arrows.CORRELATION] = correlation
            if not self._has_launches:
                self._has_launches = True
                self.templates.forget()
        if (is_work or side) and (device := self._device(stats.get("device", event.get("pid")))):
            if category == "kernel":
                stats["kernel_details"] = categories.kernel_details(stats)
            stream = _stream_name(stats.get("stream", event.get("tid")))
            line = self.line(device, f"Stream #{stream} {side}" if side else f"Stream #{stream}")
            if is_work:
                self.threads.setdefault(thread_of(event), line)
                self.device_signs.has_device_events = True
                if TF_OP not in stats:
                    self.ops.add_device_work(self.table.form_count, line, correlation)
            return line
        return self._place_on_host(event, category, name, stats, correlation if is_launch else None)

    def _place_on_host(
        self, event: JsonEvent, category: str, name: str, stats: Stats, launch: int | Slot | None
    ) -> TableLine:
        form, thread = self.table.form_count, thread_of(event)
        is_python = category == categories.PYTHON_CALLS
        line = self.line(self._host, (*thread, PYTHON)) if is_python else self._host_line(event)
        if event["ph"] == "X":
            self.device_signs.host_events.add(form, (category, thread[0], "stream" in stats))
        if is_python:
            return line
        if step := categories.STEP.fullmatch(name):
            stats |= builder.step_stats(int(step[1]))
        elif category in categories.HOST_WORK:
            if category in categories.HOST_OPS and (tf_op := host_tf_op(name)):
                stats.setdefault(TF_OP, tf_op)
            self.ops.add_host_work(form)
        elif launch is not None:
            self.ops.add_launch(form, line, launch)
        return line

    def _host_line(self, event: JsonEvent) -> TableLine:
        thread = thread_of(event)
        if event["ph"] in "benSTpF":
            return self.line(self._host, (thread[0], None, ASYNC, as_text(event.get("cat", ""))))
        is_new, line = thread not in self._host.lines, self.line(self._host, thread)
        if is_new:
            self.threads[thread], line.breaks_ties = line, True
        return line

    def _device(self, given: object) -> PlaneBuilder | None:
        if (number := as_uint(given)) is None or number >= _MAX_DEVICES:
            return None
        plane = self.trace.plane(f"{GPU_PREFIX}{number}")
        plane.id = number
        return plane


def can_share(template: JsonEvent) -> bool:
    """Whether one look at the template does for all its events."""
    if (phase := template.get("ph")) == "M":  # Of several names, the last one counts.
        return False
    is_plain_flow = phase in ("s", "t", "f") and "scope" not in template
    return is_plain_flow or not isinstance(template.get("id"), Slot)


def _time_ns(event: JsonEvent) -> int:
    at_ns = PROVISIONAL_BASE_NS + (0 if event["ts"] is TIME else nanoseconds(event["ts"]))
    if not 0 <= at_ns < PROVISIONAL_BASE_NS + _MAX_NS:
        raise ValueError
    return at_ns


def _id(event: JsonEvent) -> Hashable:
    scoped = event.get("id2", {})
    key = (event.get("pid"), scoped["local"]) if "local" in scoped else scoped.get("global")
    key = event["id"] if key is None else key
    return (event["scope"], key) if "scope" in event else key


def _pair_key(event: JsonEvent) -> Hashable:
    """Return the key that a begin event shares with its end."""
    is_async = event["ph"] not in "BE"
    stack = (event.get("cat"), event.get("name"), _id(event)) if is_async else thread_of(event)
    hash(stack)  # Raise for an unhashable key now, before the event is added.
    return stack


@lru_cache(8192)
def _cached_json(marshalled: bytes) -> str:
    """Turn a marshalled value into JSON. Shapes repeat, and marshalling makes a quick cache key."""
    return _as_json(marshal.loads(marshalled))


def as_text(value: object) -> str:
    return value if isinstance(value, str) else _as_json(value)


def _as_double(value: Any) -> float | Slot:  # noqa: ANN401
    if not isinstance(value, Slot):
        return float(value)
    return Slot(value.index, Kind.AS_DOUBLE) if value.kind is Kind.INTEGER else value


def _stream_name(stream: object) -> str:
    number = as_uint(stream)
    return as_text(stream).removeprefix("stream ") if number is None else str(number)
