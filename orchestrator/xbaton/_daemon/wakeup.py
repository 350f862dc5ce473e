"""A sleep that can be cut short."""

import asyncio
from contextlib import suppress


class Wakeup(asyncio.Event):
    """An event on which one loop sleeps between rounds. Set it to start the next round at once."""

    async def sleep(self, max_s: float) -> None:
        with suppress(TimeoutError):
            async with asyncio.timeout(max_s):
                await self.wait()
        self.clear()
