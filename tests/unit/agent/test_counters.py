"""The host's log, InfiniBand against a folder like sysfs, and drivers that block or fail."""

import asyncio
import shutil
import threading
import time

import pytest

from xbaton_agent._counters import devices
from xbaton_agent._counters import log as log_module
from xbaton_agent._counters.devices import DeviceSampler, Pollers
from xbaton_agent._counters.infiniband import Ports
from xbaton_agent._counters.log import HostLog
from xbaton_agent._counters.polling import Poller
from xbaton_agent._hook.frameworks.devices import gpus_in_use
from xbaton_xspace._analysis.history.devices import HostDevices, slow_devices
from xbaton_xspace._analysis.reduce.history.host import digest_host
from xbaton_xspace._format.counters import DRIVER, HOST, CounterTable, Device

S = 10**9
GPU = Device("gpu", "GPU-a", "GPU 0", "H100")


class Filled:
    """A log, fed one second at a time."""

    def __init__(self, keep_s=3600):
        self.log, self.now_ns = HostLog(keep_s * S, Pollers()), time.monotonic_ns()

    def add(self, seconds, warnings=(), **values):
        usual = {"busy_percent": 99, "slowed_percent": 0, "memory_gb": 1, "ecc_errors": 0}
        for _ in range(seconds):
            self.now_ns += S
            self.log.add(self.now_ns, {GPU: usual | values}, warnings)


def test_a_thinned_hour_keeps_its_peaks_its_errors_and_its_faults():
    filled = Filled()
    filled.add(4000, ["it is long over"], memory_gb=0.5)
    filled.add(700)
    filled.add(12, slowed_percent=100)
    filled.add(1, memory_gb=70)
    filled.add(2950)
    history = filled.log.history(0)
    table = CounterTable.from_history(history)
    assert 400 < len(table) <= 600
    assert 3600 <= (filled.now_ns - table.bounds_ns[0]) / S < 3610
    assert max(table.devices[GPU]["memory_gb"]) == 70
    assert not history.warnings
    [finding] = slow_devices([HostDevices("w0", digest_host(history), {GPU.id: ["w0"]}, ["w0"])])
    assert "was slowed by its hardware" in finding.text
    memory = filled.log.gpu_memory(GPU.id)
    assert len(memory) <= 240
    assert max(used for _, used in memory) == 70 * 10**9
    assert len(filled.log.history(filled.now_ns - 600 * S).bounds_at_ns) == 601


def test_a_fault_keeps_its_start_until_it_is_over():
    filled = Filled()
    filled.add(20)
    began_ns = filled.now_ns
    filled.add(2, slowed_percent=100)
    assert filled.log.faults([GPU.id]) == {}
    for _ in range(5):
        filled.add(50, slowed_percent=100)
        assert filled.log.faults([GPU.id]) == {"GPU 0": (began_ns, "is slowed by its hardware")}
    assert filled.log.faults(["GPU-b"]) == {}
    filled.add(20)
    assert filled.log.faults([GPU.id]) == {}


def test_a_blip_is_not_stretched_over_a_time_in_which_the_agent_was_frozen():
    filled = Filled()
    filled.add(5)
    filled.now_ns += 60 * S
    filled.add(1, slowed_percent=100)
    assert filled.log.faults([GPU.id]) == {}


class Fabric:
    """A folder like /sys/class/infiniband, read every 10 s of a made-up clock."""

    def __init__(self, folder):
        self._folder, self._ports, self._now_ns = folder, Ports(folder), 0
        self._pollers = Pollers()
        self.sampler = DeviceSampler(self._pollers, 0)

    def set(self, adapter, state="4: ACTIVE", rate="400 Gb/sec (4X NDR)", **counters):
        port = self._folder / adapter / "ports/1"
        (port / "counters").mkdir(parents=True, exist_ok=True)
        files = {f"counters/{name}": value for name, value in counters.items()}
        for name, value in (files | {"state": state, "rate": rate}).items():
            (port / name).write_text(f"{value}\n")

    def read(self, later_s=10):
        self._now_ns += later_s * S
        self._pollers.ports.latest = self._ports.read(self._now_ns)
        return {device.id: values for device, values in self.sampler.row().items()}


def test_a_port_gives_its_traffic_and_only_its_new_errors(tmp_path):
    fabric, old = Fabric(tmp_path), {"port_rcv_errors": 5, "link_downed": 9, "port_rcv_data": 7}
    fabric.set("mlx5_0", port_xmit_data=0, symbol_error=100, port_xmit_wait=50, **old)
    fabric.read()
    fabric.set(
        "mlx5_0", rate="100 Gb/sec", port_xmit_data=10**9, symbol_error=130, port_xmit_wait=0
    )
    assert fabric.read()["mlx5_0/1"] == {
        "down_percent": 0,
        "rate_gbit_s": 100,
        "best_rate_gbit_s": 400,
        "sent_mb_s": pytest.approx(400),
        "received_mb_s": 0,
        "send_wait_ticks": 0,
        "link_errors": 30,
        "link_downs": 0,
    }


def test_only_a_port_that_carried_traffic_is_missed_and_not_for_ever(tmp_path):
    fabric = Fabric(tmp_path)
    fabric.set("unplugged", state="1: DOWN", port_xmit_data=0)
    for words in 0, 10**9:
        fabric.set("idle", port_xmit_data=0)
        fabric.set("used", port_xmit_data=words)
        fabric.set("removed", port_xmit_data=words)
        fabric.read()
    fabric.set("idle", state="1: DOWN")
    fabric.set("used", state="2: INIT")
    shutil.rmtree(tmp_path / "removed")
    down = {name: values["down_percent"] for name, values in fabric.read().items()}
    assert down == {"idle/1": 0, "used/1": 100, "removed/1": 100}
    assert fabric.read(3600)["used/1"]["down_percent"] == 0


def test_a_port_without_readable_counters_says_so(tmp_path):
    fabric = Fabric(tmp_path)
    fabric.set("efa_0", port_xmit_data="N/A (no PMA)")
    fabric.read()
    assert list(fabric.sampler.warnings()) == [
        "InfiniBand port efa_0/1 does not report its traffic"
    ]


class SickDriver:
    name = "the sick driver"

    def __init__(self):
        self.recovered = threading.Event()

    def is_installed(self):
        return True

    def read(self, now_ns):
        self.recovered.wait()
        raise OSError("it fell over")


async def test_a_driver_that_blocks_holds_one_thread_and_the_log_goes_on(monkeypatch, tmp_path):
    monkeypatch.setattr(devices, "_SILENT_NS", 1)
    monkeypatch.setattr(log_module, "_PATIENCE_S", 0.001)
    monkeypatch.setattr(log_module, "_INTERVAL_NS", 10**7)
    driver = SickDriver()
    pollers = Pollers(Poller(driver), Poller(Ports(tmp_path / "none")))
    log = HostLog(3600 * S, pollers)
    running = asyncio.create_task(log.run())
    while len((history := log.history(0)).bounds_at_ns) < 8:  # noqa: ASYNC110
        await asyncio.sleep(0.01)
    running.cancel()
    [thread] = [each for each in threading.enumerate() if each.name == driver.name]
    driver.recovered.set()
    assert thread.daemon
    table = CounterTable.from_history(history)
    assert table.devices[HOST]["memory_gb"][-1] > 0
    assert table.devices[DRIVER]["silent_percent"][-1] == 100
    assert "the sick driver did not answer in time" in history.warnings[0]
    thread.join()
    assert list(DeviceSampler(pollers, 0).warnings()) == [
        "the agent cannot read counters from the sick driver (it fell over)"
    ]


async def test_a_host_without_a_driver_says_nothing(tmp_path):
    sampler = DeviceSampler(Pollers(*[Poller(Ports(tmp_path / "none"))] * 2), 0)
    await sampler.refresh(0)
    assert (sampler.row(), list(sampler.warnings())) == ({}, [])


def test_a_process_without_cuda_uses_no_gpu():
    assert gpus_in_use() == []
