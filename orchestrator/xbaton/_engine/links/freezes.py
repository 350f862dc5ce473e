"""Noticing when this process was frozen, as by Ctrl-Z, so that hosts do not time out for that."""

import asyncio
from collections import deque

_TICK_S = 0.1
_MAX_TICK_S = 0.3


class FreezeDetector:
    """Counts a late tick as a freeze. Instants are on the event loop's monotonic clock."""

    def __init__(self) -> None:
        self._last_tick_s: float | None = None
        self._freezes: deque[tuple[float, float]] = deque(maxlen=64)

    async def watch(self) -> None:
        while True:
            self._note_late_tick()
            self._last_tick_s = asyncio.get_running_loop().time()
            await asyncio.sleep(_TICK_S)

    def since_s(self, instant_s: float) -> float:
        """How long the process has been frozen since this instant."""
        self._note_late_tick()
        return sum(end - max(start, instant_s) for start, end in self._freezes if end > instant_s)

    def _note_late_tick(self) -> None:
        now_s = asyncio.get_running_loop().time()
        if self._last_tick_s and now_s - self._last_tick_s > _MAX_TICK_S:
            self._freezes.append((self._last_tick_s + _TICK_S, now_s))
            self._last_tick_s = now_s
