"""The processes and threads in which large traces are imported, edited and analysed."""

import os
import signal
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import starmap
from typing import TypeVar, TypeVarTuple

from xbaton_xspace._errors import MergeError

Arguments = TypeVarTuple("Arguments")
Job = TypeVar("Job")
Result = TypeVar("Result")


def cores() -> int:
    found = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return found or 1


def in_threads(
    work: Callable[[Job], Result], jobs: Iterable[Job], threads: int
) -> Iterator[Result]:
    """Like `map`, for work that NumPy or zlib does without the GIL. Few jobs are taken ahead."""
    if threads < 2:
        yield from map(work, jobs)
        return
    from concurrent.futures import Future, ThreadPoolExecutor

    with ThreadPoolExecutor(threads) as pool:
        begun: deque[Future[Result]] = deque()
        for job in jobs:
            begun.append(pool.submit(work, job))
            if len(begun) > threads:
                yield begun.popleft().result()
        yield from (future.result() for future in begun)


def in_processes(
    work: Callable[[*Arguments], Result],
    jobs: Sequence[tuple[*Arguments]],
    max_workers: int,
    *,
    if_killed: str,
    error_type: type[Exception] = MergeError,
    start_method: str | None = None,
) -> list[Result]:
    """Call `work` for each job, in at most one process per core, or here if one process will do.

    If a worker dies, raise `error_type(if_killed)`. The default start method forks, which is
    quickest; a caller that may have gRPC threads must choose "spawn". The workers are among
    `multiprocessing.active_children()`, where the command line's Ctrl-C handler finds them.
    """
    if (workers := min(max_workers, len(jobs), cores())) < 2:
        return list(starmap(work, jobs))
    from concurrent.futures.process import BrokenProcessPool, ProcessPoolExecutor
    from multiprocessing import get_context

    # On Ctrl-C the workers end at once, without a traceback each.
    quiet = signal.SIGINT, signal.SIG_DFL
    try:
        with ProcessPoolExecutor(workers, get_context(start_method), signal.signal, quiet) as pool:
            return list(pool.map(work, *zip(*jobs, strict=True)))
    except BrokenProcessPool:
        raise error_type(if_killed) from None
