"""Small StepStats, as TensorFlow writes them."""

from tests.support.traces import EPOCH_NS, built
from xbaton_protos.step_stats_pb2 import StepStats
from xbaton_xspace._format.builder import TraceBuilder
from xbaton_xspace._importing.step_stats import reader as step_stats

EPOCH_US = EPOCH_NS // 1000
CPU = "/job:localhost/replica:0/task:0/device:CPU:0"


def node(name, start_us, duration_us, **fields):
    times = {"all_start_micros": EPOCH_US + start_us, "all_end_rel_micros": duration_us}
    return {"node_name": name, **times, **fields}


def step(*entries):
    devices = [{"device": device, "node_stats": nodes} for device, *nodes in entries]
    return StepStats(dev_stats=devices).SerializeToString()


def added(*contents):
    trace = TraceBuilder()
    for content in contents:
        step_stats.add(trace, content)
    return built(trace)


_KERNEL, _COPY = node("a:MatMul", 5, 2), node("b:MEMCPYHtoD", 1, 2)
TWO_GPUS = step(
    ("/device:GPU:1/stream:all", _KERNEL, _COPY, node("c:Add", 8, 1)),
    ("/device:GPU:1/stream:14", _KERNEL),
    ("/device:GPU:1/memcpy", _COPY),
    ("/gpu:0/stream:all", _KERNEL),
    (CPU.replace("CPU:0", "GPU:1"), node("a", 0, 1)),
)
TASKS = {
    "unknown-task": "/device:GPU:0/stream:1",
    "ps-0": "/job:ps/replica:0/task:0/device:CPU:0",
    "worker-1": "/job:worker/replica:0/task:1/device:CPU:0",
    "worker-replica2-1": "/job:worker/replica:2/task:1/device:CPU:0",
}
FOUR_TASKS = step(*((device, node(task, 0, 1)) for task, device in TASKS.items()))
