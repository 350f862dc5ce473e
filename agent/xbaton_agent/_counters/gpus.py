"""NVIDIA GPUs, through NVML. That library asks the kernel's driver, and makes no CUDA context."""

import ctypes
from collections.abc import Callable
from typing import Any, TypeVar

from xbaton_agent._counters.polling import MISSED_NS, THOROUGH_NS, DeviceReading, Reading
from xbaton_xspace._format.counters import Device
from xbaton_xspace._format.device_faults import BUSY_PERCENT

T = TypeVar("T")

# These numbers are from nvml.h. Older releases of nvidia-ml-py lack names for some.
_NO_PERMISSION, _DRIVER_NOT_LOADED = 4, 9
_INVALID_ARGUMENT, _NOT_SUPPORTED, _NO_SUCH_FUNCTION, _DEPRECATED = 2, 3, 13, 26
_UNSUPPORTED = (_INVALID_ARGUMENT, _NOT_SUPPORTED, _NO_PERMISSION, _NO_SUCH_FUNCTION, _DEPRECATED)
_GPU_IS_LOST, _RESET_REQUIRED = 15, 16
_IDLE = 0x1
_REASONS = {"capped_percent": 0x4, "hot_percent": 0x20, "slowed_percent": 0x8 | 0x40 | 0x80}
_POLICIES = {"capped_percent": 0, "hot_percent": 1}
# The counters of replays and of recoveries, each with the field that replaces it on Blackwell.
_NVLINK_COUNTERS = {"nvlink_errors": (0, 208), "nvlink_recoveries": (1, 215)}
_VALUE_MEMBERS = ("dVal", "uiVal", "ulVal", "ullVal", "sllVal", "siVal", "usVal")
_MAX_NVLINKS = 36
# Without these, no rule can tell that a GPU is throttled.
_ESSENTIAL = {"busy_percent": "utilisation", "sm_mhz": "clock", "hot_percent": "throttling"}


class Gpus:
    name = "the NVIDIA driver"

    def __init__(self) -> None:
        self._nvml: Any = None
        self._gpus: dict[int, _Gpu] = {}
        self._count = 0

    def is_installed(self) -> bool:
        try:
            ctypes.CDLL("libnvidia-ml.so.1")
        except OSError:
            return False
        return True

    def read(self, now_ns: int) -> Reading:
        """Read every GPU. This may block for ever."""
        reading = Reading(now_ns)
        if not (self._nvml or self._open()):
            return reading
        for index in range(self._count):
            try:
                if index not in self._gpus:
                    self._gpus[index] = _Gpu(self._nvml, index)
            except self._nvml.NVMLError as error:
                if error.value != _NO_PERMISSION:  # Else it is another container's.
                    reading.warnings.append(f"NVML cannot open GPU {index} ({error})")
                continue
            gpu = self._gpus[index]
            reading.devices[gpu.device] = gpu.read(now_ns, reading.warnings)
        return reading

    def _open(self) -> bool:
        import pynvml

        try:
            pynvml.nvmlInit()
        except pynvml.NVMLError as error:
            if error.value == _DRIVER_NOT_LOADED:  # An image for GPUs, on a host without one.
                return False
            raise
        self._count, self._nvml = pynvml.nvmlDeviceGetCount(), pynvml
        return True


class _GpuLostError(Exception):
    pass


class _Gpu:
    def __init__(self, nvml: Any, index: int) -> None:  # noqa: ANN401  The module has no types.
        self._nvml, self._handle = nvml, nvml.nvmlDeviceGetHandleByIndex(index)
        uuid, model = nvml.nvmlDeviceGetUUID(self._handle), nvml.nvmlDeviceGetName(self._handle)
        self.device = Device("gpu", uuid, f"GPU {index}", model)
        self._unsupported: set[tuple[object, ...]] = set()
        self._failure: str | None = None
        self._thorough_due_ns = 0
        self._held = DeviceReading()
        """What the last thorough reading found."""
        self._nvlink_up_ns: dict[int, int] = {}
        """When each link was last seen to be up."""
        self._nvlink_counts: dict[tuple[str, int], float] = {}
        self._nvlink_rises: dict[str, float] = {}
        """Over all links. Summing their counts would take an unread link's old errors for new."""

    def read(self, now_ns: int, warnings: list[str]) -> DeviceReading:
        self._failure = None
        try:
            reading = self._read_quickly()
            if now_ns >= self._thorough_due_ns:
                self._held, self._thorough_due_ns = self._read_rest(now_ns), now_ns + THOROUGH_NS
        except _GpuLostError:
            warnings.append(f"{self.device.name} was lost, so its counters stop there")
            return DeviceReading({"lost_percent": 100}, pids=self._held.pids)
        if self._failure:
            warnings.append(f"some counters of {self.device.name} are missing ({self._failure})")
        elif lacking := [name for key, name in _ESSENTIAL.items() if key not in reading.gauges]:
            warnings.append(f"{self.device.name} does not report its {' or '.join(lacking)}")
        reading.gauges |= self._held.gauges
        reading.totals |= self._held.totals
        reading.pids = self._held.pids
        return reading

    def _read_quickly(self) -> DeviceReading:
        nvml, ask = self._nvml, self._ask
        rates, memory = ask(nvml.nvmlDeviceGetUtilizationRates), ask(nvml.nvmlDeviceGetMemoryInfo)
        power_mw = ask(nvml.nvmlDeviceGetPowerUsage)
        gauges = _known(
            lost_percent=0,
            busy_percent=rates and rates.gpu,
            memory_gb=memory and memory.used / 1e9,
            sm_mhz=ask(nvml.nvmlDeviceGetClockInfo, nvml.NVML_CLOCK_SM),
            memory_mhz=ask(nvml.nvmlDeviceGetClockInfo, nvml.NVML_CLOCK_MEM),
            power_w=power_mw and power_mw / 1000,
            pcie_generation=ask(nvml.nvmlDeviceGetCurrPcieLinkGeneration),
            pcie_lanes=ask(nvml.nvmlDeviceGetCurrPcieLinkWidth),
        )
        reasons = ask(nvml.nvmlDeviceGetCurrentClocksEventReasons)
        if reasons is None:  # Drivers before 535 know only the older name.
            reasons = ask(nvml.nvmlDeviceGetCurrentClocksThrottleReasons)
        if reasons is not None:
            gauges |= {key: 100 if reasons & bits else 0 for key, bits in _REASONS.items()}
        # Utilisation looks back by up to a second, while the clock is that of this moment.
        is_busy = gauges.get("busy_percent", 0) >= BUSY_PERCENT and not (reasons or 0) & _IDLE
        if is_busy and "sm_mhz" in gauges:
            gauges["busy_sm_mhz"] = gauges["sm_mhz"]
        # The time spent throttled shows what falls between two readings. 10 ms a second is 1%.
        spent = {key: ask(nvml.nvmlDeviceGetViolationStatus, n) for key, n in _POLICIES.items()}
        totals = {key: each.violationTime / 1e7 for key, each in spent.items() if each}
        return DeviceReading(gauges, totals)

    def _read_rest(self, now_ns: int) -> DeviceReading:
        nvml, ask = self._nvml, self._ask
        limit_mw = ask(nvml.nvmlDeviceGetEnforcedPowerLimit)
        gauges = _known(
            power_limit_w=limit_mw and limit_mw / 1000,
            max_sm_mhz=ask(nvml.nvmlDeviceGetMaxClockInfo, nvml.NVML_CLOCK_SM),
            max_pcie_generation=ask(nvml.nvmlDeviceGetMaxPcieLinkGeneration),
            max_pcie_lanes=ask(nvml.nvmlDeviceGetMaxPcieLinkWidth),
        )
        uncorrected = nvml.NVML_MEMORY_ERROR_TYPE_UNCORRECTED, nvml.NVML_VOLATILE_ECC
        totals = _known(
            ecc_errors=ask(nvml.nvmlDeviceGetTotalEccErrors, *uncorrected),
            pcie_replays=ask(nvml.nvmlDeviceGetPcieReplayCounter),
        )
        pids = frozenset(each.pid for each in ask(nvml.nvmlDeviceGetComputeRunningProcesses) or ())
        reading = DeviceReading(gauges, totals, pids)
        self._read_nvlinks(now_ns, reading)
        return reading

    def _read_nvlinks(self, now_ns: int, reading: DeviceReading) -> None:
        down = 0
        for link in range(_MAX_NVLINKS):
            state = self._ask(self._nvml.nvmlDeviceGetNvLinkState, link)
            if state == self._nvml.NVML_FEATURE_ENABLED:
                self._nvlink_up_ns[link] = now_ns
                self._count_nvlink_errors(link)
            elif state is not None and link in self._nvlink_up_ns:
                down += now_ns - self._nvlink_up_ns[link] < MISSED_NS
        if self._nvlink_up_ns:
            reading.gauges["nvlinks_down"] = down
        reading.totals |= self._nvlink_rises

    def _count_nvlink_errors(self, link: int) -> None:
        for key, (counter, field) in _NVLINK_COUNTERS.items():
            count = self._ask(self._nvml.nvmlDeviceGetNvLinkErrorCounter, link, counter)
            if (count := self._field(field, link) if count is None else count) is not None:
                rise = max(0, count - self._nvlink_counts.get((key, link), count))
                self._nvlink_rises[key] = self._nvlink_rises.get(key, 0) + rise
                self._nvlink_counts[key, link] = count

    def _field(self, field: int, link: int) -> float | None:
        values = self._ask(self._nvml.nvmlDeviceGetFieldValues, ((field, link),))
        if values is None or values[0].nvmlReturn or values[0].valueType >= len(_VALUE_MEMBERS):
            return None
        return float(getattr(values[0].value, _VALUE_MEMBERS[values[0].valueType]))

    def _ask(self, function: Callable[..., T], *arguments: object) -> T | None:
        """Call NVML. Return None if it fails, and never repeat a call that is not supported."""
        if (function, *arguments) in self._unsupported:
            return None
        try:
            return function(self._handle, *arguments)
        except self._nvml.NVMLError as error:
            if error.value in (_GPU_IS_LOST, _RESET_REQUIRED):
                raise _GpuLostError from None
            if error.value in _UNSUPPORTED:
                self._unsupported.add((function, *arguments))
            else:
                self._failure = str(error)
        except self._nvml.NVMLLibraryMismatchError:  # The driver is too old for this call.
            self._unsupported.add((function, *arguments))
        return None


def _known(**values: float | None) -> dict[str, float]:
    return {key: value for key, value in values.items() if value is not None}
