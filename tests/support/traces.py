"""Making small traces, and reading any trace the slow and obvious way."""

import io
import json
import shutil
import tempfile
from collections import Counter, defaultdict
from pathlib import Path
from typing import NamedTuple

from xbaton_protos.xplane_pb2 import XSpace

EPOCH_NS = 1_790_000_000 * 10**9


def make_trace(start_ns=EPOCH_NS, *, host="w0", planes=("/host:CPU",), events=3, length_ns=10**9):
    space = XSpace(hostnames=[host])
    for name in planes:
        plane = space.planes.add(name=name)
        plane.event_metadata[1].id, plane.event_metadata[1].name = 1, f"op of {host}"
        plane.stat_metadata[1].id, plane.stat_metadata[1].name = 1, "correlation_id"
        line = plane.lines.add(id=1, name="thread", timestamp_ns=1000)
        for index in range(events):
            event = line.events.add(metadata_id=1, offset_ps=index * 10**7, duration_ps=10**6)
            event.stats.add(metadata_id=1, uint64_value=index + 1)
    if start_ns is not None:
        add_environment(space, start_ns, start_ns + length_ns)
    return space


def add_environment(space, start_ns, stop_ns):
    plane = space.planes.add(name="Task Environment")
    for key, name, value in (1, "profile_start_time", start_ns), (2, "profile_stop_time", stop_ns):
        plane.stat_metadata[key].id, plane.stat_metadata[key].name = key, name
        plane.stats.add(metadata_id=key, uint64_value=value)


def save(space, path):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(space.SerializeToString())
    return path


def load(path):
    return XSpace.FromString(Path(path).read_bytes())


def stats_of(plane, owner):
    def value_of(stat):
        kind = stat.WhichOneof("value")
        return names[stat.ref_value].name if kind == "ref_value" else getattr(stat, kind)

    names = plane.stat_metadata
    return {names[stat.metadata_id].name: value_of(stat) for stat in owner.stats}


class Event(NamedTuple):
    plane: str
    line: str
    name: str
    start_ns: int
    duration_ns: int
    stats: dict


def events_of(space):
    start_ns = environment_of(space).get("profile_start_time", 0)
    return [
        Event(
            plane.name,
            line.name,
            plane.event_metadata[event.metadata_id].name,
            start_ns + line.timestamp_ns + event.offset_ps // 1000,
            event.duration_ps // 1000,
            stats_of(plane, event),
        )
        for plane in space.planes
        for line in plane.lines
        for event in line.events
    ]


def built(builder):
    output = io.BytesIO()
    builder.write(output)
    return XSpace.FromString(output.getvalue())


def environment_of(space):
    planes = [plane for plane in space.planes if plane.name == "Task Environment"]
    assert len(planes) <= 1
    return stats_of(planes[0], planes[0]) if planes else {}


def timeline(space, suffix=""):
    """Every event with its plane, line, name, Unix time in picoseconds, and bytes."""
    start_ns = environment_of(space).get("profile_start_time", 0)
    return Counter(
        (
            plane.name + suffix,
            line.name,
            plane.event_metadata[event.metadata_id].name,
            (start_ns + line.timestamp_ns) * 1000 + event.offset_ps,
            event.SerializeToString(),
        )
        for plane in space.planes
        for line in plane.lines
        for event in line.events
    )


def events_named(space, name):
    """By source: the Unix time and the stats of each such event in a merged trace."""
    start_ns = environment_of(space)["profile_start_time"]
    found = defaultdict(list)
    for plane in space.planes:
        for line in plane.lines:
            for event in line.events:
                if plane.event_metadata[event.metadata_id].name == name:
                    unix_ns = start_ns + line.timestamp_ns + event.offset_ps // 1000
                    found[plane.name.rpartition("[")[2][:-1]].append(
                        (unix_ns, stats_of(plane, event))
                    )
    return found


def clock_errors_ns(space, wall_minus_monotonic_ns):
    """By source: the error of its marks' times. The least counts, as a mark is never early."""
    return {
        source: min(unix_ns - stats["true_ns"] for unix_ns, stats in marks)
        - wall_minus_monotonic_ns
        for source, marks in events_named(space, "mark").items()
    }


def mark_errors_ns(space, wall_minus_monotonic_ns):
    """Like `clock_errors_ns`, for the marks of worker.py."""
    errors = defaultdict(list)
    for event in events_of(space):
        if event.name.startswith("mark "):
            true_ns = int(event.name.split()[1]) + wall_minus_monotonic_ns
            errors[event.plane.rpartition("[")[2][:-1]].append(event.start_ns - true_ns)
    return {source: min(each) for source, each in errors.items()}


def step_numbers(path):
    return [event.stats["step_num"] for event in events_of(load(path)) if event.name == "step"]


def xprof_tool(paths, tool):
    """Run XProf's own converter, on copies since it writes beside its input."""
    from xprof.convert.raw_to_tool_data import xspace_to_tool_data

    window = {"resolution": "0", "start_time_ms": "0", "end_time_ms": "1000000"}
    hosts = [path.name.removesuffix(".xplane.pb") for path in paths]
    options = {"hosts": hosts, "use_saved_result": False, "trace_viewer_options": window}
    with tempfile.TemporaryDirectory() as folder:
        copies = [shutil.copy(path, folder) for path in paths]
        return json.loads(xspace_to_tool_data(copies, tool, options)[0])


def xprof_rows(path):
    """By the name of each process row in the trace viewer: the events that it draws."""
    events = xprof_tool([path], "trace_viewer@")["traceEvents"]
    names = {e["pid"]: e["args"]["name"] for e in events if e.get("name") == "process_name"}
    rows = defaultdict(list)
    for event in events:
        if event.get("ph") in ("X", "C"):
            rows[names[event["pid"]].partition(" ")[2]].append(event)
    return rows


def xprof_overview(paths):
    tables = xprof_tool(paths, "overview_page")
    return {key: value for table in tables for key, value in table.get("p", {}).items()}
