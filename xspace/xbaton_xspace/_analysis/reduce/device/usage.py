"""Splitting each device's steps into compute, exposed communication, copies and idle time.

Each instant counts once, for the first of those four that is under way on any stream.
"""

from xbaton_core.text import natural_key
from xbaton_xspace._analysis.intervals import Intervals
from xbaton_xspace._analysis.reduce import roles
from xbaton_xspace._analysis.reduce.device.idleness import explain_idleness, mean_ms
from xbaton_xspace._analysis.reduce.device.memory import peak_memory
from xbaton_xspace._analysis.reduce.events import SourceEvents
from xbaton_xspace._analysis.reduce.lookup import labelled, labels_matching
from xbaton_xspace._analysis.report import DeviceReport


def measure_devices(events: SourceEvents, steps: Intervals) -> list[DeviceReport]:
    """Report each device's mean step. `steps` are sorted and disjoint."""
    if not events.devices:
        return []
    peaks = peak_memory(events)
    names = sorted(events.devices, key=natural_key)
    return [_measure(events, name, steps, peaks.get(name)) for name in names]


def _measure(
    events: SourceEvents, device: str, steps: Intervals, memory_bytes: int | None
) -> DeviceReport:
    group = events.devices[device]
    compute = Intervals.joined(group.ops).disjoint()
    # A device also has to wait for a collective that its host carries out, as gloo's are.
    communication = Intervals.joined(group.collectives + events.host.collectives).disjoint()
    copies = labelled(Intervals.joined(group.scopes), labels_matching(events, roles.DEVICE_COPY))
    idle = steps.outside(compute, communication, copies)
    copying = copies.disjoint().outside(compute, communication)
    all_ms = mean_ms(communication, steps)
    exposed_ms = mean_ms(communication.outside(compute), steps)
    return DeviceReport(
        name=device,
        compute_ms=round(mean_ms(compute, steps), 4),
        exposed_communication_ms=round(exposed_ms, 4),
        copy_ms=round(mean_ms(copying, steps), 4),
        idle_ms=round(mean_ms(idle, steps), 4),
        overlap_percent=round(100 * (1 - exposed_ms / all_ms), 2) if all_ms else None,
        idle=explain_idleness(events, device, idle, steps),
        memory_bytes=memory_bytes,
    )
