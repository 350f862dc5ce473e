"""Noticing that we were frozen, as by Ctrl-Z or a migration, so as not to call hosts silent."""

import asyncio
import time
from collections import deque

_TICK_S = 0.1
_MAX_TICK_S = 0.3


class Pauses:
    def __init__(self) -> None:
        self._seen_at: float | None = None
        self._pauses: deque[tuple[float, float]] = deque(maxlen=64)

    async def watch(self) -> None:
        while True:
            self._look()
            self._seen_at = time.monotonic()
            await asyncio.sleep(_TICK_S)

    def since_s(self, instant: float) -> float:
        """For how long we have not run since this instant of the monotonic clock."""
        self._look()
        return sum(end - max(start, instant) for start, end in self._pauses if end > instant)

    def _look(self) -> None:
        if self._seen_at and (now := time.monotonic()) - self._seen_at > _MAX_TICK_S:
            self._pauses.append((self._seen_at + _TICK_S, now))
            self._seen_at = now
