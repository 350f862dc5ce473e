"""The stretch of time that a capture records."""

import asyncio
import time
from collections.abc import Callable
from contextlib import suppress


class Window:
    """Instants are on the monotonic clock, so a step of the wall clock cannot prolong a capture."""

    def __init__(
        self, start_ns: int, duration_ms: int, now_ns: Callable[[], int] = time.monotonic_ns
    ) -> None:
        self.start_ns = start_ns
        self.end_ns = start_ns + duration_ms * 10**6
        self._now_ns = now_ns
        self._stopped = asyncio.Event()

    @property
    def was_stopped(self) -> bool:
        return self._stopped.is_set()

    @property
    def is_closed(self) -> bool:
        return self.was_stopped or self._now_ns() >= self.end_ns

    def stop(self) -> None:
        if not self.is_closed:
            self._stopped.set()

    async def wait_until(self, instant_ns: int) -> None:
        """Wait for a monotonic instant, or for an early stop."""
        while not self.was_stopped and (left_ns := instant_ns - self._now_ns()) > 0:
            with suppress(TimeoutError):
                async with asyncio.timeout(left_ns / 1e9):
                    await self._stopped.wait()

    async def wait_closed(self) -> None:
        await self.wait_until(self.end_ns)
