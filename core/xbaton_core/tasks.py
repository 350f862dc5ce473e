"""asyncio helpers whose tasks, threads and processes never outlive their caller."""

import asyncio
import concurrent.futures.thread  # noqa: F401  A lazy import could find no free descriptor.
import os
import signal
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine, Iterable, Sequence
from contextlib import AbstractContextManager, ExitStack, asynccontextmanager, suppress
from typing import Any, TypeVar

T = TypeVar("T")


async def with_helpers(main: Coroutine[Any, Any, T], *helpers: Coroutine[Any, Any, object]) -> T:
    """Return the result of `main`, then cancel the helpers. Raise the first error of any."""
    try:
        async with asyncio.TaskGroup() as group:
            tasks = [group.create_task(helper) for helper in helpers]
            result = await main
            for task in tasks:
                task.cancel()
    except ExceptionGroup as errors:
        raise errors.exceptions[0] from None
    return result


async def finish_all(*steps: Awaitable[None]) -> None:
    """Run the steps side by side, each to its end, and only then raise the first one's error."""
    for outcome in await asyncio.gather(*steps, return_exceptions=True):
        if outcome:
            raise outcome


async def map_concurrently(
    work: Callable[[T], Coroutine[Any, Any, object]], items: Iterable[T], at_once: int
) -> None:
    """Run `work` on each item, `at_once` at a time. The first error cancels the rest."""
    left = iter(items)

    async def worker() -> None:
        for item in left:
            await work(item)

    try:
        async with asyncio.TaskGroup() as group:
            for _ in range(at_once):
                group.create_task(worker())
    except ExceptionGroup as errors:
        raise errors.exceptions[0] from None


async def in_thread(function: Callable[..., T], *arguments: object) -> T:
    """Like `asyncio.to_thread`, but a cancelled caller first waits for the thread to finish.

    The caller can then close the files that the thread was using.
    """
    future = asyncio.get_running_loop().run_in_executor(None, function, *arguments)
    try:
        return await asyncio.shield(future)
    except asyncio.CancelledError:
        await asyncio.gather(future, return_exceptions=True)
        raise


@asynccontextmanager
async def entered_in_thread(make: Callable[[], AbstractContextManager[T]]) -> AsyncIterator[T]:
    """Enter and leave a context that touches the disk, without blocking the event loop."""
    stack = ExitStack()
    try:
        yield await in_thread(lambda: stack.enter_context(make()))
    finally:
        await in_thread(stack.close)


def signal_group(leader: asyncio.subprocess.Process, number: int = signal.SIGKILL) -> None:
    """Unlike `send_signal` and `kill`, never reap a child, which would make its status 255."""
    with suppress(ProcessLookupError):
        os.killpg(leader.pid, number)


@asynccontextmanager
async def child_process(
    command: Sequence[str], descriptors: Sequence[int]
) -> AsyncIterator[asyncio.subprocess.Process]:
    """Run a program until the block ends, in its own Unix session so that Ctrl-C misses it."""
    child = await asyncio.create_subprocess_exec(
        *command,
        stdin=asyncio.subprocess.DEVNULL,
        stdout=asyncio.subprocess.PIPE,
        stderr=asyncio.subprocess.PIPE,
        pass_fds=descriptors,
        start_new_session=True,
        limit=1 << 20,  # Standard error can wait in this buffer while the caller reads the output.
    )
    try:
        yield child
    finally:
        if child.returncode is None:
            signal_group(child)
            await child.communicate()
