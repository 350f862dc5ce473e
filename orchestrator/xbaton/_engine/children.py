"""Starting the child processes that read traces and reports, and saying why one failed."""

import asyncio
import os
import sys
from asyncio.subprocess import PIPE, Process
from pathlib import Path
from types import ModuleType

_MAX_CAUSE_CHARS = 500


async def start_module(module: ModuleType, *arguments: str | Path, stderr: int = PIPE) -> Process:
    """Start a process group, so that Ctrl-C misses it and killing it kills its workers too.

    Not `setsid`: a new Unix session would get a CPU share equal to ours.
    """
    return await asyncio.create_subprocess_exec(
        *(sys.executable, "-P", "-m", module.__name__, *arguments),
        stdin=PIPE,
        stdout=PIPE,
        stderr=stderr,
        process_group=0,
        env={**os.environ, "OPENBLAS_NUM_THREADS": "1"},
    )


def cause_of_failure(child: Process, errors: bytes) -> str:
    last_line = errors.decode(errors="replace").strip().rpartition("\n")[2]
    return last_line[:_MAX_CAUSE_CHARS] or f"status {child.returncode}"
