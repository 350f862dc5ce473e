"""The "Task Environment" plane, whose stats give a trace's start, end, rank and alignment."""

from collections.abc import Mapping
from dataclasses import dataclass

from xbaton_protos.xplane_pb2 import XPlane
from xbaton_xspace._format.stats import ensure_stat_id, read_stats, stat_names

ENVIRONMENT_PLANE = "Task Environment"

START = "profile_start_time"
STOP = "profile_stop_time"
# xbaton adds the first to an aligned trace, and the second to each part of a merged file.
CLOCK_BOUND = "xbaton_clock_bound_ns"
MERGED_PART = "xbaton_merged_part"
# xbaton adds these to the trace of a process whose rank is known.
RANK = "xbaton_rank"
WORLD_SIZE = "xbaton_world_size"
PER_SOURCE = CLOCK_BOUND, RANK, WORLD_SIZE  # A merged file has no single value for these.


@dataclass(frozen=True, slots=True)
class Environment:
    start_ns: int | None = None
    stop_ns: int | None = None
    clock_bound_ns: int | None = None
    merged_part: int | None = None
    rank: int | None = None
    world_size: int | None = None


def read_environment(plane: XPlane) -> Environment:
    stats = read_stats(plane.stats, stat_names(plane))
    values = {name: value for name, value in stats.items() if isinstance(value, int)}
    return Environment(
        start_ns=values.get(START) or None,
        stop_ns=values.get(STOP) or None,
        clock_bound_ns=values.get(CLOCK_BOUND),
        merged_part=values.get(MERGED_PART),
        rank=values.get(RANK),
        world_size=values.get(WORLD_SIZE),
    )


def environment_plane(base: XPlane | None, values: Mapping[str, int | None]) -> XPlane:
    """Return a copy of `base` in which the named stats are set, or removed where they are None."""
    plane = XPlane(name=ENVIRONMENT_PLANE)
    if base is not None:
        names = stat_names(base)
        plane.CopyFrom(base)
        del plane.stats[:]
        plane.stats.extend(each for each in base.stats if names.get(each.metadata_id) not in values)
    for name, value in values.items():
        if value is not None:
            plane.stats.add(metadata_id=ensure_stat_id(plane, name), uint64_value=value % 2**64)
    return plane
