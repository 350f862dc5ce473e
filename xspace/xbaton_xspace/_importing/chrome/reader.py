"""Importing Chrome's trace JSON, above all as PyTorch's profiler, Kineto, writes it.

All processes share the host plane, since that is the one in which XProf looks for steps.
"""

import json
import marshal
from collections import Counter
from collections.abc import Callable, Hashable
from functools import lru_cache
from pathlib import Path
from typing import Any

from xbaton_core.text import plural, printable
from xbaton_xspace._errors import TraceError
from xbaton_xspace._format import arrows, builder
from xbaton_xspace._format.arrows import Direction
from xbaton_xspace._format.builder import CATEGORY, LineBuilder, PlaneBuilder, TraceBuilder
from xbaton_xspace._format.outline import GPU_PREFIX
from xbaton_xspace._format.stats import StatValue
from xbaton_xspace._format.wire import MAX_MESSAGE_BYTES
from xbaton_xspace._importing.chrome import times
from xbaton_xspace._importing.chrome.names import ASYNC, PYTHON, LineNames, thread_of
from xbaton_xspace._importing.chrome.pairing import UNFINISHED, BeginEndPairs, FlowPoint, Flows
from xbaton_xspace._importing.chrome.times import PROVISIONAL_BASE_NS
from xbaton_xspace._importing.kineto import categories
from xbaton_xspace._importing.kineto.memory import Allocations
from xbaton_xspace._importing.kineto.missing_devices import MissingDeviceCheck
from xbaton_xspace._importing.kineto.ops import Ops
from xbaton_xspace._importing.text_stream import open_text
from xbaton_xspace._importing.trace_json import (
    EVENTS,
    EXPORT_MARK,
    MEMBERS,
    TraceJson,
    as_uint,
    nanoseconds,
)

MAX_THREADS = 100_000

_MAX_DEVICES = 500
_MAX_NS = 2**61 - 1
_DIRECTIONS = {"s": Direction.OUT, "t": Direction.THROUGH, "f": Direction.IN}
_HEADER_MEMBERS = {*MEMBERS, EXPORT_MARK, "errors", "warnings"}

JsonEvent = dict[str, Any]
_as_json = json.JSONEncoder(default=float, ensure_ascii=False, check_circular=False).encode


def read(path: Path, *, is_foreign: bool = False) -> TraceBuilder:
    """Read a trace, gzipped or not. Its warnings count all that was repaired or left out.

    `is_foreign`: the hook did not record the trace, so only the file shows whether it used a GPU.
    """
    importer = _Importer(is_foreign=is_foreign)
    with open_text(path) as stream:
        document = TraceJson(stream)
        for number, (key, value, _) in enumerate(document):
            if key is None:
                importer.add(value)
            elif key in _HEADER_MEMBERS:
                importer.header[key] = value
            elif key in ("samples", "systemTraceEvents") and value:
                importer.trace.warnings.append(f"left out its {key}; only {EVENTS} are read")
            if not number % 65_536:
                importer.check_size()
    importer.trace.warnings += document.warnings()
    return importer.finish()


class _Importer:
    def __init__(self, *, is_foreign: bool) -> None:
        self.trace = TraceBuilder()
        self.header: dict[str, Any] = {}
        self._host = self.trace.plane()
        self._threads: dict[Hashable, LineBuilder] = {}
        self._labels = LineNames()
        self._pairs = BeginEndPairs()
        self._flows = Flows()
        self._ops = Ops()
        self._allocations = Allocations()
        self._device_check = MissingDeviceCheck(is_foreign=is_foreign)
        self._counter_owners: dict[str, Hashable] = {}
        self._has_launches = False
        self._malformed = 0
        self._unknown: Counter[str] = Counter()
        self._handlers: dict[str, Callable[[JsonEvent], None]] = {
            "X": self._span,
            "C": self._counter,
            "M": self._labels.add,
            **dict.fromkeys("iIRnTp", self._instant),
            **dict.fromkeys("BbS", self._begin),
            **dict.fromkeys("EeF", self._end),
            **dict.fromkeys("stf", self._flow),
        }

    def add(self, event: JsonEvent) -> None:
        # Any field may be missing or of any type. Trying is several times quicker than checking.
        try:
            if handler := self._handlers.get(event["ph"]):
                handler(event)
            else:
                self._unknown[printable(event["ph"][:1])] += 1
        except (AttributeError, KeyError, OverflowError, TypeError, ValueError):
            self._malformed += event != {}  # Some writers close the list with an empty event.

    def check_size(self) -> None:
        if sum(line.size_bytes for line in self.trace.lines()) > MAX_MESSAGE_BYTES:
            raise TraceError(builder.TOO_LARGE)

    def _span(self, event: JsonEvent) -> None:
        start_ns, stats = _time_ns(event), _stats(event)
        duration_ns = nanoseconds(event.get("dur", -1))
        if duration_ns > _MAX_NS:
            raise ValueError
        if duration_ns < 0:
            duration_ns = 0
            stats |= UNFINISHED
        self._add_event(event, start_ns, duration_ns, stats)

    def _instant(self, event: JsonEvent) -> None:
        at_ns, stats = _time_ns(event), _stats(event)
        if is_memory := event.get("name") == categories.MEMORY:
            stats.pop("finished", None)  # Kineto sets this on every memory event.
            self._memory(at_ns, stats)
        line = self._add_event(event, at_ns, 0, stats)
        if is_memory and EXPORT_MARK not in self.header:
            self._allocations.add(line, at_ns, stats)

    def _begin(self, event: JsonEvent) -> None:
        stack = _pair_key(event)
        self._pairs.begin(stack, self._add_event(event, _time_ns(event), 0, _stats(event)))

    def _end(self, event: JsonEvent) -> None:
        stats = _stats(event)
        stats.pop(CATEGORY, None)
        self._pairs.end(_pair_key(event), _time_ns(event), stats)

    def _flow(self, event: JsonEvent) -> None:
        category, phase = event.get("cat"), event["ph"]
        if category in categories.LAUNCH_FLOWS and self._has_launches:
            return
        is_enclosed = phase != "f" or event.get("bp") == "e"
        thread = _interned(thread_of(event))
        point = FlowPoint(_time_ns(event), thread, _DIRECTIONS[phase], is_enclosed)
        key = _interned((category, event.get("name"))), _id(event)
        self._flows.add(key, point, joins_step=category in categories.BACKWARD_FLOWS)

    def _counter(self, event: JsonEvent) -> None:
        at_ns, name, pid = _time_ns(event), str(event["name"]), event.get("pid")
        if "id" in event:
            name = f"{name} {_text(event['id'])}"
        if self._counter_owners.setdefault(name, pid) != pid:
            name = f"{name} (process {_text(pid)})"
        series = {key: float(value) for key, value in event["args"].items()}
        if not series:
            raise ValueError
        for key, value in series.items():
            self._host.count(f"{name} {key}" if len(series) > 1 else name, at_ns, value, key)

    def _memory(self, at_ns: int, stats: dict[str, StatValue]) -> None:
        kind, number = as_uint(stats.get("Device Type")), stats.get("Device Id")
        device = self._device(number) if kind == categories.CUDA_DEVICE_TYPE else None
        where = f" on device {kind}:{number!s}" if kind and not device else ""
        for key, name in categories.MEMORY_COUNTERS.items():
            applies = kind or key == "Total Allocated"  # The host's allocator reserves nothing.
            if applies and (value := as_uint(stats.get(key))) is not None:
                (device or self._host).count(name + where, at_ns, value, "bytes")

    def _add_event(
        self, event: JsonEvent, start_ns: int, duration_ns: int, stats: dict[str, StatValue]
    ) -> LineBuilder:
        name = _text(event.get("name", "(unnamed)"))
        if "bind_id" in event:
            way = bool(event.get("flow_in")) | bool(event.get("flow_out")) << 1
            stats |= self._flows.bound(event["bind_id"], Direction(way)) if way else {}
        if EXPORT_MARK in self.header:  # In our own exports, sources' ids collide.
            line = self._host_line(event)
        else:
            line = self._apply_kineto_rules(event, name, stats)
        line.add(name, start_ns, duration_ns, stats)
        return line

    def _apply_kineto_rules(
        self, event: JsonEvent, name: str, stats: dict[str, StatValue]
    ) -> LineBuilder:
        """Add the stats that XProf needs, and return the event's line."""
        category = str(event.get("cat")).lower()
        is_launch, is_work, side = categories.classify(category)
        correlation = as_uint(stats.get("correlation")) if is_work or is_launch else None
        if correlation is not None:
            stats[arrows.CORRELATION] = correlation
            self._has_launches = True
        if (is_work or side) and (device := self._device(stats.get("device", event.get("pid")))):
            if category == "kernel":
                stats["kernel_details"] = categories.kernel_details(stats)
            stream = _stream_name(stats.get("stream", event.get("tid")))
            line = self._line(device, f"Stream #{stream} {side}" if side else f"Stream #{stream}")
            if is_work:
                self._threads.setdefault(thread_of(event), line)
                self._device_check.has_device_events = True
                self._ops.add_device_work(line, correlation, stats)
            return line
        if event["ph"] == "X":
            self._device_check.host_events[category, thread_of(event)[0], "stream" in stats] += 1
        if category == categories.PYTHON_CALLS:
            return self._line(self._host, (*thread_of(event), PYTHON))
        line = self._host_line(event)
        if step := categories.STEP.fullmatch(name):
            stats |= builder.step_stats(int(step[1]))
        elif category in categories.HOST_WORK:
            self._ops.add_host_work(line, category, name, stats)
        elif is_launch and correlation is not None:
            self._ops.add_launch(line, correlation)
        return line

    def _host_line(self, event: JsonEvent) -> LineBuilder:
        if event["ph"] in "benSTpF":
            category = _text(event.get("cat", ""))
            return self._line(self._host, (thread_of(event)[0], None, ASYNC, category))
        thread = thread_of(event)
        if (line := self._host.lines.get(thread)) is None:
            line = self._threads[thread] = self._line(self._host, thread)
            line.breaks_ties = True
        return line

    def _line(self, plane: PlaneBuilder, key: Hashable) -> LineBuilder:
        if len(plane.lines) >= MAX_THREADS and key not in plane.lines:
            raise TraceError(f"it has more than {MAX_THREADS:,} threads, which is the limit")
        return plane.line(key)

    def _device(self, given: object) -> PlaneBuilder | None:
        if (number := as_uint(given)) is None or number >= _MAX_DEVICES:
            return None
        plane = self.trace.plane(f"{GPU_PREFIX}{number}")
        plane.id = number
        return plane

    def finish(self) -> TraceBuilder:
        trace, base_ns = self.trace, self._base_ns()
        unfinished, orphan_ends = self._pairs.join()
        last_ns = times.last_ns(trace) if unfinished else 0
        for line, index in unfinished:
            line.ends_ns[index] = max(last_ns, line.starts_ns[index])
            line.annotate(index, UNFINISHED)
        self._describe_devices()
        self._ops.label_device_work()
        self._allocations.write(trace, self._ops)
        times.drop_outliers(trace, base_ns, trusts_zero=EXPORT_MARK in self.header)
        unbound = self._flows.join(self._threads)
        times.apply_base(trace, base_ns)
        self._labels.apply(trace)
        self._apply_header()
        phases = ", ".join(map(repr, sorted(self._unknown)[:10]))
        for number, noun, text in (
            (len(unfinished), "span", "kept {} whose end is missing, until the trace ends"),
            (orphan_ends, "span", "left out {} whose beginning is missing"),
            (unbound, "flow point", "left out {} with no span to attach to"),
            (self._malformed, "event", "left out {} with a missing or invalid field"),
            (self._unknown.total(), "event", "left out {} that a timeline cannot show (phase {})"),
        ):
            if number:
                trace.warnings.append(text.format(plural(number, noun), phases))
        if self._malformed and not trace.events:
            raise TraceError("it is JSON, but none of its events is a valid trace event")
        labels = self._labels.process_labels
        trace.warnings += self._device_check.warnings(self.header, self._host.event_ids, labels)
        return trace

    def _base_ns(self) -> int | None:
        if (base := self.header.get("baseTimeNanoseconds")) is None:
            return None
        if (base_ns := as_uint(base)) is None or base_ns >= PROVISIONAL_BASE_NS:
            raise TraceError("its baseTimeNanoseconds is not a Unix time, so no event has a time")
        return base_ns

    def _describe_devices(self) -> None:
        planes, devices = self.trace.planes, self.header.get("deviceProperties")
        for each in devices if isinstance(devices, list) else ():
            plane = isinstance(each, dict) and planes.get(f"{GPU_PREFIX}{each.get('id')}")
            if plane:
                plane.stats |= categories.device_stats(each)

    def _apply_header(self) -> None:
        trace, header = self.trace, self.header
        if isinstance(host := header.get("host_name"), str) and host:
            trace.hostnames.append(host)
        if isinstance(job := header.get("distributedInfo"), dict):
            trace.rank = as_uint(job.get("rank"))
            trace.world_size = as_uint(job.get("world_size"))
        for name, texts in ("errors", trace.errors), ("warnings", trace.warnings):
            if EXPORT_MARK in header and isinstance(header.get(name), list):
                texts.extend(map(_text, header[name]))


def _time_ns(event: JsonEvent) -> int:
    at_ns = PROVISIONAL_BASE_NS + nanoseconds(event["ts"])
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


@lru_cache(4096)
def _interned(key: Hashable) -> Hashable:
    """Return one shared object for equal keys, which saves memory."""
    return key


def _stats(event: JsonEvent) -> dict[str, StatValue]:
    stats = event.get("args") or {}
    if not isinstance(stats, dict):
        stats = {"args": stats}
    for key, value in stats.items():
        kind = type(value)
        if kind is not int and kind is not str:
            stats[key] = float(value) if kind is bytes else _cached_json(marshal.dumps(value, 2))
    if category := event.get("cat"):
        stats.setdefault(CATEGORY, _text(category))
    return stats


@lru_cache(8192)
def _cached_json(marshalled: bytes) -> str:
    """Turn a marshalled value into JSON. Shapes repeat, and marshalling makes a quick cache key."""
    return _as_json(marshal.loads(marshalled))


def _text(value: object) -> str:
    return value if isinstance(value, str) else _as_json(value)


def _stream_name(stream: object) -> str:
    number = as_uint(stream)
    return _text(stream).removeprefix("stream ") if number is None else str(number)
