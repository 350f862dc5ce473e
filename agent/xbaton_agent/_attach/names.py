"""Choosing which attached processes are the job, and what to call them."""

from collections import Counter
from collections.abc import Collection, Sequence

from xbaton_agent._attach.process import ProcessInfo
from xbaton_agent._hook import wire

NO_FRAMEWORK = "python"


def suffixes(processes: Sequence[ProcessInfo]) -> list[str]:
    """Return for each process what to add to the host's name: its rank, if that tells it apart."""
    ranks = Counter(info.rank for info in processes if info.role == wire.WORKER)

    def suffix(info: ProcessInfo) -> str:
        rank_is_unique = info.rank is not None and ranks[info.rank] == (info.role == wire.WORKER)
        return full_suffix(info) if processes[1:] and not rank_is_unique else _rank_suffix(info)

    return list(map(suffix, processes))


def full_suffix(info: ProcessInfo) -> str:
    program = info.program.removesuffix(".py").strip("-_") or NO_FRAMEWORK
    return f"{_rank_suffix(info)}-{program}-{info.pid}".removeprefix("-")


def descends_from_worker(info: ProcessInfo, others: Collection[ProcessInfo]) -> bool:
    """Whether a worker with a framework started it, as it does data loaders and compilers."""
    by_pid, child = {each.pid: each for each in others}, info
    while parent := by_pid.pop(child.parent, None):
        if parent.role == wire.WORKER and parent.framework != NO_FRAMEWORK:
            return True
        child = parent
    return False


def _rank_suffix(info: ProcessInfo) -> str:
    return "" if info.rank is None else f"rank{info.rank}"
