"""Trying again after an error."""

import asyncio
from collections.abc import Awaitable, Callable, Iterable
from typing import TypeVar

T = TypeVar("T")
E = TypeVar("E", bound=Exception)


async def retry(
    attempt: Callable[[], Awaitable[T]],
    error_type: type[E],
    pauses_s: Iterable[float],
    should_retry: Callable[[E], bool] = lambda _: True,
) -> T:
    """Return the result of `attempt`, trying once more after each pause. Raise the last error."""
    for pause_s in pauses_s:
        try:
            return await attempt()
        except error_type as error:
            if not should_retry(error):
                raise
        await asyncio.sleep(pause_s)
    return await attempt()
