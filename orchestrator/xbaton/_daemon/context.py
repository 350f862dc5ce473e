"""What every part of the daemon is handed."""

import asyncio
from contextlib import suppress
from dataclasses import dataclass

from xbaton._daemon.database import Database
from xbaton._daemon.metrics import Metrics
from xbaton._daemon.settings import Settings


@dataclass(slots=True)
class Context:
    settings: Settings
    """Replaced by a reload, so read it anew each time."""
    database: Database
    metrics: Metrics


class Alarm:
    """Lets a loop sleep until it has work, or is told that it has."""

    def __init__(self) -> None:
        self._rung = asyncio.Event()

    def ring(self) -> None:
        self._rung.set()

    async def sleep(self, at_most_s: float) -> None:
        with suppress(TimeoutError):
            async with asyncio.timeout(at_most_s):
                await self._rung.wait()
        self._rung.clear()
