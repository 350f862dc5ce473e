"""Measuring other machines' clocks."""

import asyncio
from collections import deque
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import ExitStack, asynccontextmanager

from xbaton_core.clock.offsets import Reading

Stamps = Callable[[], tuple[int, int]]
"""Parses a probe's reply into the first and the last time that the other side read."""
Probe = Callable[[], Awaitable[Stamps]]
"""Makes one round trip. Parsing is left for later, as its duration would become clock error."""

_MAX_EXCLUSIVE_S = 0.003
# Over a slow path more probes gain little, and keep everybody waiting.
_MAX_PROBING_NS = 250_000_000
_MIN_PROBES = 3
# A reading is usual if it is at most 1.4 times as wide as the lower quartile of the last 64.
_HISTORY_LENGTH, _USUAL_FACTOR = 64, 1.4


class Prober:
    """Runs probes one at a time.

    Probes that overlap queue behind each other in the event loop, and that delay becomes clock
    error. A probe that is merely waiting for a far or a hung host costs the others nothing, so each
    probe holds the lock for only a few milliseconds.
    """

    def __init__(self, now_ns: Callable[[], int], at_once: int = 1) -> None:
        """A higher `at_once` trades the width of the readings for time."""
        self._now_ns = now_ns
        self._slots = asyncio.Semaphore(at_once)
        self._widths_ns: deque[int] = deque(maxlen=_HISTORY_LENGTH)

    async def measure(self, probe: Probe, count: int, least: int | None = None) -> Reading:
        """Intersect up to `count` probes. After `least`, stop once the width is usual."""
        reading, spent_ns = await self._probe_once(probe)
        for done in range(1, count):
            if done >= _MIN_PROBES and spent_ns > _MAX_PROBING_NS:
                break
            if least and done >= least and self._is_usual(reading):
                break
            latest, round_trip_ns = await self._probe_once(probe)
            # If the clock has stepped, the earlier probes are void.
            reading = reading.combined(latest, latest.taken_ns) or latest
            spent_ns += round_trip_ns
        self._widths_ns.append(reading.width_ns)
        return reading

    def _is_usual(self, reading: Reading) -> bool:
        """Compare the width with those of recent readings. The first reading counts as usual."""
        widths_ns = sorted(self._widths_ns)
        return not widths_ns or reading.width_ns <= _USUAL_FACTOR * widths_ns[len(widths_ns) // 4]

    async def _probe_once(self, probe: Probe) -> tuple[Reading, int]:
        async with hold_briefly(self._slots, _MAX_EXCLUSIVE_S):
            sent_ns = self._now_ns()
            stamps = await probe()
            received_ns = self._now_ns()
        reading = Reading.from_round_trip(sent_ns, *stamps(), received_ns)
        return reading, received_ns - sent_ns


@asynccontextmanager
async def hold_briefly(slots: asyncio.Semaphore, longest_s: float) -> AsyncIterator[None]:
    """Hold a slot for the block, but release it after `longest_s` at the latest."""
    await slots.acquire()
    with ExitStack() as held:  # Closing it twice releases the slot only once.
        held.callback(slots.release)
        held.callback(asyncio.get_running_loop().call_later(longest_s, held.close).cancel)
        yield
