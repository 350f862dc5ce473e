"""Recognising the events in which ranks wait for each other.

The trace's own categories and arguments decide first, because they hold for any library. Names come
second, and no list of them is complete. So a wait that is missed here must not make a job look
healthy: inconclusive.py looks for its effects without knowing its name.
"""

import re
from functools import lru_cache
from typing import NamedTuple

from xbaton_xspace._format.builder import CATEGORY
from xbaton_xspace._format.stats import Stats

# PyTorch gives these arguments to each kernel that a process group launches.
_COLLECTIVE_NAME = "Collective name"
_GROUP_STATS = ("Process Group Name", "Process Group Ranks")
_PEER_STATS = ("Src Rank", "Dst Rank")
_COUNT_STATS = ("In msg nelems", "Out msg nelems")
_ELEMENT_BYTES = {
    **dict.fromkeys(["Bool", "Byte", "Char", "Float8"], 1),
    **dict.fromkeys(["Short", "Half", "BFloat16"], 2),
    **dict.fromkeys(["Int", "Float"], 4),
    **dict.fromkeys(["Long", "Double", "ComplexFloat"], 8),
}
_KINETO_CATEGORY = "collective_comm"

# XLA's instructions, which JAX may name after its own primitives, and spans that are named alike.
_XLA_COLLECTIVE = re.compile(
    r"(ragged[-_])?(all[-_]?(reduce(-scatter)?|gather|to[-_]?all)|reduce[-_]?scatter"
    r"|barrier(-cores)?|async-collective|collective[-_](permute|broadcast)"
    r"|p(sum|max|min|permute)(_scatter|_invariant|2)?)"
    r"(-start|-done)?(\.\w+)*",
    re.IGNORECASE,
)
# Transfers between pipeline stages, and between TPU slices, where the hosts carry the data.
_XLA_TRANSFER = re.compile(r"(host )?(send|recv)(-done)?(\.\w+)*")
# A chip's two cores exchange data in this category, which XProf counts as a collective.
_MEGACORE = "megacore"

# These wait on the host, whereas `nccl:all_reduce` and `c10d::allreduce_` only enqueue.
_HOST_COLLECTIVE = re.compile(
    r"(gloo|mpi|ucc):\w+|\S+:(Collective(Reduce|Gather|Bcast|AllToAll)|Horovod(All|Broad))\w*"
)
_HOST_TRANSFER = re.compile(r"(gloo|mpi|ucc):(send|recv)")
# NCCL runs batched sends and receives, and also an all-to-all, as this one kernel.
_BATCHED_TRANSFERS = re.compile(r"\w*Kernel_SendRecv\w*|coalesced")

# Kernels of NCCL and its forks, NVSHMEM, DeepEP and vLLM. The operations' own names also match
# PyTorch's symmetric memory, FlashInfer, TensorRT-LLM and others.
_COMMUNICATION_KERNEL = re.compile(
    r"^(nccl|rccl|msccl)\w*(Kernel|Func)|mscclpp|oneccl|nvshmem|rocshmem"
    r"|deep_ep::|cross_device_reduce|quickreduce"
    r"|all_?reduce|all_?gather|reduce_?scatter|all_?(to|2)_?all|(\b|_)barrier(_kernel)?$",
    re.IGNORECASE,
)
# These compute, whatever else their names say: Inductor names a kernel after the ops around it.
_COMPUTE_KERNEL = re.compile(
    r"^triton_(poi|red|per|tem|for)_|gemm|matmul|get_dispatch_layout", re.IGNORECASE
)

Identity = tuple[str, str]
"""A collective's name and process group."""


class Call(NamedTuple):
    """What a trace says of one call of a collective, a send or a receive."""

    name: str
    """The same on all ranks."""
    group: str
    """The process group's name and ranks, or empty."""
    group_size: int | None = None
    peer: int | None = None
    """The other end of a send or a receive, as an index into the group's ranks."""
    size_bytes: int | None = None

    @property
    def identity(self) -> Identity:
        return self.name, self.group


def waits_on_device(name: str, stats: Stats) -> bool:
    if _COLLECTIVE_NAME in stats or stats.get(CATEGORY) == _KINETO_CATEGORY:
        return True
    category = str(stats.get("hlo_category", "")).removesuffix(" fusion")
    if category == _MEGACORE:
        return True
    # All of a GPU's copies share one name, so the first copy's instruction must not decide.
    instruction = "" if name.lower().startswith("mem") else str(stats.get("hlo_op", ""))
    for each in category, instruction, name:
        if _XLA_COLLECTIVE.fullmatch(each) or _XLA_TRANSFER.fullmatch(each):
            return True
    function = _function_of(name)
    return bool(_COMMUNICATION_KERNEL.search(function) and not _COMPUTE_KERNEL.search(function))


def waits_on_host(name: str, stats: Stats, *, has_devices: bool) -> bool:
    """Whether a host event is a wait. With a device, XLA's host collectives only launch work."""
    if _HOST_COLLECTIVE.fullmatch(name) or stats.get(CATEGORY) == _KINETO_CATEGORY:
        return True
    return not has_devices and bool(_XLA_COLLECTIVE.fullmatch(name))


@lru_cache(4096)
def is_point_to_point(name: str) -> bool:
    """Whether this is a send or a receive, which cannot be matched across ranks by name."""
    return bool(_HOST_TRANSFER.match(name) or _XLA_TRANSFER.fullmatch(name))


@lru_cache(4096)
def may_link_stages(name: str) -> bool:
    """Whether this call could carry a micro-batch from one stage of a pipeline to the next."""
    return is_point_to_point(name) or bool(_BATCHED_TRANSFERS.fullmatch(name))


def describe_call(name: str, stats: Stats) -> Call:
    def counts(*keys: str) -> list[int]:
        return [value for key in keys if isinstance(value := stats.get(key), int) and value >= 0]

    element_bytes = _ELEMENT_BYTES.get(str(stats.get("dtype")).partition("_")[0], 0)
    return Call(
        name=str(stats.get(_COLLECTIVE_NAME) or stats.get("hlo_op") or _function_of(name)),
        group=" ".join(str(stats[key]) for key in _GROUP_STATS if key in stats),
        group_size=next(iter(counts("Group size")), None),
        peer=next(iter(counts(*_PEER_STATS)), None),
        size_bytes=max(counts(*_COUNT_STATS), default=0) * element_bytes or None,
    )


def _function_of(signature: str) -> str:
    """Drop a kernel's return type and arguments, whose types may be named after anything."""
    plain = signature.removeprefix("void ").replace("(anonymous namespace)::", "")
    return plain.partition("(")[0].partition("<")[0] or signature
