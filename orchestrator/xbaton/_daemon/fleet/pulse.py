"""Noticing when the daemon itself stood still, so that no host is blamed for the silence.

It is far coarser than a session's FreezeDetector, since it runs for as long as the daemon does.
"""

import asyncio

from xbaton._clock import SteadyClock
from xbaton._session.timing import S

_BEAT_S = 1
_MAX_GAP_NS = 2 * S


class Pulse:
    def __init__(self, clock: SteadyClock) -> None:
        self._now_ns = clock.now_ns
        self._beat_ns, self._resumed_ns = clock.now_ns(), 0

    async def run(self) -> None:
        self._beat_ns = self._now_ns()
        while True:
            await asyncio.sleep(_BEAT_S)
            self._beat()

    def has_stalled_since(self, instant_ns: int) -> bool:
        self._beat()  # After a stall, the caller may be woken before `run` is.
        return self._resumed_ns > instant_ns

    def _beat(self) -> None:
        now_ns = self._now_ns()
        if now_ns - self._beat_ns > _MAX_GAP_NS:
            self._resumed_ns = now_ns
        self._beat_ns = now_ns
