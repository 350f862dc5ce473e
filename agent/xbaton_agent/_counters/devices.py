"""Turning readings of the GPUs and ports into values for one interval after another."""

from collections.abc import Iterator
from dataclasses import dataclass, field

from xbaton_agent._counters.gpus import Gpus
from xbaton_agent._counters.infiniband import Ports
from xbaton_agent._counters.polling import Poller, Reading
from xbaton_xspace._format.counters import DRIVER, HOST, METRICS, Device

# A driver that has taken this long over one reading does not answer.
_SILENT_NS = 3 * 10**9


@dataclass(frozen=True, slots=True)
class Pollers:
    gpus: Poller = field(default_factory=lambda: Poller(Gpus()))
    ports: Poller = field(default_factory=lambda: Poller(Ports()))


# Captures and the log share these, so that a driver that blocks holds one thread in all.
POLLERS = Pollers()


class DeviceSampler:
    """Gives one user the values since its previous row."""

    def __init__(self, pollers: Pollers, since_ns: int) -> None:
        self._gpus, self._pollers = pollers.gpus, (pollers.gpus, pollers.ports)
        self._seen_ns = dict.fromkeys(self._pollers, since_ns - 1)
        self._totals: dict[Device, dict[str, tuple[int, float]]] = {}

    async def refresh(self, patience_s: float) -> None:
        """Read the devices, but wait no longer than `patience_s`."""
        for poller in self._pollers:
            poller.start()
        for poller in self._pollers:
            await poller.wait(patience_s)

    def row(self) -> dict[Device, dict[str, float]]:
        row: dict[Device, dict[str, float]] = {}
        for poller in self._pollers:
            if (reading := poller.latest) and reading.at_ns > self._seen_ns[poller]:
                self._seen_ns[poller] = reading.at_ns
                row |= {device: self._values(device, reading) for device in reading.devices}
        if slowed := [each["slowed_percent"] for each in row.values() if "slowed_percent" in each]:
            row[HOST] = {"worst_slowed_percent": max(slowed)}
        is_silent = self._gpus.silent_ns >= _SILENT_NS
        if is_silent or (self._gpus.latest and self._gpus.latest.devices):
            row[DRIVER] = {"silent_percent": 100 * is_silent}
        return row

    def warnings(self, patience_ns: int | None = None) -> Iterator[str]:
        """Say what is missing from the latest row, and why."""
        for poller in self._pollers:
            yield from poller.latest.warnings if poller.latest else ()
            if poller.silent_ns > (_SILENT_NS if patience_ns is None else patience_ns):
                yield f"{poller.name} did not answer in time, so its counters have a gap"

    def _values(self, device: Device, reading: Reading) -> dict[str, float]:
        values, earlier = dict(reading.devices[device].gauges), self._totals.setdefault(device, {})
        for key, total in reading.devices[device].totals.items():
            if key in earlier:
                then_ns, then = earlier[key]
                value = max(0, total - then)  # A total falls when somebody resets it.
                if METRICS[key].unit != "count":
                    value /= (reading.at_ns - then_ns) / 1e9
                if METRICS[key].unit == "percent":
                    value = min(100, max(value, values.get(key, 0)))
                values[key] = value
            earlier[key] = reading.at_ns, total
        return values
