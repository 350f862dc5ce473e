"""The stretch of time that a capture records."""

import asyncio
import time
from contextlib import suppress

STOPPED_BEFORE_START = "the capture was stopped before it began"


class Window:
    """Kept on the monotonic clock, so that a wall clock that steps cannot prolong a capture."""

    def __init__(self, start_ns: int, duration_ms: int) -> None:
        self.start_ns = start_ns
        self.end_ns = start_ns + duration_ms * 10**6
        self._stopped = asyncio.Event()

    @property
    def was_stopped(self) -> bool:
        return self._stopped.is_set()

    @property
    def is_closed(self) -> bool:
        return self.was_stopped or time.monotonic_ns() >= self.end_ns

    def stop(self) -> None:
        if not self.is_closed:
            self._stopped.set()

    async def wait_until(self, instant_ns: int) -> None:
        """Wait for a monotonic instant, or for an early stop."""
        while not self.was_stopped and (left_ns := instant_ns - time.monotonic_ns()) > 0:
            with suppress(TimeoutError):
                async with asyncio.timeout(left_ns / 1e9):
                    await self._stopped.wait()

    async def wait_closed(self) -> None:
        await self.wait_until(self.end_ns)
