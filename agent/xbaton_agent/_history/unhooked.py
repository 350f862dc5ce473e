"""Watching a process that has no hook from outside, for a moment."""

import asyncio
import time
from pathlib import Path

import psutil

from xbaton_agent._attach import pyspy
from xbaton_agent._hook.ranks import rank_fields
from xbaton_core.problems import Code
from xbaton_core.status import CaptureError, Status, failure
from xbaton_core.text import printable
from xbaton_protos.history_pb2 import Look, ProcessHistory

LOOKS, GAP_S = 6, 0.3


def identify(pid: int) -> ProcessHistory:
    """Describe a process, taking its rank from its launcher's variables. Raise CaptureError."""
    history = ProcessHistory(pid=pid, lacks_hook=True, attached_at_ns=time.monotonic_ns())
    try:
        process = psutil.Process(pid)
        words = [printable(word) for word in process.cmdline() or [process.name()]]
        script = Path(next((word for word in words if word.endswith(".py")), words[0]))
        history.program = script.name
        history.folder = printable(str(Path(process.cwd(), script).parent))
        variables = process.environ()
    except psutil.AccessDenied:
        return history  # The reason why it has no stack will say so.
    except psutil.Error:
        raise failure(Code.PROCESS_ENDED, Status.LOST) from None
    ranks = rank_fields(None, variables)
    place = ProcessHistory(rank=ranks["rank"], world_size=ranks["world_size"])
    place.job = printable(variables.get("MASTER_PORT", ""))
    history.MergeFrom(place)
    return history


async def watch_briefly(history: ProcessHistory) -> ProcessHistory:
    """Add looks at the process to its description. Raise CaptureError if py-spy cannot read it."""
    try:
        process = psutil.Process(history.pid)
        for number in range(LOOKS):
            await asyncio.sleep(GAP_S * bool(number))
            is_stopped = process.status() in (psutil.STATUS_STOPPED, psutil.STATUS_TRACING_STOP)
            look = history.present.add(state=Look.STOPPED if is_stopped else Look.UNHOOKED)
            look.at_ns, look.cpu_ns = time.monotonic_ns(), round(sum(process.cpu_times()[:2]) * 1e9)
            memory = process.memory_info()
            history.samples.add(at_ns=look.at_ns, memory_bytes=memory.rss - memory.shared)
            await pyspy.add_stack(look, history.pid)
    except psutil.NoSuchProcess:
        raise failure(Code.PROCESS_ENDED, Status.LOST) from None
    if not any(look.stack or look.state == Look.STOPPED for look in history.present):
        raise CaptureError(Status.FAILED, history.present[-1].why_no_stack)
    return history
