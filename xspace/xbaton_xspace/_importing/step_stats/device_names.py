"""Reading the task and the hardware out of the device names in a StepStats."""

import re
from dataclasses import dataclass, field

from xbaton_core.text import file_safe, natural_key
from xbaton_protos.step_stats_pb2 import NodeExecStats, StepStats

LOCAL_TASK = "localhost"

_TASK = re.compile(r"/job:([^/]+)(?:/replica:(\d+))?(?:/task:(\d+))?")
_GPU_QUEUE = re.compile(r"gpu:(\d+)/((?:stream|memcpy).*)", re.IGNORECASE)


@dataclass(slots=True)
class DeviceNodes:
    """The nodes and thread names of all the entries that have one device name."""

    name: str
    nodes: list[NodeExecStats] = field(default_factory=list)
    thread_names: dict[int, str] = field(default_factory=dict)

    @property
    def gpu(self) -> str | None:
        """The GPU's number, if the GPU timed these nodes. A plain GPU:0 times only launches."""
        return match[1] if (match := _GPU_QUEUE.search(self.name)) else None

    @property
    def repeats_streams(self) -> bool:
        return self.gpu is not None and self.name.endswith("/stream:all")

    @property
    def short_name(self) -> str:
        if match := _GPU_QUEUE.search(self.name):
            return match[2]
        return _TASK.sub("", self.name).removeprefix("/").removeprefix("device:") or "device"


def by_task(step: StepStats) -> dict[str, list[DeviceNodes]]:
    devices: dict[str, DeviceNodes] = {}
    for entry in step.dev_stats:
        device = devices.setdefault(entry.device, DeviceNodes(entry.device))
        device.nodes += entry.node_stats
        device.thread_names.update(entry.thread_names)
    # The GPU tracer leaves the task out of its device names. With several tasks, we do not guess.
    named = {task for name in devices if (task := _task(name))} or {LOCAL_TASK}
    otherwise = named.pop() if len(named) == 1 else "unknown-task"
    tasks: dict[str, list[DeviceNodes]] = {}
    for name in sorted(devices, key=natural_key):
        if devices[name].nodes:
            tasks.setdefault(_task(name) or otherwise, []).append(devices[name])
    return tasks


def _task(device: str) -> str | None:
    if not (match := _TASK.match(device)):
        return None
    job, replica, task = match.groups("0")
    if (job, replica, task) == (LOCAL_TASK, "0", "0"):
        return LOCAL_TASK
    return file_safe(f"{job}-{task}" if replica == "0" else f"{job}-replica{replica}-{task}")
