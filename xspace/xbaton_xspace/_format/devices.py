"""Detecting that a process used a device, but its trace has no events from that device.

Such a trace looks complete. But the host only queues work and waits for the result, so the host's
events do not show which rank is late. The agent imports this module, so it must not need NumPy.
"""

from xbaton_xspace._format.builder import COUNTERS_LINE
from xbaton_xspace._format.outline import Outline, Plane

# Do not reword these: stored traces hold them as warnings, and the analysis looks for them.
NO_DEVICE_EVENTS = (
    "it uses a device, but no device events were recorded; "
    "check that the device was busy and that its tracer (CUPTI, ROCm or TPU) loads"
)
DEVICE_NOT_TRACED = (
    "its host has a GPU, but no device events were recorded; if the job uses the GPU, "
    "profile with ProfilerActivity.CUDA and check that its tracer (CUPTI or ROCm) loads"
)


def has_device_events(outline: Outline) -> bool:
    return any(map(shows_device_work, outline.planes))


def shows_device_work(plane: Plane) -> bool:
    """Whether a device's plane has events other than memory counters, which the host records."""
    lines = (line for line in plane.lines if line.name != COUNTERS_LINE)
    return plane.is_device and any(line.has_events for line in lines)


def lacks_device_events(outline: Outline) -> bool:
    """Whether the trace shows that its process has a device, but has no events from the device."""
    is_warned = not {NO_DEVICE_EVENTS, DEVICE_NOT_TRACED}.isdisjoint(outline.header.warnings)
    has_device = is_warned or any(plane.is_device for plane in outline.planes)
    return has_device and not has_device_events(outline)
