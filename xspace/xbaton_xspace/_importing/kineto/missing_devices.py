"""Warning that a Kineto trace has no device events, or has them in categories unknown to us."""

import re
from collections import Counter
from collections.abc import Collection, Hashable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from xbaton_core.text import plural, printable
from xbaton_xspace._format.devices import DEVICE_NOT_TRACED, NO_DEVICE_EVENTS
from xbaton_xspace._importing.kineto import categories
from xbaton_xspace._importing.selections import RowCounter

# Host events that only a process with a device has: launches, collectives, and torch_xla's ops.
_DEVICE_USE = re.compile(r"(cuda|cu|hip)\w*Launch\w*|[nrx]ccl:\w+|xla::\w+")
_DEVICE_BACKENDS = ("nccl", "xccl", "hccl", "xla")
# Kineto labels each process of its trace, as "CPU" or as in "GPU 0".
_DEVICE_LABEL = re.compile(r"(?!CPU)[A-Z]{3,4}( \d+)?")
# These categories are not device work, though Kineto may put them in a device's process.
_NO_DEVICE_WORK = categories.HOST_WORK.union(
    {categories.PYTHON_CALLS, "cuda_event", "cuda_profiler_range", "overhead", "trace"}
)
_MAX_CATEGORIES_NAMED = 5

_Kind = tuple[str, Hashable, bool]
"""An event's category, its pid, and whether it names a stream."""


@dataclass(slots=True)
class DeviceSigns:
    host_events: RowCounter[_Kind]
    has_device_events: bool = False


def device_warnings(
    signs: DeviceSigns,
    header: Mapping[str, Any],
    op_names: Collection[str],
    process_labels: Mapping[Hashable, str],
    *,
    is_foreign: bool,
) -> Iterator[str]:
    """`is_foreign`: warn even if the only sign of a GPU is the header's `deviceProperties`."""
    host_events = signs.host_events.counts()
    if not any(category in categories.HOST_WORK for category, _, _ in host_events):
        return  # Not from Kineto, so the categories may mean anything.
    if unknown := _unknown_device_events(host_events, process_labels):
        names = ", ".join(printable(it[:40]) for it in sorted(unknown)[:_MAX_CATEGORIES_NAMED])
        yield (
            f"put {plural(unknown.total(), 'event')} of an unknown kind of device on the "
            f"host's plane (category {names}); the analysis does not count them as device work"
        )
    if signs.has_device_events:
        return
    job = header.get("distributedInfo")
    backend = job.get("backend") if isinstance(job, dict) else None
    if unknown or backend in _DEVICE_BACKENDS or any(map(_DEVICE_USE.fullmatch, op_names)):
        yield NO_DEVICE_EVENTS
    elif is_foreign and header.get("deviceProperties") and backend != "gloo":
        yield DEVICE_NOT_TRACED


def _unknown_device_events(
    host_events: Counter[_Kind], process_labels: Mapping[Hashable, str]
) -> Counter[str]:
    unknown: Counter[str] = Counter()
    for (category, pid, names_stream), count in host_events.items():
        if category in _NO_DEVICE_WORK or categories.LAUNCH.fullmatch(category):
            continue
        if names_stream or _DEVICE_LABEL.fullmatch(process_labels.get(pid, "")):
            unknown[category] += count
    return unknown
