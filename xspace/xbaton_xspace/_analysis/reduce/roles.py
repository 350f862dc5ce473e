"""Classifying an event as a scope, op, collective or step, by its name and stats."""

import re
from collections.abc import Collection
from enum import IntEnum

from xbaton_xspace._analysis.reduce.communication import waits_on_device, waits_on_host
from xbaton_xspace._format.stats import Stats


class Role(IntEnum):
    SCOPE = 0
    """An annotation, or a runtime's own work. It counts only where no op or collective runs."""
    OP = 1
    COLLECTIVE = 2
    STEP = 3


STEP_NUMBER = "step_num"
OPTIMIZER_STEP = "Optimizer.step#"
# A job puts a span of this name around the time in which it has nothing to do.
IDLE_SPAN = "idle"

# Memory copies, and ops that only contain other ops or wait for them.
_NO_COMPUTE = re.compile(
    r"Mem(cpy|set)|(while|call|conditional|infeed|outfeed|recv|send)(-done)?(\.\w+)*$|end: "
    r"|\S+:(_?(Host)?(Recv|Send)|Iterator\w*|\w*PartitionedCall|(Stateless)?(While|If)|\w*Dequeue\w*)$"
)
# A GPU's copies and fills, which ROCm and CUDA graphs may run as kernels, and a TPU's transfers.
DEVICE_COPY = re.compile(
    r"Mem(cpy|set)|mem(cpy|set)\d+(_post)?$|Copy(Host|Device)To(Host|Device)|FillBuffer$"
    r"|__amd_rocclr_(copy|fill)(Buffer|Image)"
    r"|(copy|(copy|[a-z-]*slice)-(start|done)|outfeed(-done)?)(\.\w+)*$"
)
# A TPU stays in this op until its host has sent the next batch.
INFEED = re.compile(r"infeed(-done)?(\.\w+)*$")
# Calls from the job's own Python code into the framework.
LAUNCH = re.compile(r"aten::|PjitFunction|TFE_Py_(FastPath)?Execute")
_PYTORCH_OP = re.compile(r"(?!autograd::|torch::|_?c10d)[a-z_0-9]+::\w+$|triton_")
_TENSORFLOW_OP = re.compile(r"[^\s:]+:_?[A-Z]\w*$")
# Kernels that overlap on one stream, as in a CUDA graph, continue on numbered lines.
_STREAM = re.compile(r"Stream #\S+(\(.*\))?( \(\d+\))?")


def plain_name(name: str) -> str:
    """Shorten the name of a TPU op, which is its whole line of HLO, to the instruction's name."""
    return name[1:].partition(" ")[0] if name.startswith("%") else name


def role_on_device(name: str, stats: Stats) -> Role:
    if waits_on_device(name, stats):
        return Role.COLLECTIVE
    return Role.SCOPE if _NO_COMPUTE.match(name) or DEVICE_COPY.match(name) else Role.OP


def role_on_host(name: str, stats: Stats, *, has_devices: bool) -> Role:
    """Classify a host event. With a device, the host's ops only launch work, and are scopes."""
    if STEP_NUMBER in stats and "_r" in stats:
        return Role.STEP
    if waits_on_host(name, stats, has_devices=has_devices):
        return Role.COLLECTIVE
    if has_devices or _NO_COMPUTE.match(name):
        return Role.SCOPE
    is_op = "hlo_op" in stats or "op_type" in stats
    return Role.OP if is_op or _PYTORCH_OP.match(name) or _TENSORFLOW_OP.match(name) else Role.SCOPE


def working_lines(names: Collection[str]) -> set[str]:
    """Select the device lines that hold real work, not the summaries that XProf and Kineto add."""
    streams = {name for name in names if _STREAM.fullmatch(name)}
    return streams or {"XLA Ops"}.intersection(names) or set(names) - {"Steps"}


def framework_of(names: Collection[str], stats: Collection[str]) -> str:
    if any(name.startswith("aten::") for name in names):
        return "pytorch"
    return "xla" if "hlo_op" in stats or "_src" in stats else "other"
