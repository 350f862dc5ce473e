"""Spreading work on traces over processes."""

import os
import signal
from collections.abc import Callable, Sequence
from itertools import starmap
from typing import TypeVar, TypeVarTuple

from xbaton_xspace._errors import MergeError

_MAX_WORKERS = 8

Arguments = TypeVarTuple("Arguments")
Result = TypeVar("Result")


def in_processes(
    work: Callable[[*Arguments], Result],
    jobs: Sequence[tuple[*Arguments]],
    most: int,
    *,
    if_killed: str,
) -> list[Result]:
    """Do the jobs in at most `most` processes, or in this one if there would be no second."""
    workers = min(most, len(jobs), os.cpu_count() or 1, _MAX_WORKERS)
    if workers < 2:
        return list(starmap(work, jobs))
    from concurrent.futures.process import BrokenProcessPool, ProcessPoolExecutor

    # On Ctrl-C the workers end at once, without a traceback each.
    quiet = signal.SIGINT, signal.SIG_DFL
    try:
        with ProcessPoolExecutor(workers, initializer=signal.signal, initargs=quiet) as pool:
            return list(pool.map(work, *zip(*jobs, strict=True)))
    except BrokenProcessPool:
        raise MergeError(if_killed) from None
