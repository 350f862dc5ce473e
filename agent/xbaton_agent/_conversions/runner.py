"""Converting in a process of its own.

Parsing a large trace would hold the agent's interpreter for minutes, spoil its clock readings and
leave it large. A child uses another core at low priority, and gives its memory back.
"""

import asyncio
import json
import os
import sys
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from xbaton_core.status import CaptureError, Status, remedy
from xbaton_core.tasks import child_process, in_thread
from xbaton_core.text import printable
from xbaton_xspace._errors import TraceError
from xbaton_xspace._format.outline import Outline, read_outline
from xbaton_xspace._format.wire import Data, FileData, MemoryData

_MAX_AT_ONCE = 8
# What converting a gigabyte of Kineto's JSON takes, with room for the result.
_BYTES_EACH = 800 * 10**6
_MEMORY_LIMITS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")


def _at_once() -> int:
    """A sidecar that passes its container's limit is killed whole."""
    limits = [_MAX_AT_ONCE, len(os.sched_getaffinity(0))]
    for path in _MEMORY_LIMITS:
        with suppress(OSError, ValueError):
            limits.append(int(Path(path).read_text()) // _BYTES_EACH)
    return max(1, min(limits))


_slots = asyncio.Semaphore(_at_once())


async def convert(conversion: str, files: Mapping[str, FileData], **facts: object) -> bytes:
    """Run one of the functions in _conversions, and return what it wrote."""
    descriptors = {name: file.descriptor for name, file in files.items()}
    command = [sys.executable, "-P", "-m", "xbaton_agent._conversions", conversion]
    command += [json.dumps(descriptors), json.dumps(facts)]
    try:
        async with _slots, child_process(command, list(descriptors.values())) as child:
            output, errors = await child.communicate()
    except OSError as error:
        advice = remedy(error, "see to its limits")
        message = f"the agent cannot start its converter ({error.strerror}); {advice}"
        raise CaptureError(Status.FAILED, message) from None
    if child.returncode:
        lines = errors.decode(errors="replace").splitlines()
        cause = printable(lines[-1]) if lines else "the converter was killed, perhaps for memory"
        raise CaptureError(Status.FAILED, f"its trace could not be converted: {cause}")
    return output


async def convert_whole(
    conversion: str, files: Mapping[str, FileData], **facts: object
) -> tuple[bytes, Outline]:
    content = await convert(conversion, files, **facts)
    return content, await outline_of(MemoryData(content))


async def outline_of(data: Data) -> Outline:
    try:
        return await in_thread(lambda: read_outline(data, allow_empty=True))
    except TraceError as error:
        message = f"its profiler wrote a damaged trace ({error}); capture again"
        raise CaptureError(Status.FAILED, message) from None
