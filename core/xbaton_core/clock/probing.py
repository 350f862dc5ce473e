"""Measuring other machines' clocks."""

import asyncio
from collections import deque
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager

from xbaton_core.clock.offsets import Reading

Stamps = Callable[[], tuple[int, int]]
"""Reads from a reply the first and the last stamp that the other side took."""
Probe = Callable[[], Awaitable[Stamps]]
"""One round trip. Its reply is read afterwards, or half of that time would become clock error."""

_TURN_S = 0.003
# Over a slow path more probes gain little, and keep everybody waiting.
_ENOUGH_NS = 250_000_000
_MIN_PROBES = 3
_REMEMBERED, _USUAL = 64, 1.4


class Prober:
    """Runs probes one at a time.

    Probes that overlap queue behind each other in the event loop, and that delay becomes clock
    error. A probe that is merely waiting for a far or a hung host costs the others nothing, so each
    has the loop to itself for only a short turn.
    """

    def __init__(self, now_ns: Callable[[], int]) -> None:
        self._now_ns = now_ns
        self._turn = asyncio.Lock()
        self._widths_ns: deque[int] = deque(maxlen=_REMEMBERED)

    async def measure(self, probe: Probe, count: int, least: int | None = None) -> Reading:
        """With `least`, stop after so many once the reading is about as narrow as others were."""
        reading, spent_ns = await self._take_turn(probe)
        for done in range(1, count):
            if done >= _MIN_PROBES and spent_ns > _ENOUGH_NS:
                break
            if least and done >= least and self._is_usual(reading):
                break
            latest, round_trip_ns = await self._take_turn(probe)
            # After a step, only what came since is true.
            reading = reading.combined(latest, latest.taken_ns) or latest
            spent_ns += round_trip_ns
        self._widths_ns.append(reading.width_ns)
        return reading

    def _is_usual(self, reading: Reading) -> bool:
        """Until another reading is done, nothing says that this one is poor."""
        widths_ns = sorted(self._widths_ns)
        return not widths_ns or reading.width_ns <= _USUAL * widths_ns[len(widths_ns) // 4]

    async def _take_turn(self, probe: Probe) -> tuple[Reading, int]:
        async with turn(self._turn, _TURN_S):
            sent_ns = self._now_ns()
            stamps = await probe()
            received_ns = self._now_ns()
        reading = Reading.from_round_trip(sent_ns, *stamps(), received_ns)
        return reading, received_ns - sent_ns


@asynccontextmanager
async def turn(slots: asyncio.Lock | asyncio.Semaphore, longest_s: float) -> AsyncIterator[None]:
    """Hold a slot for the block, but give it up early if the block takes long."""
    await slots.acquire()
    held = True

    def end_turn() -> None:
        nonlocal held
        if held:
            held = False
            slots.release()

    timer = asyncio.get_running_loop().call_later(longest_s, end_turn)
    try:
        yield
    finally:
        timer.cancel()
        end_turn()
