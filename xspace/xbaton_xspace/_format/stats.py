"""Reading an XStat, the named value that an event or a plane carries.

A stat gives its name, and often its text, as an id in its plane's `stat_metadata`.
"""

from collections.abc import Iterable, Mapping
from itertools import count

from xbaton_protos.xplane_pb2 import XPlane, XStat

StatValue = bool | int | float | str | bytes
Stats = Mapping[str, StatValue]


def stat_names(plane: XPlane) -> dict[int, str]:
    return {key: metadata.name for key, metadata in plane.stat_metadata.items()}


def stat_value(stat: XStat, names: Mapping[int, str]) -> StatValue:
    """Return the stat's value, or an empty string if the stat has none."""
    if number := stat.uint64_value or stat.int64_value:  # A quick path for the most common kinds.
        return number
    if (kind := stat.WhichOneof("value")) == "ref_value":
        return names.get(stat.ref_value, "")
    return getattr(stat, kind) if kind else ""


def read_stats(stats: Iterable[XStat], names: Mapping[int, str]) -> dict[str, StatValue]:
    return {names.get(stat.metadata_id, ""): stat_value(stat, names) for stat in stats}


def ensure_stat_id(plane: XPlane, name: str) -> int:
    """Return the id of the stat with this name, and add the name to the plane if it is new."""
    names = stat_names(plane)
    known = [key for key, each in names.items() if each == name]
    key = known[0] if known else next(key for key in count(1) if key not in names)
    plane.stat_metadata[key].id, plane.stat_metadata[key].name = key, name
    return key
