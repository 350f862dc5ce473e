"""The "Task Environment" plane, whose stats say when a trace began and what we did to it."""

from collections.abc import Mapping
from dataclasses import dataclass

from xbaton_protos.xplane_pb2 import XPlane

PLANE_NAME = "Task Environment"

START = "profile_start_time"
STOP = "profile_stop_time"
# Ours: on a trace that was moved onto a measured clock, and on each part of a merged file.
CLOCK_BOUND = "xbaton_clock_bound_ns"
MERGED_PART = "xbaton_merged_part"
# Ours: on the trace of a process whose place in its job is known.
RANK = "xbaton_rank"
WORLD_SIZE = "xbaton_world_size"


@dataclass(frozen=True, slots=True)
class Environment:
    start_ns: int | None = None
    stop_ns: int | None = None
    clock_bound_ns: int | None = None
    merged_part: int | None = None
    rank: int | None = None
    world_size: int | None = None


def read_environment(plane: XPlane) -> Environment:
    values = {
        _stat_name(plane, stat.metadata_id): stat.uint64_value or stat.int64_value
        for stat in plane.stats
    }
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
    plane = XPlane(name=PLANE_NAME)
    if base is not None:
        plane.CopyFrom(base)
        del plane.stats[:]
        plane.stats.extend(s for s in base.stats if _stat_name(base, s.metadata_id) not in values)
    keys = {metadata.name: key for key, metadata in plane.stat_metadata.items()}
    for name, value in values.items():
        if value is None:
            continue
        if name not in keys:
            free = (
                n for n in range(1, len(plane.stat_metadata) + 2) if n not in plane.stat_metadata
            )
            key = keys[name] = next(free)
            plane.stat_metadata[key].id = key
            plane.stat_metadata[key].name = name
        plane.stats.add(metadata_id=keys[name], uint64_value=value % 2**64)
    return plane


def _stat_name(plane: XPlane, key: int) -> str:
    # Indexing a protobuf map would create the entry.
    return plane.stat_metadata[key].name if key in plane.stat_metadata else ""
