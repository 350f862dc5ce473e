"""Running a conversion in a child process, whose output streams to the spool.

Parsing a large trace would hold the agent's interpreter for minutes, spoil its clock readings and
leave it large. A child uses another core at low priority, and gives its memory back.
"""

import asyncio
import json
import os
import sys
from collections.abc import Awaitable, Callable, Mapping
from contextlib import suppress
from pathlib import Path

from xbaton_core.status import CaptureError, Status, advice_for
from xbaton_core.tasks import child_process, in_thread
from xbaton_core.text import printable
from xbaton_xspace._errors import TraceError
from xbaton_xspace._format.outline import Outline, read_outline
from xbaton_xspace._format.wire import FileData

Receiver = Callable[[asyncio.StreamReader], Awaitable[FileData]]
"""Stores a converter's output, and returns the file."""

_MAX_AT_ONCE = 8
# What converting a gigabyte of Kineto's JSON takes, with room for the result.
_BYTES_PER_CONVERTER = 800 * 10**6
_AGENT_BYTES = 100 * 10**6
_MEMORY_LIMITS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")


def _container_bytes() -> int | None:
    for path in _MEMORY_LIMITS:
        with suppress(OSError, ValueError):
            return int(Path(path).read_text())
    return None


def _max_converters() -> int:
    """How many converters the cores and memory allow. A container over its limit is killed."""
    by_memory = _memory_bytes // _BYTES_PER_CONVERTER if _memory_bytes else _MAX_AT_ONCE
    return max(1, min(_MAX_AT_ONCE, len(os.sched_getaffinity(0)), by_memory))


_memory_bytes = _container_bytes()
_converters = _max_converters()
_slots = asyncio.Semaphore(_converters)


def converter_memory_bytes() -> int | None:
    """One converter's share of the container's memory, or None without a limit."""
    return _memory_bytes and max(1, _memory_bytes - _AGENT_BYTES) // _converters


async def convert(
    conversion: str, inputs: Mapping[str, FileData], receive: Receiver, **arguments: object
) -> FileData:
    """Run `convert` of the named module in this package, and return the file that it wrote."""
    descriptors = {name: file.descriptor for name, file in inputs.items()}
    command = [sys.executable, "-P", "-m", "xbaton_agent._conversions", conversion]
    command += [json.dumps(descriptors), json.dumps(arguments)]
    try:
        async with _slots, child_process(command, list(descriptors.values())) as child:
            assert child.stdout
            output = await receive(child.stdout)
            _, errors = await child.communicate()
    except OSError as error:
        advice = advice_for(error, "see to its limits")
        message = f"the agent cannot start its converter ({error.strerror}); {advice}"
        raise CaptureError(Status.FAILED, message) from None
    if child.returncode:
        lines = errors.decode(errors="replace").splitlines()
        cause = printable(lines[-1]) if lines else "the converter was killed, perhaps for memory"
        raise CaptureError(Status.FAILED, f"its trace could not be converted: {cause}")
    return output


async def outline_of(data: FileData) -> Outline:
    try:
        return await in_thread(lambda: read_outline(data, allow_empty=True))
    except TraceError as error:
        message = f"its profiler wrote a damaged trace ({error}); capture again"
        raise CaptureError(Status.FAILED, message) from None
