"""Running a session's analysis in a child process, so that it delays no probe and no transfer."""

import asyncio
import json
import signal
from collections.abc import Awaitable, Callable
from contextlib import suppress
from pathlib import Path

from xbaton._engine.children import cause_of_failure, start_module
from xbaton._model.analysis import Analysis
from xbaton._model.manifest import Manifest, Summary
from xbaton._traces import analyst
from xbaton_core.tasks import signal_group, with_helpers

Analyse = Callable[[Manifest, Path], Awaitable[Analysis]]
"""Analyses the session in a folder. It may raise AnalysisError, or say why in `absence`."""


class AnalysisError(Exception):
    pass


async def run_analyst(manifest: Manifest, run: Path) -> Analysis:
    """Analyse the session in the folder `run` in a child process, or raise AnalysisError."""
    child = await start_module(analyst, run)
    assert child.stdin and child.stdout and child.stderr  # noqa: PT018

    async def kill_orphans() -> None:
        """If only the child is killed, its workers would hold the pipes open."""
        while child.returncode is None:  # noqa: ASYNC110
            await asyncio.sleep(1)
        signal_group(child)

    async def read_all(*pipes: asyncio.StreamReader) -> list[bytes]:
        contents = await asyncio.gather(*(pipe.read() for pipe in pipes))
        await child.wait()
        return contents

    try:
        child.stdin.write(f"{manifest.model_dump_json(exclude_defaults=True)}\n".encode())
        output, errors = await with_helpers(read_all(child.stdout, child.stderr), kill_orphans())
    except asyncio.CancelledError:
        signal_group(child)
        await read_all(child.stdout, child.stderr)
        raise
    finally:
        child.stdin.close()
    if child.returncode == -signal.SIGKILL:
        raise AnalysisError("its process was killed, probably for lack of memory")
    if not child.returncode:
        with suppress(ValueError):
            summary, suspects, report = output.split(b"\n", 2)
            names = tuple(json.loads(suspects))
            return Analysis(Summary.model_validate_json(summary), report, suspects=names)
    raise AnalysisError(f"its process failed ({cause_of_failure(child, errors)})")
