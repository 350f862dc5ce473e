"""InfiniBand and RoCE ports, from sysfs. Reading a counter there asks the adapter's firmware."""

from contextlib import suppress
from pathlib import Path

from xbaton_agent._counters.polling import MISSED_NS, THOROUGH_NS, DeviceReading, Reading
from xbaton_xspace._format.counters import Device
from xbaton_xspace._format.device_faults import USED_MB_S

_SYSFS = Path("/sys/class/infiniband")
_MAX_PORTS = 32
# ACTIVE and ACTIVE_DEFER.
_UP = ("4:", "5:")
# Each metric's files under counters/, and the factor. Data is counted in words of 4 bytes.
_TRAFFIC = {
    "sent_mb_s": (["port_xmit_data"], 4e-6),
    "received_mb_s": (["port_rcv_data"], 4e-6),
}
_ERRORS = {
    "send_wait_ticks": (["port_xmit_wait"], 1.0),
    "link_errors": (["symbol_error", "port_rcv_errors"], 1.0),
    "link_downs": (["link_downed"], 1.0),
}


class Ports:
    """The ports that have been seen to be up. One that never was is not in use."""

    name = "the InfiniBand driver"

    def __init__(self, folder: Path = _SYSFS) -> None:
        self._folder = folder
        self._ports: dict[Path, _Port] = {}
        self._thorough_due_ns = 0
        self._has_too_many = False

    def is_installed(self) -> bool:
        return self._folder.is_dir()

    def read(self, now_ns: int) -> Reading:
        if is_thorough := now_ns >= self._thorough_due_ns:
            self._thorough_due_ns = now_ns + THOROUGH_NS
            self._find_new_ports()
        reading = Reading(now_ns)
        for port in self._ports.values():
            reading.devices[port.device] = values = port.read(now_ns, is_thorough=is_thorough)
            if "sent_mb_s" not in values.totals and "rate_gbit_s" in values.gauges:
                reading.warnings.append(f"{port.device.name} does not report its traffic")
        if self._has_too_many:
            reading.warnings.append(f"only the first {_MAX_PORTS} InfiniBand ports are read")
        return reading

    def _find_new_ports(self) -> None:
        for folder in sorted(self._folder.glob("*/ports/*")):
            if folder not in self._ports and _text(f"{folder}/state").startswith(_UP):
                if len(self._ports) < _MAX_PORTS:
                    self._ports[folder] = _Port(folder)
                else:
                    self._has_too_many = True


class _Port:
    def __init__(self, folder: Path) -> None:
        adapter = folder.parent.parent
        name = f"{adapter.name}/{folder.name}"
        kind = "RoCE" if _text(f"{folder}/link_layer") == "Ethernet" else "InfiniBand"
        self.device = Device("port", name, f"{kind} port {name}", _text(f"{adapter}/hca_type"))
        self._folder = str(folder)
        self._rates: dict[str, float] = {}
        self._errors: dict[str, float] = {}
        self._moved: tuple[int, float] | None = None
        """When the traffic was last read, and its total in MB."""
        self._used_ns: int | None = None

    def read(self, now_ns: int, *, is_thorough: bool) -> DeviceReading:
        is_up = _text(f"{self._folder}/state").startswith(_UP)
        traffic = self._totals(_TRAFFIC)
        if traffic:
            moved_mb = sum(traffic.values())
            then_ns, then_mb = self._moved or (now_ns, moved_mb)
            if moved_mb - then_mb > USED_MB_S * (now_ns - then_ns) / 1e9:
                self._used_ns = now_ns
            self._moved = now_ns, moved_mb
        if is_thorough:
            self._errors = self._totals(_ERRORS)
        if is_thorough and is_up:  # A port that is down gives the lowest rate.
            with suppress(ValueError):
                rate = float(_text(f"{self._folder}/rate").partition(" ")[0])
                best = max(rate, self._rates.get("best_rate_gbit_s", 0))
                self._rates = {"rate_gbit_s": rate, "best_rate_gbit_s": best}
        is_missed = not is_up and self._used_ns is not None and now_ns - self._used_ns < MISSED_NS
        gauges = {"down_percent": 100.0 * is_missed} | (self._rates if is_up else {})
        return DeviceReading(gauges, traffic | self._errors)

    def _totals(self, metrics: dict[str, tuple[list[str], float]]) -> dict[str, float]:
        totals = {}
        for key, (names, factor) in metrics.items():
            texts = [_text(f"{self._folder}/counters/{name}") for name in names]
            if all(map(str.isdecimal, texts)):
                totals[key] = factor * sum(map(int, texts))
        return totals


def _text(path: str) -> str:
    """Read a file of sysfs. It is empty if the adapter lacks that file, fails, or is gone."""
    try:
        with open(path, "rb", buffering=0) as file:  # noqa: PTH123  pathlib doubles the cost.
            return file.read(256).decode(errors="replace").strip()
    except OSError:
        return ""
