"""Translating Kineto's categories and arguments into XProf's terms."""

import re
from collections.abc import Mapping
from functools import lru_cache
from typing import Any

from xbaton_xspace._format.stats import StatValue

# These match categories in lower case, including those of PyTorch before 1.13.
LAUNCH = re.compile(r"runtime|\w+_(runtime|driver)")
_DEVICE_WORK = re.compile(r"kernel|(\w+_)?mem(cpy|set)|mtia_ccp_events")
# These belong to a stream, but go on side lines so that they do not look like device work.
_SIDE_LINES = {
    "annotations": re.compile(r"\w+_user_annotation"),
    "waits": re.compile(r"(cuda|xpu|gcu)_sync"),
}
HOST_OPS = frozenset({"cpu_op", "operator"})
HOST_WORK = HOST_OPS | {"user_annotation"}
# Python frames overlap the ends of annotations, and on one line would push steps to another lane.
PYTHON_CALLS = "python_function"
# These flows repeat what the argument `correlation` says.
LAUNCH_FLOWS = frozenset({"ac2g", "async_cpu_to_gpu", "async_gpu"})
BACKWARD_FLOWS = frozenset({"fwdbwd", "forward_backward"})

# These differ from event to event too, but are not positive integers.
SIGNED_ARGUMENTS, DOUBLE_ARGUMENTS = ("Bytes",), ("memory bandwidth (GB/s)",)

MEMORY = "[memory]"
MEMORY_COUNTERS = {"Total Allocated": "Memory allocated", "Total Reserved": "Memory reserved"}
CUDA_DEVICE_TYPE = 1
STEP = re.compile(r"ProfilerStep#([0-9]{1,18})")

KERNEL_DETAILS = {
    "registers per thread": "regs",
    "shared memory": "static_shared",
    "grid": "grid",
    "block": "block",
    "est. achieved occupancy %": "occ_pct",
}
_DEVICE_STATS = {
    "name": "gpu_device_name",
    "totalGlobalMem": "memory_size",
    "numSms": "core_count",
    "computeMajor": "compute_cap_major",
    "computeMinor": "compute_cap_minor",
}
# The analysis reads none of these arguments, which make up most of a trace.
VIEWER_ARGUMENTS = (
    *("External id", "Record function id", "Ev Idx", "Sequence number", "Fwd thread id"),
    *("Python id", "Python parent id", "Python module id", "Python thread", "Profiler Event Index"),
    *("Input type", "Input Strides", "Concrete Inputs"),
    *("cbid", "context", "queued", "blocks per SM", "warps per SM"),
    *KERNEL_DETAILS,
    *DOUBLE_ARGUMENTS,
)


@lru_cache(256)
def classify(category: str) -> tuple[bool, bool, str | None]:
    """Return whether a category is a launch, whether it is device work, and any side line's name.

    Vendors name their categories after CUDA's, as in `mlu_memcpy` and `xpu_runtime`.
    """
    side = next((name for name, each in _SIDE_LINES.items() if each.fullmatch(category)), None)
    return bool(LAUNCH.fullmatch(category)), bool(_DEVICE_WORK.fullmatch(category)), side


def kernel_details(stats: Mapping[str, object]) -> str:
    """Build the stat without which XProf lists no kernel. Kineto gives shared memory as one sum."""
    known = ((name, stats[key]) for key, name in KERNEL_DETAILS.items() if key in stats)
    details = (f"{name}:{str(value).strip('[]').replace(' ', '')}" for name, value in known)
    return " ".join(details) or "regs:0"


def device_stats(properties: Mapping[str, Any]) -> dict[str, StatValue]:
    known = ((name, properties.get(key)) for key, name in _DEVICE_STATS.items())
    return {name: value for name, value in known if isinstance(value, int | str)}
