"""Writing Chrome's trace JSON: a process for each source, and a thread for each lane."""

import json
import math
from collections.abc import Iterator
from itertools import count

from xbaton_core.text import format_microseconds
from xbaton_xspace._exporting.timeline import Timeline, Track, TrackEvent, Value, points_of
from xbaton_xspace._format.arrows import Direction
from xbaton_xspace._importing.trace_json import EVENTS, EXPORT_MARK

_FLOW_PHASES = {Direction.OUT: '"s"', Direction.THROUGH: '"t"', Direction.IN: '"f","bp":"e"'}
_as_json = json.JSONEncoder(separators=(",", ":"), check_circular=False, allow_nan=False).encode


def encode(timeline: Timeline) -> Iterator[bytes]:
    """Yield the JSON. Times count from `baseTimeNanoseconds`, so that they fit in a float."""
    base = f'"baseTimeNanoseconds":{timeline.start_ns},' if timeline.start_ns else ""
    yield f'{{"{EXPORT_MARK}":1,"displayTimeUnit":"ns",{base}"{EVENTS}":['.encode()
    separator = ""
    for event in _JsonWriter(timeline).events():
        yield f"{separator}\n{event}".encode()
        separator = ","
    messages = timeline.messages()
    ending = _as_json({"errors": messages.errors, "warnings": messages.warnings})
    yield f"\n],{ending[1:]}\n".encode()


class _JsonWriter:
    def __init__(self, timeline: Timeline) -> None:
        self._timeline = timeline
        self._pids: dict[str, int] = {}
        # Perfetto treats a tid as a system thread id, so no two processes may share one.
        self._tids = count(100_001)

    def events(self) -> Iterator[str]:
        for track in self._timeline.tracks():
            if (pid := self._pids.get(track.source)) is None:
                pid = self._pids[track.source] = len(self._pids) + 1
                yield from _name_and_order("process", track.source, pid, pid=pid)
            yield from self._counters(track, pid) if track.is_counters else self._spans(track, pid)
        messages = self._timeline.messages()
        for label, texts in ("error", messages.errors), ("warning", messages.warnings):
            for text in texts:
                yield _as_json({"ph": "i", "s": "g", "name": f"{label}: {text}", "pid": 1, "ts": 0})

    def _spans(self, track: Track, pid: int) -> Iterator[str]:
        threads: list[str] = []
        for lane, event in track.events:
            if lane == len(threads):
                tid, more = next(self._tids), f" ({lane + 1})" if lane else ""
                threads.append(f'"pid":{pid},"tid":{tid}')
                name = f"{track.group} {track.name}{more}"
                yield from _name_and_order("thread", name, tid, pid=pid, tid=tid)
            place = f'{threads[lane]},"ts":{self._time(event)}'
            length = format_microseconds(event.end_ns - event.start_ns)
            # Only a span can be the end of an arrow.
            is_span = event.end_ns > event.start_ns or event.flows
            phase = f'"X","dur":{length}' if is_span else '"i","s":"t"'
            category = f',"cat":{_as_json(event.category)}' if event.category else ""
            yield (
                f'{{"ph":{phase},"name":{_as_json(event.name)}{category},{place},'
                f'"args":{_arguments(event.arguments)}}}'
            )
            for flow_id, direction in event.flows:
                yield (
                    f'{{"ph":{_FLOW_PHASES[direction]},"name":"flow","cat":"flow",{place},'
                    f'"id":"{flow_id:#x}"}}'
                )

    def _counters(self, track: Track, pid: int) -> Iterator[str]:
        for _, event in track.events:
            for name, unit, value in points_of(event):
                yield (
                    f'{{"ph":"C","name":{_as_json(f"{track.group} {name}")},"pid":{pid},'
                    f'"ts":{self._time(event)},"args":{_as_json({unit: value})}}}'
                )

    def _time(self, event: TrackEvent) -> str:
        return format_microseconds(event.start_ns - self._timeline.start_ns)


def _name_and_order(kind: str, name: str, rank: int, **owner: int) -> Iterator[str]:
    yield _as_json({"ph": "M", "name": f"{kind}_name", **owner, "args": {"name": name}})
    yield _as_json({"ph": "M", "name": f"{kind}_sort_index", **owner, "args": {"sort_index": rank}})


def _arguments(arguments: dict[str, Value]) -> str:
    try:
        return _as_json(arguments)
    except ValueError:  # JSON has no Inf or NaN.
        return _as_json({key: _finite(value) for key, value in arguments.items()})


def _finite(value: Value) -> Value:
    return str(value) if isinstance(value, float) and not math.isfinite(value) else value
