"""The counters of a host, its GPUs and its links over time: how they are held, stored and drawn.

Every value describes an interval, as a mean, a peak or a count. So neighbouring intervals can be
merged to save memory, and a fault still shows afterwards. The agent imports this: no NumPy.
"""

from array import array
from bisect import bisect_right
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import compress, pairwise
from math import isfinite, nan
from operator import mul
from typing import Literal, NamedTuple, Self

from xbaton_core.text import printable
from xbaton_protos.counters_pb2 import HostHistory
from xbaton_xspace._format.builder import HOST_PLANE, TraceBuilder

# XProf shows a plane only under a few prefixes.
COUNTERS_PLANE = f"{HOST_PLANE} counters"
_AFTER_DEVICE = ": "


class Metric(NamedTuple):
    title: str | None
    """None if only the rules need it, so that it is not drawn."""
    unit: str
    merge: Literal["mean", "max", "sum"] = "mean"


# Stored histories hold these keys. Add some, and change none.
METRICS = {
    "cpu_busy_percent": Metric("CPU busy", "percent"),
    "cpu_iowait_percent": Metric("CPU waiting for I/O", "percent"),
    "cpu_stolen_percent": Metric("CPU stolen", "percent"),
    "memory_gb": Metric("Memory used", "GB", "max"),
    "disk_read_mb_s": Metric("Disk read", "MB/s"),
    "disk_written_mb_s": Metric("Disk written", "MB/s"),
    "network_received_mb_s": Metric("Network received", "MB/s"),
    "network_sent_mb_s": Metric("Network sent", "MB/s"),
    "worst_slowed_percent": Metric("Hardware slowdown of the worst GPU", "percent"),
    # Of a GPU, with memory_gb.
    "busy_percent": Metric("Busy", "percent"),
    "sm_mhz": Metric("SM clock", "MHz"),
    "busy_sm_mhz": Metric(None, "MHz"),
    "max_sm_mhz": Metric(None, "MHz", "max"),
    "memory_mhz": Metric("Memory clock", "MHz"),
    "power_w": Metric("Power", "W"),
    "power_limit_w": Metric("Power limit", "W", "max"),
    "capped_percent": Metric("Throttled by the power limit", "percent"),
    "hot_percent": Metric("Throttled by heat", "percent"),
    "slowed_percent": Metric("Hardware slowdown", "percent"),
    "ecc_errors": Metric("Uncorrected ECC errors", "count", "sum"),
    "pcie_generation": Metric("PCIe generation", "value", "max"),
    "max_pcie_generation": Metric(None, "value", "max"),
    "pcie_lanes": Metric("PCIe width", "lanes", "max"),
    "max_pcie_lanes": Metric(None, "lanes", "max"),
    "pcie_replays": Metric("PCIe replays", "count", "sum"),
    "nvlinks_down": Metric("NVLinks down", "links"),
    "nvlink_errors": Metric("NVLink errors", "count", "sum"),
    "nvlink_recoveries": Metric("NVLink recoveries", "count", "sum"),
    "lost_percent": Metric("Lost", "percent"),
    # Of the GPUs' driver.
    "silent_percent": Metric("Not answering", "percent"),
    # Of a port.
    "down_percent": Metric("Down", "percent"),
    "rate_gbit_s": Metric("Link rate", "Gb/s", "max"),
    "best_rate_gbit_s": Metric(None, "Gb/s", "max"),
    "sent_mb_s": Metric("Sent", "MB/s"),
    "received_mb_s": Metric("Received", "MB/s"),
    "send_wait_ticks": Metric("Ticks waited to send", "count", "sum"),
    "link_errors": Metric("Symbol and receive errors", "count", "sum"),
    "link_downs": Metric("Times gone down", "count", "sum"),
}


class Device(NamedTuple):
    """counters.proto describes the fields."""

    kind: str
    id: str
    name: str
    model: str = ""


HOST = Device("host", "host", "")
DRIVER = Device("driver", "driver", "NVIDIA driver")

Row = Mapping[Device, Mapping[str, float]]


@dataclass(slots=True)
class CounterTable:
    """Series of values over the same consecutive intervals. NaN stands for an unknown value."""

    bounds_ns: "array[int]"
    """The first interval's start, and then every interval's end."""
    devices: "dict[Device, dict[str, array[float]]]" = field(default_factory=dict)

    @classmethod
    def starting_at(cls, start_ns: int) -> Self:
        return cls(array("q", [start_ns]))

    @classmethod
    def from_history(cls, history: HostHistory) -> Self:
        """Read a stored history. Raise ValueError if its parts do not fit together."""
        table = cls(array("q", history.bounds_at_ns or [0]))
        if any(start >= end for start, end in pairwise(table.bounds_ns)):
            raise ValueError("the times of the host's counters are out of order")
        for each in history.devices:
            device = Device(each.kind, each.id, printable(each.name), each.model)
            for series in each.series:
                if len(values := array("f", series.values)) not in (1, len(table)):
                    raise ValueError(f"the counter {series.key[:80]!r} has the wrong length")
                filled = values * len(table) if len(values) == 1 else values
                table.devices.setdefault(device, {})[series.key] = filled
        return table

    def as_history(self) -> HostHistory:
        history = HostHistory(bounds_at_ns=self.bounds_ns if len(self) else [])
        for device, series in self.devices.items() if len(self) else ():
            stored = history.devices.add(**device._asdict())
            for key, values in series.items():
                is_constant = values.tobytes() == values[:1].tobytes() * len(values)
                stored.series.add(key=key, values=values[:1] if is_constant else values)
        return history

    def __len__(self) -> int:
        return len(self.bounds_ns) - 1

    def append(self, end_ns: int, row: Row) -> None:
        """Add an interval. What the row lacks is unknown."""
        for device, values in row.items():
            series = self.devices.setdefault(device, {})
            for key in values:
                if key not in series:
                    series[key] = array("f", [nan]) * len(self)
        for device, series in self.devices.items():
            values = row.get(device, {})
            for key, column in series.items():
                column.append(values.get(key, nan))
        self.bounds_ns.append(end_ns)

    def index_at(self, at_ns: int) -> int:
        """Return the index of the first interval that ends after an instant."""
        return max(0, bisect_right(self.bounds_ns, at_ns) - 1)

    def since(self, at_ns: int) -> "CounterTable":
        """Copy the intervals that end after an instant."""
        first = self.index_at(at_ns)
        devices = {
            device: {key: values[first:] for key, values in series.items()}
            for device, series in self.devices.items()
        }
        return CounterTable(self.bounds_ns[first:], devices)

    def memory_bytes(self, device: Device) -> list[tuple[int, int]]:
        """Return the end of each interval in which memory is known, and the most in use in it."""
        points = zip(self.bounds_ns[1:], self.devices[device].get("memory_gb", ()), strict=False)
        return [(at_ns, round(gb * 1e9)) for at_ns, gb in points if isfinite(gb)]

    def drop(self, count: int) -> None:
        """Forget the oldest intervals."""
        del self.bounds_ns[:count]
        for series in self.devices.values():
            for values in series.values():
                del values[:count]

    def merge(self, cuts: Sequence[int]) -> None:
        """Make one interval of those between each two neighbouring indexes in `cuts`."""
        spans = list(pairwise(cuts))
        weights = [[b - a for a, b in pairwise(self.bounds_ns[i : j + 1])] for i, j in spans]
        for series in self.devices.values():
            for key, values in series.items():
                how, parts = METRICS[key].merge, (values[i:j] for i, j in spans)
                merged = [_merged(how, *each) for each in zip(parts, weights, strict=True)]
                values[cuts[0] : cuts[-1]] = array("f", merged)
        self.bounds_ns[cuts[0] : cuts[-1] + 1] = array("q", [self.bounds_ns[i] for i in cuts])

    def draw(self, trace: TraceBuilder, later_ns: int = 0) -> None:
        """Add each series as a graph, with `later_ns` added to its times."""
        for device, series in self.devices.items():
            prefix = device.name and f"{device.name}{_AFTER_DEVICE}"
            for key, values in series.items():
                title, unit, _ = METRICS.get(key) or Metric(key, "value")
                # The analysis takes the mean of the host's points, so those are all drawn.
                points = _points(values, only_changes=device != HOST) if title else ()
                for index, value in points:
                    at_ns = self.bounds_ns[index] + later_ns
                    trace.plane(COUNTERS_PLANE).count(f"{prefix}{title}", at_ns, value, unit)


def draw_history(history: HostHistory, trace: TraceBuilder, since_at_ns: int) -> None:
    """Draw a history whose instants are Unix times, with nothing before `since_at_ns`."""
    table = CounterTable.from_history(history).since(since_at_ns)
    table.bounds_ns[0] = max(table.bounds_ns[0], since_at_ns)
    table.draw(trace)


def is_of_one_device(drawn_name: str) -> bool:
    return _AFTER_DEVICE in drawn_name


def _points(values: Sequence[float], *, only_changes: bool) -> Iterator[tuple[int, float]]:
    """Yield the index of a bound, and the value from there on. The last point closes the graph."""
    end, last = 0, nan
    for index, value in enumerate(values):
        if isfinite(value):
            if value != last or not only_changes:
                yield index, round(value, 3)
            end, last = index + 1, value
    if end:
        yield end, round(last, 3)


def _merged(how: str, values: Sequence[float], lengths_ns: Sequence[int]) -> float:
    if len(values) == 1:
        return values[0]
    if not isfinite(sum(values)):
        is_known = list(map(isfinite, values))
        if not any(is_known):
            return nan
        values, lengths_ns = list(compress(values, is_known)), list(compress(lengths_ns, is_known))
    if how == "mean":
        return float(sum(map(mul, values, lengths_ns)) / sum(lengths_ns))
    return max(values) if how == "max" else sum(values)
