"""The incidents of a host's GPUs and links, and which process uses which GPU."""

from collections import deque
from collections.abc import Iterator, Sequence

from xbaton_agent._counters.log import HostLog
from xbaton_agent._history.logs.drifts import GrowthWatch
from xbaton_agent._history.logs.incident import Incident
from xbaton_agent._history.watched import WatchedProcess
from xbaton_core.history.trends import WARM_UP_STEPS

_MAX_INCIDENTS = 8


class DeviceWatch:
    def __init__(self, keep_ns: int) -> None:
        self.log = HostLog(keep_ns)
        self._incidents: dict[str, deque[Incident]] = {}
        self._faults: dict[str, Incident] = {}
        self._growth: dict[str, GrowthWatch] = {}

    def use_by(self, process: WatchedProcess) -> tuple[int, int] | None:
        return self.log.gpu_use(process.gpus)

    def incidents(self) -> Iterator[tuple[str, Incident]]:
        return ((name, each) for name, some in self._incidents.items() for each in some)

    def check(self, processes: Sequence[WatchedProcess], now_ns: int) -> None:
        """Judge the devices of those processes that are past their first steps."""
        settled_ns: dict[str, int] = {}
        for each in processes:
            if not each.log.pauses.current:  # A sick GPU may drop out of both lists.
                pid = each.process.visible_pid
                each.gpus = each.info.gpus or tuple(self.log.gpus_of(pid)) or each.gpus
            if starts_ns := each.log.steps.settled_runs()[0]:
                settled_ns |= dict.fromkeys(each.gpus, starts_ns[0])
        is_settled = any(each.log.steps.seen >= WARM_UP_STEPS for each in processes)
        faults = self.log.faults(settled_ns) if is_settled else {}
        for name in self._faults.keys() - faults.keys():
            self._faults.pop(name).end_ns = now_ns
        for name in faults.keys() - self._faults.keys():
            self._faults[name] = Incident("slow_device", faults[name].began_ns)
            self._incidents_of(name).append(self._faults[name])
        for name, fault in faults.items():
            self._faults[name].detail = fault.text
        for uuid in self._growth.keys() - settled_ns.keys():
            self._growth.pop(uuid).end(now_ns)
        for uuid, since_ns in settled_ns.items():
            watch = self._growth.setdefault(uuid, GrowthWatch(self._incidents_of(uuid)))
            points = [point for point in self.log.gpu_memory(uuid) if point[0] >= since_ns]
            watch.check([at_ns for at_ns, _ in points], [size for _, size in points])

    def _incidents_of(self, name: str) -> deque[Incident]:
        return self._incidents.setdefault(name, deque(maxlen=_MAX_INCIDENTS))
