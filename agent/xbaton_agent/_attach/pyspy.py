"""Reading a process's stack from outside, with py-spy. That works while the GIL is held."""

import asyncio
import json
import shutil
import sysconfig
from typing import Any

from xbaton_core.status import CaptureError, Status
from xbaton_core.tasks import child_process
from xbaton_core.text import printable
from xbaton_protos.history_pb2 import Frame, Look

NOT_INSTALLED = "py-spy is not installed beside the agent; install the `pyspy` extra, xbaton[pyspy]"
INVISIBLE = "the agent cannot see the process; in a pod, set shareProcessNamespace"

_DENIED = (
    "py-spy may not read the process; run the agent as root, or give it the capability SYS_PTRACE"
)
_TIMEOUT_S = 2
_MAX_FRAMES = 72


def find_py_spy() -> str | None:
    return shutil.which("py-spy", path=sysconfig.get_path("scripts")) or shutil.which("py-spy")


def py_spy_failure(errors: str) -> CaptureError:
    if "permission denied" in errors.lower() or "not permitted" in errors:
        return CaptureError(Status.DENIED, _DENIED)
    cause = printable(errors.partition("\n")[0].removeprefix("Error: ")) or "it was interrupted"
    return CaptureError(Status.FAILED, f"py-spy failed: {cause}")


async def add_stack(look: Look, pid: int, thread: int | None = None) -> None:
    """Give a look the stack of one thread, or else the reason why there is none.

    That is the thread that holds the GIL, or else `thread`, or else the main one.
    """
    try:
        threads = await _dump(pid)
    except CaptureError as error:
        look.why_no_stack = str(error)
        return

    def relevance(each: dict[str, Any]) -> tuple[bool, ...]:
        holds_up = each["owns_gil"] and look.state == Look.SILENT
        return holds_up, each["thread_id"] == thread, each["os_thread_id"] == pid

    chosen = max(threads, key=relevance)
    look.holds_gil = chosen["owns_gil"]
    look.stack.extend(
        Frame(function=frame["name"], file=frame["filename"], line=max(0, frame["line"]))
        for frame in chosen["frames"][:_MAX_FRAMES]
    )


async def _dump(pid: int) -> list[dict[str, Any]]:
    if not (program := find_py_spy()):
        raise CaptureError(Status.FAILED, NOT_INSTALLED)
    if not pid:
        raise CaptureError(Status.DENIED, INVISIBLE)
    # Without --nonblocking, py-spy would pause the job.
    command = [program, "dump", "--nonblocking", "--json", f"--pid={pid}"]
    try:
        async with asyncio.timeout(_TIMEOUT_S), child_process(command, ()) as spy:
            output, errors = await spy.communicate()
        if spy.returncode or not (threads := json.loads(output)):
            raise py_spy_failure(errors.decode(errors="replace"))
    except (OSError, ValueError) as error:
        raise py_spy_failure(str(error) or "it did not finish") from None
    return list(threads)
