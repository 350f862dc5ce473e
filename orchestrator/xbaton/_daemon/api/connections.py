"""Keeping the API's connections from using up the daemon's file descriptors.

A cap alone would let silent clients shut everybody else out, /healthz included. A timeout alone
would leave sessions without file descriptors until it expired. So there is a cap, and at the cap
the connection that has been idle for longest is closed to admit a new one.
"""

import asyncio
import resource
import time
from collections.abc import Callable
from contextlib import suppress

Close = Callable[[], object]
"""The function that closes a connection, which also stands for that connection."""

FIRST_REQUEST_TIMEOUT_S = 10.0
# Longer than the minute for which proxies keep a connection, so that they hang up first.
_NEXT_REQUEST_TIMEOUT_S = 75.0
# A connection that has been idle for less is kept, as its request may be on its way.
_MIN_IDLE_S = 0.25
_MAX_CONNECTIONS = 16_384


def max_connections() -> int:
    """Allow a quarter of the file descriptor limit, since a download also holds a file open."""
    limit, _ = resource.getrlimit(resource.RLIMIT_NOFILE)
    return min(_MAX_CONNECTIONS, limit // 4) if limit > 0 else _MAX_CONNECTIONS


class ConnectionLimiter:
    """Tracks the open connections. A connection is idle unless a request is being answered."""

    def __init__(self, limit: int) -> None:
        self._limit = limit
        self._open: set[Close] = set()
        self._idle: dict[Close, tuple[float, asyncio.TimerHandle]] = {}
        """When each became idle, and the timer that will close it. The longest idle is first."""
        self._changed = asyncio.Event()

    async def make_room(self) -> None:
        """Return once another connection may be opened."""
        while len(self._open) >= self._limit:
            wait_s = None
            if self._idle:
                oldest, (since, _) = next(iter(self._idle.items()))
                if (wait_s := since + _MIN_IDLE_S - time.monotonic()) <= 0:
                    self._close(oldest)
                    continue
            self._changed.clear()
            with suppress(TimeoutError):
                async with asyncio.timeout(wait_s):
                    await self._changed.wait()

    def add(self, connection: Close) -> None:
        self._open.add(connection)
        self.mark_idle(connection, FIRST_REQUEST_TIMEOUT_S)

    def remove(self, connection: Close) -> None:
        self.mark_busy(connection)
        self._open.discard(connection)
        self._changed.set()

    def mark_busy(self, connection: Close) -> None:
        if idle := self._idle.pop(connection, None):
            idle[1].cancel()

    def mark_idle(self, connection: Close, timeout_s: float = _NEXT_REQUEST_TIMEOUT_S) -> None:
        self.mark_busy(connection)
        if connection in self._open:
            timeout = asyncio.get_running_loop().call_later(timeout_s, self._close, connection)
            self._idle[connection] = time.monotonic(), timeout
            self._changed.set()

    def _close(self, connection: Close) -> None:
        self.remove(connection)
        connection()
