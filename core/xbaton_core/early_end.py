"""The step at which a window ends early, because a process has reached its budget.

Hooks propose a step, and each proposal travels to the coordinator and from there to every hook. The
agent and the coordinator each keep the earliest so far. See _hook/recording/guard.py.
"""

import asyncio
from collections.abc import AsyncIterator

from xbaton_core.budget import is_earlier_end


class EarlyEnd:
    def __init__(self) -> None:
        self.end_step: int | None = None
        """The first step not to record, or 0 while only a source without steps has stopped."""
        self._changed = asyncio.Event()

    def lower_to(self, end_step: int) -> bool:
        """Take a proposal, and return whether it changed the end."""
        if is_earlier := is_earlier_end(end_step, self.end_step):
            self.end_step = end_step
            self._changed.set()
            self._changed = asyncio.Event()
        return is_earlier

    async def next_after(self, known: int | None) -> int:
        while self.end_step is None or self.end_step == known:
            await self._changed.wait()
        return self.end_step

    async def changes(self) -> AsyncIterator[int]:
        known = None
        while True:
            yield (known := await self.next_after(known))
